"""Three ways to search for the level, the one number that sets the costs.

A level is a vector: one entry for pooled counts, or one for each label, all searched at
once. Each search is handed ``evaluate``, which trains at some levels and returns the
levels that each fit points to: for a ratio metric, the values that it reaches.
None returns anything: a surrogate fit is no exact cost minimiser, so the last level need
not be the best, and the caller keeps the best fit.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from ...losses._cost_sensitive import surrogate_weights
from ...metrics._base import Metric

Level = NDArray[np.float64]
Evaluate = Callable[[Sequence[Level]], Sequence[Level]]

# At the ends of the range one kind of error is free, and the fit is a constant.
_MARGIN = 1e-3


class Levels:
    """A metric's range of levels, and its costs, at some shares of positive rows."""

    def __init__(self, metric: Metric, priors: NDArray[np.float64]) -> None:
        self._metric, self._priors = metric, priors.clip(1e-9, 1 - 1e-9).tolist()
        self._low, self._high = np.array([metric._range(p) for p in self._priors]).T
        #: Whether the level changes nothing, so that there is nothing to search.
        self.are_fixed = metric._has_fixed_costs(self._priors[0])
        _, alarm, miss, _ = self.weights(self.at(0.5), "reduced").T
        #: Whether, besides, the two errors cost the same.
        self.are_even = self.are_fixed and np.allclose(alarm, miss, atol=0)

    def at(self, share: Level | float) -> Level:
        """Return the level at a share of the range, kept off its ends."""
        share = np.clip(share, _MARGIN, 1 - _MARGIN)
        return np.asarray(self._low + (self._high - self._low) * share)

    def share(self, level: Level) -> Level:
        """Return where a level lies in the range, kept off its ends."""
        share = (level - self._low) / (self._high - self._low)
        return np.asarray(share.clip(_MARGIN, 1 - _MARGIN))

    def weights(self, level: Level, form: str) -> NDArray[np.float64]:
        """Return the surrogate's weights for TP, FP, FN and TN, one row for each entry."""
        pairs = zip(level.tolist(), self._priors, strict=True)
        costs = [self._metric._costs(value, prior) for value, prior in pairs]
        return np.array([surrogate_weights(cells, form) for cells in costs])


def bisection(
    evaluate: Evaluate, levels: Levels, start: Level, max_iter: int, tol: float
) -> None:
    """Halve the whole range: a fit that beats its level shows that more is possible."""
    low, width = np.zeros_like(start), 1.0
    for _ in range(max_iter):
        width /= 2
        level = levels.at(low + width)
        low += width * (evaluate([level])[0] > level)
        if width <= tol:
            return


def fixed_point(
    evaluate: Evaluate, levels: Levels, start: Level, max_iter: int, tol: float
) -> None:
    """Take the value reached as the next level (Dinkelbach), until a level recurs."""
    seen = [levels.share(start)]
    for _ in range(max_iter):
        share = levels.share(evaluate([levels.at(seen[-1])])[0])
        if any(np.abs(share - earlier).mean() <= tol for earlier in seen):
            return
        seen.append(share)


def grid(
    evaluate: Evaluate, levels: Levels, start: Level, max_iter: int, tol: float
) -> None:
    """Try ``max_iter`` levels at once, evenly spaced in log-odds around the start."""
    offsets = (np.arange(max_iter) - max_iter // 2) * (3 / max_iter)
    shares = expit(logit(levels.share(start)) + offsets[:, None])
    evaluate(list(np.unique([levels.at(share) for share in shares], axis=0)))


SEARCHES = {"bisection": bisection, "fixed_point": fixed_point, "grid": grid}
