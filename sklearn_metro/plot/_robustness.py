"""Robust accuracy against the radius."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._inputs.nested import transform
from .._inputs.weights import check_sample_weight
from ..estimators import RobustClassifier
from ._base import draw_line, get_axes, name_of, reach

# Each point of an estimate costs an attack, and those of a certificate nothing.
_N_CERTIFIED, _N_ESTIMATED = 201, 9


class RobustnessDisplay:
    """The share of rows that stay right, against the radius of the ball.

    Make it with :meth:`from_estimator` or :meth:`from_predictions`. A certified curve
    is solid; an estimated one is dashed, and says so in the legend. Read more in the
    :ref:`guide <robust>`.

    Parameters
    ----------
    radii : ndarray of shape (n_radii,)
        The radii, rising.
    accuracy : ndarray of shape (n_radii,)
        The robust accuracy at each.
    certified : bool, default=True
        Whether it is certified, and not the result of an attack.
    name : str, default=None
        The curve's name in the legend.

    Attributes
    ----------
    line_ : matplotlib.lines.Line2D
        The curve.
    ax_ : matplotlib.axes.Axes
        The axes that hold it.
    figure_ : matplotlib.figure.Figure
        Their figure.
    """

    def __init__(
        self,
        *,
        radii: NDArray[np.float64],
        accuracy: NDArray[np.float64],
        certified: bool = True,
        name: str | None = None,
    ) -> None:
        self.radii = radii
        self.accuracy = accuracy
        self.certified = certified
        self.name = name

    def plot(
        self,
        ax: Any = None,
        *,
        name: str | None = None,
        curve_kwargs: dict[str, Any] | None = None,
    ) -> Self:
        """Draw the curve.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            Where to draw. None makes a new figure.
        name : str, default=None
            The curve's name in the legend, if not the display's own.
        curve_kwargs : dict, default=None
            Passed to matplotlib's ``plot``.

        Returns
        -------
        RobustnessDisplay
            The display.
        """
        ax = get_axes(self, ax)
        name = self.name if name is None else name
        style = {"label": name}
        if not self.certified:
            label = "estimate" if name is None else f"{name} (estimate)"
            style = {"label": label, "linestyle": "--", "marker": "."}
        self.line_ = draw_line(ax, self.radii, self.accuracy, curve_kwargs, **style)

        # Axes that hold an estimate must not call their values certified.
        kind = "Certified accuracy" if self.certified else "Estimated robust accuracy"
        ylabel = kind if ax.get_ylabel() in ("", kind) else "Robust accuracy"
        ax.set(xlabel="Radius", ylabel=ylabel, ylim=(-0.01, 1.01))
        self.ax_, self.figure_ = ax, ax.figure
        return self

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: ArrayLike,
        *,
        radii: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        ax: Any = None,
        curve_kwargs: dict[str, Any] | None = None,
    ) -> Self:
        """Plot a linear model's certified accuracy, or a network's estimate.

        Parameters
        ----------
        estimator : RobustClassifier
            Fitted, and perhaps at the end of a Pipeline or in a search. Radii are in the
            units of its ``epsilon_``, so after the Pipeline's other steps.
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their true labels.
        radii : array-like of shape (n_radii,), default=None
            Where to measure. None is from 0 to twice ``epsilon_``.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows.
        name : str, default=None
            The curve's name in the legend. None is "RobustClassifier".
        ax : matplotlib.axes.Axes, default=None
            Where to draw. None makes a new figure.
        curve_kwargs : dict, default=None
            Passed to matplotlib's ``plot``.

        Returns
        -------
        RobustnessDisplay
            The display.
        """
        steps, classifier = reach(estimator, RobustClassifier)
        X, name = transform(steps, X), name_of(estimator, name)
        certified = hasattr(classifier, "certified_radius")
        if radii is None and classifier.epsilon_ > 0:
            n_radii = _N_CERTIFIED if certified else _N_ESTIMATED
            radii = np.linspace(0, 2 * classifier.epsilon_, n_radii)
        if certified:
            return cls.from_predictions(
                classifier.certified_radius(X, y),
                radii=radii,
                sample_weight=sample_weight,
                name=name,
                ax=ax,
                curve_kwargs=curve_kwargs,
            )
        if radii is None:
            raise ValueError("Pass radii: a network with epsilon=0 sets no scale.")
        grid = _check_radii(radii)
        accuracy = [
            classifier.estimate_robust_accuracy(X, y, sample_weight, epsilon=radius)
            for radius in grid.tolist()
        ]
        # A mistake that is found in a small ball lies in the larger ones too.
        lowest = np.minimum.accumulate(accuracy)
        return cls(radii=grid, accuracy=lowest, certified=False, name=name).plot(
            ax, curve_kwargs=curve_kwargs
        )

    @classmethod
    def from_predictions(
        cls,
        certified_radius: ArrayLike,
        *,
        radii: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        ax: Any = None,
        curve_kwargs: dict[str, Any] | None = None,
    ) -> Self:
        """Plot certified accuracy from each row's certified radius.

        Parameters
        ----------
        certified_radius : array-like of shape (n_samples,)
            Each row's radius, and 0 where it is predicted wrongly, as
            ``certified_radius(X, y)`` gives it. A row counts at all smaller radii.
        radii : array-like of shape (n_radii,), default=None
            Where to measure. None is from 0 to the largest finite radius of a row.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows.
        name : str, default=None
            The curve's name in the legend.
        ax : matplotlib.axes.Axes, default=None
            Where to draw. None makes a new figure.
        curve_kwargs : dict, default=None
            Passed to matplotlib's ``plot``.

        Returns
        -------
        RobustnessDisplay
            The display.
        """
        own = np.asarray(certified_radius, dtype=np.float64)
        if own.ndim != 1 or not (own >= 0).all():
            raise ValueError(
                "certified_radius must hold one number for each row, 0 or more."
            )
        weight = check_sample_weight(sample_weight, len(own))
        if radii is None:
            largest = own.max(where=np.isfinite(own), initial=0) or 1
            radii = np.linspace(0, largest, _N_CERTIFIED)
        grid = _check_radii(radii)
        accuracy = np.array([np.average(own > r, weights=weight) for r in grid])
        return cls(radii=grid, accuracy=accuracy, name=name).plot(
            ax, curve_kwargs=curve_kwargs
        )


def _check_radii(radii: ArrayLike) -> NDArray[np.float64]:
    grid = np.asarray(radii, dtype=np.float64)
    if grid.ndim != 1 or not len(grid) or not (np.isfinite(grid) & (grid >= 0)).all():
        raise ValueError("radii must be a list of finite numbers, 0 or more.")
    return np.sort(grid)
