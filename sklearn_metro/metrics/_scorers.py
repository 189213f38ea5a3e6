"""Scorers for GridSearchCV, ``cross_validate`` and scoring dicts."""

from typing import Any

import numpy as np

from .._inputs.labels import distinct_labels
from .._inputs.multilabel import check_label_matrix, check_same_labels
from .._inputs.nested import fitted_attribute, transform, unwrap
from ._costs import CostMatrix, RowCostMetric
from ._linear_fractional import FBeta, Jaccard
from ._names import AnyMetric, MetricLike, get_any_metric
from ._scorer_base import Scorer
from ._scores import check_options, default_pos_label, metric_score


class MetricScorer(Scorer):
    """A scorer that asks the estimator for the positive class; ``make_scorer`` cannot."""

    def __init__(self, **kwargs: Any) -> None:
        # A threshold search calls the score function itself, without the estimator.
        self._is_auto = kwargs.get("average") == "auto"
        if self._is_auto:
            kwargs["average"] = "binary"
        super().__init__(metric_score, sign=1, kwargs=kwargs)
        costs = {"costs": True} if isinstance(kwargs["metric"], RowCostMetric) else {}
        self._request({"sample_weight": True} | costs)

    def __repr__(self) -> str:
        shown = self._kwargs | ({"average": "auto"} if self._is_auto else {})
        options = ", ".join(f"{key}={value!r}" for key, value in shown.items())
        return f"metric_scorer({options})"

    def _score(
        self, method_caller: Any, estimator: Any, X: Any, y_true: Any, **kwargs: Any
    ) -> float:
        options = {**self._kwargs, **kwargs}
        classes = _classes(estimator)
        is_multiclass = len(classes) > 2 and np.shape(y_true)[1:] in ((), (1,))
        if self._is_auto and is_multiclass and options["pos_label"] is None:
            options["average"] = "macro"
        if isinstance(options["metric"], CostMatrix):
            options["metric"] = options["metric"]._named(classes)
        elif options["pos_label"] is None and options["average"] == "binary":
            options["pos_label"] = _positive_class(
                estimator, classes, options["metric"]
            )
        check_label_order(estimator, y_true)
        return metric_score(y_true, _predict(estimator, X, options), **options)


def _predict(estimator: Any, X: Any, options: dict[str, Any]) -> Any:
    """Predict, with the rows' costs if the estimator inside decides by them."""
    if options.get("costs") is not None:
        steps, final = unwrap(estimator)
        if hasattr(final, "_log_odds_"):
            if options["pos_label"] != final.pos_label_:
                raise ValueError(
                    f"The scorer reads costs for pos_label={options['pos_label']!r}, but "
                    f"the estimator for {final.pos_label_!r}. Give both the same."
                )
            return final.predict(transform(steps, X), costs=options["costs"])
    return estimator.predict(X)


def _classes(estimator: Any) -> list[Any]:
    """Return the estimator's classes, if it shows them: one fold's labels can mislead."""
    classes = getattr(estimator, "classes_", None)
    return distinct_labels(classes) if isinstance(classes, np.ndarray) else []


def _positive_class(estimator: Any, classes: list[Any], metric: AnyMetric) -> Any:
    """Return the estimator's positive class, or None if only the labels can tell."""
    # Some wrappers keep only the unfitted estimator, which may name its class.
    pos_label = fitted_attribute(estimator, "pos_label_", "pos_label")
    if pos_label is None and 0 < len(classes) <= 2:
        # One fold's labels can look standard when the classes are not: 1 of {1, 2}.
        return default_pos_label(classes, metric)
    return pos_label


def check_label_order(estimator: Any, y_true: Any) -> None:
    """Refuse a frame of labels whose columns are not those of training, in order."""
    names = fitted_attribute(estimator, "label_names_")
    if names is not None and hasattr(y_true, "columns"):
        check_same_labels(check_label_matrix(y_true), len(names), names)


def metric_scorer(
    metric: MetricLike,
    *,
    average: str = "auto",
    pos_label: Any = None,
    zero_division: float = 0.0,
) -> MetricScorer:
    """Make a scorer of any metric, for any classifier.

    The scorer takes ``sample_weight``, and requests it under metadata routing. For
    "savings" and "neg_cost" it also requests ``costs``, and hands them to the ``predict``
    of a :class:`~sklearn_metro.METROClassifier` that was trained on costs, through
    pipelines and searches.

    Parameters
    ----------
    metric : str, metric object or callable
        As in :func:`metric_score`.
    average : {"auto", "binary", "micro", "macro", "weighted", "samples"}, default="auto"
        As in :func:`metric_score`. "auto" is "macro" if the estimator has more than two
        classes, and otherwise "binary".
    pos_label : int, float, bool or str, default=None
        The positive class. None means the estimator's ``pos_label_``, found through
        pipelines and wrappers, or else 1 for labels in {0, 1} or {-1, 1} and True for
        booleans. For other labels the scorer then raises.
    zero_division : {0.0, 1.0, nan}, default=0.0
        The score where the metric's denominator is 0.

    Returns
    -------
    callable
        ``scorer(estimator, X, y_true, sample_weight=None)``, which can be pickled.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> from sklearn_metro.metrics import metric_scorer
    >>> X, y = [[0], [1], [2], [3]], [1, 1, 1, 0]
    >>> metric_scorer("jaccard")(DummyClassifier().fit(X, y), X, y)
    0.75
    """
    check_options("binary" if average == "auto" else average, pos_label, zero_division)
    options = {
        "average": average,
        "pos_label": pos_label,
        "zero_division": zero_division,
    }
    scorer = MetricScorer(metric=get_any_metric(metric), **options)
    return scorer._made_by(metric_scorer, metric=metric, **options)


def fbeta_scorer(
    beta: float = 1.0,
    *,
    average: str = "auto",
    pos_label: Any = None,
    zero_division: float = 0.0,
) -> MetricScorer:
    """Make a scorer of the F-measure: :func:`metric_scorer` with ``FBeta(beta)``."""
    return metric_scorer(
        FBeta(beta), average=average, pos_label=pos_label, zero_division=zero_division
    )


def jaccard_scorer(
    *, average: str = "auto", pos_label: Any = None, zero_division: float = 0.0
) -> MetricScorer:
    """Make a scorer of the Jaccard index: :func:`metric_scorer` with ``Jaccard()``."""
    return metric_scorer(
        Jaccard(), average=average, pos_label=pos_label, zero_division=zero_division
    )
