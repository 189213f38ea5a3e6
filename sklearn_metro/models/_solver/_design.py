"""The design matrix: standardised features on a device, in blocks of rows."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from ..._inputs.features import Matrix
from ..._inputs.memory import check_memory, working_bytes
from ..._tensors import block_values, row_blocks, to_numpy, to_tensor
from .._scaling import FARTHEST, Moments, scale_sparse
from ._blockwise import Block, Blockwise
from ._columns import side_by_side
from ._sparse import WIDE, SparseMatrix, sparse_matrix

# On the CPU a block's scores, and a dense block itself, stay in the cache between the
# forward and the backward product.
_BLOCK_ROWS = 2**14
_BLOCK_VALUES = 2**21
_BLOCK_SCORES = 2**22
#: Up to this many features a whole Hessian repays its cost; it makes a sparse block dense.
FULL_LIMIT = 200


def rows_in_block(X: Matrix, n_columns: int, device: torch.device) -> int:
    """Return the most rows of a block that is scored by so many columns at once."""
    n_features = X.shape[1]
    # Each block makes a whole gradient, so scores smaller than that save nothing.
    size = max(block_values(_BLOCK_SCORES, device) // n_columns, n_features)
    if not sparse.issparse(X):
        size = min(size, block_values(_BLOCK_VALUES, device) // n_features)
    elif n_features <= FULL_LIMIT:
        size = min(size, block_values(_BLOCK_SCORES, device) // n_features)
    return int(min(size, _BLOCK_ROWS) if device.type == "cpu" else size)


class DenseBlock(NamedTuple):
    """Rows held feature by feature, which makes products with few columns faster."""

    rows: slice
    transposed: Tensor

    def scores(self, params: Tensor) -> Tensor:
        """Return ``params @ Z.T``."""
        return params @ self.transposed

    def sums(self, weights: Tensor) -> Tensor:
        """Return ``weights @ Z``."""
        return weights @ self.transposed.T

    def square_sums(self, weights: Tensor) -> Tensor:
        """Return ``weights @ Z ** 2``."""
        return weights @ self.transposed.square().T

    def gram(self, weights: Tensor) -> Tensor:
        """Return ``Z.T @ diag(weights) @ Z``."""
        return (self.transposed * weights) @ self.transposed.T


def _sparse_product(matrix: SparseMatrix, batch: Tensor) -> Tensor:
    """Return ``batch @ matrix.T``, in the layout of the batch."""
    product = matrix.times(batch.T.contiguous())
    return product.T if batch.stride(0) == 1 else product.T.contiguous()


class SparseBlock(NamedTuple):
    """Rows in CSR form, beside their transpose: torch is slow to form one."""

    rows: slice
    matrix: SparseMatrix
    transposed: SparseMatrix

    def scores(self, params: Tensor) -> Tensor:
        """Return ``params @ Z.T``."""
        return _sparse_product(self.matrix, params)

    def sums(self, weights: Tensor) -> Tensor:
        """Return ``weights @ Z``."""
        return _sparse_product(self.transposed, weights)

    def square_sums(self, weights: Tensor) -> Tensor:
        """Return ``weights @ Z ** 2``."""
        Z = self.transposed
        return _sparse_product(Z.with_values(Z.values**2), weights)

    def gram(self, weights: Tensor) -> Tensor:
        """Return ``Z.T @ diag(weights) @ Z``; only for few features."""
        Z = self.transposed
        return Z.with_values(Z.values * weights[Z.columns]).times(
            self.matrix.to_dense()
        )


class Design:
    """Holds ``Z = [(X - center) * factor, 1]``, and maps weights on Z to weights on X.

    This scaling serves the arithmetic only; the penalty has its own units. A constant
    feature gets the factor 0, as the intercept does its work. Without an intercept the
    last column of Z is 0 and nothing is centred. Of a sparse X, only the features that
    are mostly non-zero are centred: no other can have a mean far above its deviation.

    Z is held if it fits the working memory of its device; if not, every pass makes it
    anew from X, which may so stay on disk. A sparse Z is too slow to make for that, and
    is always held on the CPU.
    """

    def __init__(
        self,
        X: Matrix,
        moments: Moments,
        units: NDArray[np.float64],
        *,
        fit_intercept: bool,
        dtype: torch.dtype,
        device: torch.device,
        block_size: int = _BLOCK_ROWS,
    ) -> None:
        self.n_rows, self.n_features = X.shape
        self.fit_intercept, self.dtype, self.device = fit_intercept, dtype, device
        self._is_sparse = is_sparse = sparse.issparse(X)
        spread = moments.std if fit_intercept else np.hypot(moments.std, moments.mean)
        self._spread = spread
        self.factor = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        centred = moments.density > 0.5 if is_sparse else True
        self.center = moments.mean * centred * fit_intercept
        #: The penalty on each squared weight on Z, for an alpha of 1.
        self.penalty = self.tensor(np.append((units * self.factor) ** 2, 0))

        self.slices = row_blocks(self.n_rows, block_size)
        n_bytes = (X.size + self.n_rows) * dtype.itemsize
        if is_sparse:
            n_bytes = 2 * (X.size + self.n_rows) * (dtype.itemsize + 4)
        hold = n_bytes <= working_bytes(device)
        if is_sparse and device.type == "cpu":
            cure = (
                "Fit on fewer rows, or pass estimator=MLPModel(), which reads batches."
            )
            check_memory(n_bytes, "The linear model's copies of the sparse X", cure)
            hold = True
        make = _sparse_block if is_sparse else _dense_block
        scaling = _Scaling(self.center, self.factor, fit_intercept, dtype, device)
        self.blocks: Blockwise[DenseBlock | SparseBlock] = Blockwise(
            lambda rows: make(X, rows, scaling), self.slices, hold=hold
        )

    def beside(
        self, make: Callable[[slice], Block], *, values_per_row: int
    ) -> Blockwise[Block]:
        """Return data that goes with each of the blocks, held if it is small."""
        n_bytes = self.n_rows * values_per_row * self.dtype.itemsize
        hold = n_bytes <= working_bytes(self.device) / 4
        return Blockwise(make, self.slices, hold=hold)

    def unscaled(self, values: Matrix) -> DenseBlock | SparseBlock:
        """Return other rows as one block, as they are and with a last column of 0."""
        ones = np.ones(self.n_features)
        scaling = _Scaling(0 * ones, ones, False, self.dtype, self.device)
        make = _sparse_block if sparse.issparse(values) else _dense_block
        return make(values, slice(0, values.shape[0]), scaling)

    def tensor(self, array: NDArray[Any]) -> Tensor:
        """Return an array in the design's precision, on its device."""
        return to_tensor(array, self.dtype, self.device)

    def arrange(self, batch: Tensor) -> Tensor:
        """Return a batch of columns in the memory layout that suits the products."""
        is_wide = self._is_sparse and len(batch) >= WIDE
        return side_by_side(batch) if is_wide else batch.contiguous()

    def scores(self, params: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Yield each block's rows, and their scores, of shape (n_columns, n_rows)."""
        return ((block.rows, block.scores(params)) for block in self.blocks)

    def to_user_units(self, params: Tensor) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the coefficients and intercepts that give the same scores on X."""
        values = params.cpu().double()
        coef = values[:, :-1] * to_tensor(self.factor)
        return to_numpy(coef), to_numpy(values[:, -1] - coef @ to_tensor(self.center))

    def from_user_units(self, coef: NDArray[Any], intercept: NDArray[Any]) -> Tensor:
        """Invert :meth:`to_user_units`."""
        weights = to_tensor(coef, torch.float64)
        offset = to_tensor(intercept) + weights @ to_tensor(self.center)
        params = torch.column_stack([weights * to_tensor(self._spread), offset])
        return params.to(self.device, self.dtype)


class _Scaling(NamedTuple):
    """What turns rows of X into rows of Z."""

    center: NDArray[np.float64]
    factor: NDArray[np.float64]
    intercept: bool
    dtype: torch.dtype
    device: torch.device


def _dense_block(X: NDArray[Any], rows: slice, scaling: _Scaling) -> DenseBlock:
    Z = torch.empty(X.shape[1] + 1, rows.stop - rows.start, dtype=scaling.dtype)
    Z[-1] = scaling.intercept
    center, factor = to_tensor(scaling.center), to_tensor(scaling.factor)
    # Centre in float64, before rounding; small pieces keep the transpose in cache.
    for piece in row_blocks(Z.shape[1], 2**17 // X.shape[1]):
        values = to_tensor(X[rows][piece], torch.float64)
        Z[:-1, piece] = (values - center).mul_(factor).clamp_(-FARTHEST, FARTHEST).T
    return DenseBlock(rows, Z.to(scaling.device))


def _sparse_block(X: Any, rows: slice, scaling: _Scaling) -> SparseBlock:
    scaled = scale_sparse(X[rows], scaling.center, scaling.factor)
    scaled.data.clip(-FARTHEST, FARTHEST, out=scaled.data)
    ones = sparse.csr_array(np.ones((scaled.shape[0], 1)))
    Z = sparse.hstack([scaled, ones * scaling.intercept], format="csr")
    both = (sparse_matrix(M, scaling.dtype, scaling.device) for M in (Z, Z.T.tocsr()))
    return SparseBlock(rows, *both)
