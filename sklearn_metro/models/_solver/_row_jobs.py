"""Solve jobs of a row objective, each as one problem over all its outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ..._inputs.features import dense
from .._objectives import RowObjective
from ._blockwise import Blockwise
from ._design import Design
from ._job_rows import JobRows
from ._lbfgs import Solution
from ._row_risk import RowLosses, RowRisk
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
    centred = getattr(first.loss, "_ignores_shifts", False)

    def losses(objective: RowObjective, width: float) -> RowLosses:
        loss, own = smoothed(objective.loss, width), targets[id(objective)]
        return lambda scores, rows: loss(scores, own[rows])

    def risk(width: float) -> RowRisk:
        by_job = [losses(job.objective, width) for job in jobs]
        return RowRisk(design, by_job, shares, alphas, first.n_outputs, centred=centred)

    solution = minimize_in_stages(
        risk, first.loss, start.reshape(len(jobs), -1), **limits
    )
    return solution._replace(params=solution.params.reshape(start.shape))


def _targets(design: Design, objective: RowObjective) -> Blockwise[Tensor]:
    targets = objective.targets
    return design.beside(
        lambda rows: design.tensor(dense(targets[rows])),
        values_per_row=int(np.prod(targets.shape[1:])),
    )
