"""The penalised, weighted margin risk of a batch of linear scorers."""

from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor
from torch.linalg import vecdot

from ...losses import MarginLoss
from ._blockwise import Blockwise
from ._columns import take_columns
from ._design import DenseBlock, Design, SparseBlock
from ._lbfgs import Solution
from ._preconditioners import approximate_hessian
from ._stages import minimize_in_stages


class MarginRows(NamedTuple):
    """For each column: a block's labels as signs, and their two weights.

    A row costs ``own * loss(t) + other * loss(-t)`` at the margin ``t``. ``signs`` has
    one row if the columns share their labels, and ``other`` is None if it is all zero.
    """

    signs: Tensor
    own: Tensor
    other: Tensor | None

    def take(self, columns: Tensor) -> "MarginRows":
        """Return some of the columns."""
        signs, own, other = self
        return MarginRows(
            signs if len(signs) == 1 else take_columns(signs, columns),
            take_columns(own, columns),
            None if other is None else take_columns(other, columns),
        )


class MarginRisk:
    """For each column, the sum of its rows' costs plus its penalty."""

    def __init__(
        self,
        design: Design,
        loss: MarginLoss,
        data: Blockwise[MarginRows],
        alphas: Tensor,
    ) -> None:
        self._design, self._loss, self._data, self._alphas = design, loss, data, alphas

    def evaluate(self, params: Tensor) -> tuple[Tensor, Tensor]:
        """Return each column's value and gradient, in one pass over the data."""
        gradient = (params * self._design.penalty).mul_(self._alphas[:, None])
        value = vecdot(gradient, params) / 2
        for block in self._design.blocks:
            signs, own, other = self._data[block.rows]
            margins = block.scores(params).mul_(signs)
            losses, slopes = self._loss._value_and_slope(margins)
            value += vecdot(losses, own)
            slopes = slopes * own
            if other is not None:
                losses, other_slopes = self._loss._value_and_slope(-margins)
                value += vecdot(losses, other)
                slopes -= other_slopes * other
            gradient += block.sums(slopes.mul_(signs))
        return value, gradient

    def update_preconditioner(self, params: Tensor) -> None:
        """Approximate the Hessians, with the logistic curvature for every loss.

        It is positive where a bounded loss's is not, and it says what matters: that
        the rows near the boundary are the ones that bend the objective.
        """
        curvatures = self._curvatures(params)
        self._hessian = approximate_hessian(self._design, curvatures, self._alphas)

    def _curvatures(
        self, params: Tensor
    ) -> Iterator[tuple[DenseBlock | SparseBlock, Tensor]]:
        for block in self._design.blocks:
            _, own, other = self._data[block.rows]
            weight = own if other is None else own + other
            p = block.scores(params).sigmoid_()
            yield block, p.addcmul_(p, p, value=-1).add_(1e-6).mul_(weight)

    def precondition(self, vectors: Tensor) -> Tensor:
        """Multiply by the inverses of the approximate Hessians."""
        return self._hessian.solve(vectors)

    def keep(self, columns: Tensor) -> None:
        """Drop every column but these."""
        self._data = self._data.map(lambda rows: rows.take(columns))
        self._alphas = self._alphas[columns]
        self._hessian.keep(columns)


def minimize_margin_risk(
    design: Design,
    loss: MarginLoss,
    data: Blockwise[MarginRows],
    alphas: Tensor,
    start: Tensor,
    solved: Tensor,
    *,
    max_iter: int,
    tol: float,
) -> Solution:
    """Minimise :class:`MarginRisk` from ``start``, but for the columns ``solved``."""

    def risk(width: float) -> MarginRisk:
        return MarginRisk(design, loss._smoothed(width), data, alphas)

    return minimize_in_stages(risk, loss, start, solved, max_iter=max_iter, tol=tol)
