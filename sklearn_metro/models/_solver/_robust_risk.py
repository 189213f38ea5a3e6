"""The penalised worst-case risk of a batch of linear scorers, with its kinks rounded."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ...losses import MarginLoss
from ._adversary import Adversary, Block
from ._design import Design
from ._preconditioners import approximate_hessian
from ._robust_norms import rounded_norms


class SoftMinLoss(NamedTuple):
    """A margin loss of ``-softness * log(sum(exp(-margins / softness)))``.

    That tends to the least margin as the softness falls. At a softness of 1, the
    logistic loss of it is cross-entropy.
    """

    loss: MarginLoss
    softness: float

    def __call__(self, scores: Tensor, is_true: Tensor) -> tuple[Tensor, Tensor]:
        """Return the losses and their slopes by the other classes, on the second axis."""
        rivals = scores - is_true * (torch.finfo(scores.dtype).max / 4)
        top = rivals.amax(1, keepdim=True)
        # Below the floor, exp is slow and its result does not count.
        parts = rivals.sub_(top).div_(self.softness).clamp_(min=-40).exp_()
        total = parts.mul_(1 - is_true).sum(1, keepdim=True)
        margins = (scores * is_true).sum(1, True) - top - self.softness * total.log()
        values, slopes = self.loss._value_and_slope(margins)
        return values[:, 0], parts.mul_(-slopes / total)


class _Part(NamedTuple):
    """What one block of rows adds to the risks."""

    block: Block
    values: Tensor
    slopes: Tensor
    by_vector: Tensor
    by_norm: Tensor


class RobustRisk:
    """For each problem, ``sum(shares * worst-case losses) + alpha * sum(unit * w²) / 2``.

    A problem's parameters are its weight vectors, end to end. Its norms are rounded
    over its entry of ``widths``.
    """

    def __init__(
        self,
        design: Design,
        adversary: Adversary,
        loss: SoftMinLoss,
        shares: Tensor,
        alphas: Tensor,
        widths: Tensor,
    ) -> None:
        self._design, self._adversary, self._loss = design, adversary, loss
        self._shares, self._alphas, self._widths = shares, alphas[:, None, None], widths

    def evaluate(self, params: Tensor) -> tuple[Tensor, Tensor]:
        """Return each problem's value and gradient, in one pass over the data."""
        adversary, vectors = self._adversary, self._vectors(params)
        differences = adversary.differences(vectors)
        norms = rounded_norms(differences, adversary.order, self._widths)
        gradient = self._alphas * self._design.penalty * vectors
        value = (gradient * vectors).sum((1, 2)) / 2
        by_norm = torch.zeros_like(norms.values)
        for part in self._parts(vectors, norms.values):
            value += part.values
            gradient += part.by_vector.reshape(vectors.shape)
            by_norm += part.by_norm
        through_norms = adversary.pairs.incidence.T @ norms.slopes.mul_(by_norm)
        return value, gradient.addcmul_(through_norms, adversary.scale).flatten(1)

    def update_preconditioner(self, params: Tensor) -> None:
        """Approximate the Hessians of the rows, and then those of the norms.

        Near a kink a norm ties two classes' weights on a feature together, far more
        stiffly than any row does. For each feature, a matrix over the classes damps the
        steps that would pull such weights apart.
        """
        design, adversary, vectors = (
            self._design,
            self._adversary,
            self._vectors(params),
        )
        differences = adversary.differences(vectors)
        norms = rounded_norms(differences, adversary.order, self._widths)
        n_outputs = vectors.shape[1]
        by_norm = torch.zeros_like(norms.values)
        sums, squares = params.new_zeros(2, len(params), design.n_features + 1)
        floor = 1e-6 * self._shares

        def curvatures() -> Iterator[tuple[Block, Tensor]]:
            for part in self._parts(vectors, norms.values):
                sizes = part.slopes.abs().unflatten(0, (-1, n_outputs)).mean(1)
                curvature = sizes / 2 + floor[:, part.block.rows]
                by_norm.add_(part.by_norm)
                sums.add_(part.block.sums(curvature))
                squares.add_(part.block.square_sums(curvature))
                yield part.block, curvature.repeat_interleave(n_outputs, dim=0)

        alphas = self._alphas.ravel().repeat_interleave(n_outputs)
        self._hessian = approximate_hessian(design, curvatures(), alphas)
        # Damping acts on centred features, so that dense and sparse X take one path.
        self._center = sums / sums[:, -1:] if design.fit_intercept else 0 * sums
        self._center[:, -1] = 0
        variances = squares.addcmul_(self._center, sums, value=-1).clamp_(min=0)
        diagonal = variances + self._alphas[:, 0] * design.penalty
        relative = torch.where(diagonal > 0, adversary.scale.square() / diagonal, 0)
        stiffness = (by_norm * norms.curvatures).mT * relative[..., None]
        # The matrices are small, and not every device can factorise in float64.
        ties = adversary.pairs.laplacians(stiffness.clamp_(0, 1e10)).cpu().double()
        values, axes = torch.linalg.eigh(ties)
        damping = (axes * values.clamp_(min=0).add_(1).rsqrt_()[..., None, :]) @ axes.mT
        self._damping = damping.to(params).permute(0, 2, 3, 1).contiguous()

    def precondition(self, vectors: Tensor) -> Tensor:
        """Multiply by the inverses of the approximate Hessians."""
        gradients, center = self._vectors(vectors), self._center[:, None]
        shift = center * gradients[..., -1:]
        damped = self._damped(gradients - shift).add_(shift)
        steps = self._hessian.solve(damped.flatten(0, 1)).reshape(gradients.shape)
        damped = self._damped(steps)
        damped[..., -1] += torch.linalg.vecdot(steps - damped, center)
        return damped.flatten(1)

    def keep(self, columns: Tensor) -> None:
        """Drop every problem but these."""
        self._shares, self._alphas = self._shares[columns], self._alphas[columns]
        self._widths, self._damping = self._widths[columns], self._damping[columns]
        self._center, n_outputs = self._center[columns], self._damping.shape[1]
        outputs = torch.arange(n_outputs, device=columns.device)
        self._hessian.keep((columns[:, None] * n_outputs + outputs).ravel())

    def _vectors(self, params: Tensor) -> Tensor:
        return params.reshape(len(params), -1, self._design.n_features + 1)

    def _damped(self, vectors: Tensor) -> Tensor:
        damped: Tensor = (self._damping * vectors[:, None]).sum(2)
        return damped

    def _parts(self, vectors: Tensor, norms: Tensor) -> Iterator[_Part]:
        adversary = self._adversary
        for rows, scores in adversary.scores(vectors, norms):
            block, is_true, _ = rows
            shares = self._shares[:, block.rows]
            losses, slopes = self._loss(scores, is_true)
            by_norm = adversary.norm_gradient(rows, slopes.mul_(shares[:, None]))
            slopes.addcmul_(slopes.sum(1, keepdim=True), is_true, value=-1)
            slopes = adversary.pairs.by_output(slopes).flatten(0, 1)
            by_vector = adversary.score_gradient(rows, slopes)
            yield _Part(block, (losses * shares).sum(1), slopes, by_vector, by_norm)
