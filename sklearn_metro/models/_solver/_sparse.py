"""A sparse matrix, in the form that its device multiplies fastest."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..._tensors import csr_tensor, to_tensor

#: From this many columns on, a sparse product runs along the columns.
WIDE = 24
# A GPU gives each bag to one thread, and a common feature is stored in most rows.
_LONGEST_BAG = 1024


def _bag_sums(
    starts: Tensor, members: Tensor, dense: Tensor, weights: Tensor | None = None
) -> Tensor:
    """Multiply the parts of a CSR matrix by a dense one."""
    return embedding_bag(
        members,
        dense,
        starts,
        mode="sum",
        per_sample_weights=weights,
        include_last_offset=True,
    )


class HostMatrix(NamedTuple):
    """A CSR tensor on the CPU."""

    csr: Tensor

    @property
    def columns(self) -> Tensor:
        """The column of each stored value."""
        return self.csr.col_indices()

    @property
    def values(self) -> Tensor:
        """The stored values."""
        return self.csr.values()

    def with_values(self, values: Tensor) -> "HostMatrix":
        """Return the matrix that stores these values in the same places."""
        starts = self.csr.crow_indices()
        return HostMatrix(csr_tensor(starts, self.columns, values, self.csr.shape))

    def times(self, dense: Tensor) -> Tensor:
        """Return ``self @ dense``."""
        if dense.dtype == torch.float32 and dense.shape[1] >= WIDE:
            # The same product; torch's embedding kernel is over twice as fast at it.
            return _bag_sums(self.csr.crow_indices(), self.columns, dense, self.values)
        return self.csr @ dense

    def to_dense(self) -> Tensor:
        """Return the matrix with its zeros."""
        return self.csr.to_dense()


class DeviceMatrix(NamedTuple):
    """Rows cut into short bags, which are summed first, and then added up by row.

    That needs no CSR kernel, of which Apple GPUs have none, and adds in a fixed order.
    """

    columns: Tensor
    values: Tensor
    bag_starts: Tensor
    first_bags: Tensor
    n_columns: int

    def with_values(self, values: Tensor) -> "DeviceMatrix":
        """Return the matrix that stores these values in the same places."""
        return self._replace(values=values)

    def times(self, dense: Tensor) -> Tensor:
        """Return ``self @ dense``."""
        sums = _bag_sums(self.bag_starts, self.columns, dense, self.values)
        if len(self.bag_starts) == len(self.first_bags):  # Each row is one bag.
            return sums
        bags = torch.arange(len(sums), dtype=self.columns.dtype, device=sums.device)
        return _bag_sums(self.first_bags, bags, sums)

    def to_dense(self) -> Tensor:
        """Return the matrix with its zeros."""
        return self.times(self.values.new_ones(self.n_columns).diag())


SparseMatrix = HostMatrix | DeviceMatrix


def sparse_matrix(
    matrix: Any, dtype: torch.dtype, device: torch.device
) -> SparseMatrix:
    """Return a canonical CSR matrix of SciPy's on a device."""
    index = torch.int32 if matrix.nnz < 2**31 else torch.int64
    columns = to_tensor(matrix.indices, index, device)
    values = to_tensor(matrix.data, dtype, device)
    if device.type == "cpu":
        starts = to_tensor(matrix.indptr, index)
        return HostMatrix(csr_tensor(starts, columns, values, matrix.shape))
    n_bags = np.maximum(-(-np.diff(matrix.indptr) // _LONGEST_BAG), 1)
    first_bags = np.append(0, n_bags.cumsum())
    within_row = np.arange(first_bags[-1]) - first_bags[:-1].repeat(n_bags)
    bag_starts = matrix.indptr[:-1].repeat(n_bags) + _LONGEST_BAG * within_row
    return DeviceMatrix(
        columns,
        values,
        to_tensor(np.append(bag_starts, matrix.nnz), index, device),
        to_tensor(first_bags, index, device),
        matrix.shape[1],
    )
