"""Check X, and read rows of it."""

from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags, indexable
from sklearn.utils.validation import validate_data
from torch.utils.data import DataLoader, Dataset, IterableDataset

from .._tensors import to_numpy
from .columns import check_no_dates, naming_bad_columns

# A NumPy array or a SciPy CSR matrix; SciPy ships no types to say so.
Matrix = Any

# These are kept as they are, and converted block by block, so that X is never copied
# whole. Anything else becomes the first.
_DTYPES = [np.dtype(code) for code in "dfe?bhilqBHILQ"]
FLOAT32_MAX = float(np.finfo(np.float32).max)


def from_torch(data: Any, name: str = "The input") -> Any:
    """Return a tensor as a NumPy array or a CSR array, and anything else as it is.

    All data passes through here, so this is also where a mask is refused.
    """
    if not isinstance(data, torch.Tensor):
        check_unmasked(data, name)
        return data.data if isinstance(data, np.ma.MaskedArray) else data
    if data.layout == torch.strided or data.ndim != 2 or data.dense_dim():
        return to_numpy(data.to_dense())
    coo = data.detach().to_sparse_coo().coalesce()
    # SciPy has no half precision, and scikit-learn's trees take no 64-bit indices.
    values = coo.values().float() if coo.dtype == torch.float16 else coo.values()
    indices = coo.indices().int() if max(coo.shape) < 2**31 else coo.indices()
    parts = to_numpy(values), tuple(to_numpy(indices))
    return sparse.csr_array(parts, shape=tuple(coo.shape))


def has_mask(data: Any) -> bool:
    """Say whether a NumPy mask hides anything in an array, or in a list of rows."""
    rows = data if isinstance(data, list | tuple) else [data]
    return any(
        np.ma.is_masked(row) for row in rows if isinstance(row, np.ma.MaskedArray)
    )


def check_unmasked(data: Any, name: str) -> None:
    """Refuse a mask, which NumPy would drop, so that the values under it would count."""
    if has_mask(data):
        raise ValueError(
            f"{name} has masked entries, but a mask cannot be honoured here. Drop those "
            "rows, or say what the entries are with .filled(value): NaN for a missing "
            "feature, or 0 for a weight."
        )


def is_named(data: Any) -> bool:
    """Say whether the data is a dict of inputs; a DOK matrix is a dict, but not one."""
    return isinstance(data, Mapping) and not sparse.issparse(data)


def is_dataset(data: Any) -> bool:
    """Say whether the data is a Dataset of torch, or one that its loaders read by batch."""
    return isinstance(data, Dataset) or hasattr(type(data), "__getitems__")


def check_not_streamed(X: Any) -> None:
    """Refuse rows that can only be read one after another."""
    if isinstance(X, DataLoader):
        raise TypeError(
            "X is a DataLoader, but the folds and batches are cut here. Pass its dataset, "
            "and give its batch_size and collate_fn to the TorchModel or skorch net."
        )
    if isinstance(X, IterableDataset | Iterator):
        raise TypeError(
            f"X is a {type(X).__name__} that can only be iterated over, but rows are read "
            "by number. Pass an array, a memmap or, for a TorchModel or a skorch net, a "
            "map-style Dataset: one with __len__ and __getitem__."
        )


def _check_not_for_modules(X: Any) -> None:
    check_not_streamed(X)
    if is_named(X) or (is_dataset(X) and not hasattr(X, "__array__")):
        raise TypeError(
            f"X is a {type(X).__name__}, but an array is needed here. Named inputs and "
            "Datasets are read only by a TorchModel or a skorch net, and not in "
            "RobustClassifier, PreferenceRanker or SequenceTagger."
        )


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
    _check_not_for_modules(X)
    X = from_torch(X, "X")
    check_no_dates(X, "X")
    with naming_bad_columns(X, "X"):
        X = validate_data(
            estimator,
            X,
            reset=reset,
            skip_check_array=bool(is_ready),
            accept_sparse="csr",
            dtype=np.int64 if _holds_integers(X) else _DTYPES,
            ensure_all_finite=False,
            allow_nd=True,
        )
    if X.ndim > 2 and not get_tags(estimator).input_tags.three_d_array:
        raise ValueError(
            f"X has shape {X.shape}, but this model needs two dimensions. Use "
            "X.reshape(len(X), -1), or a network: estimator=MLPModel() or TorchModel."
        )
    if sparse.issparse(X):
        X = canonical_csr(X)
    _check_range(X.data if sparse.issparse(X) else X)
    return X


def _holds_integers(X: Any) -> bool:
    """Say whether X has integers, which may be token ids, but no NumPy type for them."""
    if hasattr(X, "columns"):
        if not all("int" in str(dtype).lower() for dtype in set(X.dtypes)):
            return False
        if hasattr(X, "sparse"):
            return False
    elif not (
        isinstance(X, list | tuple) or getattr(X, "dtype", None) == np.dtype("O")
    ):
        return False
    values = np.asarray(X)
    if values.dtype == object and all(isinstance(v, Integral) for v in values.flat):
        values = np.array(values.tolist())
    return values.dtype.kind in "iu" and np.can_cast(values.dtype, np.int64)


def check_raw_features(estimator: BaseEstimator, X: Any, *, reset: bool) -> Any:
    """Return X ready to be indexed by row; a wrapped model checks the values itself."""
    check_not_streamed(X)
    if is_named(X) and not hasattr(X, "shape"):
        raise TypeError(
            "X is a dict, which cannot be split by row for a wrapped classifier. Pass a "
            "data frame, or skorch's SliceDict."
        )
    (X,) = indexable(from_torch(X, "X"))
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
    if largest > FLOAT32_MAX:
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
    values = from_torch(values, name)
    check_no_dates(values, name)
    try:
        with naming_bad_columns(values, name):
            return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must {must}: {str(error).rstrip('.')}.") from error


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
