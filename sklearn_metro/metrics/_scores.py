"""Score functions: a metric of true and predicted labels."""

import math
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._caller import isolated
from .._inputs.labels import (
    check_at_most_two,
    check_labels,
    check_pos_label,
    distinct_labels,
    is_standard,
)
from .._inputs.multilabel import check_label_matrix, check_same_labels
from .._inputs.row_costs import check_row_costs
from .._inputs.weights import check_length, check_sample_weight
from .._tensors import to_tensor
from ._averages import AVERAGES, averaged_score
from ._base import Metric
from ._classes import ClassMetric
from ._costs import CostMatrix, RowCostMetric, cost_terms
from ._counts import confusion_counts, confusion_matrix
from ._names import AnyMetric, MetricLike, get_any_metric, get_metric

_AVERAGES = ("binary", *AVERAGES, "weighted")


def check_zero_division(zero_division: Any) -> None:
    """Refuse anything but 0, 1 and NaN."""
    if not isinstance(zero_division, Real) or not (
        zero_division in (0, 1) or math.isnan(zero_division)
    ):
        raise ValueError(f"zero_division must be 0, 1 or nan; got {zero_division!r}.")


def check_options(average: str, pos_label: Any, zero_division: Any) -> None:
    """Refuse options that are unknown or that do not go together."""
    check_zero_division(zero_division)
    if average not in _AVERAGES:
        raise ValueError(f"average must be one of {_AVERAGES}; got {average!r}.")
    if average != "binary" and pos_label is not None:
        raise ValueError(
            f"pos_label has no meaning with average={average!r}; leave it out."
        )


def check_costs_are_used(metric: AnyMetric, costs: Any) -> None:
    """Refuse costs that the metric would ignore."""
    if costs is not None and not isinstance(metric, RowCostMetric):
        raise ValueError(
            f"costs was given, but the metric is {metric!r}, which would ignore it. Use "
            "metric='savings' or metric='neg_cost'. If a search routes costs for its "
            "scorer alone, call set_fit_request(costs=False) on the classifier."
        )


def default_pos_label(labels: list[Any], metric: AnyMetric) -> Any:
    """Return the positive class where the labels or the metric leave no doubt."""
    if is_standard(labels):
        return 1
    if isinstance(metric, Metric) and metric._is_symmetric():
        return labels[-1]
    raise ValueError(
        f"It is not clear which of the labels {labels} is the positive class. Name it "
        "with pos_label."
    )


@isolated
def metric_score(
    y_true: ArrayLike,
    y_pred: ArrayLike,
    metric: MetricLike = "f1",
    *,
    average: str = "binary",
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
    costs: ArrayLike | None = None,
    zero_division: float = 0.0,
) -> float:
    """Compute a metric of binary, multi-class or multi-label predictions.

    Parameters
    ----------
    y_true : {array-like, sparse matrix} of shape (n_samples,) or (n_samples, n_labels)
        True classes, or a label matrix of 0/1, -1/1 or booleans.
    y_pred : {array-like, sparse matrix} of the same shape
        The predictions.
    metric : str, metric object or callable, default="f1"
        "f1", "f2", "f0.5" (any beta), "jaccard", "balanced_accuracy",
        "accuracy", "mcc", "cohen_kappa", "g_mean"; "savings" or "neg_cost" with ``costs``;
        an object such as :class:`LinearFractional`, :class:`RecallAtPrecision` or
        :class:`CostMatrix`; or a function of the tensors ``(tp, fp, fn, tn)``.
    average : {"binary", "micro", "macro", "weighted", "samples"}, default="binary"
        "binary" is for the positive one of two classes. "micro" pools the counts of all
        classes or labels, "macro" is the mean over them, "weighted" that mean weighted by
        their true rows, and "samples" the mean over the rows of a label matrix. Accuracy,
        balanced accuracy, MCC, kappa and G-mean have multi-class forms of their own, which
        any of the three averages of classes gives.
    pos_label : int, float, bool or str, default=None
        The positive class. None means 1 for labels in {0, 1} or {-1, 1} and True for
        booleans; other labels need it, unless the metric treats both classes alike.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights of the rows.
    costs : array-like of shape (n_samples, 4) or data frame, default=None
        Each row's costs of a true positive, false positive, false negative and true
        negative; or a frame with some of the columns "tp", "fp", "fn" and "tn". "neg_cost"
        is minus their mean, and "savings" the share of the cost of the best constant
        prediction that is saved.
    zero_division : {0.0, 1.0, nan}, default=0.0
        The score where the metric's denominator is 0.

    Returns
    -------
    float
        The score; higher is better.

    Examples
    --------
    >>> from sklearn_metro.metrics import metric_score
    >>> y_true = ["fraud", "legit", "fraud", "legit"]
    >>> y_pred = ["fraud", "legit", "legit", "legit"]
    >>> metric_score(y_true, y_pred, "jaccard", pos_label="fraud")
    0.5
    """
    metric = get_any_metric(metric)
    check_options(average, pos_label, zero_division)
    check_costs_are_used(metric, costs)
    if _is_label_matrix(y_true, y_pred, average):
        return _label_score(
            y_true, y_pred, get_metric(metric), average, sample_weight, zero_division
        )
    true, predicted = check_labels(y_true, "y_true"), check_labels(y_pred, "y_pred")
    check_length("y_pred", len(predicted), len(true))
    weight = check_sample_weight(sample_weight, len(true))
    labels = distinct_labels(true, predicted)
    if average != "binary" or isinstance(metric, CostMatrix):
        averaged = ClassMetric(metric, labels, average, zero_division)
        truth, guess = (to_tensor(_codes(y, labels)) for y in (true, predicted))
        return float(
            averaged(confusion_matrix(truth, guess, to_tensor(weight), len(labels)))
        )

    if len(labels) > 2:  # Rows of weight 0 bring no class of their own.
        labels = distinct_labels(true[weight > 0], predicted[weight > 0])
    check_at_most_two(labels)
    if pos_label is None:
        pos_label = default_pos_label(labels, metric)
    check_pos_label(pos_label, labels)
    positive, flagged = true == pos_label, predicted == pos_label
    if isinstance(metric, RowCostMetric):
        table = check_row_costs(costs, len(true))
        terms = cost_terms(table, positive, flagged)
        metric.check_defined(terms, weight)
        return float(metric(to_tensor(weight @ terms), zero_division))
    counts = confusion_counts(
        to_tensor(positive), to_tensor(flagged), to_tensor(weight)
    )
    return float(metric(*counts, zero_division=zero_division))


def _is_label_matrix(y: Any, y_pred: Any, average: str) -> bool:
    """Say whether y holds sets of labels.

    Under an average, a single column does, unless the predictions are a vector.
    """
    if average == "samples":
        return True
    try:
        shape = np.shape(y)
        if shape[1:] == (1,) and np.ndim(y_pred) == 1:
            return False
    except ValueError:  # Lists of labels, for which the matrix's check names the cure.
        return True
    if average == "binary" and len(shape) == 2 and shape[1] > 1:
        raise ValueError(
            f"y_true is a label matrix, so choose an average of {AVERAGES}."
        )
    return average != "binary" and len(shape) > 1


def _label_score(
    y_true: Any,
    y_pred: Any,
    metric: Metric,
    average: str,
    sample_weight: Any,
    zero_division: float,
) -> float:
    truth = check_label_matrix(y_true, "y_true")
    guess = check_label_matrix(y_pred, "y_pred")
    check_length("y_pred", guess.matrix.shape[0], truth.matrix.shape[0])
    check_same_labels(guess, truth.matrix.shape[1], truth.names)
    weight = check_sample_weight(sample_weight, truth.matrix.shape[0])
    return averaged_score(
        truth.matrix, guess.matrix, weight, metric, average, zero_division
    )


def _codes(y: NDArray[Any], labels: list[Any]) -> NDArray[np.intp]:
    """Return the position of each row's class among the sorted labels."""
    return np.searchsorted(
        np.array(labels, dtype=object if y.dtype == object else None), y
    )
