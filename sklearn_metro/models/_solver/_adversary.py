"""The worst-case scores of a batch of linear scorers, and their gradients.

Under the l-infinity norm each feature moves within an interval. A margin is then the
one at the interval's centre, less the half-widths times the absolute weights: limits
only move the centres and narrow the intervals, so they are met exactly. Under the other
norms they are left out here, which can only make the adversary stronger.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor
from torch.nn.functional import pad

from ..._inputs.features import Matrix
from ..._tensors import to_numpy, to_tensor
from .._objectives import WorstCaseObjective
from .._scaling import Moments
from ._design import DenseBlock, Design, SparseBlock
from ._robust_norms import Pairs


class _Intervals(NamedTuple):
    """How a block's intervals differ from those of a row of zeros, in radii.

    That keeps sparse rows sparse. The half-widths are held class by class, each with the
    positions of its rows, since each class meets its own differences of weights.
    """

    centres: Design
    widths: list[tuple[int, Tensor, Design]]


class Adversary:
    """Lowers every margin of every row as far as the ball allows.

    ``vectors`` are weights on the design, of shape (n_problems, n_outputs, n_columns).
    ``norms`` are the dual norms of their :meth:`differences`, as in ``Norms.values``.
    """

    def __init__(self, design: Design, X: Matrix, objective: WorstCaseObjective):
        self._design, ball = design, objective.ball
        zeros = torch.zeros(1, design.n_features, dtype=torch.float64)
        radii = ball.epsilon * to_numpy(ball._budgets(zeros))
        #: How far each column of the design may move.
        self.scale = design.tensor(np.append(radii * design.factor, 0))
        self.order, self.pairs = (
            ball._dual_order,
            Pairs(objective.n_outputs, self.scale),
        )
        self._codes = to_tensor(objective.codes, device=design.device)
        self._centre, self._width = torch.zeros_like(self.scale), self.scale.new_ones(1)
        self._intervals: list[_Intervals] = []
        if ball.feature_limits is not None and ball._order == math.inf:
            low, high = map(to_numpy, ball._ends(zeros))
            self._meet_limits(X, objective.codes, np.stack([low, high, radii]))

    def differences(self, vectors: Tensor) -> Tensor:
        """Return each pair's difference of weights, per radius of each feature."""
        return self.pairs.incidence @ (vectors * self.scale)

    def scores(
        self, vectors: Tensor, norms: Tensor
    ) -> Iterator[tuple[int, DenseBlock | SparseBlock, Tensor, Tensor]]:
        """Yield each block's number, itself, its one-hot classes and its scores.

        The scores have shape (n_problems, n_classes, n_rows). The true class's lead
        over each other class is the worst margin against it.
        """
        pairs, n_problems = self.pairs, len(vectors)
        flat = vectors.flatten(0, 1)
        scaled = flat * self.scale
        offsets = (scaled @ self._centre)[:, None]
        table = (norms * self._width).sum(-1)[:, pairs.index]
        classes = torch.arange(pairs.n_classes, device=flat.device)[:, None]
        for i, block in enumerate(self._design.blocks):
            is_true = (self._codes[block.rows] == classes).to(flat.dtype)
            scores, drops = block.scores(flat).add_(offsets), table @ is_true
            if self._intervals:
                scores += self._intervals[i].centres.scores(scaled)
                for code, rows, widths in self._intervals[i].widths:
                    extra = widths.scores(norms[:, pairs.index[code]].flatten(0, 1))
                    drops.index_add_(2, rows, extra.unflatten(0, (n_problems, -1)))
            scores = pairs.by_class(scores.unflatten(0, (n_problems, -1)))
            yield i, block, is_true, drops.mul_(1 - is_true).add_(scores)

    def score_gradient(
        self, i: int, block: DenseBlock | SparseBlock, slopes: Tensor
    ) -> Tensor:
        """Return the gradient by the flattened vectors, from slopes by their scores."""
        shifts = slopes.sum(1, keepdim=True) * self._centre
        if self._intervals:
            shifts += _sums(self._intervals[i].centres, slopes)
        return block.sums(slopes).addcmul_(shifts, self.scale)

    def norm_gradient(self, i: int, is_true: Tensor, slopes: Tensor) -> Tensor:
        """Return the gradient by ``norms``, from slopes by the other classes' scores."""
        gradient = self.pairs.totals(slopes @ is_true.T)[..., None] * self._width
        for code, rows, widths in self._intervals[i].widths if self._intervals else ():
            # A class has no slope against itself, so its entry of the index adds 0.
            sums = _sums(widths, slopes.index_select(2, rows).flatten(0, 1))
            gradient.index_add_(
                1, self.pairs.index[code], sums.unflatten(0, (len(slopes), -1))
            )
        return gradient

    def _meet_limits(
        self, X: Matrix, codes: NDArray[np.intp], bounds: NDArray[np.float64]
    ) -> None:
        design = self._design
        self._centre, self._width = (
            pad(design.tensor(part(0.0, *bounds)), (0, 1)) for part in (_centre, _width)
        )
        for block in design.blocks:
            rows, own = X[block.rows], codes[block.rows]
            centres, widths = (_from_zero(f, rows, bounds) for f in (_centre, _width))
            members = {int(c): np.flatnonzero(own == c) for c in np.unique(own)}
            by_class = [
                (code, to_tensor(at, device=design.device), self._hold(widths[at]))
                for code, at in members.items()
            ]
            self._intervals.append(_Intervals(self._hold(centres), by_class))

    def _hold(self, matrix: Matrix) -> Design:
        """Return a design that holds the values as they are."""
        ones = np.ones(matrix.shape[1])
        return Design(
            matrix,
            Moments(0 * ones, ones, 0 * ones),
            ones,
            fit_intercept=False,
            dtype=self._design.dtype,
            device=self._design.device,
        )


def _sums(design: Design, weights: Tensor) -> Tensor:
    first, *others = (block.sums(weights[:, block.rows]) for block in design.blocks)
    return sum(others, first)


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
