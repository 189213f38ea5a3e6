"""Minimise a loss that has kinks, by rounding them off ever less."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ._lbfgs import Problems, Solution, minimize

# A kink stalls a quasi-Newton method, so it is rounded off over a shrinking width.
# The rounded hinge is within width / 8 of the hinge.
_WIDTHS = (1.0, 0.1, 0.01, 0.001)


def smoothed(loss: Any, width: float) -> Any:
    """Return a loss with its kinks rounded off, or itself if it declares none."""
    return loss._smoothed(width) if hasattr(loss, "_smoothed") else loss


def minimize_in_stages(
    risk: Callable[[float], Problems],
    loss: Any,
    start: Tensor,
    solved: Tensor | None = None,
    *,
    max_iter: int,
    tol: float,
) -> Solution:
    """Minimise ``risk(width)``, the risk of ``smoothed(loss, width)``, at each width.

    A loss without kinks takes one stage.
    """
    stages = [(_WIDTHS[0], tol)]
    if smoothed(loss, _WIDTHS[0]) is not loss:
        # Solving more finely than the rounding departs from the loss gains nothing.
        widths = [w for w in _WIDTHS if w >= 50 * tol] or _WIDTHS[:1]
        stages = [(w, max(tol, 1e-3 * w)) for w in widths]
    n_iter = 0
    for width, stage_tol in stages:
        start, converged, used = minimize(
            risk(width), start, solved, max_iter=max_iter, tol=stage_tol
        )
        n_iter += used
    return Solution(start, converged, n_iter)
