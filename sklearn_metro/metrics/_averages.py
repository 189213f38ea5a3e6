"""Averages of a metric over many labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._tensors import to_tensor
from ._base import Metric

AVERAGES = ("micro", "macro", "samples")


def row_scores(true: Any, predicted: Any, metric: Metric, zero_division: float) -> Any:
    """Return the metric of each row of two boolean CSR matrices, as a tensor."""
    tp, n_true, n_predicted = (
        np.diff(m.indptr) for m in (true.multiply(predicted), true, predicted)
    )
    return _value(metric, tp, n_true, n_predicted, true.shape[1], zero_division)


def averaged_score(
    true: Any,
    predicted: Any,
    weight: NDArray[np.float64],
    metric: Metric,
    average: str,
    zero_division: float,
) -> float:
    """Return the averaged metric of two boolean CSR matrices; NaN values are left out."""
    if average == "samples":
        return _mean(
            row_scores(true, predicted, metric, zero_division), to_tensor(weight)
        )
    totals = [weight @ m for m in (true.multiply(predicted), true, predicted)]
    size = float(weight.sum())
    if average == "micro":
        totals, size = (
            [total.sum(keepdims=True) for total in totals],
            size * true.shape[1],
        )
    tp, n_true, n_predicted = totals
    values = _value(metric, tp, n_true, n_predicted, size, zero_division)
    if average == "weighted" and n_true.any():
        return _mean(values, to_tensor(n_true))
    return float(values.nanmean())


def _mean(values: Any, shares: Any) -> float:
    return float((values * shares).nansum() / shares[~values.isnan()].sum())


def _value(
    metric: Metric,
    tp: Any,
    n_true: Any,
    n_predicted: Any,
    size: float,
    zero_division: float,
) -> Any:
    tn = size - n_true - n_predicted + tp
    # A difference of sums can leave rounding where a count is really zero.
    tn = tn * (tn > 1e-12 * size)
    return metric(tp, n_predicted - tp, n_true - tp, tn, zero_division=zero_division)
