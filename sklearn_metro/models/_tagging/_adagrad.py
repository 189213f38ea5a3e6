"""A table of weights that Adagrad updates only where a batch reads it."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..._tensors import block_values, take, to_tensor

# What the sums of squares start from: a slope much smaller than 1 makes a small step.
_FIRST_SQUARE = 0.1


class Table:
    """Weights with a column for each tag, and the sums of their squared slopes."""

    def __init__(
        self, n_rows: int, n_tags: int, rate: float, device: torch.device
    ) -> None:
        self.values = torch.zeros(n_rows, n_tags, dtype=torch.float32, device=device)
        self._squares, self.rate = torch.full_like(self.values, _FIRST_SQUARE), rate

    def step(self, slopes: Tensor) -> None:
        """Update every weight."""
        sizes = self._squares.addcmul_(slopes, slopes).rsqrt()
        self.values.addcmul_(slopes, sizes, value=-self.rate)

    def step_rows(self, rows: Tensor, slopes: Tensor) -> None:
        """Update some distinct rows."""
        squares = self._squares.index_select(0, rows).addcmul_(slopes, slopes)
        self._squares.index_copy_(0, rows, squares)
        self.values.index_add_(0, rows, squares.rsqrt_().mul_(slopes), alpha=-self.rate)

    def step_entries(self, entries: Tensor, slopes: Tensor) -> None:
        """Update the weights at some flat indices, which may repeat."""
        entries, slopes = entries.flatten(), slopes.flatten()
        squares = self._squares.view(-1).scatter_add_(0, entries, slopes.square())
        steps = take(squares, entries).rsqrt_().mul_(slopes).mul_(-self.rate)
        self.values.view(-1).scatter_add_(0, entries, steps)

    def shrink(self, strength: float, rows: slice = slice(None)) -> None:
        """Take the proximal step of ``strength / 2`` times the squared weights."""
        size = max(block_values(2**17, self.values.device) // self.values.shape[1], 1)
        blocks = self.values[rows].split(size), self._squares[rows].split(size)
        for values, squares in zip(*blocks, strict=True):
            values.div_(squares.rsqrt().mul_(strength * self.rate).add_(1))


class DenseTokens:
    """A batch's features, for which one product with all tags is quickest."""

    def __init__(self, Z: Any, device: torch.device) -> None:
        self._Z = to_tensor(Z, torch.float32, device)

    def scores(self, table: Table, tried: Tensor | None = None) -> Tensor:
        """Return each token's scores of the tags tried for it, or of all."""
        scores = self._Z @ table.values
        return scores if tried is None else scores.gather(1, tried)

    def step(self, table: Table, slopes: Tensor, tried: Tensor | None = None) -> None:
        """Update the weights, given the slopes by those scores."""
        if tried is not None:
            spread = slopes.new_zeros(len(slopes), table.values.shape[1])
            slopes = spread.scatter_add_(1, tried, slopes)
        table.step(self._Z.T @ slopes)


class SparseTokens:
    """A batch's features, which touch only their own weights for the tags tried."""

    def __init__(self, Z: Any, device: torch.device) -> None:
        def parts(matrix: Any) -> tuple[Tensor, Tensor, Tensor]:
            return (
                to_tensor(matrix.indices, torch.long, device),
                to_tensor(matrix.indptr[:-1], torch.long, device),
                to_tensor(matrix.data, torch.float32, device),
            )

        used, columns = np.unique(Z.indices, return_inverse=True)
        compact = sparse.csr_array((Z.data, columns, Z.indptr), (Z.shape[0], len(used)))
        self._by_token, self._by_feature = parts(Z), parts(compact.tocsc())
        self._used = to_tensor(used, torch.long, device)
        owners = np.arange(Z.shape[0]).repeat(np.diff(Z.indptr))
        self._owners = to_tensor(owners, torch.long, device)

    def scores(self, table: Table, tried: Tensor | None = None) -> Tensor:
        """Return each token's scores of the tags tried for it, or of all."""
        if tried is None:
            return _product(*self._by_token, table.values)
        _, starts, values = self._by_token
        weights = take(table.values, self._entries(table, tried))
        return _product(
            torch.arange(len(values), device=tried.device), starts, values, weights
        )

    def step(self, table: Table, slopes: Tensor, tried: Tensor | None = None) -> None:
        """Update the weights, given the slopes by those scores."""
        if tried is None:
            table.step_rows(self._used, _product(*self._by_feature, slopes))
        else:
            slopes = slopes.index_select(0, self._owners).mul_(
                self._by_token[2][:, None]
            )
            table.step_entries(self._entries(table, tried), slopes)

    def _entries(self, table: Table, tried: Tensor) -> Tensor:
        rows = self._by_token[0][:, None] * table.values.shape[1]
        return tried.index_select(0, self._owners).add_(rows)


def _product(indices: Tensor, starts: Tensor, values: Tensor, matrix: Tensor) -> Tensor:
    """Multiply a matrix in CSR form by a dense one."""
    return embedding_bag(indices, matrix, starts, mode="sum", per_sample_weights=values)
