"""The score function and the scorer of the at-k metrics."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from .._caller import isolated
from .._inputs.labels import check_known_labels
from .._inputs.multilabel import check_label_matrix, check_same_labels
from .._inputs.nested import transform, unwrap
from .._inputs.ranking import (
    check_k,
    check_label_scores,
    is_dense_column,
    is_vector,
    one_hot,
)
from .._inputs.weights import check_length, check_sample_weight
from .._tensors import to_tensor
from .._top_k import indicator, rank_labels
from ._at_k import AtKMetricLike, Tally, get_at_k_metric
from ._counts import label_counts
from ._ranking import Ranking
from ._scorers import MetricScorer, check_label_order
from ._scores import check_zero_division


def recall_shares(labels: Any, weight: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return what one hit in each row adds to instance recall."""
    return np.asarray(weight / weight.sum() / np.diff(labels.indptr).clip(min=1))


def tally_predictions(
    labels: Any, predicted: Any, weight: NDArray[np.float64], zero_division: float
) -> Tally:
    """Tally CSR predictions, with k ones in each row, against CSR labels."""
    (n_rows, n_labels), total = labels.shape, float(weight.sum())
    hit = labels.multiply(predicted)
    hits, made, positives = (
        to_tensor(weight @ part) for part in (hit, predicted, labels)
    )
    recalled = recall_shares(labels, weight) @ hit
    empty = weight[np.diff(labels.indptr) == 0].sum() / total
    if not math.isnan(zero_division):
        recalled += zero_division * empty / n_labels
    else:
        recalled /= 1 - empty if positives.any() else math.nan
    counts = label_counts(hits, made, positives, total)
    # Subtraction leaves rounding errors, which would hide a division by zero.
    always = to_tensor((weight > 0).astype(int) @ labels == np.count_nonzero(weight))
    counts = counts._replace(
        fp=counts.fp.masked_fill(always, 0), tn=counts.tn.masked_fill(always, 0)
    )
    return Tally(
        counts,
        missed=(counts.tp == 0).double(),
        recalled=to_tensor(recalled),
        n_slots=total * predicted.nnz / n_rows,
        n_labels=n_labels,
        zero_division=zero_division,
    )


@isolated
def at_k_score(
    y_true: Any,
    y_score: Any,
    metric: AtKMetricLike = "f1",
    *,
    k: int | Sequence[int],
    sample_weight: ArrayLike | None = None,
    zero_division: float = 0.0,
) -> Any:
    """Compute a metric of each row's k best labels.

    Parameters
    ----------
    y_true : {array-like, sparse matrix} of shape (n_samples, n_labels)
        The true labels, as 0 and 1.
    y_score : {array-like, sparse matrix} of shape (n_samples, n_labels)
        Scores, or predictions with k ones in each row. What a sparse matrix does not
        store is 0. Ties go to the lowest index. Values that are all 0, 1 or -1 count as
        predictions, whatever their dtype.
    metric : str, metric object, callable or dict, default="f1"
        A mean over all labels of "f1", "f2", "f0.5" (any beta), "jaccard", "precision",
        "recall", "balanced_accuracy", "accuracy", "g_mean", "h_mean", "coverage", a
        metric object, or a function of the tensors ``(tp, fp, fn, tn)``. A mean over the
        rows: "instance_precision", "instance_recall", "ndcg" or a
        :class:`PropensityPrecision`. Or a dict of these with their weights. See the
        :ref:`guide <at_k_metrics>`.
    k : int or sequence of int
        The number of labels for each row, or several such numbers.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights of the rows.
    zero_division : {0.0, 1.0, nan}, default=0.0
        The value of a label or a row whose denominator is 0; NaN leaves it out.

    Returns
    -------
    float or ndarray of shape (len(k),)
        The score, or one for each k; higher is better.

    Examples
    --------
    >>> from sklearn_metro.metrics import at_k_score
    >>> at_k_score([[1, 0, 1]], [[0.9, 0.8, 0.1]], "instance_precision", k=2)
    0.5
    >>> at_k_score([[1, 0, 1]], [[0.9, 0.8, 0.1]], "ndcg", k=[1, 2, 3]).round(2)
    array([1.  , 0.61, 0.92])
    """
    return _at_k_score(y_true, y_score, metric, k, sample_weight, zero_division)


def _at_k_score(
    y_true: Any,
    y_score: Any,
    metric: AtKMetricLike,
    k: Any,
    sample_weight: ArrayLike | None = None,
    zero_division: float = 0.0,
    *,
    known_scores: bool = False,
) -> Any:
    """Compute :func:`at_k_score`; ``known_scores`` are never taken for decisions."""
    resolved = get_at_k_metric(metric)
    check_zero_division(zero_division)
    labels = check_label_matrix(y_true, "y_true")
    scores = check_label_scores(y_score, "y_score", probabilities=False)
    n_rows, n_labels = scores.shape
    names = (
        np.array(list(y_score.columns), object) if hasattr(y_score, "columns") else None
    )
    check_same_labels(labels, n_labels, names)
    check_length("y_score", n_rows, labels.matrix.shape[0])
    weight = check_sample_weight(sample_weight, n_rows)
    several = np.ndim(k) == 1 and len(k) > 0
    ks = [check_k(each, n_labels) for each in (k if several else [k])]
    if not known_scores:
        _check_decisions(scores, ks, ordered=resolved.ordered)
    ranked, results = rank_labels(scores, max(ks)), []
    for each in ks:
        ranking = Ranking(labels.matrix, ranked[:, :each], weight)
        predicted = indicator(ranking.ranked, n_labels)
        tally = tally_predictions(labels.matrix, predicted, weight, zero_division)
        results.append(float(resolved(tally._replace(ranking=ranking))))
    return np.array(results) if several else results[0]


def _check_decisions(scores: Any, ks: list[int], *, ordered: bool) -> None:
    """Refuse decisions that only the labels' indices could rank, or cut or fill to k."""
    values = scores.data if sparse.issparse(scores) else scores
    if not ((values == 0) | (values == 1) | (values == -1)).all():
        return
    sizes = (scores > 0).sum(1)
    hint = (
        "Values that are all 0, 1 or -1 count as predictions; halve them if they are "
        "scores."
    )
    for k in ks:
        if (sizes != k).any():
            raise ValueError(
                f"The predictions have from {sizes.min()} to {sizes.max()} labels in a "
                f"row, but k={k}. Pass scores, or predictions made with the same k. {hint}"
            )
        if ordered and k > 1:
            raise ValueError(
                "'ndcg' depends on the order of a row's labels, which predictions lack. "
                f"Pass scores, or use at_k_scorer. {hint}"
            )


class AtKScorer(MetricScorer):
    """A scorer that ranks by an estimator's scores, or else takes its k predictions."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._score_func = at_k_score

    def __repr__(self) -> str:
        return "at_k" + super().__repr__().removeprefix("metric")

    def _score(
        self, method_caller: Any, estimator: Any, X: Any, y_true: Any, **kwargs: Any
    ) -> float:
        check_label_order(estimator, y_true)
        scores = _response(estimator, X, self._kwargs["k"])
        if is_vector(y_true) or (is_dense_column(y_true) and scores.shape[1] > 1):
            classes = estimator.classes_
            labels = check_known_labels(y_true, classes, kwargs.get("sample_weight"))
            y_true = one_hot(labels, classes)
        # A tree's probabilities can all be 0 or 1.
        known = any(
            hasattr(estimator, m) for m in ("decision_function", "predict_proba")
        )
        return float(
            _at_k_score(y_true, scores, **self._kwargs, **kwargs, known_scores=known)
        )


def _response(estimator: Any, X: Any, k: int) -> Any:
    """Return a column of scores or of decisions for each label or class."""
    if hasattr(estimator, "decision_function"):
        scores = estimator.decision_function(X)
        return np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
    if hasattr(estimator, "predict_proba"):
        scores = estimator.predict_proba(X)
        if not isinstance(scores, list):
            return scores
        # One array for each label, with a single column if the label was constant.
        pairs = zip(scores, estimator.classes_, strict=True)
        return np.column_stack([part @ (classes == 1) for part, classes in pairs])
    steps, final = unwrap(estimator)
    if hasattr(final, "predict_ranked") and final.k_ == k > 1:
        ranked = final.predict_ranked(transform(steps, X), indices=True)
        places = np.tile(np.arange(k, 0.0, -1), len(ranked))
        starts, shape = np.arange(len(ranked) + 1) * k, (len(ranked), final.n_labels_)
        return sparse.csr_array((places, ranked.ravel(), starts), shape)
    predicted = estimator.predict(X)
    if is_vector(predicted):
        return one_hot(predicted, estimator.classes_)
    return check_label_matrix(predicted, "The prediction").matrix


def at_k_scorer(
    metric: AtKMetricLike = "f1", *, k: int, zero_division: float = 0.0
) -> AtKScorer:
    """Make a scorer of :func:`at_k_score`, for any multi-label or multi-class classifier.

    It ranks by ``decision_function`` or else ``predict_proba``. An estimator that has
    neither, such as :class:`~sklearn_metro.MacroAtKClassifier`, must predict k labels.
    The scorer takes ``sample_weight``, and requests it under metadata routing.

    Parameters
    ----------
    metric : str, metric object, callable or dict, default="f1"
        As in :func:`at_k_score`.
    k : int
        The number of labels for each row.
    zero_division : {0.0, 1.0, nan}, default=0.0
        The value of a label or a row whose denominator is 0; NaN leaves it out.

    Returns
    -------
    callable
        ``scorer(estimator, X, y_true, sample_weight=None)``.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn_metro.metrics import at_k_scorer
    >>> X, Y = [[0], [1]], [[1, 1, 0], [1, 0, 0]]
    >>> at_k_scorer("instance_precision", k=2)(DummyClassifier().fit(X, Y), X, Y)
    0.75
    """
    get_at_k_metric(metric)
    check_zero_division(zero_division)
    options = {"metric": metric, "k": check_k(k), "zero_division": zero_division}
    return AtKScorer(**options)._made_by(at_k_scorer, **options)
