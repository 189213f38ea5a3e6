"""The worst-case scores of a batch of linear scorers, and their gradients.

Under the l-infinity norm each feature moves within an interval. A margin is then the
one at the interval's centre, less the half-widths times the absolute weights: limits
only move the centres and narrow the intervals, so they are met exactly. Under the other
norms they are left out here, which can only make the adversary stronger.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor
from torch.nn.functional import pad

from ..._inputs.features import Matrix
from ..._inputs.used_columns import UsedColumns
from ..._tensors import to_numpy, to_tensor
from .._objectives import WorstCaseObjective
from ._blockwise import Blockwise
from ._design import DenseBlock, Design, SparseBlock
from ._robust_norms import Pairs

Block = DenseBlock | SparseBlock


class _Intervals(NamedTuple):
    """How a block's intervals differ from those of a row of zeros, in radii.

    That keeps sparse rows sparse. The half-widths are held class by class, each with the
    positions of its rows, since each class meets its own differences of weights.
    """

    centres: Block
    widths: list[tuple[int, Tensor, Block]]


class AttackedRows(NamedTuple):
    """A block of the design, its one-hot classes, and its intervals if it has limits."""

    block: Block
    is_true: Tensor
    intervals: _Intervals | None


class Adversary:
    """Lowers every margin of every row as far as the ball allows.

    ``vectors`` are weights on the design, of shape (n_problems, n_outputs, n_columns).
    ``norms`` are the dual norms of their :meth:`differences`, as in ``Norms.values``.
    """

    def __init__(
        self,
        design: Design,
        X: Matrix,
        used: UsedColumns,
        objective: WorstCaseObjective,
    ):
        self._design, ball = design, objective.ball
        zeros = torch.zeros(1, used.n_total, dtype=torch.float64)
        radii = ball.epsilon * to_numpy(ball._budgets(zeros))[used.which]
        #: How far each column of the design may move.
        self.scale = design.tensor(np.append(radii * design.factor, 0))
        self.order = ball._dual_order
        self.pairs = Pairs(objective.n_outputs, self.scale)
        self._codes = to_tensor(objective.codes, device=design.device)
        self._centre, self._width = torch.zeros_like(self.scale), self.scale.new_ones(1)
        self._intervals: Blockwise[_Intervals] | None = None
        if ball.feature_limits is not None and ball._order == math.inf:
            bounds = np.stack(
                [*(to_numpy(e)[used.which] for e in ball._ends(zeros)), radii]
            )
            self._centre, self._width = (
                pad(design.tensor(part(0.0, *bounds)), (0, 1))
                for part in (_centre, _width)
            )
            self._intervals = design.beside(
                partial(_intervals, design, X, objective.codes, bounds),
                values_per_row=math.ceil(2 * X.size / design.n_rows),
            )

    def differences(self, vectors: Tensor) -> Tensor:
        """Return each pair's difference of weights, per radius of each feature."""
        return self.pairs.incidence @ (vectors * self.scale)

    def scores(
        self, vectors: Tensor, norms: Tensor
    ) -> Iterator[tuple[AttackedRows, Tensor]]:
        """Yield each block with its scores, of shape (n_problems, n_classes, n_rows).

        The true class's lead over each other class is the worst margin against it.
        """
        pairs, n_problems = self.pairs, len(vectors)
        flat = vectors.flatten(0, 1)
        scaled = flat * self.scale
        offsets = (scaled @ self._centre)[:, None]
        table = (norms * self._width).sum(-1)[:, pairs.index]
        classes = torch.arange(pairs.n_classes, device=flat.device)[:, None]
        for block in self._design.blocks:
            is_true = (self._codes[block.rows] == classes).to(flat.dtype)
            scores, drops = block.scores(flat).add_(offsets), table @ is_true
            intervals = self._intervals[block.rows] if self._intervals else None
            if intervals:
                scores += intervals.centres.scores(scaled)
                for code, at, widths in intervals.widths:
                    extra = widths.scores(norms[:, pairs.index[code]].flatten(0, 1))
                    drops.index_add_(2, at, extra.unflatten(0, (n_problems, -1)))
            scores = pairs.by_class(scores.unflatten(0, (n_problems, -1)))
            worst = drops.mul_(1 - is_true).add_(scores)
            yield AttackedRows(block, is_true, intervals), worst

    def score_gradient(self, rows: AttackedRows, slopes: Tensor) -> Tensor:
        """Return the gradient by the flattened vectors, from slopes by their scores."""
        shifts = slopes.sum(1, keepdim=True) * self._centre
        if rows.intervals:
            shifts += rows.intervals.centres.sums(slopes)
        return rows.block.sums(slopes).addcmul_(shifts, self.scale)

    def norm_gradient(self, rows: AttackedRows, slopes: Tensor) -> Tensor:
        """Return the gradient by ``norms``, from slopes by the other classes' scores."""
        gradient = self.pairs.totals(slopes @ rows.is_true.T)[..., None] * self._width
        for code, at, widths in rows.intervals.widths if rows.intervals else ():
            # A class has no slope against itself, so its entry of the index adds 0.
            sums = widths.sums(slopes.index_select(2, at).flatten(0, 1))
            gradient.index_add_(
                1, self.pairs.index[code], sums.unflatten(0, (len(slopes), -1))
            )
        return gradient


def _intervals(
    design: Design,
    X: Matrix,
    codes: NDArray[np.intp],
    bounds: NDArray[np.float64],
    rows: slice,
) -> _Intervals:
    centres, widths = (_from_zero(part, X[rows], bounds) for part in (_centre, _width))
    members = {int(c): np.flatnonzero(codes[rows] == c) for c in np.unique(codes[rows])}
    by_class = [
        (code, to_tensor(at, device=design.device), design.unscaled(widths[at]))
        for code, at in members.items()
    ]
    return _Intervals(design.unscaled(centres), by_class)


def _room(gap: Any, radius: Any) -> NDArray[np.float64]:
    return np.asarray(np.clip(gap, 0, radius) / np.where(radius > 0, radius, 1))


def _centre(x: Any, low: Any, high: Any, radius: Any) -> NDArray[np.float64]:
    return (_room(high - x, radius) - _room(x - low, radius)) / 2


def _width(x: Any, low: Any, high: Any, radius: Any) -> NDArray[np.float64]:
    return (_room(high - x, radius) + _room(x - low, radius)) / 2


def _from_zero(
    part: Callable[..., NDArray[np.float64]], X: Matrix, bounds: NDArray[np.float64]
) -> Matrix:
    """Return ``part(X) - part(0)``, as sparse as X."""
    if not sparse.issparse(X):
        return part(X, *bounds) - part(0.0, *bounds)
    values = _from_zero(part, X.data, bounds[:, X.indices])
    return sparse.csr_array((values, X.indices, X.indptr), X.shape)
