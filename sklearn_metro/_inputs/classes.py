"""Encode a y that has one class for each row, of any number of classes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .labels import check_not_ids, distinct_labels, weighted_labels


class ClassTarget(NamedTuple):
    """The sorted classes, each row's index among them, and each row's weight."""

    classes: NDArray[Any]
    codes: NDArray[np.intp]
    weight: NDArray[np.float64]

    def one_hot(self) -> NDArray[np.bool_]:
        """Return the targets of a ``RowObjective`` with one output for each class."""
        return np.asarray(self.codes[:, None] == np.arange(len(self.classes)))

    def totals(self) -> NDArray[Any]:
        """Return the weight of each class."""
        return np.bincount(self.codes, self.weight, len(self.classes))


def class_target(y: Any, weight: NDArray[np.float64]) -> ClassTarget:
    """Check training labels; the classes, two at least, are those that have weight."""
    labels = weighted_labels(y, weight)
    # Sorting all the labels is slow for objects, and takes several copies of them.
    classes = np.array(distinct_labels(labels), dtype=labels.dtype)
    if len(present := classes.tolist()) < 2:
        raise ValueError(
            f"y has only one class ({present[0]!r}) among the rows that have weight. "
            "Training needs rows of two classes at least."
        )
    codes = np.searchsorted(classes, labels)
    check_not_ids(np.bincount(codes if weight.all() else codes[weight > 0]))
    return ClassTarget(classes, codes, weight)
