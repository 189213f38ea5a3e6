"""Solve jobs of a margin objective, with a column for each label of each job."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._inputs.features import dense
from ..._tensors import to_tensor
from .._objectives import Task, constant_scores, is_constant
from ._design import Design
from ._job_rows import JobRows
from ._lbfgs import Solution
from ._margin_risk import MarginRows, minimize_margin_risk


def solve_margins(
    design: Design,
    task: Task,
    jobs: Sequence[Any],
    job_rows: JobRows,
    start: Tensor,
    limits: Any,
) -> Solution:
    """Return the weight vectors of jobs that share their loss and their labels."""
    cells, constants, fixed, cold = [], [], [], []
    for job in jobs:
        priors = job.objective.priors(task, job.fold.train)
        cells.append(job.objective.class_weights(priors))
        constants.append(constant_scores(priors, task.weight[job.fold.train].sum()))
        fixed.append(is_constant(priors))
        cold.append(np.full(len(priors), job.start is None))
    costs, objective = np.stack(cells), jobs[0].objective
    tp, fp, fn, tn = design.tensor(costs).permute(2, 0, 1)[..., None]
    has_other = costs[..., [0, 3]].any()
    labels = task.label_columns(objective.columns)
    labels = labels if task.outputs == "binary" else labels.tocsr()

    def margin_rows(rows: slice) -> MarginRows:
        positive = to_tensor(dense(labels[rows]), device=design.device).T
        shares = job_rows.shares(rows)[:, None]

        def weights(if_positive: Tensor, if_negative: Tensor) -> Tensor:
            by_class = torch.where(positive, if_positive, if_negative)
            return design.arrange(by_class.mul_(shares).flatten(0, 1))

        signs = 2 * positive.to(design.dtype) - 1
        return MarginRows(
            signs if len(signs) == 1 else design.arrange(signs.repeat(len(jobs), 1)),
            weights(fn, fp),
            weights(tp, tn) if has_other else None,
        )

    # A label with one class has no minimum: it gets a constant, and is not solved.
    constant = design.tensor(np.concatenate(constants)) * design.fit_intercept
    skipped = to_tensor(np.concatenate(fixed), device=design.device)
    reset = skipped | to_tensor(np.concatenate(cold), device=design.device)
    start = start.masked_fill(reset[:, None], 0)
    start[:, -1] += reset * constant
    alphas = np.array([job.objective.alpha for job in jobs]).repeat(objective.n_outputs)
    return minimize_margin_risk(
        design,
        objective.loss,
        design.beside(margin_rows, values_per_row=2 * len(start)),
        design.tensor(alphas),
        design.arrange(start),
        skipped,
        **limits,
    )
