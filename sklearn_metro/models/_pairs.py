"""Train a scorer of single items on pairs of them.

The task's X is a :class:`Pairs`. An objective sees one score for each pair, the leader's
minus its partner's, and what is exported scores single items.
"""

from dataclasses import replace
from typing import Any

from sklearn.base import clone

from ._base import Capabilities, Model, Trainer
from ._linear import LinearModel
from ._network._trainer import NetworkModel, NetworkTrainer
from ._objectives import Task


class PairModel(Model):
    """A linear model or a network, applied to both items of each pair."""

    def __init__(self, scorer: Any) -> None:
        self.scorer = scorer

    @property
    def _can(self) -> Capabilities:
        can: Capabilities = self.scorer._can
        return can

    def _trainer(self, task: Task) -> Trainer[Any]:
        if not self._can.linear:
            return _PairNetworkTrainer(self.scorer, task)
        if len(task.X.shape) > 2:
            raise ValueError(
                f"The items have shape {task.X.shape[1:]}, but this model needs vectors. "
                "Flatten them, or use a network: estimator=MLPModel() or TorchModel."
            )
        # The difference of two linear scores is the score of the items' difference,
        # and the intercept cancels.
        linear: LinearModel = clone(self.scorer).set_params(fit_intercept=False)
        return linear._trainer(replace(task, X=task.X.differences()))


class _PairNetworkTrainer(NetworkTrainer):
    """Its batches hold both items of each pair, whose scores the loader subtracts."""

    def __init__(self, model: NetworkModel, task: Task) -> None:
        # The features are scaled as those of items.
        items = replace(task, X=task.X.items, weight=task.weight.repeat(2))
        super().__init__(model, items)
        self._task = task
