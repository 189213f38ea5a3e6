"""Minimise a worst-case risk, which has kinks, through ever sharper smooth ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._inputs.features import Matrix
from ..._tensors import row_blocks
from ...losses import Logistic, MarginLoss
from .._objectives import WorstCaseObjective
from ._adversary import Adversary
from ._design import Design
from ._lbfgs import Solution, minimize
from ._robust_norms import rounded_norms, unit_width
from ._robust_risk import RobustRisk, SoftMinLoss

# For each stage, the share of a norm that rounding may take, and the width over which a
# loss and the least margin are rounded. A fit on a fold leaves the last one out.
_STAGES = ((0.3, 1.0), (0.03, 0.3), (0.003, 0.1))
# The most differences of weights, over all problems, that are solved together.
_VALUES_AT_ONCE = 2**20
# A constant model must prefer one class, since a tie is an error.
_TIE_BREAK = 1e-6


class RobustSolver:
    """Solves jobs of a :class:`WorstCaseObjective`, which share their classes."""

    def __init__(self, design: Design, X: Matrix) -> None:
        self._design, self._X = design, X
        self._adversaries: dict[Any, Adversary] = {}

    def solve(
        self,
        jobs: Sequence[Any],
        part: slice,
        shares: Tensor,
        start: Tensor,
        limits: Any,
    ) -> Solution:
        """Return the jobs' weight vectors, in the shape of ``start``."""
        objective = jobs[0].objective
        adversary = self._adversary(objective)
        alphas = self._design.tensor(np.array([job.objective.alpha for job in jobs]))
        stages = _STAGES[:-1] if len(jobs[0].fold.test) else _STAGES
        if objective.loss == Logistic() and all(job.start for job in jobs):
            stages = stages[1:]
        vectors = start.unflatten(0, (len(jobs), -1))
        parts = [
            self._descend(
                adversary,
                objective.loss,
                shares[g],
                alphas[g],
                vectors[g],
                stages,
                limits,
            )
            for g in self._groups(adversary, len(jobs))
        ]
        return Solution(
            torch.cat([part.params for part in parts]).reshape(start.shape),
            torch.cat([part.converged for part in parts]),
            max(part.n_iter for part in parts),
        )

    def scores(self, objective: WorstCaseObjective, params: Tensor) -> Tensor:
        """Return the worst-case scores of every row, of shape (n_vectors, n_rows)."""
        adversary = self._adversary(objective)
        vectors = params.unflatten(0, (-1, objective.n_outputs))
        result = params.new_empty(*vectors.shape[:2], self._design.n_rows)
        for group in self._groups(adversary, len(vectors)):
            differences = adversary.differences(vectors[group])
            norms = rounded_norms(differences, adversary.order, _no_width(differences))
            for _, block, _, scores in adversary.scores(vectors[group], norms.values):
                leads = scores - scores[:, :1]
                result[group, :, block.rows] = adversary.pairs.by_output(leads)
        return result.flatten(0, 1)

    def _adversary(self, objective: WorstCaseObjective) -> Adversary:
        if objective.ball not in self._adversaries:
            adversary = Adversary(self._design, self._X, objective)
            self._adversaries[objective.ball] = adversary
        return self._adversaries[objective.ball]

    def _groups(self, adversary: Adversary, n_jobs: int) -> list[slice]:
        size = len(adversary.pairs.incidence) * len(adversary.scale)
        return row_blocks(n_jobs, _VALUES_AT_ONCE // size)

    def _descend(
        self,
        adversary: Adversary,
        loss: MarginLoss,
        shares: Tensor,
        alphas: Tensor,
        vectors: Tensor,
        stages: Sequence[tuple[float, float]],
        limits: Any,
    ) -> Solution:
        n_iter = 0
        for share, width in stages:
            rounded = SoftMinLoss(
                loss._smoothed(width), 1.0 if loss == Logistic() else width / 4
            )
            widths = share * unit_width(adversary.differences(vectors), adversary.order)
            risk = RobustRisk(self._design, adversary, rounded, shares, alphas, widths)
            params, converged, used = minimize(risk, vectors.flatten(1), **limits)
            vectors, n_iter = params.reshape(vectors.shape), max(n_iter, used)

        # Rounding leaves small weights where the minimiser has none at all.
        exact = RobustRisk(
            self._design, adversary, rounded, shares, alphas, _no_width(vectors)
        )
        constant = torch.zeros_like(vectors)
        order = torch.arange(vectors.shape[1], device=vectors.device) + 1
        constant[..., -1] = (
            vectors[..., -1] - _TIE_BREAK * self._design.fit_intercept * order
        )
        collapsed = exact.evaluate(constant.flatten(1))[0] <= exact.evaluate(params)[0]
        vectors = torch.where(collapsed[:, None, None], constant, vectors)
        return Solution(vectors, converged | collapsed, n_iter)


def _no_width(like: Tensor) -> Tensor:
    """Return for each problem a width that rounds nothing, but can be divided by."""
    return like.new_full((len(like), 1, 1), torch.finfo(like.dtype).tiny ** 0.4)
