"""The design matrix: standardised features on a device, in blocks of rows."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..._inputs.features import Matrix
from ..._inputs.memory import check_memory, working_bytes
from ..._tensors import csr_tensor, row_blocks, to_numpy, to_tensor
from .._scaling import FARTHEST, Moments, scale_sparse
from ._blockwise import Block, Blockwise
from ._columns import side_by_side

# On the CPU a block's scores, and a dense block itself, stay in the cache between the
# forward and the backward product. An accelerator wants few, large blocks.
_BLOCK_ROWS = 2**14
_BLOCK_VALUES = 2**21
_ACCELERATOR_FACTOR = 64
# From this many columns on, a sparse product runs along the columns.
_WIDE = 24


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


def _sparse_product(matrix: Tensor, batch: Tensor) -> Tensor:
    """Return ``batch @ matrix.T``, in the layout of the batch."""
    values = batch.T.contiguous()
    if batch.dtype == torch.float32 and len(batch) >= _WIDE:
        # The same product; torch's embedding kernel is over twice as fast at it.
        product = embedding_bag(
            matrix.col_indices(),
            values,
            matrix.crow_indices(),
            mode="sum",
            per_sample_weights=matrix.values(),
            include_last_offset=True,
        )
    else:
        product = matrix @ values
    return product.T if batch.stride(0) == 1 else product.T.contiguous()


class SparseBlock(NamedTuple):
    """Rows in CSR form, beside their transpose: torch is slow to form one."""

    rows: slice
    matrix: Tensor
    transposed: Tensor

    def scores(self, params: Tensor) -> Tensor:
        """Return ``params @ Z.T``."""
        return _sparse_product(self.matrix, params)

    def sums(self, weights: Tensor) -> Tensor:
        """Return ``weights @ Z``."""
        return _sparse_product(self.transposed, weights)

    def square_sums(self, weights: Tensor) -> Tensor:
        """Return ``weights @ Z ** 2``."""
        Z = self.transposed
        squares = csr_tensor(
            Z.crow_indices(), Z.col_indices(), Z.values() ** 2, Z.shape
        )
        return _sparse_product(squares, weights)

    def gram(self, weights: Tensor) -> Tensor:
        """Return ``Z.T @ diag(weights) @ Z``; only for few features."""
        Z = self.transposed
        values = Z.values() * weights[Z.col_indices()]
        weighted = csr_tensor(Z.crow_indices(), Z.col_indices(), values, Z.shape)
        return weighted @ self.matrix.to_dense()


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

        block_size = _BLOCK_ROWS
        if not is_sparse:
            block_size = min(block_size, _BLOCK_VALUES // self.n_features)
        if device.type != "cpu":
            block_size *= _ACCELERATOR_FACTOR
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

    def tensor(self, array: NDArray[Any]) -> Tensor:
        """Return an array in the design's precision, on its device."""
        return to_tensor(array, self.dtype, self.device)

    def arrange(self, batch: Tensor) -> Tensor:
        """Return a batch of columns in the memory layout that suits the products."""
        is_wide = self._is_sparse and len(batch) >= _WIDE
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
    return SparseBlock(rows, _csr(Z, scaling), _csr(Z.T.tocsr(), scaling))


def _csr(matrix: Any, scaling: _Scaling) -> Tensor:
    index = torch.int32 if matrix.nnz < 2**31 else torch.int64
    return csr_tensor(
        to_tensor(matrix.indptr, index, scaling.device),
        to_tensor(matrix.indices, index, scaling.device),
        to_tensor(matrix.data, scaling.dtype, scaling.device),
        matrix.shape,
    )
