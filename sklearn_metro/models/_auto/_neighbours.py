"""The mean of each output among a row's nearest training rows."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from ..._tensors import CPU, to_numpy, to_tensor, widest_float
from .._base import Blend, Job
from .._objectives import Task
from ._averages import Family, FamilyTrainer, Fitted, Link, targets_of
from ._similarity import Landmarks

_N_NEIGHBOURS = 25
_MOST_LANDMARKS = 20_000


class Neighbours(Family):
    """Lets the nearest rows vote, each by how much nearer it is than the next after them.

    A row that ties with that one has no vote, so no tie needs breaking.
    """

    landmarks_: Landmarks
    targets_: Any
    weights_: NDArray[np.float64]
    link_: Link

    def _trainer(self, task: Task) -> "NeighbourTrainer":
        return NeighbourTrainer(self, task)

    def _fitted(self, task: Task, job: Job) -> "Neighbours":
        fitted, order = (
            copy(self),
            np.random.default_rng(job.seed).permutation(job.fold.train),
        )
        rows = np.sort(order[:_MOST_LANDMARKS])
        fitted.landmarks_, fitted.link_ = Landmarks(task.X, rows), Link.of(task, job)
        fitted.targets_ = sparse.csr_array(
            targets_of(task, job)[rows], dtype=np.float32
        )
        fitted.weights_ = task.weight[rows] / task.weight[rows].mean()
        return fitted

    def _scores(self, X: Any, device: torch.device) -> NDArray[np.float64]:
        means = np.empty((X.shape[0], self.targets_.shape[1]))
        k = min(_N_NEIGHBOURS + 1, len(self.landmarks_))
        for rows, distances in self.landmarks_.distances(
            X, widest_float(device), device
        ):
            nearest, which = map(to_numpy, distances.topk(k, largest=False))
            votes = (nearest[:, -1:] - nearest) * self.weights_[which]
            starts = k * np.arange(len(votes) + 1)
            shape = len(votes), len(self.landmarks_)
            ballot = sparse.csr_array((votes.ravel(), which.ravel(), starts), shape)
            # Where all are equally near, up to rounding, the prior decides.
            doubt = 1e-3 * nearest[:, -1:] + 1e-3
            sums = (ballot @ self.targets_).toarray() + doubt * self.link_.priors
            means[rows] = sums / (votes.sum(axis=1, keepdims=True) + doubt)
        return self.link_(means)


class NeighbourTrainer(FamilyTrainer):
    """Scores each fold's held-out rows by its training rows."""

    def fit(self, jobs: Sequence[Job]) -> list[Fitted]:
        """Return the held-out scores; a job stands for its model, which is its rows."""
        task, states = self._task, []
        for job in jobs:
            scores = np.empty((0, job.objective.n_outputs))
            if len(job.fold.test):
                fitted = self._model._fitted(task, job)
                scores = fitted._scores(task.X[job.fold.test], task.device or CPU)
            states.append(
                Fitted(job._replace(start=None), to_tensor(scores, torch.float32))
            )
        return states

    def export(self, blend: Blend) -> Blend:
        """Return one model of all the rows that the folds train on."""
        jobs = [state.model for state in blend.members]
        rows = np.unique(np.concatenate([job.fold.train for job in jobs]))
        job = jobs[0]._replace(fold=jobs[0].fold._replace(train=rows))
        fitted = self._model._fitted(self._task, job)
        return Blend([fitted], blend.weights.sum(keepdims=True), blend.offset)
