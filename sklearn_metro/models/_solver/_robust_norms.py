"""How far an adversary can lower each margin of a batch of linear scorers.

Against class ``k`` a row of class ``y`` loses the dual norm of ``w[y] - w[k]``, times the
radius. These norms have kinks, and their minimisers sit on them. So they are rounded
off over a ``width``, which the solver narrows.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import pad


class Norms(NamedTuple):
    """Rounded norms, their gradients, and the diagonal of a bound on their Hessians.

    For the l1 norm the ``values`` are each feature's own term. Otherwise their last
    axis has length 1.
    """

    values: Tensor
    slopes: Tensor
    curvatures: Tensor


def rounded_norms(vectors: Tensor, order: float, width: Tensor) -> Norms:
    """Return norms over the last axis, which are 0 at 0 and never too large."""
    if order == math.inf:
        n_terms = 2 * vectors.shape[-1]
        top = vectors.abs().amax(-1, keepdim=True)
        # Below the floor, exp is slow and its result does not count.
        plus, minus = (
            (signed - top).div_(width).clamp_(min=-40).exp_()
            for signed in (vectors, -vectors)
        )
        both = plus + minus
        total = both.sum(-1, keepdim=True)
        values = top + width * (total / n_terms).log()
        return Norms(values, (plus - minus) / total, both / (total * width))
    squares = vectors.square()
    squares = squares.sum(-1, keepdim=True) if order == 2 else squares
    roots = squares.add_(width.square()).sqrt_()
    inverses = roots.reciprocal()
    return Norms(roots.sub_(width), vectors * inverses, inverses.expand_as(vectors))


def unit_width(vectors: Tensor, order: float) -> Tensor:
    """Return each problem's width at which rounding can cost all of its mean norm."""
    n_features = vectors.shape[-1]
    cost = {1: n_features, 2: 1, math.inf: math.log(2 * n_features)}[order]
    mean: Tensor = vector_norm(vectors, order, dim=-1, keepdim=True).mean(1, True)
    return torch.where(mean > 0, mean, 1) / cost


class Pairs:
    """The unordered pairs of classes, and the maps between them and the classes.

    Two classes have one weight vector, the second's; that of the first is 0.
    """

    def __init__(self, n_outputs: int, like: Tensor) -> None:
        self.n_classes = n = max(n_outputs, 2)
        self._first_output = n - n_outputs
        self._low, self._high = torch.triu_indices(n, n, 1, device=like.device)
        eye = torch.eye(n, dtype=like.dtype, device=like.device)
        #: Maps weight vectors to the differences, the later class's less the earlier's.
        self.incidence = (eye[self._high] - eye[self._low])[:, self._first_output :]
        #: For each two classes, their pair; for a class with itself, any.
        self.index = self._low.new_zeros(n, n)
        self.index[self._low, self._high] = torch.arange(
            len(self._low), device=like.device
        )
        self.index = self.index + self.index.T

    def by_class(self, scores: Tensor) -> Tensor:
        """Return scores with a place for every class on their second axis."""
        return pad(scores, (0, 0, 1, 0)) if self._first_output else scores

    def by_output(self, values: Tensor) -> Tensor:
        """Invert :meth:`by_class`."""
        return values[:, self._first_output :]

    def totals(self, table: Tensor) -> Tensor:
        """Add the two entries that each pair has on the last two axes."""
        return table[..., self._low, self._high] + table[..., self._high, self._low]

    def laplacians(self, weights: Tensor) -> Tensor:
        """Return ``incidence.T @ diag(weights) @ incidence``, for the last axis."""
        table = weights[..., self.index].neg_()
        diagonal = table.diagonal(dim1=-2, dim2=-1)
        diagonal.zero_()
        diagonal.sub_(table.sum(-1))
        return table[..., self._first_output :, self._first_output :]
