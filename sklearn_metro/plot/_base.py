"""What the displays share: finding the estimator, the axes, and the style of a line."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._compat import check_matplotlib_support
from .._inputs.nested import unwrap


def reach(estimator: Any, *kinds: type) -> tuple[list[Any], Any]:
    """Return the transformers before a fitted estimator of one of these kinds, and it."""
    check_is_fitted(estimator)
    steps, final = unwrap(estimator)
    if not isinstance(final, kinds):
        names = " or ".join(kind.__name__ for kind in kinds)
        raise TypeError(
            f"estimator must be a {names}, or a Pipeline or a search (with refit) that "
            f"ends in one; got {type(final).__name__}."
        )
    return steps, final


def name_of(estimator: Any, name: str | None) -> str:
    """Return the name for a legend."""
    return type(unwrap(estimator)[1]).__name__ if name is None else name


def get_axes(display: object, ax: Any, n_panels: int = 1) -> Any:
    """Return the given axes, or those of a new figure; an array of several panels."""
    check_matplotlib_support(type(display).__name__)
    if ax is None:
        from matplotlib import pyplot

        size = (4.5 * n_panels, 4) if n_panels > 1 else None
        return pyplot.subplots(1, n_panels, figsize=size, layout="constrained")[1]
    if np.size(ax) != n_panels:
        raise ValueError(f"ax must hold {n_panels} axes; got {np.size(ax)}.")
    return np.ravel(ax) if n_panels > 1 else np.ravel(ax)[0]


def draw_line(
    ax: Any, x: Any, y: Any, curve_kwargs: dict[str, Any] | None, **defaults: Any
) -> Any:
    """Draw a line, in the user's style where there is one, and list it in the legend."""
    from matplotlib import cbook, lines

    style = defaults | cbook.normalize_kwargs(curve_kwargs or {}, lines.Line2D)
    (line,) = ax.plot(x, y, **style)
    if style.get("label") is not None:
        ax.legend()
    return line


def mark_point(ax: Any, x: float, y: float, line: Any) -> Any:
    """Mark where on its curve a classifier works."""
    (point,) = ax.plot(x, y, "o", color=line.get_color(), ms=9, mec="black", zorder=3)
    return point
