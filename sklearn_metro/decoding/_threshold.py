"""Choose the threshold of a score for a metric."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._tensors import row_blocks
from ..metrics._base import Metric
from ..metrics._counts import Counts, confusion_counts

# An option that falls this many standard errors short of the best has 1/e its weight.
_TEMPERATURE = 0.4
# Sorting and counting take about 100 bytes a score.
_MOST_SORTED = 2**21


class Curve(NamedTuple):
    """Falling thresholds, from flagging no row to flagging all, and the counts at each."""

    thresholds: Tensor
    counts: Counts

    @classmethod
    def of(cls, thresholds: Tensor, tp: Tensor, fp: Tensor) -> "Curve":
        """Complete the counts, given the positives and negatives above each threshold."""
        return cls(thresholds, Counts(tp, fp, tp[-1] - tp, fp[-1] - fp))


class Cut(NamedTuple):
    """A threshold, the metric to expect from it, its standard error, and the next level."""

    threshold: float
    value: float
    error: float
    level: float


def plausibility(values: Tensor, error: float | Tensor) -> Tensor:
    """Weigh options (the last axis) by how likely each is to be the best."""
    # The floor makes values that differ by rounding alone count as equal.
    floor = 1e-6 * values.abs().amax(-1, keepdim=True)
    shortfall = values - values.amax(-1, keepdim=True)
    return (shortfall / (floor + (_TEMPERATURE * error + 1e-30))).clamp_(min=-60).exp_()


def plausible_cuts(
    values: Tensor, counts: Counts, error: float | Tensor
) -> tuple[Tensor, Tensor]:
    """Return where the median of curves' plausible cuts is, and each cut's weight."""
    # Cuts count evenly in the logarithm of the rows flagged. Counted by rows, the long run
    # of negatives would outvote the few good cuts of a rare class.
    flagged = (counts.tp + counts.fp + counts.tp[..., -1:]).clamp_(min=1e-9).log_()
    padded = torch.cat([flagged[..., :1], flagged, flagged[..., -1:]], -1)
    mass = plausibility(values, error).mul_(padded[..., 2:] - padded[..., :-2])
    cumulative = mass.cumsum(-1)
    return torch.searchsorted(cumulative, cumulative[..., -1:] * (0.5 - 1e-9)), mass


def cut_at_zero(
    scores: Tensor,
    positive: Tensor,
    weight: Tensor,
    metric: Metric,
    zero_division: float = 0.0,
) -> Cut:
    """Return the metric of flagging the scores above zero."""
    counts = confusion_counts(positive, scores > 0, weight)
    value = float(metric._value(counts, zero_division))
    error = float(metric._standard_error(counts))
    return Cut(0.0, value, error, metric._level(counts, value))


def best_cut(curve: Curve, metric: Metric, zero_division: float = 0.0) -> Cut:
    """Return the median of the thresholds that could plausibly be the best.

    The single best threshold follows the noise of a few rows. Here every threshold is
    weighed by :func:`plausibility`, and the value is the weighted mean of theirs. With
    many rows, or with classes that separate, this is the exact best threshold.
    """
    thresholds, counts = curve
    values = metric._value(counts, zero_division)
    best = values.argmax()
    error = float(metric._standard_error(Counts(*(c[best] for c in counts))))
    (median,), mass = plausible_cuts(values, counts, error)
    value = float((mass * values).sum() / mass.sum())
    level = metric._level(Counts(*(c[median] for c in counts)), value)
    return Cut(float(thresholds[median]), value, error, level)


def trust(expected: Tensor, happened: Tensor, weight: Tensor) -> float:
    """Return how far to count on probabilities, given which of their events happened.

    It is a half if the expected and the true count are two standard errors apart.
    """
    variance = float(weight @ (expected * (1 - expected))) + 1e-12
    z_squared = float(weight @ (happened.double() - expected)) ** 2 / variance
    return 1 / (1 + (z_squared / 4) ** 2)


def expected_cut(
    log_odds: Tensor,
    positive: Tensor,
    weight: Tensor,
    metric: Metric,
    zero_division: float = 0.0,
) -> Cut:
    """Return the best threshold with hits counted from calibrated probabilities.

    That removes the noise of a few positives, as far as the labels of the rows near the
    threshold bear the probabilities out. The value is that of the labels.
    """
    expected = log_odds.double().sigmoid()
    first = best_cut(all_cuts(log_odds, expected, weight), metric, zero_division)
    near = weight * ((log_odds - first.threshold).abs() < 1)
    hits = positive.double().lerp(expected, trust(expected, positive, near))
    cut = best_cut(all_cuts(log_odds, hits, weight), metric, zero_division)
    seen = cut_at_zero(
        log_odds - cut.threshold, positive, weight, metric, zero_division
    )
    return seen._replace(threshold=cut.threshold)


def all_cuts(scores: Tensor, positive: Tensor, weight: Tensor) -> Curve:
    """Return the curve of some scores; ``positive`` holds booleans or probabilities.

    Among millions of scores, only the cuts between a sample of them are tried, half of
    it positives. The counts are still those of all rows.
    """
    if len(scores) <= _MOST_SORTED:
        return _sorted_cuts(scores, positive, weight)
    parts = scores, scores[positive >= 0.5]
    sample = torch.cat(
        [part[:: 1 + 64 * len(part) // _MOST_SORTED] for part in parts]
        + [torch.stack(scores.aminmax())]
    )
    ones = weight.new_ones(len(sample))
    thresholds, _ = _sorted_cuts(sample, ones, ones)
    rising, sums = thresholds.flip(0), weight.new_zeros(2, len(thresholds))
    for rows in row_blocks(len(scores), _MOST_SORTED // 8):
        # The first cut that flags each row.
        first = len(rising) - torch.bucketize(scores[rows].to(rising), rising)
        hits = weight[rows] * positive[rows]
        sums.index_add_(1, first, torch.stack([hits, weight[rows] - hits]))
    tp, fp = sums.cumsum_(1)
    return Curve.of(thresholds, tp, fp)


def _sorted_cuts(scores: Tensor, positive: Tensor, weight: Tensor) -> Curve:
    scores, order = scores.sort(descending=True)
    weight = weight[order]
    hits = weight * positive[order]
    zero = weight.new_zeros(1)
    tp = torch.cat([zero, hits]).cumsum_(0)
    fp = torch.cat([zero, weight - hits]).cumsum_(0)

    padding = 1 + scores[:1].abs() + scores[-1:].abs()
    above = torch.cat([scores[:1] + padding, scores])
    below = torch.cat([scores, scores[-1:] - padding])
    # Equal rows can differ by rounding; a cut between them would not hold in predict.
    # The usual size of a score leaves out the ends, where one outlier would set it.
    n_ends = min(len(scores) // 100 + 1, (len(scores) - 1) // 2)
    usual = scores[n_ends : len(scores) - n_ends].abs().mean()
    rounding = 1e-10 * (above.abs() + usual)
    distinct = torch.nonzero(above - below > rounding).squeeze(1)
    tp, fp = tp[distinct], fp[distinct]
    thresholds = (above[distinct].to(weight.dtype) + below[distinct]) / 2
    return Curve.of(thresholds, tp, fp)
