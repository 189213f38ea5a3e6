"""The labels' scores, from the most frequent to the rarest."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._inputs.multilabel import check_label_matrix, check_same_labels
from .._inputs.weights import check_length, check_sample_weight
from .._tensors import to_numpy
from ..metrics._at_k import AtKMetric, get_at_k_metric
from ..metrics._at_k_scores import tally_predictions
from ..metrics._names import MetricLike, get_metric
from ..metrics._scorers import check_label_order
from ._base import draw_line, get_axes, name_of


class LabelScoreDisplay:
    """The mean score of groups of labels, from the head to the tail.

    Labels are ranked by their positives in the rows shown; those with none are left out.
    Make one with :meth:`from_estimator` or :meth:`from_predictions`.

    Parameters
    ----------
    ranks : array-like of shape (n_groups,)
        Each group's mean rank; the most frequent label has rank 1.
    scores : array-like of shape (n_groups,)
        Each group's mean score.
    name : str, default=None
        The label in the legend.

    Attributes
    ----------
    line_ : matplotlib Line2D
        The curve.
    ax_ : matplotlib Axes
        The axes.
    figure_ : matplotlib Figure
        Their figure.
    """

    def __init__(
        self, *, ranks: ArrayLike, scores: ArrayLike, name: str | None = None
    ) -> None:
        self.ranks, self.scores, self.name = ranks, scores, name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        metric: MetricLike = "f1",
        n_groups: int = 10,
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        ax: Any = None,
        curve_kwargs: dict[str, Any] | None = None,
    ) -> Self:
        """Draw the scores of any multi-label classifier.

        Parameters
        ----------
        estimator : estimator
            Fitted on a matrix of labels.
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows.
        y : {array-like, sparse matrix} of shape (n_samples, n_labels)
            Their true labels.
        metric : str or metric, default="f1"
            A metric of two classes, such as "f1", "precision", "recall" or
            ``FBeta(2)``.
        n_groups : int, default=10
            How many groups of labels to draw, if there are that many labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights of the rows.
        name : str, default=None
            The label in the legend. None means the estimator's class.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a figure.
        curve_kwargs : dict, default=None
            Passed to matplotlib's ``plot``.

        Returns
        -------
        LabelScoreDisplay
            The display.
        """
        check_label_order(estimator, y)
        return cls.from_predictions(
            y,
            estimator.predict(X),
            metric=metric,
            n_groups=n_groups,
            sample_weight=sample_weight,
            name=name_of(estimator, name),
            ax=ax,
            curve_kwargs=curve_kwargs,
        )

    @classmethod
    def from_predictions(
        cls,
        y_true: Any,
        y_pred: Any,
        *,
        metric: MetricLike = "f1",
        n_groups: int = 10,
        sample_weight: ArrayLike | None = None,
        name: str | None = None,
        ax: Any = None,
        curve_kwargs: dict[str, Any] | None = None,
    ) -> Self:
        """Draw the scores of some predictions.

        Parameters
        ----------
        y_true, y_pred : {array-like, sparse matrix} of shape (n_samples, n_labels)
            The true and the predicted labels.
        metric : str or metric, default="f1"
            A metric of two classes, such as "f1", "precision", "recall" or
            ``FBeta(2)``.
        n_groups : int, default=10
            How many groups of labels to draw, if there are that many labels.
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
        LabelScoreDisplay
            The display.
        """
        if not (isinstance(n_groups, Integral) and n_groups >= 1):
            raise ValueError(f"n_groups must be a positive integer; got {n_groups!r}.")
        truth = check_label_matrix(y_true, "y_true")
        guess = check_label_matrix(y_pred, "y_pred")
        n_rows, n_labels = truth.matrix.shape
        check_length("y_pred", guess.matrix.shape[0], n_rows)
        check_same_labels(guess, n_labels, truth.names)
        weight = check_sample_weight(sample_weight, n_rows)
        positives = weight @ truth.matrix
        if not positives.any():
            raise ValueError("y_true has no positives, so no label can be ranked.")
        tally = tally_predictions(truth.matrix, guess.matrix, weight, 0.0)
        order = np.argsort(-positives, kind="stable")[: np.count_nonzero(positives)]
        scores = to_numpy(_by_label(metric).by_label(tally))[order]
        groups = np.array_split(np.arange(len(order)), min(n_groups, len(order)))
        display = cls(
            ranks=np.array([group.mean() + 1 for group in groups]),
            scores=np.array([scores[group].mean() for group in groups]),
            name=name,
        )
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
        LabelScoreDisplay
            The display itself.
        """
        name = self.name if name is None else name
        ax = get_axes(self, ax)
        self.line_ = draw_line(
            ax, self.ranks, self.scores, curve_kwargs, marker="o", label=name
        )
        ax.set(xlabel="Rank of the label, from head to tail", ylabel="Mean score")
        self.ax_, self.figure_ = ax, ax.figure
        return self


def _by_label(metric: MetricLike) -> AtKMetric:
    """Resolve a metric; precision and recall are named among the at-k metrics only."""
    if isinstance(metric, str) and metric in ("precision", "recall"):
        return get_at_k_metric(metric)
    return get_at_k_metric(get_metric(metric))
