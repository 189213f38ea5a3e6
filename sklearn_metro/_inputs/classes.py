"""Encode a y that has one class for each row, of any number of classes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .labels import check_labels
from .weights import check_length, check_sample_weight


class ClassTarget(NamedTuple):
    """The sorted classes, each row's index among them, and each row's weight."""

    classes: NDArray[Any]
    codes: NDArray[np.intp]
    weight: NDArray[np.float64]

    def one_hot(self) -> NDArray[np.bool_]:
        """Return the targets of a ``RowObjective`` with one output for each class."""
        return np.asarray(self.codes[:, None] == np.arange(len(self.classes)))


def class_target(y: Any, sample_weight: Any, n_rows: int) -> ClassTarget:
    """Check training labels and weights; two classes at least must have some weight."""
    labels = check_labels(y)
    check_length("y", len(labels), n_rows)
    weight = check_sample_weight(sample_weight, n_rows)
    classes, codes = np.unique(labels, return_inverse=True)
    if np.ptp(codes[weight > 0]) == 0:
        raise ValueError(
            "y has only one class among the rows that have weight. Training needs rows "
            "of two classes at least."
        )
    return ClassTarget(classes, codes, weight)
