"""The trainer of the linear model: jobs become the columns of a solve."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from ..._tensors import CPU, row_blocks, to_tensor
from .._base import Blend, Job, Trainer
from .._objectives import (
    MarginObjective,
    RowObjective,
    Task,
    constant_scores,
    dense,
    is_constant,
)
from .._scaling import feature_moments, feature_units
from ._design import Design
from ._lbfgs import Solution
from ._margin_risk import MarginData, minimize_margin_risk
from ._row_risk import RowLosses, RowRisk
from ._stages import minimize_in_stages, smoothed

# Up to this many stored values times labels the solver works in float64. Beyond,
# float32 halves time and memory, and its rounding is far below the sampling error.
_FLOAT64_LIMIT = 2**22
# The labels solved together: enough for fast products, few enough to stay in the cache.
_LABELS_AT_ONCE = 96


class Solved(NamedTuple):
    """One job's weight vectors, in the units of X."""

    coef: NDArray[Any]
    intercept: NDArray[Any]
    converged: bool
    n_iter: int
    held_out: Tensor


class LinearTrainer(Trainer[Solved]):
    """Runs jobs as the columns of one solve."""

    batched = True
    label_block = 8 * _LABELS_AT_ONCE

    def __init__(self, model: Any, task: Task) -> None:
        self._model, self._task = model, task
        device = task.device or CPU
        # The size of a sparse matrix is its number of stored values.
        size = task.X.size * task.n_labels
        precise = size <= _FLOAT64_LIMIT and device.type != "mps"
        moments = feature_moments(task.X, task.weight)
        units = feature_units(moments, model.standardize)
        self._design = design = Design(
            task.X,
            moments,
            units,
            fit_intercept=model.fit_intercept,
            dtype=torch.float64 if precise else torch.float32,
            device=device,
        )
        self._weight = design.tensor(task.weight / task.weight.mean())
        self.ample_rows = max(50_000, 500 * design.n_features)
        if isinstance(model.alpha, str):
            variances = (moments.std / units)[moments.std > 0] ** 2
            variances = variances if len(variances) else np.ones(1)
            # The cap keeps a few columns in the millions from setting the scale.
            typical = variances.clip(max=100 * np.median(variances)).mean()
            self.penalties = (typical * 10.0 ** np.arange(1, -7, -1)).tolist()
        else:
            self.penalties = (float(model.alpha),)

    def fit(self, jobs: Sequence[Job]) -> list[Solved]:
        """Solve the jobs together; with many labels, a few at a time."""
        design, n_outputs = self._design, jobs[0].objective.n_outputs
        is_refit = not len(jobs[0].fold.test)
        limits = {
            "max_iter": self._model.max_iter,
            "tol": self._model.tol ** (2 if is_refit else 1),
        }
        # Many weight vectors are kept in the precision in which they were found.
        compact = n_outputs > 1 and design.dtype == torch.float32
        coef = np.zeros(
            (len(jobs), n_outputs, design.n_features), "f" if compact else "d"
        )
        intercept = np.zeros((len(jobs), n_outputs))
        for i, job in enumerate(jobs):
            if job.start is not None:
                coef[i], intercept[i] = job.start.coef, job.start.intercept
        held_out = [self._weight.new_empty(len(j.fold.test), n_outputs) for j in jobs]

        is_margin = isinstance(jobs[0].objective, MarginObjective)
        solve = self._solve_margins if is_margin else self._solve_rows
        width = max(_LABELS_AT_ONCE // len(jobs), 1) if is_margin else n_outputs
        shares = self._shares(jobs)
        done, n_iter = np.ones(len(jobs), dtype=bool), 0
        for part in row_blocks(n_outputs, width):
            start = design.from_user_units(
                coef[:, part].reshape(-1, design.n_features), intercept[:, part].ravel()
            )
            params, converged, used = solve(jobs, part, shares, start, limits)
            vectors, offsets = design.to_user_units(params)
            coef[:, part] = vectors.reshape(len(jobs), -1, design.n_features)
            intercept[:, part] = offsets.reshape(len(jobs), -1)
            scores = design.scores(params).chunk(len(jobs))
            for job, target, own in zip(jobs, held_out, scores, strict=True):
                target[:, part] = own.T[to_tensor(job.fold.test)]
            done &= converged.reshape(len(jobs), -1).all(1).tolist()
            n_iter = max(n_iter, used)
        return [
            Solved(coef[i], intercept[i], bool(done[i]), n_iter, held_out[i])
            for i in range(len(jobs))
        ]

    def _shares(self, jobs: Sequence[Job]) -> Tensor:
        """Return each row's share of each job's training weight."""
        shares = self._weight.new_zeros(len(jobs), len(self._weight))
        for share, job in zip(shares, jobs, strict=True):
            times = np.bincount(job.fold.train, minlength=len(share))
            torch.mul(self._weight, self._design.tensor(times), out=share)
        return shares.div_(shares.sum(1, keepdim=True))

    def _solve_margins(
        self,
        jobs: Sequence[Any],
        part: slice,
        shares: Tensor,
        start: Tensor,
        limits: Any,
    ) -> Solution:
        design, task = self._design, self._task
        cells, constants, fixed, cold = [], [], [], []
        for job in jobs:
            whole = job.objective
            objective = whole._replace(
                weights=whole.weights[part], columns=whole.columns[part]
            )
            priors = objective.priors(task, job.fold.train)
            cells.append(objective.class_weights(priors))
            constants.append(constant_scores(priors, task.weight[job.fold.train].sum()))
            fixed.append(is_constant(priors))
            cold.append(np.full(len(priors), job.start is None))
        tp, fp, fn, tn = design.tensor(np.stack(cells)).permute(2, 0, 1)[..., None]
        labels = dense(task.label_columns(objective.columns))
        positive = to_tensor(labels, device=design.device).T

        def weights(if_positive: Tensor, if_negative: Tensor) -> Tensor:
            by_class = torch.where(positive, if_positive, if_negative)
            return design.arrange(by_class.mul_(shares[:, None]).flatten(0, 1))

        signs = 2 * positive.to(design.dtype) - 1
        alphas = design.tensor(np.array([job.objective.alpha for job in jobs]))
        data = MarginData(
            signs if len(signs) == 1 else design.arrange(signs.repeat(len(jobs), 1)),
            weights(fn, fp),
            weights(tp, tn) if tp.any() or tn.any() else None,
            alphas.repeat_interleave(len(signs)),
        )
        # A label with one class has no minimum: it gets a constant, and is not solved.
        constant = design.tensor(np.concatenate(constants)) * design.fit_intercept
        skipped = to_tensor(np.concatenate(fixed), device=design.device)
        reset = skipped | to_tensor(np.concatenate(cold), device=design.device)
        start[reset] = 0
        start[reset, -1] = constant[reset]
        return minimize_margin_risk(
            design, objective.loss, data, design.arrange(start), skipped, **limits
        )

    def _solve_rows(
        self,
        jobs: Sequence[Any],
        part: slice,
        shares: Tensor,
        start: Tensor,
        limits: Any,
    ) -> Solution:
        design = self._design
        # The folds of one objective share its targets, which move to the device once.
        distinct = {id(job.objective): job.objective for job in jobs}

        def risk(width: float) -> RowRisk:
            losses = {
                key: self._block_losses(o._replace(loss=smoothed(o.loss, width)))
                for key, o in distinct.items()
            }
            return RowRisk(
                design,
                [losses[id(job.objective)] for job in jobs],
                shares,
                design.tensor(np.array([job.objective.alpha for job in jobs])),
                jobs[0].objective.n_outputs,
            )

        solution = minimize_in_stages(
            risk, jobs[0].objective.loss, start.reshape(len(jobs), -1), **limits
        )
        return solution._replace(params=solution.params.reshape(start.shape))

    def _block_losses(self, objective: RowObjective) -> RowLosses:
        targets = self._design.tensor(dense(objective.targets))
        return lambda scores, rows: objective.loss(scores, targets[rows])

    def export(self, blend: Blend) -> Blend:
        """Return the one linear model that equals the blend."""
        first = blend.members[0]
        fitted = clone(self._model)
        # In this order the transpose, which a sparse product reads, needs no copy.
        fitted.coef_ = np.zeros_like(first.coef, order="F")
        fitted.intercept_ = np.zeros_like(first.intercept) + blend.offset
        for state, weight in zip(blend.members, blend.weights, strict=True):
            fitted.coef_ += state.coef * np.reshape(weight, (-1, 1)).astype(
                first.coef.dtype
            )
            fitted.intercept_ += state.intercept * weight
        fitted.n_iter_ = max(state.n_iter for state in blend.members)
        fitted.n_features_in_ = self._design.n_features
        return Blend([fitted], np.ones(1), np.zeros_like(first.intercept))

    def join(self, blocks: Sequence[Blend]) -> Blend:
        """Stack the blocks' linear models into one."""
        models = [block.members[0] for block in blocks]
        fitted = clone(self._model)
        fitted.coef_ = np.concatenate([model.coef_.T for model in models], axis=1).T
        fitted.intercept_ = np.concatenate([model.intercept_ for model in models])
        fitted.n_iter_ = max(model.n_iter_ for model in models)
        fitted.n_features_in_ = self._design.n_features
        return Blend([fitted], np.ones(1), np.zeros_like(fitted.intercept_))

    def warn_if_unconverged(self, states: Sequence[Solved]) -> None:
        """Warn, once, if any of the states that are kept ran out of iterations."""
        if not all(state.converged for state in states):
            warnings.warn(
                f"LinearModel did not converge in max_iter={self._model.max_iter} "
                "iterations. Raise its max_iter or tol, or set a larger alpha.",
                ConvergenceWarning,
                stacklevel=2,
            )
