"""Solve jobs of a row objective, each as one problem over all its outputs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._inputs.features import dense
from ...losses._comp_sum import CompSum
from .._objectives import RowObjective
from ._blockwise import Blockwise
from ._design import Design
from ._job_rows import JobRows
from ._lbfgs import Solution
from ._row_risk import BlockRisk, RowRisk
from ._stages import minimize_in_stages, smoothed


def solve_rows(
    design: Design, jobs: Sequence[Any], job_rows: JobRows, start: Tensor, limits: Any
) -> Solution:
    """Return the weight vectors of jobs that share their loss."""
    first = jobs[0].objective
    # The folds of one objective share its targets, which move to the device once.
    distinct = {id(job.objective): job.objective for job in jobs}
    targets = {key: _targets(design, objective) for key, objective in distinct.items()}
    alphas = design.tensor(np.array([job.objective.alpha for job in jobs]))
    shares = job_rows.shares()
    is_comp_sum = isinstance(first.loss, CompSum)
    centred = is_comp_sum or getattr(first.loss, "_ignores_shifts", False)

    def block_risk(objective: RowObjective, width: float) -> BlockRisk:
        loss, own = smoothed(objective.loss, width), targets[id(objective)]
        return partial(
            _cross_entropy if _is_log_loss(loss) else partial(_any_risk, loss), own
        )

    def risk(width: float) -> RowRisk:
        by_job = [block_risk(job.objective, width) for job in jobs]
        return RowRisk(design, by_job, shares, alphas, first.n_outputs, centred=centred)

    solution = minimize_in_stages(
        risk, first.loss, start.reshape(len(jobs), -1), **limits
    )
    return solution._replace(params=solution.params.reshape(start.shape))


def _is_log_loss(loss: Any) -> bool:
    return isinstance(loss, CompSum) and loss.power == 0


def _targets(design: Design, objective: RowObjective) -> Blockwise[Tensor]:
    targets = objective.targets

    def block(rows: slice) -> Tensor:
        values = design.tensor(dense(targets[rows]))
        return values.T.contiguous() if _is_log_loss(objective.loss) else values

    return design.beside(block, values_per_row=int(np.prod(targets.shape[1:])))


def _any_risk(
    loss: Any, targets: Blockwise[Tensor], scores: Tensor, rows: slice, shares: Tensor
) -> Tensor:
    with torch.enable_grad():
        leaf = scores.T.detach().requires_grad_()
        value: Tensor = (loss(leaf, targets[rows]) * shares).sum()
        (slopes,) = torch.autograd.grad(value, leaf)
    scores.copy_(slopes.T)
    return value.detach()


def _cross_entropy(
    targets: Blockwise[Tensor], scores: Tensor, rows: slice, shares: Tensor
) -> Tensor:
    """Work in place, class by class, which takes a third of autograd's time."""
    weights = targets[rows] * shares
    totals = weights.sum(0)
    own = (scores.sub_(scores.amax(0)) * weights).sum()
    # Lower scores would only make subnormal numbers, which are slow.
    sums = scores.clamp_(min=-50).exp_().sum(0)
    scores.mul_(totals / sums).sub_(weights)
    return totals @ sums.log() - own
