"""The changes that an adversary may make to a row."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm

_DUAL = {1.0: math.inf, 2.0: 2.0, math.inf: 1.0}


@dataclass(frozen=True, eq=False)
class Ball:
    """The rows that an adversary may put in the place of a row ``x``.

    They are all ``x + feature_budgets * u`` with ``norm(u) <= epsilon`` that lie within
    ``feature_limits``. A value that is beyond a limit already may only move back.

    Parameters
    ----------
    epsilon : float
        The radius, 0 or more, in the units of the rows.
    norm : {1, 2, "inf"}, default="inf"
        The norm, over all the values of a row.
    feature_budgets : array-like, default=None
        How far each feature may move, in multiples of ``epsilon``; 0 fixes it. It is
        broadcast to the shape of one row. None is 1 for every feature.
    feature_limits : (low, high), default=None
        The range of the features. Each end is a number, which may be infinite, or an
        array that is broadcast to the shape of one row.

    Examples
    --------
    >>> from sklearn_metro.losses import Ball
    >>> pixels = Ball(8 / 255, feature_limits=(0, 1))
    >>> pixels.norm
    'inf'
    """

    epsilon: float
    norm: float | str = "inf"
    feature_budgets: Any = None
    feature_limits: Any = None

    def __post_init__(self) -> None:
        if not (isinstance(self.epsilon, Real) and 0 <= self.epsilon < math.inf):
            raise ValueError(
                f"epsilon must be a finite number, 0 or more; got {self.epsilon!r}."
            )
        if not isinstance(self.norm, Real | str) or self.norm not in {"inf", *_DUAL}:
            raise ValueError(f"norm must be 1, 2 or 'inf'; got {self.norm!r}.")
        if self.feature_budgets is not None:
            budgets = _numbers("feature_budgets", self.feature_budgets)
            if not (budgets.isfinite() & (budgets >= 0)).all():
                raise ValueError("feature_budgets must be finite, and 0 or more.")
            object.__setattr__(self, "feature_budgets", budgets)
        if self.feature_limits is not None:
            object.__setattr__(self, "feature_limits", _limits(self.feature_limits))

    @property
    def _order(self) -> float:
        return float(self.norm)

    @property
    def _dual_order(self) -> float:
        return _DUAL[self._order]

    def _on(self, X: Tensor) -> "Ball":
        """Return the ball with its arrays on the device of X, and in its precision."""
        budgets, ends = self._budgets(X), self._ends(X)
        low, high = (end.reshape(X.shape[1:]) for end in ends)
        return Ball(self.epsilon, self.norm, budgets.reshape(X.shape[1:]), (low, high))

    def _budgets(self, X: Tensor) -> Tensor:
        """Return the budget of each value of a flattened row."""
        if self.feature_budgets is None:
            return X.new_ones(X.shape[1:].numel())
        return _for_each_value("feature_budgets", self.feature_budgets, X)

    def _ends(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """Return the two limits of each value of a flattened row."""
        if self.feature_limits is None:
            high = X.new_full((X.shape[1:].numel(),), math.inf)
            return -high, high
        low, high = (
            _for_each_value("feature_limits", end, X) for end in self.feature_limits
        )
        return low, high

    def _rooms(self, X: Tensor) -> tuple[Tensor, Tensor]:
        """Return how far ``u`` may go down and up, for the flattened rows."""
        budgets, (low, high), X = self._budgets(X), self._ends(X), X.flatten(1)
        down, up = (
            torch.where(budgets > 0, gap.clamp(min=0) / budgets, 0)
            for gap in (X - low, high - X)
        )
        return down, up

    def _distance(self, X: Tensor, slopes: Tensor, leads: Tensor) -> Tensor:
        """Return the least radius at which linear functions fall from ``leads`` to 0.

        Each row of X has its own positive lead and its own ``slopes``. The radius is
        infinite if the limits keep the function above 0.
        """
        down, up = self._rooms(X)
        gains = slopes.abs() * self._budgets(X)
        rooms = torch.where(gains > 0, torch.where(slopes > 0, down, up), 0)
        # No feature needs to move further than it takes to use up the lead alone.
        rooms = rooms.minimum(2 * leads[:, None] / gains)
        if self._order == 1:  # The steepest features go first, each to its limit.
            gains, order = gains.sort(descending=True)
            rooms = rooms.gather(1, order)
            falls = gains * rooms
            left = leads[:, None] - (falls.cumsum(1) - falls)
            moves = torch.where(left > 0, rooms.minimum(left / gains), 0)
        else:  # All move at once, each at its own speed, until they meet their limits.
            speeds = gains if self._order == 2 else gains.sign()
            stops = torch.where(gains > 0, rooms / speeds, 0)
            moves = rooms.minimum(speeds * _level(gains * speeds, stops, leads))
        reachable = (gains * rooms).sum(1) >= leads
        return torch.where(reachable, vector_norm(moves, self._order, dim=1), math.inf)

    def _ascend(
        self,
        X: Tensor,
        gain: Callable[[Tensor], Tensor],
        lengths: Iterable[float],
        *,
        random_start: bool,
    ) -> Tensor:
        """Return a change of X of high ``gain``, by projected gradient ascent.

        ``gain`` maps changes to one value for each row. The steps have these
        ``lengths``, in radii.
        """
        if self.epsilon == 0:
            return torch.zeros_like(X)
        # The search is in the unit ball.
        units = self.epsilon * self._budgets(X)
        down, up = ((room / self.epsilon).clamp(max=1) for room in self._rooms(X))
        low, point = -down, torch.zeros_like(up)
        if random_start:
            point = self._project(point.uniform_(-1, 1), low, up)
        for length in lengths:
            with torch.enable_grad():
                change = (point * units).reshape(X.shape).requires_grad_()
                (slopes,) = torch.autograd.grad(gain(change).sum(), change)
            direction = self._direction(slopes.flatten(1) * units, point, low, up)
            point = self._project(point.add_(direction, alpha=length), low, up)
        return (point * units).reshape(X.shape)

    def _direction(
        self, slopes: Tensor, point: Tensor, low: Tensor, high: Tensor
    ) -> Tensor:
        """Return a step along the slopes whose size does not depend on theirs."""
        if self._order == math.inf:
            return slopes.sign()
        free = torch.where(slopes > 0, point < high, point > low)
        order, size = (2, 1) if self._order == 2 else (math.inf, 2)
        length: Tensor = vector_norm(slopes * free, order, dim=1, keepdim=True)
        # The floor is for a point whose steep features are all at their limits.
        length = length.maximum(1e-3 * slopes.abs().amax(1, keepdim=True))
        return size * slopes / length.clamp(min=torch.finfo(slopes.dtype).tiny)

    def _project(self, point: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Return the nearest point of the unit ball that is within the bounds."""
        clipped = point.clamp(low, high)
        if self._order == math.inf:
            return clipped
        sizes, rooms = point.abs(), clipped.abs()
        if self._order == 2:
            stops = torch.where(sizes > 0, rooms / sizes, 0).square()
            moves = sizes * _level(sizes.square(), stops, sizes.new_ones(1)).sqrt()
        else:
            signs = torch.cat([torch.ones_like(sizes), -torch.ones_like(sizes)], 1)
            stops = torch.cat([sizes, sizes - rooms], 1)
            moves = (sizes - _level(signs, stops, rooms.sum(1) - 1)).clamp(min=0)
        outside = vector_norm(rooms, self._order, dim=1, keepdim=True) > 1
        point = torch.where(outside, moves.minimum(rooms), rooms).copysign(point)
        # Rounding must not leave the ball.
        length: Tensor = vector_norm(point, self._order, dim=1, keepdim=True)
        return point / length.clamp(min=1)


def _level(weights: Tensor, stops: Tensor, targets: Tensor) -> Tensor:
    """Solve ``sum(weights * min(stops, t)) = target`` for each row's ``t``, as a column.

    The sum must not fall as ``t`` grows. If it stays short, ``t`` is the last stop.
    """
    stops, order = stops.sort()
    weights = weights.gather(1, order)
    rates = weights.flip(1).cumsum(1).flip(1)
    widths = stops.diff(prepend=torch.zeros_like(stops[:, :1]))
    rises = rates * widths
    left = targets[:, None] - (rises.cumsum(1) - rises)
    crossed = torch.where(rates > 0, widths.minimum(left / rates), widths)
    return torch.where(left > 0, crossed, 0).sum(1, keepdim=True)


def _numbers(name: str, values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    # Through a list, since torch refuses read-only and reversed arrays.
    plain = values.tolist() if hasattr(values, "tolist") else values
    try:
        return torch.tensor(plain, dtype=torch.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} must hold numbers only; got {values!r}.") from error


def _limits(limits: Any) -> tuple[Tensor, Tensor]:
    if not hasattr(limits, "__len__") or len(limits) != 2:
        raise ValueError(
            "feature_limits must be a pair (low, high), each a number or an array with "
            f"one for each feature; got {limits!r}."
        )
    low, high = (_numbers("feature_limits", end) for end in limits)
    try:
        ordered = (low <= high).all()
    except RuntimeError as error:
        raise ValueError(
            f"The two ends of feature_limits have the shapes {tuple(low.shape)} and "
            f"{tuple(high.shape)}, which do not match."
        ) from error
    if not ordered:
        raise ValueError(
            "feature_limits must be (low, high) with low <= high, and without NaN. Use "
            "-inf or inf for no limit."
        )
    return low, high


def _for_each_value(name: str, values: Tensor, X: Tensor) -> Tensor:
    try:
        values = values.broadcast_to(X.shape[1:])
    except RuntimeError as error:
        raise ValueError(
            f"{name} has the shape {tuple(values.shape)}, which does not fit rows of "
            f"shape {tuple(X.shape[1:])}."
        ) from error
    return values.to(X.dtype).to(X.device).flatten()
