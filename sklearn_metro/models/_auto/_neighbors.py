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
from ._family import Family, FamilyTrainer, Fitted, Link, targets_of
from ._similarity import Landmarks

_N_NEIGHBOURS = 25
_MOST_LANDMARKS = 20_000


class Neighbors(Family):
    """Lets the nearest rows vote, each by how much nearer it is than the next after them.

    A row that ties with that one has no vote, so no tie needs breaking. If the very nearest
    ties with it too, as among repeated rows, all rows that are as near vote alike.
    """

    landmarks_: Landmarks
    targets_: Any
    weights_: NDArray[np.float64]
    link_: Link

    def _trainer(self, task: Task) -> "NeighborTrainer":
        return NeighborTrainer(self, task)

    def _fitted(self, task: Task, job: Job) -> "Neighbors":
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
            sums, totals = (
                (ballot @ self.targets_).toarray(),
                votes.sum(1, keepdims=True),
            )
            # The prior has a vote of the size of the distances' rounding.
            doubt = 1e-3 * nearest[:, -1:] + 1e-3
            if len(tied := np.flatnonzero(np.ptp(nearest, axis=1) < doubt[:, 0] / 10)):
                reach = nearest[tied, -1:] + doubt[tied] / 10
                own = to_numpy(distances[to_tensor(tied, device=distances.device)])
                alike = (own <= reach) * self.weights_
                sums[tied], totals[tied, 0] = alike @ self.targets_, alike.sum(axis=1)
            means[rows] = (sums + doubt * self.link_.priors) / (totals + doubt)
        return self.link_(means)


class NeighborTrainer(FamilyTrainer):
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
