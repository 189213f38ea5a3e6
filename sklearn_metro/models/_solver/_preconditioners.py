"""Approximate Hessians of a penalised linear model.

Both take ``curvatures``, each block of rows with its second derivatives by score, of
shape (n_columns, n_block_rows), and ``alphas``, the strength of each column's penalty.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from ._columns import take_columns
from ._design import FULL_LIMIT, DenseBlock, Design, SparseBlock

Curvatures = Iterable[tuple[DenseBlock | SparseBlock, Tensor]]


def _jitter(design: Design, diagonal: Tensor, total: Tensor) -> Tensor:
    """Return a ridge that keeps duplicated or constant features from being singular.

    It spares the intercept, so that the steps do not depend on which features are
    centred, and dense and sparse copies of X take the same path.
    """
    eps = torch.finfo(diagonal.dtype).eps
    jitter: Tensor = (64 * eps * diagonal).add_(total, alpha=eps**0.5)
    jitter[..., -1] = 0 if design.fit_intercept else 1
    return jitter


def _centers(design: Design, sums: Tensor, totals: Tensor) -> Tensor:
    """Return each column's mean row, by curvature; about it the intercept is uncoupled."""
    centers: Tensor = sums * (design.fit_intercept / totals[:, None])
    centers[:, -1] = 0
    return centers


def _solve_centred(
    centers: Tensor, vectors: Tensor, solve: Callable[[Tensor], Tensor]
) -> Tensor:
    result = solve(torch.addcmul(vectors, vectors[:, -1:], centers, value=-1))
    result[:, -1] -= torch.linalg.vecdot(result, centers)
    return result


class FullHessian:
    """One whole matrix, of which each column has its own multiple.

    Folds and neighbouring penalties bend alike. One basis makes both that matrix and
    the penalty diagonal, so every column's inverse costs two products. Columns that lie
    ``apart``, as classes do, share only the spread about their own centres.
    """

    def __init__(
        self, design: Design, curvatures: Curvatures, alphas: Tensor, *, apart: bool
    ) -> None:
        totals = torch.zeros_like(alphas)
        gram = alphas.new_zeros(design.n_features + 1, design.n_features + 1)
        sums = alphas.new_zeros(len(alphas), len(gram))
        for block, curvature in curvatures:
            totals += curvature.sum(1)
            gram += block.gram(curvature.mean(0))
            if apart:
                sums += block.sums(curvature)
        gram += torch.diag(_jitter(design, gram.diagonal(), totals.mean()))
        self._centers = _centers(design, sums, totals) if apart else None
        if self._centers is not None:
            # Leaving a little in keeps rounding from making the matrix indefinite.
            between = self._centers.T @ sums * (0.999 / len(sums))
            between[-1] = between[:, -1]
            gram -= between
        alpha = alphas.mean().clamp(min=torch.finfo(alphas.dtype).tiny)
        penalty = alpha * design.penalty

        # The matrices are small, and not every device can factorise in float64.
        both = torch.vstack([gram + torch.diag(penalty), penalty]).cpu().double()
        hessian, penalty = both[:-1], both[-1]
        factor, failed = torch.linalg.cholesky_ex(hessian)
        if failed:  # Rounding went further than usual.
            factor = torch.linalg.cholesky(hessian + 0.01 * hessian.diagonal().diag())
        eye = torch.eye(len(factor), dtype=factor.dtype)
        whiten = torch.linalg.solve_triangular(factor, eye, upper=False)
        share, rotation = torch.linalg.eigh((whiten * penalty) @ whiten.T)
        self._basis, share = (whiten.T @ rotation).to(gram), share.clamp(0, 1).to(gram)
        self._inverse = 1 / (
            torch.outer(totals / totals.mean(), 1 - share)
            + torch.outer(alphas / alpha, share)
        )

    def solve(self, vectors: Tensor) -> Tensor:
        """Multiply each column's vector by its inverse Hessian."""
        if self._centers is None:
            return self._solve(vectors)
        return _solve_centred(self._centers, vectors, self._solve)

    def _solve(self, vectors: Tensor) -> Tensor:
        result: Tensor = (vectors @ self._basis).mul_(self._inverse) @ self._basis.T
        return result

    def keep(self, columns: Tensor) -> None:
        """Drop every column but these."""
        self._inverse = self._inverse[columns]
        if self._centers is not None:
            self._centers = self._centers[columns]


class DiagonalHessian:
    """The diagonal, in coordinates where the features are uncoupled from the intercept.

    Sparse features cannot be centred in the data, so they are centred here.
    """

    def __init__(self, design: Design, curvatures: Curvatures, alphas: Tensor) -> None:
        parts = (
            (block.sums(curvature), block.square_sums(curvature), curvature.sum(1))
            for block, curvature in curvatures
        )
        sums, squares, totals = next(parts)
        for part in parts:
            for total, value in zip((sums, squares, totals), part, strict=True):
                total += value
        self._centers = _centers(design, sums, totals)
        jitter = _jitter(design, squares, totals[:, None])
        variance = squares.addcmul_(self._centers, sums, value=-1).clamp_(min=0)
        variance.add_(jitter).addcmul_(alphas[:, None], design.penalty)
        self._inverse = variance.reciprocal_()

    def solve(self, vectors: Tensor) -> Tensor:
        """Multiply each column's vector by its inverse Hessian."""
        return _solve_centred(self._centers, vectors, lambda v: v.mul_(self._inverse))

    def keep(self, columns: Tensor) -> None:
        """Drop every column but these."""
        self._inverse = take_columns(self._inverse, columns)
        self._centers = take_columns(self._centers, columns)


def approximate_hessian(
    design: Design, curvatures: Curvatures, alphas: Tensor, *, apart: bool = False
) -> FullHessian | DiagonalHessian:
    """Return the best approximation that is cheap for this many features."""
    if design.n_features > FULL_LIMIT:
        return DiagonalHessian(design, curvatures, alphas)
    return FullHessian(design, curvatures, alphas, apart=apart)
