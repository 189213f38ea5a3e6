"""Measure a system that defers: its cost, its accuracy and its coverage."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._inputs.experts import taken_by
from .._inputs.nested import reach_deferral
from .._inputs.weights import check_sample_weight
from ._scorer_base import Scorer

_METRICS = ("score", "accuracy", "coverage")
_METADATA = ("sample_weight", "expert_predictions", "expert_confidences", "costs")


class Outcome(NamedTuple):
    """For each row: the first action taken, its cost, and its error (NaN for no answer)."""

    actions: NDArray[np.intp]
    costs: NDArray[np.float64]
    errors: NDArray[np.float64]


def measure_outcome(outcome: Outcome, metric: str, sample_weight: Any = None) -> float:
    """Return one of ``_METRICS``; for all of them, higher is better."""
    weight = check_sample_weight(sample_weight, len(outcome.actions))
    values = {
        "score": 1 - outcome.costs,
        "accuracy": 1 - outcome.errors,
        "coverage": outcome.actions == 0,
    }
    return defined_mean(values[metric], weight)


def defined_mean(values: NDArray[Any], weight: NDArray[np.float64]) -> float:
    """Return the weighted mean of the values that are not NaN; NaN if there are none."""
    counted = ~np.isnan(values) & (weight > 0)
    if not counted.any():
        return np.nan
    return float(np.average(values[counted], weights=weight[counted]))


class DeferralScorer(Scorer):
    """A scorer that hands the experts' answers on, which ``make_scorer`` does not."""

    def __init__(self, metric: str) -> None:
        super().__init__(measure_outcome, sign=1, kwargs={"metric": metric})
        self._request(dict.fromkeys(_METADATA, True))

    def __repr__(self) -> str:
        return f"deferral_scorer({self._kwargs['metric']!r})"

    def _score(
        self, method_caller: Any, estimator: Any, X: Any, y_true: Any, **kwargs: Any
    ) -> float:
        system, X = reach_deferral(estimator, X)
        weight = kwargs.pop("sample_weight", None)
        outcome = system._outcome(X, y_true, weight, **taken_by(system.score, **kwargs))
        return measure_outcome(outcome, **self._kwargs, sample_weight=weight)


def deferral_scorer(metric: str = "score") -> DeferralScorer:
    """Make a scorer of a deferral estimator, experts included.

    It scores a :class:`~sklearn_metro.TwoStageDeferral` or a
    :class:`~sklearn_metro.SequentialDeferral`, and looks through pipelines and searches.
    Under metadata routing it requests ``expert_predictions``, ``expert_confidences``,
    ``costs`` and ``sample_weight``.

    Parameters
    ----------
    metric : {"score", "accuracy", "coverage"}, default="score"
        "score" is one minus the mean cost of errors, fees and abstentions, at the
        estimator's own prices. "accuracy" is the share of right answers among the rows
        that get one, whoever gives it. "coverage" is the share of rows that the model
        answers without asking anyone.

    Returns
    -------
    callable
        ``scorer(estimator, X, y_true)``, which can be pickled.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_metro import TwoStageDeferral
    >>> from sklearn_metro.metrics import deferral_scorer
    >>> X, y = load_iris(return_X_y=True)
    >>> system = TwoStageDeferral(abstain_cost=0.1).fit(X, y)
    >>> 0.7 < deferral_scorer("coverage")(system, X, y) < 1
    True
    """
    if metric not in _METRICS:
        raise ValueError(f"metric must be one of {_METRICS}; got {metric!r}.")
    return DeferralScorer(metric)._made_by(deferral_scorer, metric=metric)
