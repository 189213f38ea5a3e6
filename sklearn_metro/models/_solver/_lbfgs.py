"""Preconditioned L-BFGS on a batch of independent problems."""

from collections import deque
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.linalg import vecdot

from ._columns import take_columns

# The pairs kept. With long vectors, going through more costs more than it saves.
_MEMORY, _MEMORY_IF_LONG, _LONG = 8, 4, 2000
_SUFFICIENT_DECREASE = 1e-4
_SMALLEST_STEP = 1e-12
# A value so many times its first size below zero is on its way to minus infinity.
_BOTTOMLESS = 1e9


class Problems(Protocol):
    """Smooth functions to minimise, one for each row of ``params``."""

    def evaluate(self, params: Tensor) -> tuple[Tensor, Tensor]:
        """Return the values, of shape (n_columns,), and the gradients."""

    def update_preconditioner(self, params: Tensor) -> None:
        """Approximate the Hessians at these parameters."""

    def precondition(self, vectors: Tensor) -> Tensor:
        """Multiply by the inverses of the approximate Hessians."""

    def keep(self, columns: Tensor) -> None:
        """Drop every problem but these."""


class Solution(NamedTuple):
    """The minimisers, and for each whether it met the tolerance."""

    params: Tensor
    converged: Tensor
    n_iter: int


class _Pair(NamedTuple):
    """A step, the gradient's change over it, and 1 / their product (0 if unusable)."""

    step: Tensor
    change: Tensor
    inverse_curvature: Tensor


def minimize(
    problems: Problems,
    start: Tensor,
    solved: Tensor | None = None,
    *,
    max_iter: int,
    tol: float,
) -> Solution:
    """Minimise each problem until its estimated relative gap is below ``tol``.

    Every iteration is one evaluation of the whole batch. There is no inner line
    search to wait for: a column whose step fails stays where it is, learns the
    curvature along that step, and tries a shorter one on the next iteration. Columns
    marked as ``solved`` stay at their start.
    """
    solution = start.clone()
    converged = torch.zeros(len(start), dtype=torch.bool, device=start.device)
    columns = torch.arange(len(start), device=start.device)
    # Below this, changes in the value are rounding errors.
    resolution = 4 * torch.finfo(start.dtype).eps

    params = start
    value, gradient = problems.evaluate(params)
    # A separable problem without a penalty has the infimum 0, and no relative gap.
    floor = 1e-6 * value.abs().clamp(max=1)
    lowest = -_BOTTOMLESS * (1 + value.abs().max())
    length, scale = torch.ones_like(value), torch.ones_like(value)
    memory = _MEMORY if start.shape[1] < _LONG else _MEMORY_IF_LONG
    pairs: deque[_Pair] = deque(maxlen=memory)
    done = (converged if solved is None else solved).clone()

    for n_iter in range(max_iter + 1):
        sound = ((value + gradient.sum(1)).isfinite() & (value > lowest)).all()
        if n_iter in (0, 4) or (n_iter >= 16 and n_iter.bit_count() == 1):
            try:
                problems.update_preconditioner(params)
            except RuntimeError:  # The Hessian of a loss that has diverged.
                if sound:
                    raise
                raise _unsound(value, lowest) from None
        if pairs:
            scale = _rescale(problems, pairs[-1], scale)
        direction = _direction(problems, gradient, pairs, scale)
        slope = vecdot(gradient, direction)

        gap = max(tol, resolution) * (value.abs() + floor)
        done |= (-slope / 2 <= gap) | (length < _SMALLEST_STEP)
        # Both come in the one transfer for which a pass waits.
        n_done = int(torch.where(sound, done.sum(), -1))
        if n_done < 0:
            raise _unsound(value, lowest)
        if n_done == len(done) or n_iter == max_iter:
            break
        if 4 * n_done >= len(done):
            solution[columns], converged[columns] = params, done
            kept = done.int().argsort(stable=True)[:-n_done]
            problems.keep(kept)
            columns, params, value, gradient, direction = (
                take_columns(t, kept)
                for t in (columns, params, value, gradient, direction)
            )
            slope, floor, length, scale, done = (
                take_columns(t, kept) for t in (slope, floor, length, scale, done)
            )
            pairs = deque(
                (_Pair(*(take_columns(t, kept) for t in p)) for p in pairs), memory
            )

        step = direction * length[:, None]
        trial = params + step
        trial_value, trial_gradient = problems.evaluate(trial)
        rise, expected = trial_value - value, length * slope
        accepted = (rise <= _SUFFICIENT_DECREASE * expected) & ~done
        pair = _pair(step, trial_gradient - gradient, rise < -2 * expected)
        pairs.append(pair)

        params = torch.where(accepted[:, None], trial, params)
        gradient = torch.where(accepted[:, None], trial_gradient, gradient)
        value = torch.where(accepted, trial_value, value)
        length = _next_length(length, accepted, rise, expected, pair)

    solution[columns], converged[columns] = params, done
    return Solution(solution, converged, n_iter)


def _unsound(value: Tensor, lowest: Tensor) -> ValueError:
    """Return the refusal of a point where ever shorter steps would pass for convergence."""
    if (value < lowest).any():
        return ValueError(
            "The loss falls without limit as the scores grow, so it has no minimum. "
            "Check its sign, and that it is bounded below."
        )
    return ValueError(
        "The loss or its gradient is NaN or infinite. It must be finite for any scores, "
        "including tied and very large ones."
    )


def _pair(step: Tensor, change: Tensor, nearby: Tensor) -> _Pair:
    """Keep a step's curvature only if it is positive and was measured nearby."""
    curvature = vecdot(step, change)
    usable = nearby & (curvature > torch.finfo(step.dtype).tiny ** 0.5)
    return _Pair(
        torch.where(usable[:, None], step, 0),
        torch.where(usable[:, None], change, 0),
        torch.where(usable, 1 / curvature, 0),
    )


def _rescale(problems: Problems, pair: _Pair, scale: Tensor) -> Tensor:
    """Fit the preconditioner's overall size to the curvature last seen."""
    size = vecdot(pair.change, problems.precondition(pair.change))
    product = size * pair.inverse_curvature
    return torch.where(product > 0, 1 / product, scale)


def _direction(
    problems: Problems, gradient: Tensor, pairs: deque[_Pair], scale: Tensor
) -> Tensor:
    """Return the quasi-Newton direction, by the two-loop recursion."""
    direction = -gradient
    shares = []
    for step, change, inverse_curvature in reversed(pairs):
        shares.append(vecdot(step, direction).mul_(inverse_curvature))
        direction.addcmul_(change, shares[-1][:, None], value=-1)
    direction = problems.precondition(direction).mul_(scale[:, None])
    for step, change, inverse_curvature in pairs:
        share = shares.pop().addcmul_(
            vecdot(change, direction), inverse_curvature, value=-1
        )
        direction.addcmul_(step, share[:, None])
    return direction


def _next_length(
    length: Tensor, accepted: Tensor, rise: Tensor, expected: Tensor, pair: _Pair
) -> Tensor:
    """Return the multiple of the next direction to try."""
    # Where the function is concave the quasi-Newton step is too short: keep growing.
    longer = torch.where(
        pair.inverse_curvature > 0, (4 * length).clamp(max=1), 2 * length
    )
    parabola_minimum = (expected / (2 * (expected - rise))).nan_to_num(0.0)
    return torch.where(accepted, longer, length * parabola_minimum.clamp(0.1, 0.5))
