"""What the families share that estimate each output's mean near a row."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .._base import Blend, Capabilities, Job, ScoringModel, Trainer
from .._objectives import MarginObjective, Task

# The share of the prior in each estimate, which keeps the log of an empty vote finite.
_PRIOR_SHARE = 0.05


class Family(ScoringModel):
    """A model that only ``AutoModel`` trains, and only for the log loss."""

    @property
    def _can(self) -> Capabilities:
        return Capabilities(training=True, probabilities=True)


@dataclass(frozen=True)
class Link:
    """Turns estimated means into log-odds, or for classes into log-probabilities."""

    priors: NDArray[np.float64]
    of_classes: bool

    @classmethod
    def of(cls, task: Task, job: Job) -> "Link":
        """Return the link of a job's training rows."""
        weight = task.weight[job.fold.train]
        sums = weight @ targets_of(task, job)[job.fold.train] / weight.mean()
        return cls((sums + 0.5) / (len(weight) + 1), task.outputs == "classes")

    def __call__(self, means: NDArray[Any]) -> NDArray[np.float64]:
        """Return the scores."""
        shares = (1 - _PRIOR_SHARE) * means.clip(0, 1) + _PRIOR_SHARE * self.priors
        return np.asarray(np.log(shares if self.of_classes else shares / (1 - shares)))


def targets_of(task: Task, job: Job) -> Any:
    """Return what each output should be on each row, as a dense or a CSR matrix."""
    objective = job.objective
    if isinstance(objective, MarginObjective):
        return objective.by_row(task, job.fold.train).targets
    return objective.by_row(task, job.fold.train).targets[:, : objective.n_outputs]


def codes_of(targets: NDArray[Any]) -> NDArray[np.intp]:
    """Return each row's class, given a column for each class or one for two."""
    codes = targets[:, 0] if targets.shape[1] == 1 else targets.argmax(axis=1)
    return np.asarray(codes, dtype=np.intp)


class Fitted(NamedTuple):
    """A fitted family, with its held-out scores."""

    model: Any
    held_out: Tensor


class FamilyTrainer(Trainer[Fitted]):
    """A trainer whose states hold their public models."""

    def __init__(self, model: Any, task: Task) -> None:
        self._model, self._task = model, task

    def export(self, blend: Blend) -> Blend:
        """Return the fitted models."""
        return blend._replace(members=[state.model for state in blend.members])
