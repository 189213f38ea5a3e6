"""What the values of X are to a model: token ids, or measurements that may have strays."""

from dataclasses import replace
from typing import Any

from sklearn.base import clone

from .._inputs.pairs import Pairs
from .._inputs.seeds import seeded_torch
from .._inputs.strays import without_strays
from ._base import Model, Trainer
from ._network._forward import reader_for
from ._network._trainer import NetworkModel
from ._objectives import Task


def reads_token_ids(model: Model, task: Task) -> bool:
    """Say whether X holds integers that a network looks up in an embedding."""
    if task.X.dtype.kind not in "iu" or not isinstance(model, NetworkModel):
        return False
    with seeded_torch(0):
        module = clone(model._net(task, 1)).initialize().module_
    return not reader_for(module, task.X).dtype.is_floating_point


def sound_task(model: Model, task: Task) -> Task:
    """Return the task; a model of ours gets measurements without their strays."""
    # Others' models and transformers get X as it is, and pairs have sound items.
    if (model._can.linear or model._can.input_gradients) and not isinstance(
        task.X, Pairs
    ):
        X = without_strays(task.X, task.weight)
        if X is not task.X and not reads_token_ids(model, task):
            return replace(task, X=X)
    return task


def trainer_of(model: Model, task: Task) -> Trainer[Any]:
    """Return the model's trainer for the sound task."""
    return model._trainer(sound_task(model, task))
