"""Check what ranking needs: label scores, true labels or classes, and k."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array

from .classes import class_target
from .features import Matrix, canonical_csr, check_probabilities, from_torch
from .labels import check_labels
from .multilabel import LabelMatrix, check_label_matrix
from .weights import check_sample_weight


class RankedTarget(NamedTuple):
    """Labels as a matrix, what its columns stand for, and whether y was a matrix."""

    labels: LabelMatrix
    classes: NDArray[Any]
    multilabel: bool


def check_k(k: Any, n_labels: int | None = None) -> int:
    """Return k, which is a whole number from 1 to the number of labels."""
    if isinstance(k, bool) or not isinstance(k, Integral) or int(k) < 1:
        raise ValueError(
            f"k is the number of labels for each row: an integer of at least 1, not {k!r}."
        )
    if n_labels is not None and int(k) > n_labels:
        raise ValueError(
            f"k={k} is more than the {n_labels} labels that there are. Lower k."
        )
    return int(k)


def check_label_scores(scores: Any, name: str, *, probabilities: bool) -> Matrix:
    """Return a finite array or canonical CSR array with a column for each label."""
    scores = check_array(from_torch(scores, name), accept_sparse="csr", input_name=name)
    if sparse.issparse(scores):
        scores = canonical_csr(sparse.csr_array(scores))
    values = scores.data if sparse.issparse(scores) else scores
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if probabilities:
        check_probabilities(name, low, high)
    if low < 0 and sparse.issparse(scores):
        raise ValueError(
            f"{name} is sparse and has negative values, which every label that is not "
            "stored would outrank. Pass the stored values through scipy.special.expit."
        )
    return scores


def check_column_order(marginals: Any, names: NDArray[Any]) -> None:
    """Refuse a frame whose columns are the labels, but in another order."""
    columns, expected = list(getattr(marginals, "columns", [])), names.tolist()
    if columns != expected and set(columns) == set(expected):
        raise ValueError(
            f"The marginals' columns {columns[:10]} are not in the order of the labels, "
            f"{expected[:10]}. Reorder them."
        )


def one_hot(y: Any, classes: Any) -> Any:
    """Return checked class labels, all among ``classes``, as a boolean CSR array."""
    order = np.argsort(classes)
    columns = order[np.searchsorted(classes, y, sorter=order)]
    parts = np.ones(len(y), dtype=bool), columns, np.arange(len(y) + 1)
    return sparse.csr_array(parts, shape=(len(y), len(classes)))


def is_vector(y: Any) -> bool:
    """Say whether y has one value, not several, for each row."""
    if isinstance(y, list | tuple):
        return not any(np.iterable(row) and not isinstance(row, str) for row in y)
    return len(_shape(y)) == 1


def check_ranked_target(y: Any, k: int, sample_weight: Any = None) -> RankedTarget:
    """Read a label matrix, or for k = 1 a vector or a dense column of classes."""
    y = from_torch(y, "y")
    if not (y is None or is_vector(y) or is_dense_column(y)):
        labels = check_label_matrix(y)
        return RankedTarget(labels, np.arange(labels.matrix.shape[1]), True)
    y = check_labels(y)
    if k > 1:
        raise ValueError(
            f"y has one class for each row, so predict could not return k={k} of them. "
            "Use k=1, or pass a 0/1 matrix with a column for each label."
        )
    classes, codes, _ = class_target(y, check_sample_weight(sample_weight, len(y)))
    matrix = one_hot(classes[codes], classes)
    return RankedTarget(LabelMatrix(matrix, None, False), classes, False)


def is_dense_column(y: Any) -> bool:
    """Say whether y is dense and has a single column."""
    if isinstance(y, list | tuple):
        return all(np.shape(row) == (1,) for row in y)
    return not sparse.issparse(y) and _shape(y)[1:] == (1,)


def _shape(y: Any) -> tuple[int, ...]:
    return tuple(y.shape if hasattr(y, "shape") else np.asarray(y).shape)
