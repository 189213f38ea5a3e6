"""Check what an adversary may do against the features that it applies to."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .features import Matrix, check_unmasked, dense


def in_feature_order(name: str, values: Any, features: NDArray[Any] | None) -> Any:
    """Put a dict or a pandas Series with names in the order of the features."""
    check_unmasked(values, name)
    labels = list(values.keys()) if hasattr(values, "keys") else []
    if not isinstance(values, dict) and not any(isinstance(k, str) for k in labels):
        if labels != sorted(labels):
            raise ValueError(
                f"{name} is a series whose index is out of order. Sort it by its index, "
                "or pass an array in the order of the columns of X."
            )
        return values
    if features is None:
        raise ValueError(
            f"{name} is given by name, but X has no feature names. Pass a data frame "
            "as X (in a Pipeline, use set_output), or an array in the order of its columns."
        )
    if len(labels) != len(features) or set(labels) != set(features):
        odd = sorted(map(str, set(labels) ^ set(features)))
        raise ValueError(
            f"{name} must name each feature of X once; missing or unknown: {odd[:20]}."
        )
    return [values[feature] for feature in features]


def limits_in_feature_order(limits: Any, features: NDArray[Any] | None) -> Any:
    """Put both ends of the limits in the order of the features."""
    if limits is None:
        return None
    if hasattr(limits, "columns") or isinstance(limits, dict):
        raise TypeError(
            f"feature_limits must be a pair (low, high), not a {type(limits).__name__}. "
            "Each end may name the features, as in (X.min(), X.max())."
        )
    return [in_feature_order("feature_limits", end, features) for end in limits]


def check_within_limits(X: Matrix, limits: NDArray[np.float64]) -> None:
    """Refuse training rows that lie beyond the limits, which are then in other units."""
    least, most = (
        np.ravel(dense(ends)).astype(np.float64)
        for ends in (X.min(axis=0), X.max(axis=0))
    )
    low, high = limits.reshape(2, -1)
    # A scaler's output may miss its range by rounding.
    precision = np.finfo(np.float16 if X.dtype == np.float16 else np.float32).eps
    slack = 4 * float(precision) * np.maximum(np.abs(least), np.abs(most))
    if (beyond := np.flatnonzero((least < low - slack) | (most > high + slack))).size:
        j = beyond[0]
        raise ValueError(
            f"Feature {j} of X runs from {least[j]:g} to {most[j]:g}, beyond its "
            f"feature_limits ({low[j]:g}, {high[j]:g}). Limits and epsilon are in the "
            "units of the X that this estimator receives, after any scaler."
        )
