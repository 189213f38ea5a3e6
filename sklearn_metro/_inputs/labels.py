"""Check y, and decide which class is the positive one."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import column_or_1d

from .._caller import warn
from .features import from_torch
from .weights import check_length, check_sample_weight

# A long tail has many classes of one row, but they are not nearly all of the rows.
_FEW_CLASSES, _MOST_ALONE = 50, 0.9


def check_labels(y: Any, name: str = "y") -> NDArray[Any]:
    """Return class labels as a one-dimensional array, with none missing."""
    if y is None:
        raise ValueError(
            f"This requires {name} to be passed, but the target y is None."
        )
    y = from_torch(y, name)
    if sparse.issparse(y):
        raise TypeError(f"{name} is sparse; pass a dense vector of class labels.")
    # NumPy would turn the NaN or the 1 in a list of strings into a string.
    labels: NDArray[Any] = np.asarray(
        y, object if isinstance(y, list | tuple) else None
    )
    if labels.dtype == object:
        labels = _from_objects(labels, name)
    labels = np.asarray(column_or_1d(labels, input_name=name, warn=True))
    if labels.dtype.kind in "mM":
        raise ValueError(
            f"Unknown label type: {name} holds dates or durations. If they are the "
            "classes, pass them as strings."
        )
    if labels.dtype.kind == "f":
        if not np.isfinite(labels).all():
            raise ValueError(f"Input {name} contains NaN or infinity. Drop those rows.")
        if (labels != labels.round()).any():
            raise ValueError(
                f"Unknown label type: continuous. {name} must hold class labels, not "
                "scores, probabilities or a regression target."
            )
    return labels


def weighted_labels(y: Any, weight: NDArray[np.float64]) -> NDArray[Any]:
    """Return checked labels, where a row of weight 0 has that of a row with weight.

    Such a row then brings no class of its own, and is as good as absent.
    """
    labels = check_labels(y)
    check_length("y", len(labels), len(weight))
    if weight.all():
        return labels
    return np.where(weight > 0, labels, labels[[weight.argmax()]])


def check_not_ids(sizes: NDArray[Any]) -> None:
    """Refuse classes of these numbers of rows, if nearly every row has its own."""
    alone = np.count_nonzero(sizes == 1)
    if alone > max(_FEW_CLASSES, _MOST_ALONE * sizes.sum()):
        raise ValueError(
            f"y has {len(sizes):,} different values in {sizes.sum():,} rows, so it looks "
            "like an id column or a regression target. It must hold classes, which "
            "recur."
        )


def _from_objects(labels: NDArray[Any], name: str) -> NDArray[Any]:
    kinds = set(map(type, labels.flat))
    if all(issubclass(kind, Real | np.bool_) for kind in kinds):
        return np.array(labels.tolist())
    if all(issubclass(kind, str) for kind in kinds):
        return labels
    raise ValueError(
        f"Unknown label type: {name} holds {sorted(kind.__name__ for kind in kinds)}. "
        "Labels must be all numbers or all strings, with no missing values."
    )


def distinct_labels(*arrays: NDArray[Any]) -> list[Any]:
    """Return the labels that occur in any of the arrays, as sorted Python values."""
    labels: set[Any] = set()
    for array in arrays:
        labels.update((array if array.dtype == object else np.unique(array)).tolist())
    if len({isinstance(label, str) for label in labels}) > 1:
        raise ValueError(
            f"Labels mix strings and numbers: {sorted(labels, key=str)[:10]}. The true "
            "and the predicted labels must be of one kind."
        )
    return sorted(labels)


def check_known_labels(
    y: Any, classes: NDArray[Any], sample_weight: Any = None
) -> NDArray[Any]:
    """Return checked labels, all of which are among a fitted estimator's classes.

    Rows of weight 0 may have any label, as in ``fit``.
    """
    labels = check_labels(y)
    if sample_weight is not None:
        labels = weighted_labels(
            labels, check_sample_weight(sample_weight, len(labels))
        )
    known = classes.tolist()
    if unknown := [label for label in distinct_labels(labels) if label not in known]:
        raise ValueError(
            f"y has the labels {unknown[:10]}, but the estimator was fitted on {known}."
        )
    return labels


def check_at_most_two(labels: Sequence[Any]) -> None:
    """Refuse more than two classes."""
    if len(labels) > 2:
        raise ValueError(
            f"Only binary classification is supported with average='binary', but there "
            f"are {len(labels)} classes: {list(labels[:10])}. Use average='macro', or pass "
            "y == label for the class that matters."
        )


def is_standard(labels: Sequence[Any]) -> bool:
    """Say whether the labels are 0/1, -1/1 or booleans, of which 1 is the positive."""
    return set(labels) <= {0, 1} or set(labels) <= {-1, 1}


def check_pos_label(pos_label: Any, labels: Sequence[Any]) -> None:
    """Refuse a ``pos_label`` that cannot be one of the two classes."""
    could_be_absent = len(labels) < 2 and all(
        isinstance(label, str) == isinstance(pos_label, str) for label in labels
    )
    if pos_label not in labels and not could_be_absent:
        raise ValueError(
            f"pos_label={pos_label!r} is not one of the classes. Use one of {labels}."
        )


def positive_label(labels: list[Any], totals: Any, pos_label: Any) -> Any:
    """Return the positive one of two sorted classes, given the total weight of each."""
    if pos_label is None and is_standard(labels):
        pos_label = 1
    elif pos_label is None:
        pos_label = labels[int(totals[1] <= totals[0])]
        warn(
            f"Taking the rarer class, {pos_label!r}, as the positive one. Pass "
            f"pos_label={pos_label!r} to confirm it, or name the other class."
        )
    check_pos_label(pos_label, labels)
    return labels[labels.index(pos_label)]
