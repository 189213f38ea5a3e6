"""Check label matrices, and marginals that were computed elsewhere."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import check_array

from .._tensors import row_blocks
from .columns import check_no_dates, naming_bad_columns
from .features import (
    Matrix,
    canonical_csr,
    check_numeric_features,
    check_probabilities,
    from_torch,
)

_CURE = (
    "It needs one column for each label, holding 0 or 1; MultiLabelBinarizer makes such "
    "a matrix from lists of labels."
)


class LabelMatrix(NamedTuple):
    """Labels as a canonical boolean CSR array, and the form in which they came."""

    matrix: Any
    names: NDArray[Any] | None
    sparse: bool


def check_label_matrix(Y: Any, name: str = "Y") -> LabelMatrix:
    """Read a dense or sparse matrix or a frame of 0/1, -1/1 or booleans."""
    if Y is None:
        raise ValueError("This requires y to be passed, but the target y is None.")
    names = np.array(list(Y.columns), dtype=object) if hasattr(Y, "columns") else None
    Y = from_torch(Y, name)
    # SciPy would read the cells that a sparse frame leaves out as 0, whatever they are.
    if hasattr(Y, "columns") and hasattr(Y, "sparse"):
        fills = np.array([dtype.fill_value for dtype in Y.dtypes])
        Y = Y.sparse.to_dense() if fills.any() else Y.sparse.to_coo()
    try:
        check_no_dates(Y, name)
        with naming_bad_columns(Y, name):
            Y = check_array(
                Y,
                accept_sparse=True,
                ensure_2d=False,
                ensure_all_finite=False,
                input_name=name,
            )
    except (TypeError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise ValueError(f"{name} is not a label matrix ({reason}). {_CURE}") from error
    if Y.ndim != 2:
        raise ValueError(
            f"{name} has shape {Y.shape}, so is not a label matrix. {_CURE}"
        )
    if is_sparse := sparse.issparse(Y):
        Y = canonical_csr(sparse.csr_array(Y))
        values = set(_distinct(Y.data)) | ({0} if Y.nnz < math.prod(Y.shape) else set())
        parts = [sparse.csr_array((Y.data == 1, Y.indices, Y.indptr), Y.shape)]
    else:  # Y may be a memmap.
        blocks = [Y[rows] for rows in row_blocks(len(Y), 2**22 // Y.shape[1])]
        values = {value for block in blocks for value in _distinct(block)}
        parts = [sparse.csr_array(block == 1) for block in blocks]
    if any(math.isnan(value) for value in values):
        raise ValueError(f"Input {name} contains NaN. Drop those rows, or fill them.")
    if not (values <= {0, 1} or values <= {-1, 1}):
        raise ValueError(
            f"Unknown label type: {name} holds the values {sorted(values)[:10]}. {_CURE}"
        )
    return LabelMatrix(canonical_csr(sparse.vstack(parts, "csr")), names, is_sparse)


def _distinct(values: NDArray[Any]) -> list[Any]:
    """Return the ten lowest values and the highest, or NaN; fast if they are 0 and 1."""
    on, off = values == 1, values == 0
    if (on | off).all():
        return [value for value, found in ((0, off), (1, on)) if found.any()]
    distinct = np.unique(values)
    return list({*distinct[:10].tolist(), distinct[-1].item()})


def check_same_labels(labels: LabelMatrix, n_labels: int, names: Any) -> None:
    """Refuse a label matrix whose columns are not those of training."""
    if labels.matrix.shape[1] != n_labels:
        raise ValueError(
            f"Y has {labels.matrix.shape[1]} labels, but {n_labels} are expected."
        )
    if not (
        names is None or labels.names is None or np.array_equal(names, labels.names)
    ):
        raise ValueError(
            "The columns of Y are not the expected labels in the same order: "
            f"{labels.names[:10].tolist()} instead of {names[:10].tolist()}."
        )


def check_marginals(estimator: BaseEstimator, X: Any, *, reset: bool) -> Matrix:
    """Return X, dense or CSR, as each label's probability; what is not stored is 0."""
    X = check_numeric_features(estimator, X, reset=reset)
    values = X.data if sparse.issparse(X) else X
    name = "With estimator='precomputed', X"
    check_probabilities(
        name,
        values.min(initial=0),
        values.max(initial=0),
        ", or use estimator='precomputed_scores'",
    )
    return X
