"""Check X, and read rows of it."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags, indexable
from sklearn.utils.validation import validate_data

from .._tensors import to_numpy

# A NumPy array or a SciPy CSR matrix; SciPy ships no types to say so.
Matrix = Any

# These are kept as they are, and converted block by block, so that X is never copied
# whole. Anything else becomes the first.
_DTYPES = [np.dtype(code) for code in "dfe?bhilqBHILQ"]
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def from_torch(data: Any) -> Any:
    """Return a tensor as a NumPy array or a CSR array, and anything else as it is."""
    if not isinstance(data, torch.Tensor):
        return data
    if data.layout == torch.strided:
        return to_numpy(data)
    coo = data.to_sparse_coo().coalesce()
    parts = to_numpy(coo.values()), tuple(to_numpy(coo.indices()))
    return sparse.csr_array(parts, shape=tuple(coo.shape))


def check_numeric_features(estimator: BaseEstimator, X: Any, *, reset: bool) -> Matrix:
    """Return X as a finite numeric array or canonical CSR matrix.

    Feature names and their number are stored on ``estimator`` if ``reset``, and are
    compared with the stored ones otherwise.
    """
    # Converting, or looking for names, takes longer than scoring a row does.
    is_ready = type(X) is np.ndarray and X.ndim > 1 and X.size and X.dtype in _DTYPES
    is_unnamed = not (reset or hasattr(estimator, "feature_names_in_"))
    if (
        is_ready
        and is_unnamed
        and X.shape[1:] == (getattr(estimator, "n_features_in_", 0),)
    ):
        _check_range(X)
        return X
    try:
        X = validate_data(
            estimator,
            from_torch(X),
            reset=reset,
            skip_check_array=bool(is_ready),
            accept_sparse="csr",
            dtype=_DTYPES,
            ensure_all_finite=False,
            allow_nd=True,
        )
    except ValueError as error:
        if "could not convert string" not in str(error):
            raise
        raise ValueError(
            f"X holds text ({error}), but this model needs numbers. Encode it first, "
            "for instance with OneHotEncoder in a ColumnTransformer."
        ) from error
    if X.ndim > 2 and not get_tags(estimator).input_tags.three_d_array:
        raise ValueError(
            f"X has shape {X.shape}, but this model needs two dimensions. Use "
            "X.reshape(len(X), -1), or a network: estimator=MLPModel() or TorchModel."
        )
    if sparse.issparse(X):
        X = canonical_csr(X)
    _check_range(X.data if sparse.issparse(X) else X)
    return X


def check_raw_features(estimator: BaseEstimator, X: Any, *, reset: bool) -> Any:
    """Return X ready to be indexed by row; a wrapped model checks the values itself."""
    (X,) = indexable(from_torch(X))
    if getattr(X, "ndim", 2) == 1 and np.asarray(X[:0]).dtype.kind in "biuf":
        raise ValueError(
            "Expected 2D array, got 1D array instead. Reshape your data with "
            "reshape(-1, 1) for a single feature or reshape(1, -1) for a single row."
        )
    return validate_data(estimator, X, reset=reset, skip_check_array=True)


def canonical_csr(matrix: Any) -> Any:
    """Return a CSR matrix without duplicates or stored zeros; the input is not changed."""
    matrix = matrix.tocsr()
    if not (matrix.has_canonical_format and matrix.data.all()):
        matrix = matrix.copy()
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return matrix


def _check_range(values: NDArray[Any]) -> None:
    if values.dtype.kind != "f" or values.size == 0:
        return
    largest = max(float(values.max()), -float(values.min()))
    if np.isnan(largest):
        raise ValueError(
            "Input X contains NaN. Fill the missing values with SimpleImputer, or pass "
            "an estimator that accepts them, such as HistGradientBoostingClassifier."
        )
    if largest > _FLOAT32_MAX:
        raise ValueError(
            f"Input X contains infinity or a value too large for float32 ({largest:g}). "
            "Clip or rescale that feature."
        )


def dense(matrix: Any) -> NDArray[Any]:
    """Return a block of a dense or sparse matrix as an array."""
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)


def as_floats(
    name: str, values: Any, must: str = "hold numbers only"
) -> NDArray[np.float64]:
    """Return numbers as an array, which may be the one given."""
    try:
        return np.asarray(from_torch(values), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must {must}: {error}.") from error


def check_probabilities(name: str, low: float, high: float, cure: str = "") -> None:
    """Refuse values from ``low`` to ``high`` that are not all probabilities.

    ``cure`` continues the advice with another way out.
    """
    # Single precision can leave a probability a hair above 1.
    if not (low >= 0 and high <= 1 + 1e-5):
        raise ValueError(
            f"{name} must hold probabilities in [0, 1], but has the value "
            f"{low if low < 0 else high:g}. Pass logits through scipy.special.expit "
            f"first{cure}."
        )
