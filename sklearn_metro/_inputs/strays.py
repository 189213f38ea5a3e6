"""Find the rare cells that lie far beyond the rest of their column, and pull them in.

A convex loss gives up a whole feature to get one row with 99999 right, and that row is
most of any mean. A code that recurs is left alone: new rows will have it too, so a model
must learn to live with it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .._tensors import row_blocks
from .features import Matrix, dense
from .folds import Rows
from .memory import working_bytes
from .used_columns import UsedColumns

# Strays lie beyond the other values by this many times their range.
_GAP = 5.0
# They are in at most so many different rows, with at most this share of the weight of
# the column's non-zero cells. Copies of a row count once, as a row with a weight does.
_MOST_ROWS, _MOST_SHARE = 3, 0.1 + 1e-9


def without_strays(X: Matrix, weight: NDArray[Any]) -> Matrix:
    """Return X, or a copy in which each stray is the nearest other value of its column.

    X is a vector, an array of more axes or a CSR matrix. One that is beyond the working
    memory is not copied, and has so many rows that a cell counts for little.
    """
    is_sparse = sparse.issparse(X)
    if X.dtype == bool or (X.data if is_sparse else X).nbytes > working_bytes():
        return X
    table: Matrix = X if is_sparse else np.asarray(X).reshape(len(X), -1)
    found, used, total = [], np.flatnonzero(weight), weight.sum()
    filled = UsedColumns.of(table)
    for j, rows, values in _suspect_columns(filled.take(table), used):
        if weight[rows].sum() >= (1 - _MOST_SHARE) * total:
            # Where zeros are rare, one can be a stray, as the year 0 is.
            column = np.zeros(len(weight))
            column[rows] = values
            rows, values = used, column[used]
        pulled = values.clip(*_sound_range(table, rows, values, weight))
        found += [(rows[i], j, pulled[i]) for i in np.flatnonzero(pulled != values)]
    if not found:
        return X
    rows, columns, values = map(np.array, zip(*found, strict=True))
    if is_sparse:
        columns = np.arange(filled.n_total)[filled.which][columns]
        # Assigning to a cell that is not stored would draw a warning.
        cells = rows.astype(X.indices.dtype), columns.astype(X.indices.dtype)
        old, new = (
            type(X)((each, cells), X.shape, X.dtype)
            for each in (np.ravel(X[cells]), values)
        )
        return X - old + new
    table = table.copy()
    table[rows, columns] = values
    return table.reshape(X.shape)


def _sound_range(
    X: Matrix, rows: Rows, values: NDArray[np.float64], weight: NDArray[Any]
) -> tuple[float, float]:
    """Return the ends of a column without its strays; the cells not given are 0."""
    zero = [0.0] if len(rows) < np.count_nonzero(weight) else []
    weight, sound = weight[rows], np.ones(len(rows), dtype=bool)
    ends = -np.inf, np.inf
    while True:  # A stray of 1e9 hides one of 99999.
        distance = np.abs(values - np.average(values[sound], weights=weight[sound]))
        near = distance < distance[sound].max() / 3
        if weight[~near].sum() > _MOST_SHARE * weight.sum():
            return ends
        rest = np.append(values[near], zero)
        low, high = rest.min(), rest.max()
        gap = max(low - values[sound].min(), values[sound].max() - high)
        if not (0 < _GAP * (high - low) < gap and _are_few(X, rows[~near])):
            return ends
        sound, ends = near, (low, high)


def _are_few(X: Matrix, rows: Rows) -> bool:
    different = set()
    for row in rows:
        different.add(dense(X[[row]]).tobytes())
        if len(different) > _MOST_ROWS:
            return False
    return True


def _suspect_columns(
    X: Matrix, rows: Rows
) -> Iterator[tuple[int, Rows, NDArray[np.float64]]]:
    """Yield each column that may hold strays, with its non-zero cells in these rows."""
    some = rows[:: len(rows) // 9 + 1]
    usual = np.median(dense(X[some]).astype(np.float64), axis=0)
    low, high = _ends(X, rows)
    reach = np.maximum(high - usual, usual - low)
    low, high = _ends(X, rows, (usual - reach / 3, usual + reach / 3))
    suspects = np.flatnonzero((low < high) & (_GAP * (high - low) < reach)).tolist()
    if not sparse.issparse(X):
        for j in suspects:
            filled = rows[X[rows, j] != 0]
            yield j, filled, X[filled, j].astype(np.float64)
    elif suspects:
        columns = X[:, suspects][rows].tocsc()
        for i, j in enumerate(suspects):
            cells = slice(*columns.indptr[i : i + 2])
            yield (
                j,
                rows[columns.indices[cells]],
                columns.data[cells].astype(np.float64),
            )


def _ends(X: Matrix, rows: Rows, limits: Any = None) -> NDArray[np.float64]:
    """Return each column's lowest and highest value in some rows, within any limits."""
    ends = np.repeat([[np.inf], [-np.inf]], X.shape[1], axis=1)
    low, high = ends
    least, most = -ends if limits is None else limits
    if sparse.issparse(X):
        X = X if len(rows) == X.shape[0] else X[rows]
        has_zeros = np.bincount(X.indices, minlength=X.shape[1]) < len(rows)
        ends[:, has_zeros & (least <= 0) & (most >= 0)] = 0
        kept = (least[X.indices] <= X.data) & (X.data <= most[X.indices])
        cells = X.indices[kept], X.data[kept].astype(np.float64)
        np.minimum.at(low, *cells)
        np.maximum.at(high, *cells)
        return ends
    for part in row_blocks(len(rows), 2**16 // X.shape[1]):
        block = X[rows[part]]
        if limits is not None:
            block = np.where((least <= block) & (block <= most), block, np.nan)
        np.fmin(low, np.fmin.reduce(block), out=low)
        np.fmax(high, np.fmax.reduce(block), out=high)
    return ends
