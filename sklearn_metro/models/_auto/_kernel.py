"""Kernel ridge regression of every output at once, on Nyström landmarks."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import softplus

from ..._inputs.features import dense
from ..._inputs.folds import Rows
from ..._inputs.weights import as_row_counts
from ..._tensors import CPU, spread_sample, to_numpy, to_tensor, widest_float
from .._base import Blend, Job
from .._objectives import Task
from ._family import Family, FamilyTrainer, Fitted, Link, targets_of
from ._similarity import Landmarks

_N_LANDMARKS = 2000
# The penalties to try, in rows, from strong to weak.
_PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03)
# These keep the matrices positive definite in single precision. The last is a share of
# the rows' total weight.
_JITTER, _LEAST_WIDTH, _LEAST_PENALTY = 1e-3, 0.05, 2e-6
_SHARPNESS = 20


class NystroemRidge(Family):
    """Estimates each output's mean as ``exp(-gamma_ * distances) @ coef_ + intercept_``."""

    landmarks_: Landmarks
    gamma_: float
    coef_: NDArray[np.float32]
    intercept_: NDArray[np.float64]
    link_: Link

    def _trainer(self, task: Task) -> "KernelTrainer":
        return KernelTrainer(self, task)

    def _kernel(
        self, X: Any, dtype: torch.dtype, device: torch.device
    ) -> Iterator[tuple[slice, Tensor]]:
        for rows, distances in self.landmarks_.distances(X, dtype, device):
            yield rows, distances.mul_(-self.gamma_).exp_()

    def _scores(self, X: Any, device: torch.device) -> NDArray[np.float64]:
        return self._scores_in(X, widest_float(device), device)

    def _scores_in(
        self, X: Any, dtype: torch.dtype, device: torch.device
    ) -> NDArray[np.float64]:
        coef, intercept = (
            to_tensor(a, dtype, device) for a in (self.coef_, self.intercept_)
        )
        scores = np.empty((X.shape[0], len(intercept)))
        for rows, kernel in self._kernel(X, dtype, device):
            means = torch.addmm(intercept, kernel, coef)
            # Estimates beyond 0 and 1 are common, and their order still tells something.
            means = softplus(means, _SHARPNESS) - softplus(means - 1, _SHARPNESS)
            scores[rows] = self.link_(to_numpy(means))
        return scores


class KernelTrainer(FamilyTrainer):
    """Solves each fold from sums over the rows, which are read in blocks."""

    def __init__(self, model: NystroemRidge, task: Task) -> None:
        super().__init__(copy(model), task)
        self._device, self._weight = task.device or CPU, as_row_counts(task.weight)

    def _choose_landmarks(self, jobs: Sequence[Job]) -> None:
        model, X = self._model, self._task.X
        rows = np.unique(np.concatenate([job.fold.train for job in jobs]))
        rows = np.sort(
            np.random.default_rng(jobs[0].seed).permutation(rows)[:_N_LANDMARKS]
        )
        model.link_ = Link.of(self._task, jobs[0])
        model.landmarks_ = landmarks = Landmarks(X, rows)
        distances = torch.cat(
            [d for _, d in landmarks.distances(X[rows], torch.float32, self._device)]
        )
        model.gamma_ = 1 / max(float(distances.mean()), _LEAST_WIDTH)
        kernel = distances.mul_(-model.gamma_).exp_()
        kernel.diagonal().fill_(1 + _JITTER)
        self._root = torch.linalg.cholesky(kernel)

    def _features(self, rows: Rows) -> Iterator[tuple[Rows, Tensor]]:
        """Yield blocks of rows, as features whose products are the kernel."""
        for block, kernel in self._model._kernel(
            self._task.X[rows], torch.float32, self._device
        ):
            yield (
                rows[block],
                torch.linalg.solve_triangular(
                    self._root.T, kernel, upper=True, left=False
                ),
            )

    def _sums(self, rows: Rows, targets: Any) -> Tensor:
        """Return the weighted products of the features with themselves and the targets."""
        size = len(self._root) + 1  # The last feature is 1.
        sums: Tensor = self._root.new_zeros(size, size + targets.shape[1])
        for some, features in self._features(rows) if len(rows) else ():
            truth = to_tensor(dense(targets[some]), torch.float32, self._device)
            terms = torch.cat([features, torch.ones_like(truth[:, :1]), truth], 1)
            terms *= to_tensor(
                self._weight[some, None] ** 0.5, torch.float32, self._device
            )
            sums.addmm_(terms[:, :size].T, terms)
        return sums

    def fit(self, jobs: Sequence[Job]) -> list[Fitted]:
        """Fit every fold at the penalty that the first one's held-out rows choose."""
        targets = targets_of(self._task, jobs[0])
        if jobs[0].start is None:
            self._choose_landmarks(jobs)
        states = []
        for job, sums in zip(jobs, self._training_sums(jobs, targets), strict=True):
            if job is jobs[0] and job.start is None:
                self._penalty = self._best_penalty(sums, job.fold.test, targets)
            fitted, solution = copy(self._model), self._solve(sums, self._penalty)
            coef = torch.linalg.solve_triangular(
                self._root.T, solution[:-1], upper=True
            )
            fitted.coef_, fitted.intercept_ = to_numpy(coef), to_numpy(solution[-1])
            scores = np.empty((0, targets.shape[1]))
            if len(job.fold.test):
                scores = fitted._scores_in(
                    self._task.X[job.fold.test], torch.float32, self._device
                )
            states.append(Fitted(fitted, to_tensor(scores, torch.float32)))
        return states

    def _training_sums(self, jobs: Sequence[Job], targets: Any) -> Iterator[Tensor]:
        """Yield each job's sums. Rows that train in the same folds are summed once."""
        trains = np.zeros((len(self._weight), len(jobs)), dtype=bool)
        for i, job in enumerate(jobs):
            trains[job.fold.train, i] = True
        patterns, group = np.unique(trains, axis=0, return_inverse=True)
        totals: list[Any] = [0] * len(jobs)
        for i, pattern in enumerate(patterns):
            if pattern.any():
                sums = self._sums(np.flatnonzero(group == i), targets)
                totals = [
                    t + sums if used else t
                    for t, used in zip(totals, pattern, strict=True)
                ]
        yield from totals

    def _solve(self, sums: Tensor, penalty: float) -> Tensor:
        gram = sums[:, : len(sums)].clone()
        gram.diagonal().add_((_LEAST_PENALTY * gram[-1, -1]).clamp(min=penalty))
        return torch.cholesky_solve(sums[:, len(sums) :], torch.linalg.cholesky(gram))

    def _best_penalty(self, sums: Tensor, rows: Rows, targets: Any) -> float:
        rows = rows[spread_sample(len(rows), _N_LANDMARKS)]
        features = torch.cat([block for _, block in self._features(rows)])
        truth = to_tensor(dense(targets[rows]), torch.float32, self._device)
        weight = to_tensor(self._weight[rows], torch.float32, self._device)
        least, best = np.inf, _PENALTIES[0]
        for penalty in _PENALTIES:
            solution = self._solve(sums, penalty)
            errors = (features @ solution[:-1] + solution[-1]).clamp(0, 1) - truth
            if (loss := float(weight @ errors.square().sum(1))) > least:
                break
            least, best = loss, penalty
        return best

    def export(self, blend: Blend) -> Blend:
        """Return one model for the mean of the folds' estimates."""
        fitted, models = copy(self._model), [state.model for state in blend.members]
        fitted.coef_ = sum(
            float(w) * m.coef_ for w, m in zip(blend.weights, models, strict=True)
        )
        fitted.intercept_ = blend.weights @ [m.intercept_ for m in models]
        return Blend([fitted], np.ones(1), blend.offset)
