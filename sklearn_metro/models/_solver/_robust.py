"""Minimise a worst-case risk, which has kinks, through ever sharper smooth ones."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._inputs.features import Matrix
from ..._inputs.memory import check_memory
from ..._inputs.used_columns import UsedColumns
from ..._tensors import block_values, row_blocks
from ...losses import Logistic
from .._objectives import WorstCaseObjective
from ._adversary import Adversary
from ._design import Design
from ._job_rows import JobRows
from ._lbfgs import Solution, minimize
from ._robust_norms import rounded_norms, unit_width
from ._robust_risk import RobustRisk, SoftMinLoss

# For each stage, the share of a norm that rounding may take, and the width over which a
# loss and the least margin are rounded. A fit on a fold leaves the last one out.
_STAGES = [(0.3, 1.0), (0.03, 0.3), (0.003, 0.1)]
# The most differences of weights, over all problems, that are solved together, and
# about how many copies of them a solve holds.
_VALUES_AT_ONCE, _COPIES = 2**20, 12
# A constant model must prefer one class, since a tie is an error.
_TIE_BREAK = 1e-6


def job_groups(
    n_jobs: int, n_outputs: int, n_features: int, device: torch.device
) -> list[slice]:
    """Return the jobs to solve together; refuse a problem of which not even one fits."""
    size = max(math.comb(n_outputs, 2), 1) * (n_features + n_outputs)
    check_memory(
        8 * _COPIES * size,
        f"Comparing each pair of {max(n_outputs, 2):,} classes on {n_features:,} features",
        "Check that y holds classes, or use fewer features.",
        device,
    )
    return row_blocks(n_jobs, block_values(_VALUES_AT_ONCE, device) // size)


class RobustSolver:
    """Solves jobs that differ from one objective in their rows and penalty only."""

    def __init__(
        self,
        design: Design,
        X: Matrix,
        used: UsedColumns,
        objective: WorstCaseObjective,
    ) -> None:
        self._design, self._objective = design, objective
        self._adversary = Adversary(design, X, used, objective)

    def solve(
        self, jobs: Sequence[Any], job_rows: JobRows, start: Tensor, limits: Any
    ) -> Solution:
        """Return the jobs' weight vectors, in the shape of ``start``."""
        design, adversary, loss = self._design, self._adversary, self._objective.loss
        alphas = design.tensor(np.array([job.objective.alpha for job in jobs]))
        shares, vectors = job_rows.shares(), start.unflatten(0, (len(jobs), -1))
        stages = _STAGES[:-1] if len(jobs[0].fold.test) else _STAGES
        if loss == Logistic() and all(job.start for job in jobs):
            stages = stages[1:]

        n_iter = 0
        for share, width in stages:
            softness = 1.0 if loss == Logistic() else width / 4
            rounded = SoftMinLoss(loss._smoothed(width), softness)
            widths = share * unit_width(adversary.differences(vectors), adversary.order)
            risk = RobustRisk(design, adversary, rounded, shares, alphas, widths)
            # Only the end of a fit without kinks in its loss repays a fine solve.
            is_fine = share == stages[-1][0] and loss == Logistic()
            tol = max(limits["tol"], 0 if is_fine else 1e-3 * share)
            params, converged, used = minimize(
                risk, vectors.flatten(1), max_iter=limits["max_iter"], tol=tol
            )
            vectors, n_iter = params.reshape(vectors.shape), max(n_iter, used)

        # Rounding leaves small weights where the minimiser has none at all.
        exact = RobustRisk(
            design, adversary, rounded, shares, alphas, _no_width(vectors)
        )
        constant = self._constant(vectors).flatten(1)
        collapsed = exact.evaluate(constant)[0] <= exact.evaluate(params)[0]
        params = torch.where(collapsed[:, None], constant, params)
        return Solution(params.reshape(start.shape), converged | collapsed, n_iter)

    def scores(self, params: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Yield each block's rows and worst-case scores, as ``Design.scores`` does."""
        adversary = self._adversary
        vectors = params.unflatten(0, (-1, self._objective.n_outputs))
        differences = adversary.differences(vectors)
        norms = rounded_norms(differences, adversary.order, _no_width(vectors))
        for rows, scores in adversary.scores(vectors, norms.values):
            leads = adversary.pairs.by_output(scores - scores[:, :1])
            yield rows.block.rows, leads.flatten(0, 1)

    def _constant(self, vectors: Tensor) -> Tensor:
        constant = torch.zeros_like(vectors)
        if self._design.fit_intercept:
            order = torch.arange(1, vectors.shape[1] + 1, device=vectors.device)
            constant[..., -1] = vectors[..., -1] - _TIE_BREAK * order
        return constant


def _no_width(like: Tensor) -> Tensor:
    """Return for each problem a width that rounds nothing, but can be divided by."""
    return like.new_full((len(like), 1, 1), torch.finfo(like.dtype).tiny ** 0.4)
