"""The trainer of the linear model: jobs become the columns of a solve."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from joblib import effective_n_jobs
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from ..._caller import warn
from ..._inputs.memory import USE_TREE, check_memory, working_bytes
from ..._inputs.used_columns import UsedColumns
from ..._parallel import run_all
from ..._tensors import CPU, row_blocks, widest_float
from .._base import Blend, Job, Trainer
from .._objectives import MarginObjective, Task, WorstCaseObjective
from .._scaling import feature_moments, feature_units
from ._design import Design, rows_in_block
from ._job_rows import JobRows
from ._lbfgs import Solution
from ._margin_jobs import solve_margins
from ._robust import RobustSolver, job_groups
from ._row_jobs import solve_rows

# Up to this many stored values times labels the solver works in float64. Beyond,
# float32 halves time and memory, and its rounding is far below the sampling error.
_FLOAT64_LIMIT = 2**22
# The labels solved together: enough for fast products, few enough to stay in the cache.
# An accelerator takes more, as far as its memory goes.
_LABELS_AT_ONCE, _LABELS_ON_DEVICE = 96, 1536
# The fewest copies of its weights that a solve holds.
_SOLVER_COPIES = 16
# A bounded loss creeps down for most of its iterations, which held-out rows do not repay.
_LOOSER_IF_BOUNDED = 10


class Solved(NamedTuple):
    """One job's weight vectors, in the units of X, for the columns that it uses."""

    coef: NDArray[Any]
    intercept: NDArray[Any]
    converged: bool
    n_iter: int
    held_out: Tensor

    @classmethod
    def join(cls, parts: Sequence["Solved"]) -> "Solved":
        """Put the outputs of several solves of one job side by side."""
        if len(parts) == 1:
            return parts[0]
        coefs, intercepts, converged, n_iter, held_out = zip(*parts, strict=True)
        vectors = np.concatenate(coefs), np.concatenate(intercepts)
        return cls(*vectors, all(converged), max(n_iter), torch.cat(held_out, dim=1))


class LinearTrainer(Trainer[Solved]):
    """Runs jobs as the columns of one solve."""

    label_block = 8 * _LABELS_AT_ONCE

    def __init__(self, model: Any, task: Task) -> None:
        self._used = UsedColumns.of(task.X)
        task = replace(task, X=self._used.take(task.X))
        self._model, self._task = model, task
        self._device = device = task.device or CPU
        # The size of a sparse matrix is its number of stored values.
        classes = task.classes if task.outputs == "classes" else None
        n_outputs = task.n_labels if classes is None else len(classes)
        precise = task.X.size * n_outputs <= _FLOAT64_LIMIT
        self._dtype = widest_float(device) if precise else torch.float32
        self._block_size = task.X.shape[0]
        self._moments = moments = feature_moments(task.X, task.weight)
        self._units = units = feature_units(moments, model.standardize)
        self.ample_rows = max(50_000, 500 * len(units))
        if isinstance(model.alpha, str):
            variances = (moments.std / units)[moments.std > 0] ** 2
            variances = variances if len(variances) else np.ones(1)
            # The cap keeps a few columns in the millions from setting the scale.
            typical = variances.clip(max=100 * np.median(variances)).mean()
            self.penalties = (typical * 10.0 ** np.arange(1, -7, -1)).tolist()
        else:
            self.penalties = (float(model.alpha),)

    @cached_property
    def _design(self) -> Design:
        return self._new_design()

    def _new_design(self) -> Design:
        return Design(
            self._task.X,
            self._moments,
            self._units,
            fit_intercept=self._model.fit_intercept,
            dtype=self._dtype,
            device=self._device,
            block_size=self._block_size,
        )

    @cached_property
    def _weight(self) -> Tensor:
        return self._design.tensor(self._task.weight / self._task.weight.mean())

    def __getstate__(self) -> dict[str, Any]:
        # A worker process makes its own tensors from X.
        return {k: v for k, v in vars(self).items() if k not in ("_design", "_weight")}

    def fit(self, jobs: Sequence[Job]) -> list[Solved]:
        """Solve the jobs together; with many labels, a few at a time.

        The parts do not depend on the number of workers, so neither does the result.
        """
        n_outputs, on_cpu = jobs[0].objective.n_outputs, self._device.type == "cpu"
        is_margin = isinstance(jobs[0].objective, MarginObjective)
        width = max(self._labels_at_once() // len(jobs), 1) if is_margin else n_outputs
        self._check_size(len(jobs), n_outputs, min(width, n_outputs))
        self._fit_blocks(len(jobs) * min(width, n_outputs))
        parts = row_blocks(n_outputs, width)
        if isinstance(jobs[0].objective, WorstCaseObjective):
            groups = job_groups(len(jobs), n_outputs, len(self._units), self._device)
            return [s for g in groups for s in self._solve_parts(jobs[g], parts)[0]]
        if len(parts) == 1:
            return self._solve_parts(jobs, parts)[0]
        n_jobs = self._task.n_jobs if on_cpu else 1
        bundles = row_blocks(
            len(parts), math.ceil(len(parts) / effective_n_jobs(n_jobs))
        )
        solved = run_all(
            partial(self._solve_parts, jobs),
            ((parts[bundle],) for bundle in bundles),
            n_jobs,
            prefer="threads",
        )
        by_part = (part for bundle in solved for part in bundle)
        return [Solved.join(of_job) for of_job in zip(*by_part, strict=True)]

    def _labels_at_once(self) -> int:
        if self._device.type == "cpu":
            return _LABELS_AT_ONCE
        # What goes with a column's rows is held if it fits a quarter of the memory.
        n_values = 12 * len(self._task.weight) + 4 * _SOLVER_COPIES * len(self._units)
        most = working_bytes(self._device) / (n_values * self._dtype.itemsize)
        return int(min(max(most, 1), _LABELS_ON_DEVICE))

    def _fit_blocks(self, n_columns: int) -> None:
        """Make the design; anew if its blocks are far too long for this many columns."""
        size = rows_in_block(self._task.X, n_columns, self._device)
        if "_design" not in vars(self) or 2 * size < self._block_size:
            self._block_size = min(size, self._block_size)
            vars(self).pop("_design", None)  # Its memory is needed for the next.
            self._design = self._new_design()

    def _check_size(self, n_jobs: int, n_outputs: int, width: int) -> None:
        """Refuse weights that do not fit, with the solver's copies of ``width`` outputs."""
        n_features = len(self._units)
        n_bytes = n_jobs * n_features * self._dtype.itemsize
        needs = Counter({CPU: 2 * n_outputs})
        needs[self._device] += _SOLVER_COPIES * width
        for device, n_vectors in needs.items():
            check_memory(
                n_vectors * n_bytes,
                f"Fitting {n_outputs:,} output(s) on {n_features:,} features in {n_jobs} "
                "linear model(s) at once",
                "Use fewer folds, as with cv=0.2, or fewer features."
                + f" {USE_TREE}" * (self._task.outputs == "labels" and n_outputs > 1),
                device,
            )

    def _solve_parts(
        self, jobs: Sequence[Job], parts: Sequence[slice]
    ) -> list[list[Solved]]:
        job_rows = JobRows(self._design, self._weight, [job.fold for job in jobs])
        return [self._solve_part(jobs, job_rows, part) for part in parts]

    def _solve_part(
        self, jobs: Sequence[Job], job_rows: JobRows, part: slice
    ) -> list[Solved]:
        """Solve some of the outputs of each job."""
        design, shape = self._design, (len(jobs), part.stop - part.start)
        coef, intercept = np.zeros((*shape, design.n_features)), np.zeros(shape)
        for i, job in enumerate(jobs):
            if job.start is not None:
                coef[i], intercept[i] = job.start.coef[part], job.start.intercept[part]
        start = design.from_user_units(
            coef.reshape(-1, coef.shape[2]), intercept.ravel()
        )
        (params, converged, n_iter), score = self._minimize(jobs, job_rows, part, start)

        coef, intercept = design.to_user_units(params)
        # Many weight vectors are kept in the precision in which they were found.
        if jobs[0].objective.n_outputs > 1 and design.dtype == torch.float32:
            coef = coef.astype(np.float32)
        return [
            Solved(own_coef, own_intercept, done, n_iter, held_out)
            for own_coef, own_intercept, done, held_out in zip(
                coef.reshape(*shape, -1),
                intercept.reshape(shape),
                converged.reshape(len(jobs), -1).all(1).tolist(),
                job_rows.held_out(score(params)),
                strict=True,
            )
        ]

    def _minimize(
        self, jobs: Sequence[Any], job_rows: JobRows, part: slice, start: Tensor
    ) -> tuple[Solution, Callable[[Tensor], Iterable[tuple[slice, Tensor]]]]:
        """Return the solution, and the function that scores rows with it."""
        design, objective, tol = self._design, jobs[0].objective, self._model.tol
        if not len(jobs[0].fold.test):
            tol **= 2
        elif isinstance(objective, MarginObjective) and not objective.loss.convex:
            tol *= 1 if jobs[0].precedes_refit else _LOOSER_IF_BOUNDED
        limits = {"max_iter": self._model.max_iter, "tol": tol}
        if isinstance(objective, WorstCaseObjective):
            solver = RobustSolver(design, self._task.X, self._used, objective)
            return solver.solve(jobs, job_rows, start, limits), solver.scores
        if not isinstance(objective, MarginObjective):
            return solve_rows(design, jobs, job_rows, start, limits), design.scores
        jobs = [job._replace(objective=job.objective.of_labels(part)) for job in jobs]
        solution = solve_margins(design, self._task, jobs, job_rows, start, limits)
        return solution, design.scores

    def export(self, blend: Blend) -> Blend:
        """Return the one linear model that equals the blend."""
        first = blend.members[0]
        fitted = clone(self._model)
        # In this order the transpose, which a sparse product reads, needs no copy.
        coef = np.zeros_like(first.coef, order="F")
        fitted.intercept_ = np.zeros_like(first.intercept) + blend.offset
        for state, weight in zip(blend.members, blend.weights, strict=True):
            coef += state.coef * np.reshape(weight, (-1, 1)).astype(coef.dtype)
            fitted.intercept_ += state.intercept * weight
        fitted.coef_ = self._used.scatter(coef)
        fitted.n_iter_ = max(state.n_iter for state in blend.members)
        fitted.n_features_in_ = self._used.n_total
        return Blend([fitted], np.ones(1), np.zeros_like(first.intercept))

    def join(self, blocks: Sequence[Blend]) -> Blend:
        """Stack the blocks' linear models into one."""
        models = [block.members[0] for block in blocks]
        fitted = clone(self._model)
        fitted.coef_ = np.concatenate([model.coef_.T for model in models], axis=1).T
        fitted.intercept_ = np.concatenate([model.intercept_ for model in models])
        fitted.n_iter_ = max(model.n_iter_ for model in models)
        fitted.n_features_in_ = self._used.n_total
        return Blend([fitted], np.ones(1), np.zeros_like(fitted.intercept_))

    def warn_if_unconverged(self, states: Sequence[Solved]) -> None:
        """Warn, once, if any of the states that are kept ran out of iterations."""
        if not all(state.converged for state in states):
            warn(
                f"LinearModel did not converge in max_iter={self._model.max_iter} "
                "iterations. Raise its max_iter or tol, or set a larger alpha.",
                ConvergenceWarning,
            )
