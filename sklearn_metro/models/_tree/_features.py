"""Bring rows to about unit length, so that one penalty and one pruning suit any X."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.preprocessing import normalize

from ..._inputs.features import Matrix, dense
from ..._tensors import row_blocks
from .._scaling import FARTHEST, feature_moments, is_mostly_zero

# The non-zero values of ordinary columns are within this factor of the usual size.
_SAME_SCALE = 10.0


class RowScaling(NamedTuple):
    """The columns of X that vary, and what is subtracted from and multiplied into them.

    An X that is mostly zeros has no ``center``: it becomes a CSR array whose rows have the
    length 1. Any other becomes a dense array whose rows have that length on average.
    """

    columns: NDArray[np.intp]
    factor: NDArray[np.float64]
    center: NDArray[np.float64] | None

    @classmethod
    def of(cls, X: Matrix, weight: NDArray[np.float64]) -> "RowScaling":
        """Learn the scaling from the training rows."""
        moments = feature_moments(X, weight)
        columns = np.flatnonzero(moments.std)
        if not len(columns):  # One feature that is always 0 leaves the intercepts.
            return cls(np.zeros(1, np.intp), np.zeros(1), np.zeros(1))
        mean, std, density = (values[columns] for values in moments)
        if not is_mostly_zero(moments):
            return cls(columns, 1 / std / np.sqrt(len(columns)), mean)
        # A price beside the words would be most of a row's length. A column of small values
        # is raised only so far, since TF-IDF makes those of common words small on purpose.
        sizes = np.hypot(mean, std) / np.sqrt(density)
        ratio = sizes / np.median(sizes)
        target = np.where(ratio > _SAME_SCALE, 1, ratio.clip(min=1 / _SAME_SCALE))
        return cls(columns, target / sizes, None)

    def __call__(self, X: Matrix) -> Matrix:
        """Return the scaled rows, in single precision."""
        # A block at a time, since the arithmetic is in double precision.
        blocks = row_blocks(X.shape[0], 2**22 * X.shape[0] // max(X.size, 1))
        if self.center is None:
            return sparse.vstack([self._of_length_one(X[b]) for b in blocks], "csr")
        scaled = np.empty((X.shape[0], len(self.columns)), np.float32)
        for rows in blocks:
            values = (dense(X[rows][:, self.columns]) - self.center) * self.factor
            scaled[rows] = values.clip(-FARTHEST, FARTHEST)
        return scaled

    def _of_length_one(self, X: Matrix) -> Any:
        rows = sparse.csr_array(X[:, self.columns].astype(np.float64))
        rows.data *= self.factor[rows.indices]
        return normalize(rows, copy=False).astype(np.float32)
