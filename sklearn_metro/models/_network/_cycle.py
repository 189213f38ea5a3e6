"""Train the perceptrons of all folds together, through one cycle of the learning rate."""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..._inputs.features import dense
from ..._inputs.folds import Rows
from ..._inputs.seeds import seeded_torch
from ..._tensors import CPU, block_values, row_blocks, to_tensor
from ...losses._adversarial import Inputs
from .._base import Blend, Job, Trainer
from .._objectives import MarginObjective, Objective, Task, constant_scores
from ._average import RunningAverage
from ._device_cache import DeviceCache
from ._movable import MovableRows
from ._perceptrons import Perceptrons

# The share of the cycle in which the rate rises.
_WARM_UP = 0.25
# AdamW's decay for each unit of alpha; the default alpha gives 0.6.
_DECAY = 6000.0


class Cycled(NamedTuple):
    """One copy's parameters, and each objective behind them with the epochs it kept."""

    parameters: dict[str, Tensor]
    held_out: Tensor
    stages: tuple[tuple[Objective, int], ...]


class CycleTrainer(Trainer[Cycled]):
    """Trains an ``MLPModel`` with AdamW, and keeps a running average of the weights.

    All folds keep the same epoch, that of least loss on their held-out rows together. No
    fold's scores are then flattered by a choice that only its own rows made.
    """

    def __init__(self, model: Any, task: Task, n_epochs: int) -> None:
        self._model, self._task, self._n_epochs = model, task, n_epochs
        self._reader, self._device = (
            model._reader(task, in_cycle=True),
            task.device or CPU,
        )
        # To compare epochs under attack would take half as long again as the training.
        self.needs_held_out = task.reach is None
        self._embedded = model._embedded_features(task)
        read = partial(self._reader, task.X, device=self._device)
        self._features = DeviceCache(read, len(task.weight))
        self._movable = MovableRows(self._reader, task.X.shape[1:], self._device)

    def fit(self, jobs: Sequence[Job]) -> list[Cycled]:
        """Train the jobs of each objective as one module."""
        if jobs[0].start and not len(jobs[0].fold.test):
            return [self._refit(job) for job in jobs]
        groups = groupby(jobs, lambda job: id(job.objective))
        return [state for _, group in groups for state in self._train(list(group))]

    def _refit(self, job: Job) -> Cycled:
        """Go through the start's objectives again, each up to the epoch that it kept."""
        state = None
        for objective, n_epochs in job.start.stages:
            (state,) = self._train(
                [Job(objective, job.fold, job.seed, state)], n_epochs
            )
        assert state is not None
        return state

    def _train(self, jobs: list[Job], n_kept: int | None = None) -> list[Cycled]:
        seed, device, objective = jobs[0].seed, self._device, jobs[0].objective
        with seeded_torch(seed), seeded_torch(seed, device), torch.enable_grad():
            module = self._module(jobs).to(device)
            losses, least = _Losses(self._task, jobs, device), math.inf
            # A loss with a state of its own cannot compare two epochs.
            keeps_last = losses.have_state or not len(jobs[0].fold.test)
            for epoch in self._epochs(module, jobs, losses, n_kept or self._n_epochs):
                if keeps_last and epoch < (n_kept or self._n_epochs):
                    continue
                scores = self._scores(
                    module, [job.fold.test for job in jobs], objective
                )
                loss = 0.0 if keeps_last else losses.held_out(scores)
                values = [*scores, *module.parameters()]
                if not all(bool(part.isfinite().all()) for part in values):
                    raise ValueError(
                        f"The network diverged in epoch {epoch}: its scores are not "
                        "finite. Lower the learning rate, or scale X."
                    )
                if loss <= least:
                    least, best = loss, (epoch, scores, deepcopy(module))
        epoch, scores, module = best
        return [
            Cycled(
                {
                    name: p.detach()[i : i + 1]
                    for name, p in module.cpu().named_parameters()
                },
                scores[i].cpu(),
                (*(job.start.stages if job.start else ()), (objective, epoch)),
            )
            for i, job in enumerate(jobs)
        ]

    def _module(self, jobs: Sequence[Job]) -> Perceptrons:
        """Return a copy for each job, which is new or else the job's start."""
        biases = np.array([_prior_scores(self._task, job) for job in jobs])
        module: Perceptrons = self._model._perceptrons(
            self._task, to_tensor(biases, torch.float32), self._embedded
        )
        for i, job in enumerate(jobs):
            for name, values in job.start.parameters.items() if job.start else ():
                module.get_parameter(name).detach()[i] = values[0]
        return module

    def _epochs(
        self, module: Perceptrons, jobs: Sequence[Job], losses: "_Losses", n_epochs: int
    ) -> Iterator[int]:
        """Train, and yield each epoch's number while the module holds the average."""
        model, longest = self._model, max(len(job.fold.train) for job in jobs)
        size = model._cycle_batch_size(longest)
        n_steps = math.ceil(longest / size)
        size = math.ceil(longest / n_steps)
        others = [module.frequencies, module.phases, module.scales, *module.biases]
        groups: list[dict[str, Any]] = [
            {"params": list(module.weights), "weight_decay": _DECAY * model.alpha},
            {"params": [p for p in others if p.numel()], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
        average, random = (
            RunningAverage(module, n_steps),
            np.random.default_rng(jobs[0].seed),
        )
        for epoch in range(n_epochs):
            # A smaller fold begins anew, so that all take the same number of steps.
            orders = [
                np.resize(random.permutation(job.fold.train), (n_steps, size))
                for job in jobs
            ]
            batches = np.stack(orders, axis=1).reshape(n_steps, -1)
            indices = to_tensor(batches, torch.long, self._device)
            module.train()
            for step, batch in enumerate(zip(batches, indices, strict=True)):
                rate = _rate((epoch + (step + 0.5) / n_steps) / self._n_epochs)
                for group in optimizer.param_groups:
                    group["lr"] = model.learning_rate * rate
                features, inputs = self._features(*batch), []
                with torch.autocast(
                    self._device.type, torch.bfloat16, model.mixed_precision
                ):
                    scores = module(features)
                if losses.see_inputs:
                    inputs = [self._movable(features, module, _by_row)]
                optimizer.zero_grad()
                losses.of_batch(scores.float(), *batch, *inputs).backward()
                optimizer.step()
                average.update()
            average.swap()
            module.eval()
            yield epoch + 1
            average.swap()

    @torch.no_grad()
    def _scores(
        self, module: Perceptrons, rows: Sequence[Rows], objective: Objective
    ) -> list[Tensor]:
        """Return each copy's scores of its own rows."""
        padded = np.stack([np.resize(each, max(map(len, rows))) for each in rows])
        scores = module.phases.new_empty(*padded.shape, objective.n_outputs)
        widest = max(max(weight.shape[1:]) for weight in module.weights)
        size = max(block_values(2**20, self._device) // (len(rows) * widest), 64)
        for block in row_blocks(padded.shape[1], size) if padded.size else ():
            some = padded[:, block].ravel()
            index = to_tensor(some, torch.long, self._device)
            scores[:, block] = module(self._features(some, index))
        return [part[: len(own)] for part, own in zip(scores, rows, strict=True)]

    def export(self, blend: Blend) -> Blend:
        """Wrap each copy in a public model."""
        members = [
            self._model._fitted_copy(
                state.parameters,
                self._embedded,
                self._reader,
                self._task.X,
                self._n_epochs,
            )
            for state in blend.members
        ]
        return blend._replace(members=members)


class _Losses:
    """The objective that some jobs share, on their batches and on their held-out rows."""

    def __init__(self, task: Task, jobs: Sequence[Job], device: torch.device) -> None:
        rows = np.unique(np.concatenate([job.fold.train for job in jobs]))
        objective = jobs[0].objective.by_row(task, rows)
        self._jobs, self._device, self._loss = jobs, device, objective.loss
        self.have_state = isinstance(objective.loss, nn.Module)
        self.see_inputs = objective.sees_inputs
        self._copies: list[Any] = [deepcopy(objective.loss) for _ in jobs]
        for loss in self._copies if self.have_state else ():
            loss.to(device).train()

        def cached(matrix: Any) -> DeviceCache:
            return DeviceCache(
                lambda r: to_tensor(dense(matrix[r]), torch.float32, device),
                len(task.weight),
            )

        self._targets = cached(objective.targets)
        self._weights = cached(task.weight / task.weight[rows].mean())

    def of_batch(
        self, scores: Tensor, rows: Rows, index: Tensor, *inputs: Inputs
    ) -> Tensor:
        """Return the sum of the copies' weighted mean losses."""
        targets = self._targets(rows, index)
        if self.have_state:
            parts = zip(self._copies, scores, targets.chunk(len(scores)), strict=True)
            losses = torch.cat([loss(own, truth) for loss, own, truth in parts])
        else:
            losses = self._loss(_by_row(scores), targets, *inputs)
        return (losses * self._weights(rows, index)).sum() / scores.shape[1]

    def held_out(self, scores: Sequence[Tensor]) -> float:
        """Return the weighted sum of the losses of the jobs' held-out rows."""
        total = torch.zeros((), device=self._device)
        for job, own in zip(self._jobs, scores, strict=True):
            rows = job.fold.test
            index = to_tensor(rows, torch.long, self._device)
            total += len(rows) * self.of_batch(own[None], rows, index)
        return float(total)


def _by_row(scores: Tensor) -> Tensor:
    """Return the copies' scores one below another, as their rows are in a batch."""
    return scores.flatten(0, 1)


def _rate(progress: float) -> float:
    """Return the share of the peak rate: it rises in a line, and falls as a cosine."""
    if progress < _WARM_UP:
        return progress / _WARM_UP
    return (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2


def _prior_scores(task: Task, job: Job) -> Any:
    """Return about the best scores of a network that has learnt nothing of the features."""
    objective, rows = job.objective, job.fold.train
    weight = task.weight[rows]
    if isinstance(objective, MarginObjective):
        _, fp, fn, _ = objective.weights.clip(min=1e-3).T
        return constant_scores(objective.priors(task, rows), len(rows)) + np.log(
            fn / fp
        )
    targets = objective.by_row(task, rows).targets
    if targets.ndim == 1 or targets.shape[1] < objective.n_outputs:
        return np.zeros(objective.n_outputs)
    shares = (weight @ targets[rows])[: objective.n_outputs] / weight.sum()
    if task.outputs != "classes":
        return constant_scores(shares, len(rows))
    logs = np.log(shares.clip(min=0.5 / len(rows)))
    return logs - logs.mean()
