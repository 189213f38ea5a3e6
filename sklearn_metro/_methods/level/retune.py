"""Set the rule of a fitted METRO or MMO anew, from the bins of its held-out scores."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from ..._caller import warn
from ..._fitting.bins import Bins, label_log_odds
from ..._fitting.class_calibration import temperature
from ..._inputs.features import as_floats
from ..._tensors import to_tensor
from ...decoding._offsets import expected_gains
from ...decoding._operating_cut import Evidence, certify, counts_above
from ...decoding._threshold import Curve, all_cuts, best_cut, expected_cut
from ...decoding._tuners import OffsetTuner
from ...metrics._base import Metric
from ...metrics._classes import ClassMetric
from ...metrics._counts import Counts
from ...metrics._operating import OperatingPoint
from .certificate import warn_if_missed
from .classes import beats_plug_in, tune_offsets
from .goal import Goal
from .report import Report, class_report
from .summary import Summary

#: Why a summary cannot serve a refit whose scores have another scale.
STALE = (
    "The model that was refitted on all rows has scores of another scale than the fold "
    "models, as the hinge loss can give for a rare class, so the held-out scores do not "
    "describe it. A new fit is needed, with refit=False or another loss."
)


class Retuned(NamedTuple):
    """What decides: ``slope * scores + shift``, through any ``costs`` of the decisions.

    ``constraint_met`` is None if there is no limit, or no telling.
    """

    slope: float
    shift: Any
    report: Report
    costs: NDArray[np.float64] | None
    constraint_met: bool | None


def prior_factors(
    prior: Any, classes: list[Any], totals: NDArray[Any], positive: int | None
) -> NDArray[Any]:
    """Return what to multiply each class's weight by, to give it its share in ``prior``."""
    if hasattr(prior, "keys"):  # A dict, or a series such as value_counts gives.
        given = dict(prior)
        if set(given) == set(classes):
            prior = [given[label] for label in classes]
        elif isinstance(prior, dict) or list(given) != list(range(len(classes))):
            raise ValueError(
                f"prior has the labels {list(given)[:20]}, but the classes are "
                f"{classes[:20]}. Give a share for each class."
            )
    shares = as_floats("prior", prior)
    if shares.ndim == 0 and positive is not None:
        shares = np.array([1 - shares, shares])[:: 1 if positive else -1]
    if shares.shape != totals.shape:
        number = "" if positive is None else "the share of the positive class, or "
        raise ValueError(
            f"prior must be {number}the shares of the {len(totals)} classes in the order "
            f"of classes_; got {prior!r}."
        )
    if not ((shares > 0).all() and np.isclose(shares.sum(), 1, atol=1e-3)):
        raise ValueError(
            "prior must give each class a share strictly between 0 and 1, such as 0.01 for "
            f"1%, and the shares must sum to 1; got {prior!r}."
        )
    if not totals.all():
        raise ValueError(
            "prior cannot be used, since a class has no held-out rows. Fit again with a "
            "cv that holds some out."
        )
    return np.asarray(shares / shares.sum() * totals.sum() / totals)


def retune_rule(
    summary: Summary, goal: Goal, zero_division: float, seed: int
) -> Retuned:
    """Return the best rule for a goal, in terms of the scores of the summary."""
    assert summary.bins is not None
    bins, slope, costs, met = summary.bins, 1.0, None, None
    if summary.edges is not None:
        shift, met = _best_shift(bins, summary, goal, zero_division)
        n_classes, decided = 2, (bins.scores[:, 0] + shift > 0).astype(np.intp)
    else:
        slope, shift, costs = _best_offsets(bins, summary, goal.metric)
        scores = slope * bins.scores.astype(np.float64) + shift
        scores = scores if costs is None else expected_gains(scores, costs)
        n_classes, decided = scores.shape[1], scores.argmax(axis=1)
    confusion = np.zeros((n_classes, n_classes))
    np.add.at(confusion, (bins.codes, decided), bins.counts)
    report = summary_report(summary, confusion, goal, zero_division, seed)
    return Retuned(slope, shift, report, costs, met)


def summary_report(
    summary: Summary, confusion: Any, goal: Goal, zero_division: float, seed: int
) -> Report:
    """Report on a rule, given its held-out counts with the classes in sorted order."""
    order = slice(None, None, goal.sign)  # The positive one of two classes comes last.
    rows = to_tensor((confusion / summary.row_counts[:, None])[order, order])
    weights = to_tensor(
        (summary.unit * summary.factors * summary.row_counts)[order, None]
    )
    return class_report(rows, weights, goal.metric, zero_division, seed)


def _best_shift(
    bins: Bins, summary: Summary, goal: Goal, zero_division: float
) -> tuple[Any, bool | None]:
    """Return what to add to the score of two classes, and whether a limit is then kept."""
    edges, sign, metric = summary.edges, goal.sign, goal.metric
    assert edges is not None
    thresholds = to_tensor(sign * edges[::-sign])
    # The rarer class decides the noise, so its counts stay numbers of rows.
    rarer = np.bincount(bins.codes, bins.counts).argmin()
    weights = summary.factors * summary.row_counts
    weights /= weights[rarer]

    def counts(rows: Bins, power: int = 1) -> Counts:
        scores, positive = sign * rows.scores[:, 0], rows.codes == (sign > 0)
        weight = rows.counts * (weights**power / summary.row_counts)[rows.codes]
        return counts_above(thresholds, *map(to_tensor, (scores, positive, weight)))

    if not isinstance(metric, OperatingPoint) and summary.to_log_odds is not None:
        shift = summary.to_log_odds + np.log(summary.factors[1] / summary.factors[0])
        weight = bins.counts * (weights / summary.row_counts)[bins.codes]
        rows = sign * (bins.scores[:, 0] + shift), bins.codes == (sign > 0), weight
        log_odds, positive, counted = map(to_tensor, rows)
        cut = expected_cut(log_odds, positive, counted, metric, zero_division)
        return shift - sign * cut.threshold, None
    if not isinstance(metric, OperatingPoint):
        cut = best_cut(Curve(thresholds, counts(bins)), metric, zero_division)
        return -sign * cut.threshold, None
    heaviest = tuple(weights[::sign])
    views = [bins] if summary.final is None else [bins, summary.final]
    evidence = (Evidence(counts(view), counts(view, 2), heaviest) for view in views)
    certificate = certify(thresholds, metric, *evidence)
    warn_if_missed(metric, certificate)
    if certificate.met and metric.confidence is not None and summary.doubts:
        warn(
            f"The threshold is set for {metric!r}, but that is not certified, so there is "
            f"no constraint_met_. {' '.join(summary.doubts)}"
        )
        return -sign * certificate.threshold, None
    return -sign * certificate.threshold, certificate.met


def _best_offsets(
    bins: Bins, summary: Summary, metric: ClassMetric
) -> tuple[float, NDArray[np.float64], NDArray[np.float64] | None]:
    """Return the slope and shifts of many classes' scores, and any costs to decide by."""
    codes, factors = bins.codes.astype(np.intp), summary.factors
    slope, biases = temperature(bins.scores, codes, bins.counts)
    biases = biases + np.log(factors)
    logits = slope * bins.scores.astype(np.float64) + biases
    tuner = OffsetTuner(
        metric,
        codes,
        bins.counts * factors[codes],
        calibrated=summary.to_log_odds is not None,
    )
    tuned = tune_offsets(tuner, to_tensor(logits))
    if metric.costs is not None:
        gains = to_tensor(expected_gains(logits, metric.costs))
        if not beats_plug_in(tuned, tuner.at(gains, np.zeros_like(biases))):
            return slope, biases, metric.costs
    return slope, biases - tuned.thresholds, None


def retune_labels(
    counts: NDArray[Any],
    metric: Metric,
    zero_division: float,
    *,
    macro: bool,
    trust: float,
) -> tuple[NDArray[np.float64], Counts]:
    """Return each label's threshold, as log-odds, and its held-out counts there.

    ``counts`` come from ``bin_labels``. Under ``macro``, the share ``trust`` of a label's
    hits is counted from the probabilities, as in ``fit``.
    """
    counts, middles = counts.astype(np.float64), np.arange(counts.shape[1]) + 0.5
    expected, cuts = expit(label_log_odds(middles)), []
    pools = counts if macro else counts.sum(0)[None]
    for negatives, positives in pools.swapaxes(1, 2):
        rows = negatives + positives
        filled = np.flatnonzero(rows)
        rate = positives[filled] / rows[filled]
        rate += (trust if macro else 0) * (expected[filled] - rate)
        curve = all_cuts(*map(to_tensor, (middles[filled], rate, rows[filled])))
        cuts.append(best_cut(curve, metric, zero_division).threshold)
    positions = np.broadcast_to(cuts, len(counts))
    flagged = (middles > positions[:, None])[..., None]
    (fp, tp), (tn, fn) = (
        to_tensor((counts * side).sum(1).T) for side in (flagged, ~flagged)
    )
    return label_log_odds(positions), Counts(tp, fp, fn, tn)
