"""Metrics by name."""

import re
from collections.abc import Callable
from inspect import signature
from typing import Any

from ._base import Metric
from ._costs import CostMatrix, RowCostMetric
from ._linear_fractional import BalancedAccuracy, FBeta, Jaccard, WeightedAccuracy
from ._nonlinear import CohenKappa, FunctionMetric, GMean, MatthewsCorrelation
from ._operating import OperatingPoint

MetricLike = str | Metric | CostMatrix | RowCostMetric | Callable[..., Any]
AnyMetric = Metric | CostMatrix | RowCostMetric

_BY_NAME: dict[str, AnyMetric] = {
    "jaccard": Jaccard(),
    "balanced_accuracy": BalancedAccuracy(),
    "accuracy": WeightedAccuracy(),
    "mcc": MatthewsCorrelation(),
    "matthews_corrcoef": MatthewsCorrelation(),  # As scikit-learn's scorer is named.
    "cohen_kappa": CohenKappa(),
    "g_mean": GMean(),
    "savings": RowCostMetric(relative=True),
    "neg_cost": RowCostMetric(relative=False),
}


def get_any_metric(metric: MetricLike) -> AnyMetric:
    """Return the metric that a name, an instance or a function stands for."""
    if isinstance(metric, AnyMetric):
        return metric
    if isinstance(metric, str):
        if metric in _BY_NAME:
            return _BY_NAME[metric]
        # "f05" is refused: it is as likely to mean 0.5 as 5.
        if re.fullmatch(r"f([1-9]\d*(\.\d+)?|0\.\d+)", metric):
            return FBeta(float(metric[1:]))
    elif _takes_counts(metric):
        return FunctionMetric(metric)
    if isinstance(metric, str) and re.fullmatch(r".+_(micro|macro|samples)", metric):
        name, _, average = metric.rpartition("_")
        raise ValueError(
            f"Unknown metric {metric!r}. The average is a parameter of its own: pass "
            f"metric={name!r}, and average={average!r} where that is taken."
        )
    error = ValueError if isinstance(metric, str) else TypeError
    raise error(
        f"Unknown metric {metric!r}. It must be 'f1', 'f2', 'f0.5' (any beta), "
        f"{', '.join(map(repr, _BY_NAME))}, a function of (tp, fp, fn, tn), or an "
        "instance of a class in sklearn_metro.metrics, such as FBeta, LinearFractional, "
        "RecallAtPrecision or CostMatrix."
    )


def get_metric(metric: MetricLike) -> Metric:
    """Return a metric that can be averaged over labels."""
    found = get_any_metric(metric)
    if not isinstance(found, Metric) or isinstance(found, OperatingPoint):
        raise ValueError(
            f"The metric {found!r} is for one class a row, not for a matrix of labels. Use "
            "it with METROClassifier, on one label at a time."
        )
    return found


def _takes_counts(function: Any) -> bool:
    if not callable(function) or isinstance(function, type):
        return False
    try:
        signature(function).bind("tp", "fp", "fn", "tn")
    except (TypeError, ValueError):
        return False
    return True
