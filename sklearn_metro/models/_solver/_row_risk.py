"""The penalised risk of any loss of a row's scores, for a batch of linear scorers."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from ._design import DenseBlock, Design, SparseBlock
from ._preconditioners import approximate_hessian

#: Takes a block's scores, of shape (n_outputs, n_rows), its rows and their shares.
#: Returns the block's risk, and overwrites the scores with its slopes by them.
BlockRisk = Callable[[Tensor, slice, Tensor], Tensor]


class RowRisk:
    """For each problem, ``sum(shares * losses(scores)) + alpha * sum(unit * w²) / 2``.

    A problem's parameters are its ``n_outputs`` weight vectors, end to end. Each has
    its own function from the scores of a block of rows to their risk.

    ``centred`` says that adding one number to all of a row's scores changes no loss. The
    vectors of the minimum then sum to zero, and the steps keep to that: off it only the
    penalty bends the risk, so the way back would be slow.
    """

    def __init__(
        self,
        design: Design,
        risks: Sequence[BlockRisk],
        shares: Tensor,
        alphas: Tensor,
        n_outputs: int,
        *,
        centred: bool = False,
    ) -> None:
        self._design, self._risks, self._shares = design, risks, shares
        self._alphas, self._n_outputs = alphas, int(n_outputs)
        self._centred = centred

    def evaluate(self, params: Tensor) -> tuple[Tensor, Tensor]:
        """Return each problem's value and gradient, in one pass over the data."""
        vectors = self._vectors(params)
        gradient = self._vector_alphas()[:, None] * self._design.penalty * vectors
        value = (gradient * vectors).reshape(len(params), -1).sum(1) / 2
        for block, values, slopes in self._slopes(vectors):
            value += values
            gradient += block.sums(slopes)
        return value, gradient.reshape(params.shape)

    def update_preconditioner(self, params: Tensor) -> None:
        """Approximate the Hessians, from the sizes of the slopes.

        For a log loss the mean of ``|p - y|`` is twice the curvature ``p (1 - p)``.
        """

        def curvature(rows: slice, slopes: Tensor) -> Tensor:
            by_problem = slopes.abs().div_(2).unflatten(0, (-1, self._n_outputs))
            floored: Tensor = by_problem.add_(self._shares[:, None, rows], alpha=1e-6)
            return floored.flatten(0, 1)

        curvatures = (
            (block, curvature(block.rows, slopes))
            for block, _, slopes in self._slopes(self._vectors(params))
        )
        self._hessian = approximate_hessian(
            self._design, curvatures, self._vector_alphas(), apart=self._n_outputs > 2
        )

    def precondition(self, vectors: Tensor) -> Tensor:
        """Multiply by the inverses of the approximate Hessians."""
        solved = self._hessian.solve(self._centre(self._vectors(vectors)))
        return self._centre(solved).reshape(vectors.shape)

    def keep(self, columns: Tensor) -> None:
        """Drop every problem but these."""
        self._risks = [self._risks[i] for i in columns.tolist()]
        self._shares, self._alphas = self._shares[columns], self._alphas[columns]
        outputs = torch.arange(self._n_outputs, device=columns.device)
        self._hessian.keep((columns[:, None] * self._n_outputs + outputs).ravel())

    def _vectors(self, params: Tensor) -> Tensor:
        return params.reshape(len(params) * self._n_outputs, -1)

    def _centre(self, vectors: Tensor) -> Tensor:
        if not self._centred:
            return vectors
        by_problem: Tensor = vectors.unflatten(0, (-1, self._n_outputs))
        return (by_problem - by_problem.mean(1, keepdim=True)).flatten(0, 1)

    def _vector_alphas(self) -> Tensor:
        return self._alphas.repeat_interleave(self._n_outputs)

    def _slopes(
        self, vectors: Tensor
    ) -> Iterator[tuple[DenseBlock | SparseBlock, Tensor, Tensor]]:
        """Yield each block with the problems' risks on it and their slopes by score."""
        for block in self._design.blocks:
            scores = block.scores(vectors)
            problems = self._risks, self._shares, scores.split(self._n_outputs)
            values = [
                risk(own, block.rows, shares[block.rows])
                for risk, shares, own in zip(*problems, strict=True)
            ]
            yield block, torch.stack(values), scores
