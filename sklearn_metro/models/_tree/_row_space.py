"""Logistic regression on fewer rows than features, solved among the rows.

The best weights are a combination of the centred rows, ``w = (X - mean).T @ a``. So are
all the steps of L-BFGS, and each can be held as ``a`` beside its scores ``K @ a``, where K
is the Gram matrix. That makes the same steps with vectors as long as twice the rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from ..._inputs.features import Matrix
from ..._tensors import to_numpy, to_tensor
from ...losses import Logistic
from .._solver._lbfgs import minimize
from .._solver._sparse import sparse_matrix

# Making the Gram matrix costs as much as multiplying by it one column for each row. A
# solve multiplies about this many times by each of its columns.
_PRODUCTS = 12
# The most values of X to make dense for that.
_MOST_DENSE = 2**24


class _Gram:
    """Products with the rows of X and with their Gram matrix, on a device."""

    def __init__(self, X: Matrix, n_columns: int, device: torch.device) -> None:
        self._whole: Tensor | None = None
        self.combine: Callable[[Tensor], Tensor]
        if not sparse.issparse(X):
            rows = to_tensor(X, device=device)
            self._whole, self.combine = rows @ rows.T, rows.T.matmul
            return
        columns = X.T.tocsr()
        self.combine = sparse_matrix(columns, torch.float32, device).times
        # Most features are in a single row, and add only to the diagonal.
        is_shared = np.diff(columns.indptr) > 1
        own = columns[~is_shared]
        diagonal = np.bincount(own.indices, own.data**2, X.shape[0])
        self._diagonal = to_tensor(diagonal[:, None], torch.float32, device)
        shared = columns[is_shared]
        self._rows = sparse_matrix(shared.T.tocsr(), torch.float32, device)
        if X.shape[0] <= _PRODUCTS * n_columns and np.prod(shared.shape) <= _MOST_DENSE:
            self._whole = self._rows.times(to_tensor(shared.toarray(), device=device))
            self._whole += self._diagonal[:, 0].diag()
        else:
            self._columns = sparse_matrix(shared, torch.float32, device)

    def times(self, values: Tensor) -> Tensor:
        """Return ``X @ X.T @ values``."""
        if self._whole is not None:
            return self._whole @ values
        product = self._rows.times(self._columns.times(values))
        return product.addcmul_(self._diagonal, values)


class _Risk:
    """Twice the summed loss, plus the squared weights.

    A column's parameters are ``a``, ``K @ a`` and the intercept. If ``g`` is the gradient
    as a combination of rows, its product with a step is both ``g @ K @ a`` and
    ``K @ g @ a``. So the gradient is held as ``K @ g`` beside ``g``, and swapping those
    halves makes it a step. Inside, the columns lie side by side, as sparse products want.
    """

    def __init__(self, gram: _Gram, signs: Tensor, weight: Tensor) -> None:
        self._gram, self._signs, self._weight = gram, signs, weight

    def _parts(self, vectors: Tensor) -> tuple[Tensor, ...]:
        return tuple(vectors.T.split(len(self._weight)))

    def evaluate(self, params: Tensor) -> tuple[Tensor, Tensor]:
        """Return each column's value and gradient."""
        combination, scores, intercept = self._parts(params)
        margins = (scores + intercept).mul_(self._signs)
        losses, slopes = Logistic()._value_and_slope(margins)
        value = 2 * (self._weight @ losses) + (combination * scores).sum(0)
        slopes.mul_(self._signs).mul_(self._weight[:, None])
        total = slopes.sum(0, keepdim=True)
        gradient = slopes.add_(combination).sub_(total / len(slopes))
        product = self._gram.times(gradient)
        product -= product.mean(0)
        return value, torch.cat([product, gradient, 2 * total]).T

    def update_preconditioner(self, params: Tensor) -> None:
        """Measure the curvature along the intercepts, which have no penalty to bound it."""
        _, scores, intercept = self._parts(params)
        p = (scores + intercept).sigmoid_()
        self._curvature = self._weight @ p.addcmul_(p, p, value=-1).add_(1e-6)

    def precondition(self, vectors: Tensor) -> Tensor:
        """Turn gradients into steps."""
        product, gradient, total = self._parts(vectors)
        return torch.cat([gradient, product, total / self._curvature]).T

    def keep(self, columns: Tensor) -> None:
        """Drop every column but these."""
        self._signs = self._signs.index_select(1, columns)
        self._curvature = self._curvature[columns]


def solve_in_row_space(
    X: Matrix,
    positive: NDArray[np.bool_],
    weight: NDArray[np.float64],
    device: torch.device,
    limits: dict[str, Any],
) -> tuple[NDArray[np.float32], NDArray[np.float32], bool]:
    """Minimise the weighted sum of the losses plus half the squared weights.

    Each column of ``positive`` has both classes. Return the weights, of shape (n_features,
    n_columns), the intercepts, and whether all have converged.
    """
    n_rows, n_columns = positive.shape
    gram = _Gram(X, n_columns, device)
    signs = to_tensor(np.ascontiguousarray(positive), torch.float32, device) * 2 - 1
    risk = _Risk(gram, signs, to_tensor(weight, torch.float32, device))
    start = signs.new_zeros(2 * n_rows + 1, n_columns)
    start[-1] = to_tensor(np.log(weight @ positive / (weight @ ~positive))).to(start)
    params, converged, _ = minimize(risk, start.T, **limits)
    combination = params.T[:n_rows].contiguous()
    intercept = params[:, -1] - gram.times(combination).mean(0)
    coef = to_numpy(gram.combine(combination))
    return coef, to_numpy(intercept), bool(converged.all())
