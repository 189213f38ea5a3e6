"""Choose the threshold of a score for an operating point, and certify it."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import betainc, betaincinv, ndtri
from torch import Tensor

from .._tensors import to_numpy
from ..metrics._counts import Counts
from ..metrics._operating import OperatingPoint, PrecisionAtRecall, RecallAtPrecision
from ._threshold import Curve, Cut

# Each starting test of a precision floor gets this multiple of the risk of the one before:
# with more rows it needs less.
_RISK_DECAY = 2 / 3
# The standard errors by which a limit is moved, to see how far the aim depends on luck.
_SHIFTS = (-1.0, -0.5, 0.0, 0.5, 1.0)
# A cut for no row or for all lies this many times the scores' range beyond them: out of
# reach of new rows, and near enough for their scores to keep their order.
_OUT_OF_REACH = 1e4


class Evidence(NamedTuple):
    """The weighted counts at each cut, and how many independent rows they come from.

    ``squares`` are the sums of the rows' squared weights, and ``heaviest`` is the largest
    weight of a negative and of a positive row. By default a count is that many rows.
    """

    counts: Counts
    squares: Counts | None = None
    heaviest: tuple[float, float] = (1.0, 1.0)


class _Trials(NamedTuple):
    """A limit at each cut as a binomial experiment.

    A success weighs ``tilt`` times as much as a failure.
    """

    successes: NDArray[np.float64]
    failures: NDArray[np.float64]
    floor: float
    tilt: NDArray[np.float64]

    @classmethod
    def of(cls, evidence: Evidence, metric: OperatingPoint) -> "_Trials":
        """Return the trials whose sums have the mean and the variance of the weighted ones.

        Clopper and Pearson's bound allows for one more failure than was seen. Here that
        one has the heaviest weight, since such rows are the likeliest to be unsampled.
        """
        *sums, floor = metric._trials(evidence.counts)
        won, lost = (to_numpy(each).clip(0) for each in sums)
        if evidence.squares is None:
            return cls(won, lost, floor, np.ones(len(won)))
        won_2, lost_2 = (
            to_numpy(s).clip(0) for s in metric._trials(evidence.squares)[:2]
        )
        extra = max(evidence.heaviest[code] for code in metric._can_fail)
        lost, lost_2 = lost + extra, lost_2 + extra**2
        unit = np.divide(
            won_2, won, out=np.ones(len(won)), where=(won > 0) & (won_2 > 0)
        )
        return cls(
            won / unit, (lost**2 / lost_2 - 1).clip(0), floor, unit * lost / lost_2
        )

    @property
    def floors(self) -> NDArray[np.float64]:
        """The chance of a success at which the weighted rate is just the floor."""
        return self.floor / (self.floor + (1 - self.floor) * self.tilt)

    def p_values(self) -> NDArray[np.float64]:
        """Return the chance of as many successes if their rate were only the floor."""
        successes, failures, floors = self.successes, self.failures, self.floors
        # Below the floor that chance is over a half, and not worth the time.
        hopeful = successes > floors * (successes + failures)
        values = np.ones(len(successes))
        values[hopeful] = betainc(
            successes[hopeful], failures[hopeful] + 1, floors[hopeful]
        )
        return values

    def rates(self, risk: float | None = None) -> NDArray[np.float64]:
        """Return the weighted rates of success, or their lower bounds; 0 without any."""
        some, rates = self.successes > 0, np.zeros(len(self.successes))
        a, b, tilt = self.successes[some], self.failures[some], self.tilt[some]
        chance = a / (a + b) if risk is None else betaincinv(a, b + 1, risk)
        rates[some] = chance * tilt / (1 + chance * (tilt - 1))
        return rates


class Certificate(NamedTuple):
    """A threshold and whether it keeps the limit.

    If it does not, ``rate`` is the limited rate there, ``n_trials`` the rows that it is a
    share of, and ``bound`` what they vouch for; NaN if that is not what falls short.
    """

    threshold: float
    met: bool
    rate: float = math.nan
    n_trials: float = math.nan
    bound: float = math.nan


def operating_cut(curve: Curve, metric: OperatingPoint) -> Cut:
    """Return a steady estimate of what the scores reach, to compare candidates by.

    The best cut that keeps the limit hangs on a few rows, so the value is the mean over
    limits that are moved by up to a standard error.
    """
    thresholds, counts = curve
    successes, failures, floor = metric._trials(counts)
    aim, slack = metric._aim(counts, 0.0), metric._slack(counts, 0.0)
    noise = (floor * (1 - floor) / (successes + failures + 1)).sqrt()
    margin = float(ndtri(metric.confidence or 0.5))
    values, indices = [], []
    for shift in _SHIFTS:
        moved = slack - (margin + shift) * noise
        # A rate cannot pass 1, so a cut without a failure keeps any ceiling.
        kept = (moved >= 0) | ((failures <= 0) & (not metric._is_floor))
        value, best = torch.where(kept, aim, moved).max(0)
        values.append(float(value))
        indices.append(int(best))
    mean, index = float(np.mean(values)), indices[len(indices) // 2]
    hits = float(counts.tp[index])
    sampling = abs(mean) * math.sqrt(max(1 - abs(mean), 0) / (hits + 1))
    # The gentler side counts: a cliff on the other would make every candidate plausible.
    middle = values[len(values) // 2]
    error = math.hypot(sampling, min(values[0] - middle, middle - values[-1]))
    return Cut(float(thresholds[index]), mean, error, _share_near(counts, index))


def _share_near(counts: Counts, index: int) -> float:
    """Return the share of positives among the rows around a cut.

    That is the slope of the trade between the two errors there, and so the level at which
    the Lagrangian of the constrained problem has its optimum at this cut.
    """
    flagged = counts.tp + counts.fp
    here, total = float(flagged[index]), float(flagged[-1])
    reach = max(min(here, total - here) / 2, 10.0)
    ends = torch.searchsorted(
        flagged, flagged.new_tensor([here - reach, here + reach]) * (1 + 1e-9)
    )
    low, high = max(int(ends[0]) - 1, 0), min(int(ends[1]), len(flagged) - 1)
    hits, rows = counts.tp[high] - counts.tp[low], flagged[high] - flagged[low]
    return float((hits + 0.5) / (rows + 1))


def certify(
    thresholds: Tensor, metric: OperatingPoint, *views: Evidence
) -> Certificate:
    """Return the best threshold that keeps the limit, or else the most cautious one.

    The first view is of the held-out scores. A second is of the model that will predict,
    which must keep the limit too: fold models score equal rows a little differently, so a
    cut through their scores can take the good half of a group that no one model can split.
    """
    risk = None if metric.confidence is None else 1 - float(metric.confidence)
    if risk is None:
        views = tuple(Evidence(view.counts) for view in views)
    trials = [_Trials.of(view, metric) for view in views]
    if risk is None:
        passes = [to_numpy(metric._slack(view.counts, 0.0) >= 0) for view in views]
    else:  # For a rate that is monotone in the threshold, these are one test.
        passes = [each.p_values() <= risk for each in trials]
        if isinstance(metric, RecallAtPrecision):
            passes[0] = _precision_run(trials[0], risk)
    if (kept := np.all(passes, axis=0)).any():
        aim = np.min(
            [to_numpy(metric._aim(view.counts, 0.0)) for view in views], axis=0
        )
        best = np.flatnonzero(kept & (aim >= aim[kept].max() * (1 - 1e-12)))
        return Certificate(float(thresholds[best[0]]), True)
    return _most_cautious(thresholds, trials, metric, risk)


def counts_above(
    thresholds: Tensor, scores: Tensor, positive: Tensor, weight: Tensor
) -> Counts:
    """Return the counts of flagging the scores above each of some falling thresholds."""
    first_cut = torch.searchsorted(
        -thresholds, -scores.to(thresholds.dtype), right=True
    )
    tp, fp = (
        torch.bincount(first_cut, weight * side, len(thresholds) + 1).cumsum(0)
        for side in (positive, ~positive)
    )
    return Counts(tp[:-1], fp[:-1], tp[-1] - tp[:-1], fp[-1] - fp[:-1])


def _most_cautious(
    thresholds: Tensor,
    trials: list[_Trials],
    metric: OperatingPoint,
    risk: float | None,
) -> Certificate:
    """Return the cut whose rate, or its confidence bound, comes nearest to the limit."""
    bounds = np.array([each.rates(risk) for each in trials])
    least = bounds.min(axis=0)
    ties = np.flatnonzero(least >= least.max() * (1 - 1e-12))
    index = ties[-1 if metric._is_floor else 0]
    worst = trials[bounds[:, index].argmin()]
    n_trials, seen = worst.successes[index] + worst.failures[index], worst.rates()
    rates = np.array([seen[index], least[index]])
    if risk is None or least[index] >= worst.floor:
        rates[1] = math.nan
    rate, bound = (rates if metric._is_floor else 1 - rates).tolist()
    if isinstance(metric, RecallAtPrecision) and least[index] <= seen[-1] * (1 + 1e-9):
        index = 0  # No cut is shown to beat flagging everything, so flag nothing.
    threshold, reach = float(thresholds[index]), float(thresholds[0] - thresholds[-1])
    if index == 0:
        threshold += _OUT_OF_REACH * reach
    elif isinstance(metric, PrecisionAtRecall):
        threshold -= _OUT_OF_REACH * reach
    return Certificate(threshold, False, rate, float(n_trials), bound)


def _precision_run(trials: _Trials, risk: float) -> NDArray[np.bool_]:
    """Return the cuts whose precision is certified.

    Testing cut after cut from the top, until one fails, would stop at once: the first cuts
    have too few rows. So a few starting points, each with twice the rows of the one before,
    share the risk. From one that passes the tests go on until one fails, each with the risk
    of all the starts above it. A miss then needs a false pass at the threshold where the
    precision falls below the floor, or at a start beyond it: in all, ``risk``.
    """
    tp, fp, floor = trials.successes, trials.failures, trials.floors[-1]
    p_values, n_positives = trials.p_values(), max(tp[-1], 1.0)
    # Twice the rows that could show the floor if all were right.
    first = min(2 * math.log(risk) / math.log(floor), n_positives)
    steps = np.arange(int(math.log2(n_positives / first) + 1e-9) + 1)
    flagged = np.maximum.accumulate(tp + fp)
    starts = np.searchsorted(flagged, first * 2.0**steps * (1 - 1e-9)).clip(
        max=len(tp) - 1
    )
    shares = risk * _RISK_DECAY**steps / np.sum(_RISK_DECAY**steps)
    passes = p_values <= np.bincount(starts, shares, len(tp)).cumsum()
    kept = np.zeros(len(tp), dtype=bool)
    for start in starts[p_values[starts] <= shares]:
        kept[start:] |= np.logical_and.accumulate(passes[start:])
    return kept
