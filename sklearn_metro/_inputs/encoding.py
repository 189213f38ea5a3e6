"""Make finite numbers of whatever table a wrapped classifier reads."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._compat import safe_indexing
from .experts import is_missing
from .features import Matrix, canonical_csr

_MOST_CATEGORIES = 100
# For each column: what stands in for a missing number, or its commonest strings.
Encoding = list[float | list[str]]


def learn_encoding(X: Any) -> Encoding | None:
    """Return how to encode the columns of X, or None if it is not a table."""
    if sparse.issparse(X):
        return []
    X = X if hasattr(X, "shape") else np.asarray(X, dtype=object)
    if len(X.shape) < 2:
        return None
    if (numbers := _as_numbers(X)) is not None:
        return _finite_means(numbers)
    encoding: Encoding = []
    for column in _columns(X):
        if (numbers := _as_numbers(column[:, None])) is not None:
            encoding += _finite_means(numbers)
        else:
            counts = Counter(value for value in column if isinstance(value, str))
            encoding.append([name for name, _ in counts.most_common(_MOST_CATEGORIES)])
    return encoding


def encode(X: Any, encoding: Encoding) -> Matrix:
    """Return X with its gaps filled and its strings one-hot; dates are left out."""
    if sparse.issparse(X):
        X = canonical_csr(X)
        if not np.isfinite(X.data).all():
            X = X.copy()
            X.data[~np.isfinite(X.data)] = 0
        return X
    X = X if hasattr(X, "shape") else np.asarray(X, dtype=object)
    if all(isinstance(fill, float) for fill in encoding):
        return _filled(X, encoding)
    blocks = []
    for column, code in zip(_columns(X), encoding, strict=True):
        if isinstance(code, float):
            blocks.append(_filled(column[:, None], [code]))
        else:
            blocks.append(column.astype(str)[:, None] == np.array(code, dtype=str))
    return np.hstack(blocks, dtype=np.float64)


def _columns(X: Any) -> Iterator[NDArray[Any]]:
    for position in range(X.shape[1]):
        yield np.asarray(safe_indexing(X, position, axis=1))


def _as_numbers(X: Any) -> NDArray[Any] | None:
    """Return a matrix of floats with NaN in the gaps, or None if X holds other things."""
    values = np.asarray(X).reshape(X.shape[0], -1)
    if values.dtype == object and not any(isinstance(v, str) for v in values.flat):
        try:
            flat = [np.nan if is_missing(v) else float(v) for v in values.flat]
        except TypeError:
            return None
        return np.reshape(flat, values.shape)
    if values.dtype.kind not in "biuf":
        return None
    return values.astype(np.promote_types(values.dtype, np.float32), copy=False)


def _finite_means(numbers: NDArray[Any]) -> Encoding:
    finite = np.isfinite(numbers)
    totals = numbers.sum(axis=0, where=finite, dtype=np.float64)
    return list((totals / np.maximum(finite.sum(axis=0), 1)).tolist())


def _filled(X: Any, fills: Encoding) -> NDArray[Any]:
    numbers = _as_numbers(X)
    if numbers is None:
        raise ValueError("X holds text in a column that held numbers in training.")
    finite = np.isfinite(numbers)
    return numbers if finite.all() else np.where(finite, numbers, np.array(fills))
