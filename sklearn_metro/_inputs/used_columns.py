"""Leave out the columns of a sparse matrix that store nothing, as hashing makes them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .features import Matrix


class UsedColumns(NamedTuple):
    """Which of a matrix's ``n_total`` columns to work on."""

    which: NDArray[np.intp] | slice
    n_used: int
    n_total: int

    @classmethod
    def of(cls, X: Matrix) -> "UsedColumns":
        """Return all columns, unless a CSR matrix leaves half of them or more empty."""
        n_total = X.shape[1]
        if sparse.issparse(X):
            is_used = np.zeros(n_total, dtype=bool)
            is_used[X.indices] = True
            if 0 < 2 * len(index := np.flatnonzero(is_used)) <= n_total:
                return cls(index, len(index), n_total)
        return cls(slice(None), n_total, n_total)

    def take(self, X: Any) -> Any:
        """Return these columns of the matrix that they come from, sharing its values."""
        if isinstance(self.which, slice):
            return X
        position = np.empty(self.n_total, X.indices.dtype)
        position[self.which] = np.arange(self.n_used)
        return type(X)(
            (X.data, position[X.indices], X.indptr), (X.shape[0], self.n_used)
        )

    def scatter(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return a matrix of these columns with zeros for the others, in Fortran order."""
        if isinstance(self.which, slice):
            return np.asfortranarray(values)
        whole = np.zeros((len(values), self.n_total), values.dtype, order="F")
        whole[:, self.which] = values
        return whole
