"""A loss beside its bound."""

from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from .._tensors import to_numpy
from ..bounds import ConsistencyBound, consistency_bound
from ..bounds._margin_risks import MarginRisks
from ..bounds._resolve import AnyLoss, resolve_risks
from ._base import draw_line, get_axes

_WIDEST_MARGIN = 3.0


class LossBoundDisplay:
    """A loss as a function of the margin, beside the regret that it allows.

    Make one with :meth:`from_loss`. Read more in the :ref:`guide <bounds>`.

    Parameters
    ----------
    margins : array-like of shape (n_points,)
        The margins at which the loss is drawn.
    losses : array-like of shape (n_points,)
        The loss of each.
    bound : ConsistencyBound
        The bound, whose inverse transformation is drawn.
    name : str, default=None
        The label in the legend. None means no label.

    Attributes
    ----------
    ax_ : ndarray of 2 matplotlib Axes
        The axes of the loss and of the bound.
    figure_ : matplotlib Figure
        The figure that holds them.
    lines_ : list of 2 matplotlib Line2D
        The curves of the loss and of the bound.
    """

    def __init__(
        self,
        *,
        margins: ArrayLike,
        losses: ArrayLike,
        bound: ConsistencyBound,
        name: str | None = None,
    ) -> None:
        self.margins, self.losses, self.bound, self.name = margins, losses, bound, name

    @classmethod
    def from_loss(
        cls,
        loss: AnyLoss,
        *,
        n_classes: int | None = None,
        score_limit: float | None = None,
        name: str | None = None,
        ax: Any = None,
        curve_kwargs: dict[str, Any] | None = None,
    ) -> Self:
        """Compute a loss's bound, and draw both.

        Parameters
        ----------
        loss : str, MarginLoss, MulticlassLoss or callable
            As in :func:`~sklearn_metro.bounds.consistency_bound`. The margin of a
            multi-class loss is the lead of the true class over all the others.
        n_classes : int, default=None
            The number of classes, for a multi-class loss.
        score_limit : float, default=None
            The largest size of a score; None for no limit.
        name : str, default=None
            The label in the legend. None means the loss's own name.
        ax : sequence of 2 matplotlib Axes, default=None
            Where to draw, such as the ``ax_`` of another display. None makes a figure.
        curve_kwargs : dict, default=None
            Passed to matplotlib's ``plot`` for both curves.

        Returns
        -------
        LossBoundDisplay
            The display, with what it has computed.
        """
        bound = consistency_bound(loss, n_classes=n_classes, score_limit=score_limit)
        risks = resolve_risks(loss, n_classes, score_limit)
        shares = torch.linspace(-1, 1, 601, dtype=torch.float64)
        if isinstance(risks, MarginRisks):
            margins = shares * min(_WIDEST_MARGIN, risks.limit)
            losses = risks.losses(margins)
        else:
            margins = shares * min(_WIDEST_MARGIN, 2 * risks.limit)
            losses = risks.losses(torch.stack([margins, -margins], dim=1) / 2)[:, 0]
        if name is None:
            name = (
                loss if isinstance(loss, str) else getattr(loss, "__name__", repr(loss))
            )
        display = cls(
            margins=to_numpy(margins), losses=to_numpy(losses), bound=bound, name=name
        )
        return display.plot(ax, curve_kwargs=curve_kwargs)

    def plot(
        self,
        ax: Any = None,
        *,
        name: str | None = None,
        curve_kwargs: dict[str, Any] | None = None,
    ) -> Self:
        """Draw the loss and its bound.

        Parameters
        ----------
        ax : sequence of 2 matplotlib Axes, default=None
            Where to draw. None makes a figure.
        name : str, default=None
            The label in the legend. None means the display's ``name``.
        curve_kwargs : dict, default=None
            Passed to matplotlib's ``plot`` for both curves.

        Returns
        -------
        LossBoundDisplay
            The display itself.
        """
        axes = get_axes(self, ax, 2)
        name = self.name if name is None else name
        if name is not None and self.bound.kind == "estimate":
            name = f"{name} (estimate)"
        # The points crowd towards 0, where a square-root bound is steep.
        end = self.bound.transform(self.bound.max_regret) or 1
        allowed = end * np.linspace(0, 1, 201) ** 2
        regrets = self.bound.inverse_transform(allowed)
        self.lines_ = [
            draw_line(axes[0], self.margins, self.losses, curve_kwargs, label=name),
            draw_line(axes[1], allowed, regrets, curve_kwargs),
        ]
        axes[0].set(xlabel="Margin", ylabel="Loss")
        axes[1].set(xlabel="Surrogate regret", ylabel="Largest regret")
        self.ax_, self.figure_ = axes, axes[0].figure
        return self
