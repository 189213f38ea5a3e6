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
from ..metrics._operating import OperatingPoint, RecallAtPrecision
from ._threshold import Cut, all_cuts

# The share of the risk of a miss that is spent on finding where a precision floor holds.
_START_RISK = 0.2
# The standard errors by which a limit is moved, to see how far the aim depends on luck.
_SHIFTS = (-1.0, -0.5, 0.0, 0.5, 1.0)


class Certificate(NamedTuple):
    """A threshold and whether it keeps the limit.

    If it does not, ``nearest`` is the value nearest to the limit that can be shown, and
    ``n_trials`` the rows that this rests on.
    """

    threshold: float
    met: bool
    nearest: float = math.nan
    n_trials: float = math.nan


def operating_cut(
    scores: Tensor, positive: Tensor, weight: Tensor, metric: OperatingPoint
) -> Cut:
    """Return a steady estimate of what the scores reach, to compare candidates by.

    The best cut that keeps the limit hangs on a few rows, so the value is the mean over
    limits that are moved by up to a standard error.
    """
    thresholds, counts = all_cuts(scores, positive, weight)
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
    error = math.hypot(sampling, (values[-1] - values[0]) / 2)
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
    scores: Tensor, positive: Tensor, weight: Tensor, metric: OperatingPoint
) -> Certificate:
    """Return the best threshold that keeps the limit, or else the most cautious one."""
    thresholds, counts = all_cuts(scores, positive, weight)
    trials = metric._trials(counts)
    successes, failures, floor = to_numpy(trials[0]), to_numpy(trials[1]), trials[2]
    risk = None if metric.confidence is None else 1 - float(metric.confidence)
    if risk is None:
        kept = to_numpy(metric._slack(counts, 0.0) >= 0)
    elif isinstance(metric, RecallAtPrecision):
        kept, risk = _precision_run(
            successes, failures, floor, risk, float(counts.fn[0])
        )
    else:
        # These rates are monotone in the threshold, so testing every cut is one test.
        kept = _p_values(successes, failures, floor) <= risk
    aim = to_numpy(metric._aim(counts, 0.0))
    if kept.any():
        best = np.flatnonzero(kept & (aim >= aim[kept].max() * (1 - 1e-12)))
        return Certificate(float(thresholds[best[0]]), True)

    bounds = _lower_bounds(successes, failures, risk)
    ties = np.flatnonzero(bounds >= bounds.max() * (1 - 1e-12))
    index = ties[-1 if metric._is_floor else 0]
    nearest = bounds[index] if metric._is_floor else 1 - bounds[index]
    n_trials = float(successes[index] + failures[index])
    return Certificate(float(thresholds[index]), False, float(nearest), n_trials)


def _p_values(
    successes: NDArray[np.float64], failures: NDArray[np.float64], floor: float
) -> NDArray[np.float64]:
    """Return the chance of as many successes if their rate were only the floor."""
    # Below the floor that chance is over a half, and not worth the time.
    hopeful = successes > floor * (successes + failures)
    values = np.ones(len(successes))
    values[hopeful] = betainc(successes[hopeful], failures[hopeful].clip(0) + 1, floor)
    return values


def _lower_bounds(
    successes: NDArray[np.float64], failures: NDArray[np.float64], risk: float | None
) -> NDArray[np.float64]:
    """Return the rates of success, or their Clopper-Pearson bounds; 0 without a success."""
    some, bounds = successes > 0, np.zeros(len(successes))
    a, b = successes[some], failures[some].clip(0)
    bounds[some] = a / (a + b) if risk is None else betaincinv(a, b + 1, risk)
    return bounds


def _precision_run(
    tp: NDArray[np.float64],
    fp: NDArray[np.float64],
    floor: float,
    risk: float,
    n_positives: float,
) -> tuple[NDArray[np.bool_], float]:
    """Return the cuts whose precision is certified, and the risk of each starting test.

    Testing cut after cut from the top, until one fails, would stop at once: the first cuts
    have too few rows. So a few starting points, each with twice the rows of the one before,
    share a part of the risk. From the last that passes, the tests go on with the rest of
    the risk until one fails. A miss then needs a false start, or a false pass at the one
    threshold where the precision falls below the floor.
    """
    flagged, p_values = tp + fp, _p_values(tp, fp, floor)
    # No cut of more rows can keep the floor, nor any of fewer than `least` show it.
    most = min(n_positives / floor, flagged[-1])
    least = math.log(_START_RISK * risk) / math.log(floor)
    n_starts = max(int(math.log2(max(most / least, 1))), 1)
    start_risk = _START_RISK * risk / n_starts
    sizes = math.ceil(math.log(start_risk) / math.log(floor)) * 2.0 ** np.arange(
        n_starts
    )
    starts = np.searchsorted(flagged, sizes * (1 - 1e-9)).clip(max=len(flagged) - 1)
    kept = np.zeros(len(flagged), dtype=bool)
    passed = starts[p_values[starts] <= start_risk]
    if len(passed):
        passes = p_values[passed[-1] :] <= (1 - _START_RISK) * risk
        kept[passed[-1] :] = np.logical_and.accumulate(passes)
    return kept, start_risk
