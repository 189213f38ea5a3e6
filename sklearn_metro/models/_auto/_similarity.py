"""How alike rows are, in blocks on a device: what kernel ridge and the neighbours read."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.preprocessing import normalize
from torch import Tensor

from ..._inputs.features import Matrix
from ..._tensors import block_values, row_blocks, to_tensor
from .._solver._sparse import sparse_matrix

_BLOCK_VALUES = 2**22


class Landmarks:
    """Some training rows, to which the squared distance of any row can be had.

    Text is weighted by inverse document frequency and brought to unit length, so that
    its distances follow the cosine.
    """

    def __init__(self, X: Matrix, rows: Any) -> None:
        self.idf = None
        if sparse.issparse(X):
            counts = np.bincount(X.indices, minlength=X.shape[1])
            self.idf = (1 + np.log((1 + X.shape[0]) / (1 + counts))).astype(np.float32)
        self.rows = self._prepared(X[rows])

    def __len__(self) -> int:
        return int(self.rows.shape[0])

    def _prepared(self, X: Matrix) -> Matrix:
        if self.idf is None:
            return X
        values = X.data * self.idf[X.indices]
        return normalize(sparse.csr_array((values, X.indices, X.indptr), X.shape))

    def distances(
        self, X: Matrix, dtype: torch.dtype, device: torch.device
    ) -> Iterator[tuple[slice, Tensor]]:
        """Yield blocks of rows, with their squared distances to the landmarks.

        In single precision, a row's rounding depends on the block that it is in.
        """
        X, size = self._prepared(X), block_values(_BLOCK_VALUES, device)
        if self.idf is None:
            own = to_tensor(self.rows, dtype, device)
            for rows in row_blocks(len(X), size // len(self)):
                block = to_tensor(X[rows], dtype, device)
                lengths = block.square().sum(1, keepdim=True) + own.square().sum(1)
                yield rows, lengths.addmm_(block, own.T, alpha=-2).clamp_(min=0)
            return
        # Only the words that the landmarks have can add to a product.
        used = np.union1d(self.rows.indices, [0])
        X, words = X[:, used], sparse_matrix(self.rows[:, used], dtype, device)
        for rows in row_blocks(X.shape[0], size // max(len(self), len(used))):
            block = to_tensor(X[rows].T.toarray(order="C"), dtype, device)
            yield rows, words.times(block).T.mul_(-2).add_(2).clamp_(min=0)
