"""The trainer of every torch module, and what the network models share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from statistics import median_high
from typing import Any, ClassVar

import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from torch import nn

from ..._caller import warn
from ..._compat import Interval, StrOptions
from ..._inputs.folds import Fold
from ..._inputs.seeds import seeded_torch
from ..._parallel import run_all
from ..._tensors import CPU, spread_sample
from .._base import Blend, Capabilities, Job, Model, ScoringModel, Trainer
from .._objectives import Task
from ._forward import Reader, Trained

_WATCHED_ROWS = 1000


class NetworkModel(Model):
    """A model that skorch trains."""

    @property
    def _can(self) -> Capabilities:
        return Capabilities(
            training=True,
            costs=True,
            custom_loss=True,
            probabilities=True,
            early_stopping=True,
            input_gradients=True,
            pairs=True,
        )

    @abstractmethod
    def _net(self, task: Task, n_outputs: int) -> Any:
        """Return an uninitialised skorch net for this data."""

    @abstractmethod
    def _patience(self) -> float:
        """Return the number of epochs without progress after which training stops."""

    @abstractmethod
    def _fitted(self, trained: Trained, reader: Reader | None, X: Any) -> ScoringModel:
        """Return a public model that holds the trained module."""

    def _reader(self, task: Task) -> Reader | None:
        """Return how to read X, or None to give it to the module as it is."""
        return None

    def _warn_unconverged(self) -> None:
        """Warn that training ran out of epochs, if that is not what the user asked for."""

    def _warn_if_large(self, module: nn.Module) -> None:
        """Warn, if it is large, that a module is about to be trained again and again."""

    def _trainer(self, task: Task) -> Trainer[Any]:
        return NetworkTrainer(self, task)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags


class AdamModel(NetworkModel, ScoringModel):
    """A network of this library, whose training settings are its own parameters."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "alpha": [Interval(Real, 0, None, closed="left")],
        "learning_rate": [Interval(Real, 0, None, closed="neither")],
        "batch_size": [
            StrOptions({"auto"}),
            Interval(Integral, 1, None, closed="left"),
        ],
        "max_epochs": [Interval(Integral, 1, None, closed="left")],
        "n_iter_no_change": [Interval(Integral, 1, None, closed="left")],
        "mixed_precision": ["boolean"],
    }

    alpha: float
    learning_rate: float
    batch_size: int | str
    max_epochs: int
    n_iter_no_change: int
    mixed_precision: bool

    @property
    def _can(self) -> Capabilities:
        return replace(super()._can, chains=True)

    @abstractmethod
    def _module(self, X: Any, n_outputs: int, device: torch.device) -> nn.Module:
        """Return a new, untrained module on the CPU, to be trained on the device."""

    def _net(self, task: Task, n_outputs: int) -> Any:
        automatic = min(max(task.X.shape[0] // 16, 16), 512)
        module = self._module(task.X, n_outputs, task.device or CPU)
        net = self._net_of(module, automatic)
        # The noise of single steps costs much accuracy under attack.
        return net if task.reach is None else net.set_params(averaged=True)

    def _net_of(self, module: nn.Module, automatic: int) -> Any:
        """Return a net that trains a module; ``automatic`` is the batch size of "auto"."""
        from ._net import new_net

        return new_net(
            module,
            alpha=self.alpha,
            learning_rate=self.learning_rate,
            batch_size=automatic if self.batch_size == "auto" else int(self.batch_size),
            epochs=self.max_epochs,
            mixed_precision=self.mixed_precision,
        )

    def _patience(self) -> float:
        return self.n_iter_no_change

    def _warn_unconverged(self) -> None:
        warn(
            f"{self._name} had not stopped improving after max_epochs={self.max_epochs}. "
            "Raise its max_epochs or learning_rate.",
            ConvergenceWarning,
        )


class NetworkTrainer(Trainer[Trained]):
    """Trains one module for each job, stopping early on the job's held-out rows.

    A refit has no such rows. It begins anew, and goes through the objectives of its start,
    each for as many epochs as that kept.
    """

    def __init__(self, model: NetworkModel, task: Task) -> None:
        self._model, self._task, self._reader = model, task, model._reader(task)
        self._n_expected, self._has_warned = 0, False

    def expect(self, n_trainings: int) -> None:
        """Count trainings of the same ``fit``, whether or not this trainer runs them."""
        self._n_expected += n_trainings

    def fit(self, jobs: Sequence[Job]) -> list[Trained]:
        """Train the modules."""
        train = partial(_train, self._model, self._task, self._reader)
        self.expect(sum(len(job.fold.test) > 0 for job in jobs))
        # Only a worker builds the module, so the first one is left to judge its size.
        warns = self._n_expected > 1 and not self._has_warned
        self._has_warned |= warns
        calls = ((job, warns and not i) for i, job in enumerate(jobs))
        trained = run_all(train, calls, self._task.n_jobs)
        # Added here, the objectives need not come back from the workers.
        earlier = (job.start.stages if job.start else () for job in jobs)
        return [
            state._replace(stages=(*stages, (job.objective, state.best_epoch)))
            for state, job, stages in zip(trained, jobs, earlier, strict=True)
        ]

    def refit_start(
        self, states: Sequence[Trained], sizes: Sequence[float] = ()
    ) -> int:
        """Return the fold that kept the median number of epochs.

        The largest fold is no guide: in time order, it stops early on rows that are new.
        """
        epochs = [sum(n_epochs for _, n_epochs in state.stages) for state in states]
        return epochs.index(median_high(epochs))

    def export(self, blend: Blend) -> Blend:
        """Wrap each module in a public model."""
        X = self._task.X
        members = [self._model._fitted(s, self._reader, X) for s in blend.members]
        return blend._replace(members=members)

    def warn_if_unconverged(self, states: Sequence[Trained]) -> None:
        """Warn if a network was still improving when it had to stop."""
        if not all(state.converged for state in states):
            self._model._warn_unconverged()


def _train(
    model: NetworkModel, task: Task, reader: Reader | None, job: Job, warns: bool
) -> Trained:
    from ._skorch import train

    def run(job: Job, n_epochs: int | None = None) -> Trained:
        with seeded_torch(job.seed), torch.enable_grad():
            net = model._net(task, job.objective.n_outputs)
            on_ready = model._warn_if_large if warns else None
            return train(net, task, job, reader, model._patience(), n_epochs, on_ready)

    if len(job.fold.test):
        return run(job)
    # A user's callbacks expect a validation loss, and some training rows give one.
    rows, state = job.fold.train, None
    fold = Fold(rows, rows[spread_sample(len(rows), _WATCHED_ROWS)])
    for objective, n_epochs in job.start.stages:
        state = run(Job(objective, fold, job.seed, state), n_epochs)
    assert state is not None
    return state._replace(converged=job.start.converged, held_out=state.held_out[:0])
