"""A classifier's operating point on its precision-recall curve."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import precision_recall_curve

from .._compat import get_response_values_binary
from .._inputs.features import from_torch
from .._inputs.labels import (
    check_at_most_two,
    check_labels,
    check_pos_label,
    distinct_labels,
)
from .._inputs.nested import fitted_attribute, transform, unwrap
from .._inputs.weights import check_length, check_sample_weight
from ..metrics import FBeta
from ..metrics._scores import default_pos_label
from ._base import draw_line, get_axes, mark_point, name_of


class OperatingPointDisplay:
    """A precision-recall curve, with a dot where ``predict`` works.

    Make one with :meth:`from_estimator` or :meth:`from_predictions`.

    Parameters
    ----------
    precision, recall : array-like of shape (n_thresholds,)
        The curve.
    point : tuple of float
        The recall and precision of the decisions; the precision is NaN if no row is
        flagged.
    name : str, default=None
        The label in the legend.

    Attributes
    ----------
    line_, point_ : matplotlib Line2D
        The curve and the dot.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        Their figure.
    """

    def __init__(
        self,
        *,
        precision: ArrayLike,
        recall: ArrayLike,
        point: tuple[float, float],
        name: str | None = None,
    ) -> None:
        self.precision, self.recall = precision, recall
        self.point, self.name = point, name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: ArrayLike,
        *,
        pos_label: Any = None,
        sample_weight: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        name: str | None = None,
        ax: Any = None,
        curve_kwargs: dict[str, Any] | None = None,
    ) -> Self:
        """Draw the curve and the decisions of any classifier of two classes.

        Parameters
        ----------
        estimator : estimator
            Fitted, with ``decision_function`` or ``predict_proba``.
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,)
            Their true labels.
        pos_label : int, float, bool or str, default=None
            The positive class. None means the estimator's own, or else 1.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows.
        costs : array-like of shape (n_samples, 4) or data frame, default=None
            The rows' costs, for a classifier that decides by them. Its point may then lie
            off the curve, which is that of the scores without costs.
        name : str, default=None
            The label in the legend. None means the estimator's class.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a figure.
        curve_kwargs : dict, default=None
            Passed to matplotlib's ``plot``.

        Returns
        -------
        OperatingPointDisplay
            The display.
        """
        if costs is None:
            predicted = estimator.predict(X)
        else:
            steps, final = unwrap(estimator)
            predicted = final.predict(transform(steps, X), costs=costs)
        if np.ndim(predicted) > 1:
            raise ValueError(
                "estimator predicts many labels, but this display is for two classes. "
                "See LabelScoreDisplay, or pass one label's columns to from_predictions."
            )
        classes = distinct_labels(estimator.classes_)
        if len(classes) > 2:
            raise ValueError(
                f"estimator has {len(classes)} classes, but this display is for two. Pass "
                "y == label and that class's scores to from_predictions."
            )
        if pos_label is None:
            pos_label = fitted_attribute(estimator, "pos_label_", "pos_label")
        if pos_label is None:
            pos_label = default_pos_label(classes, FBeta())
        if costs is not None and hasattr(final, "_needs_costs_"):
            scores = final._log_probabilities(transform(steps, X))[
                :, classes.index(pos_label)
            ]
        else:
            scores, _ = get_response_values_binary(
                estimator, X, ("decision_function", "predict_proba"), pos_label
            )
        return cls.from_predictions(
            y,
            scores,
            predicted,
            pos_label=pos_label,
            sample_weight=sample_weight,
            name=name_of(estimator, name),
            ax=ax,
            curve_kwargs=curve_kwargs,
        )

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_score: ArrayLike,
        y_pred: ArrayLike,
        *,
        pos_label: Any = None,
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        ax: Any = None,
        curve_kwargs: dict[str, Any] | None = None,
    ) -> Self:
        """Draw the curve of some scores, and the point of some decisions.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The true labels.
        y_score : array-like of shape (n_samples,)
            Scores that are higher for the positive class.
        y_pred : array-like of shape (n_samples,)
            The predicted labels.
        pos_label : int, float, bool or str, default=None
            The positive class. None means 1, for the labels {0, 1} or {-1, 1}.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows.
        name : str, default=None
            The label in the legend.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a figure.
        curve_kwargs : dict, default=None
            Passed to matplotlib's ``plot``.

        Returns
        -------
        OperatingPointDisplay
            The display.
        """
        true, predicted = check_labels(y_true, "y_true"), check_labels(y_pred, "y_pred")
        check_length("y_pred", len(predicted), len(true))
        scores = np.asarray(from_torch(y_score))
        if scores.shape not in ((len(true),), (len(true), 1)):
            raise ValueError(
                f"y_score has shape {scores.shape}, and needs one score for each of the "
                f"{len(true)} rows. Of predict_proba, pass the positive class's column."
            )
        weight = check_sample_weight(sample_weight, len(true))
        labels = distinct_labels(true, predicted)
        check_at_most_two(labels)
        if pos_label is None:
            pos_label = default_pos_label(labels, FBeta())
        check_pos_label(pos_label, labels)
        positive, flagged = true == pos_label, predicted == pos_label
        precision, recall, _ = precision_recall_curve(
            positive, scores, sample_weight=weight
        )
        with np.errstate(invalid="ignore"):
            hits = weight @ (positive & flagged)
            point = float(hits / (weight @ positive)), float(hits / (weight @ flagged))
        display = cls(precision=precision, recall=recall, point=point, name=name)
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
        ax : matplotlib Axes, default=None
            Where to draw. None makes a figure.
        name : str, default=None
            The label in the legend. None means the display's ``name``.
        curve_kwargs : dict, default=None
            Passed to matplotlib's ``plot``.

        Returns
        -------
        OperatingPointDisplay
            The display itself.
        """
        name = self.name if name is None else name
        ax = get_axes(self, ax)
        self.line_ = draw_line(
            ax,
            self.recall,
            self.precision,
            curve_kwargs,
            drawstyle="steps-post",
            label=name,
        )
        self.point_ = mark_point(ax, *self.point, self.line_)
        ax.set(
            xlabel="Recall", ylabel="Precision", xlim=(-0.01, 1.01), ylim=(-0.01, 1.01)
        )
        self.ax_, self.figure_ = ax, ax.figure
        return self
