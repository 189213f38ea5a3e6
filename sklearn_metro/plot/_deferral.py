"""Accuracy against coverage, and each expert's load."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._inputs.experts import taken_by
from .._inputs.features import from_torch
from .._inputs.labels import check_labels, distinct_labels
from .._inputs.nested import transform
from .._inputs.weights import check_length, check_sample_weight
from ..estimators import SequentialDeferral, TwoStageDeferral
from ..metrics._deferral import Outcome, measure_outcome
from ._base import draw_line, get_axes, mark_point, name_of, reach

Values = NDArray[np.float64]

# The further fees at which a sequential system is replayed, as shares of an error's cost.
_PRICES = [math.inf, *np.geomspace(0.7, 1e-3, 14), 0.0]


class DeferralDisplay:
    """The system's accuracy as it passes on ever more rows, and who gets them.

    Coverage is the share of rows that the model answers alone. Accuracy leaves
    abstentions out. Make one with :meth:`from_estimator` or :meth:`from_predictions`.

    Parameters
    ----------
    coverage, accuracy : array-like of shape (n_points,)
        The curve.
    point : tuple of float, default=None
        The coverage and accuracy at which the system works.
    loads : dict of float, default=None
        Each expert's share of the rows there. With it the display has a second panel.
    name : str, default=None
        The label in the legend.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The curve.
    point_ : matplotlib Line2D or None
        The dot.
    bars_ : matplotlib BarContainer or None
        The loads.
    ax_ : matplotlib Axes, or ndarray of 2
        The axes of the curve, and of the loads if they are drawn.
    figure_ : matplotlib Figure
        Their figure.
    """

    def __init__(
        self,
        *,
        coverage: ArrayLike,
        accuracy: ArrayLike,
        point: tuple[float, float] | None = None,
        loads: Mapping[str, float] | None = None,
        name: str | None = None,
    ) -> None:
        self.coverage, self.accuracy, self.name = coverage, accuracy, name
        self.point, self.loads = point, loads

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: ArrayLike,
        *,
        expert_predictions: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        ax: Any = None,
        curve_kwargs: dict[str, Any] | None = None,
        expert_confidences: ArrayLike | None = None,
        costs: ArrayLike | None = None,
    ) -> Self:
        """Draw a fitted system, up to the last row that is worth its fee.

        A ``SequentialDeferral`` is replayed at falling fees, down to its own. It may ask
        several experts about a row, so their loads can sum to more than 1.

        Parameters
        ----------
        estimator : TwoStageDeferral or SequentialDeferral
            Fitted, and perhaps at the end of a Pipeline or in a search.
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, with any columns that ``experts`` names.
        y : array-like of shape (n_samples,)
            Their true classes.
        expert_predictions : array-like of shape (n_samples, n_experts), default=None
            The experts' answers; required if ``fit`` had them.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows.
        name : str, default=None
            The label in the legend. None means the estimator's class.
        ax : matplotlib Axes, or 2 of them, default=None
            Where to draw. None makes a figure.
        curve_kwargs : dict, default=None
            Passed to matplotlib's ``plot``.
        expert_confidences : array-like of shape (n_samples, n_experts), default=None
            How sure the answers were; required if ``fit`` had them.
        costs : array-like of shape (n_samples,) or (n_samples, 4), default=None
            The rows' costs; required if ``fit`` had them.

        Returns
        -------
        DeferralDisplay
            The display.
        """
        steps, system = reach(estimator, TwoStageDeferral, SequentialDeferral)
        metadata = taken_by(
            system.score,
            expert_predictions=expert_predictions,
            expert_confidences=expert_confidences,
            costs=costs,
        )
        trace = _ask_once if isinstance(system, TwoStageDeferral) else _ask_in_turn
        (coverage, accuracy), working, asked = trace(
            system, transform(steps, X), y, sample_weight, metadata
        )
        weight = check_sample_weight(sample_weight, len(asked))
        loads = weight @ asked / weight.sum()
        display = cls(
            coverage=coverage,
            accuracy=accuracy,
            point=_point(working, weight),
            loads=dict(zip(system.actions_[1:].tolist(), loads.tolist(), strict=True)),
            name=name_of(estimator, name),
        )
        return display.plot(ax, curve_kwargs=curve_kwargs)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_model: ArrayLike,
        y_expert: ArrayLike,
        priority: ArrayLike,
        *,
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        ax: Any = None,
        curve_kwargs: dict[str, Any] | None = None,
    ) -> Self:
        """Draw the curve of any rule, such as a threshold on the model's confidence.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The true classes.
        y_model, y_expert : array-like of shape (n_samples,)
            Each row's answer if it is kept, and if it is passed on.
        priority : array-like of shape (n_samples,)
            Rows are passed on from the highest value down; never if it is ``-inf``.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows.
        name : str, default=None
            The label in the legend.
        ax : matplotlib Axes, or 2 of them, default=None
            Where to draw. None makes a figure.
        curve_kwargs : dict, default=None
            Passed to matplotlib's ``plot``.

        Returns
        -------
        DeferralDisplay
            The display.
        """
        true = check_labels(y_true, "y_true")
        errors = []
        for key, given in {"y_model": y_model, "y_expert": y_expert}.items():
            answers = check_labels(given, key)
            check_length(key, len(answers), len(true))
            distinct_labels(true, answers)
            errors.append((answers != true).astype(np.float64))
        order = np.asarray(from_torch(priority), dtype=np.float64)
        if order.shape != true.shape or np.isnan(order).any():
            raise ValueError(
                f"priority needs a number for each of the {len(true)} rows."
            )
        weight = check_sample_weight(sample_weight, len(true))
        coverage, accuracy = _curve(errors[0], errors[1], order, weight)
        display = cls(coverage=coverage, accuracy=accuracy, name=name)
        return display.plot(ax, curve_kwargs=curve_kwargs)

    def plot(
        self,
        ax: Any = None,
        *,
        name: str | None = None,
        curve_kwargs: dict[str, Any] | None = None,
    ) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, or 2 of them, default=None
            Where to draw. None makes a figure.
        name : str, default=None
            The label in the legend. None means the display's ``name``.
        curve_kwargs : dict, default=None
            Passed to matplotlib's ``plot``.

        Returns
        -------
        DeferralDisplay
            The display itself.
        """
        name = self.name if name is None else name
        has_loads = bool(self.loads) and (ax is None or np.size(ax) > 1)
        self.ax_ = get_axes(self, ax, 1 + has_loads)
        curve, *others = np.ravel(self.ax_)
        self.line_ = draw_line(
            curve, self.coverage, self.accuracy, curve_kwargs, label=name
        )
        self.point_ = self.point and mark_point(curve, *self.point, self.line_)
        curve.set(xlabel="Coverage (share answered by the model)", ylabel="Accuracy")
        self.bars_, self.figure_ = None, curve.figure
        if self.loads and others:
            self.bars_ = others[0].bar(
                list(self.loads),
                list(self.loads.values()),
                0.6,
                color=self.line_.get_color(),
            )
            others[0].set(ylabel="Share of the rows")
        return self


def _ask_once(
    system: Any, X: Any, y: ArrayLike, sample_weight: Any, metadata: dict[str, Any]
) -> tuple[Any, Outcome, NDArray[np.bool_]]:
    """Return a router's curve, the outcome at its own price, and who gets each row."""
    working, freely, never = (
        system._outcome(X, y, sample_weight, price, **metadata)
        for price in (None, 0.0, math.inf)
    )
    weight = check_sample_weight(sample_weight, len(working.actions))
    gains = system._open_gains(X, None, metadata.get("costs"))
    gains = np.pad(gains, ((0, 0), (1, 0)), constant_values=-np.inf)
    priority = gains[np.arange(len(gains)), freely.actions]
    asked = working.actions[:, None] == np.arange(1, len(system.actions_))
    return _curve(never.errors, freely.errors, priority, weight), working, asked


def _ask_in_turn(
    system: Any, X: Any, y: ArrayLike, sample_weight: Any, metadata: dict[str, Any]
) -> tuple[Any, Outcome, NDArray[np.bool_]]:
    """Do as :func:`_ask_once`, for a system that may ask several experts."""
    replays = system._replays(X, y, sample_weight, [None, *_PRICES], **metadata)
    working, replay = next(replays)
    points = [_point(outcome, sample_weight) for outcome, _ in replays]
    return np.transpose(points), working, replay.asked


def _point(outcome: Outcome, weight: Any) -> tuple[float, float]:
    return measure_outcome(outcome, "coverage", weight), measure_outcome(
        outcome, "accuracy", weight
    )


def _curve(
    kept: Values, passed: Values, priority: Values, weight: Values
) -> tuple[Values, Values]:
    """Return coverage and accuracy, from the errors either way; NaN is an abstention."""
    levels, group = np.unique(-priority, return_inverse=True)

    def totals(start: Values, change: Values) -> Values:
        steps = np.bincount(group, weight * change)[levels < np.inf]
        return np.asarray(weight @ start + np.append(0, steps.cumsum()))

    ones = np.ones(len(weight))
    answered = totals(ones, -1.0 * np.isnan(passed))
    right = totals(1 - kept, np.nan_to_num(1 - passed) - (1 - kept))
    answered[answered <= 1e-12 * weight.sum()] = np.nan
    return totals(ones, -ones) / weight.sum(), right / answered
