"""A Pipeline that ends in a model of this library, or in a skorch net."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import InputTags
from torch import Tensor

from .._compat import safe_indexing
from .._inputs.features import check_raw_features, dense
from .._inputs.folds import Fold
from .._inputs.module_inputs import ModuleInputs
from .._inputs.nested import transform, unwrap
from .._inputs.weights import as_row_counts
from ._base import Blend, Capabilities, Job, Model, Trainer
from ._network._trainer import NetworkTrainer
from ._objectives import Task
from ._values import trainer_of
from ._wrapped._clones import seeded_copy
from ._wrapped._keywords import resamples, weight_routes

_KEPT = ("training", "costs", "custom_loss", "probabilities", "early_stopping")


class PipelineModel(Model):
    """Transformers, which are fitted anew on each fold, and the ``model`` after them."""

    def __init__(self, pipeline: Pipeline, model: Model) -> None:
        self.pipeline, self.model = pipeline, model

    @property
    def _can(self) -> Capabilities:
        return Capabilities(**{name: getattr(self.model._can, name) for name in _KEPT})

    def _why_not(self, capability: str) -> str:
        return "the model is inside a Pipeline, which must stand outside this estimator"

    def _check_features(self, owner: BaseEstimator, X: Any, *, reset: bool) -> Any:
        return check_raw_features(owner, X, reset=reset)

    def _check_task(self, *, weighted: bool, device: torch.device | None) -> None:
        if resamples(self.pipeline):
            raise ValueError(
                f"A Pipeline that ends in {self.model._name} cannot resample its rows. "
                "Leave that step out: the metric's costs do its work."
            )
        self.model._check_task(weighted=weighted, device=device)

    def _input_tags(self) -> InputTags:
        return InputTags(sparse=True, allow_nan=True, string=True)

    def _trainer(self, task: Task) -> "PipelineTrainer":
        return PipelineTrainer(self, task)


def pipeline_scores(
    fitted: Pipeline, X: Any, device: torch.device
) -> NDArray[np.float64]:
    """Return the scores of a fitted Pipeline that ends in one of our models."""
    steps, model = unwrap(fitted)
    X = model._check_features(copy(model), transform(steps, X), reset=True)
    return np.asarray(model._scores(X, device))


def _ending_in(pipeline: Pipeline, model: Any) -> Pipeline:
    """Return a Pipeline that shares the steps of another, except the very last."""
    *earlier, (name, last) = pipeline.steps
    last = _ending_in(last, model) if isinstance(last, Pipeline) else model
    changed = copy(pipeline)
    changed.steps = [*earlier, (name, last)]
    return changed


def _joined(parts: list[Any]) -> Any:
    if isinstance(parts[0], ModuleInputs):
        return ModuleInputs.joined(parts)
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, "csr")
    return np.concatenate(parts)


class _Prepared(NamedTuple):
    """The transformers of one fold, and a trainer of the rows as they put them out."""

    steps: Pipeline
    trainer: Trainer[Any]


class _State(NamedTuple):
    """The model's own state on one fold, and the objectives that led to it."""

    held_out: Tensor
    inner: Any
    prepared: _Prepared
    objectives: tuple[Any, ...]


class PipelineTrainer(Trainer[_State]):
    """Gives each fold its own transformers, and its own trainer of the model."""

    def __init__(self, model: PipelineModel, task: Task) -> None:
        self._model, self._task = model, task
        self._prepared: dict[tuple[bytes, bytes], _Prepared] = {}

    @property
    def penalties(self) -> Sequence[float | None]:  # type: ignore[override]
        """Those of the model on all rows; only their scale depends on the rows."""
        if self._model.model._can.early_stopping:
            return (None,)
        return self._prepare(Fold.whole(self._task.weight), 0).trainer.penalties

    def _prepare(self, fold: Fold, seed: int) -> _Prepared:
        key, task = (fold.train.tobytes(), fold.test.tobytes()), self._task
        if key in self._prepared:
            return self._prepared[key]
        steps = seeded_copy(_ending_in(self._model.pipeline, "passthrough"), seed)
        weight = as_row_counts(task.weight)[fold.train]
        keys = weight_routes(steps)[1] if task.weighted else []
        X, y = safe_indexing(task.X, fold.train), task.y[fold.train]
        # The keywords name their steps, which routing would refuse.
        with config_context(enable_metadata_routing=False):
            parts = [steps.fit_transform(X, dense(y), **dict.fromkeys(keys, weight))]
        if len(fold.test):
            parts.append(transform(unwrap(steps)[0], safe_indexing(task.X, fold.test)))
        model = self._model.model
        parts = [model._check_features(copy(model), part, reset=True) for part in parts]
        X = _joined(parts)
        # Each row keeps its place. One that the fold does not use has no weight.
        rows, position = np.concatenate(fold), np.zeros(len(task.weight), np.intp)
        position[rows] = np.arange(len(rows))
        weight = task.weight * np.isin(np.arange(len(position)), rows)
        trainer = trainer_of(model, replace(task, X=X[position], weight=weight))
        return self._prepared.setdefault(key, _Prepared(steps, trainer))

    def fit(self, jobs: Sequence[Job]) -> list[_State]:
        """Run the jobs, one after another."""
        first = self._prepare(jobs[0].fold, jobs[0].seed).trainer
        if isinstance(first, NetworkTrainer):
            first.expect(len(jobs) - 1)
        return [self._fit(job) for job in jobs]

    def _fit(self, job: Job) -> _State:
        prepared, start = self._prepare(job.fold, job.seed), job.start
        earlier, inner = (start.objectives, start.inner) if start else ((), None)
        is_new = start is not None and start.prepared is not prepared
        # Other transformers give other features, so a refit goes the whole way again. A
        # network's trainer does that by itself.
        if is_new and not self._model.model._can.early_stopping:
            inner = None
            for objective in earlier:
                (inner,) = prepared.trainer.fit(
                    [job._replace(objective=objective, start=inner)]
                )
        (inner,) = prepared.trainer.fit([job._replace(start=inner)])
        return _State(inner.held_out, inner, prepared, (*earlier, job.objective))

    def refit_start(self, states: Sequence[_State], sizes: Sequence[float]) -> int:
        """Return the fold that the model would choose."""
        return states[0].prepared.trainer.refit_start([s.inner for s in states], sizes)

    def export(self, blend: Blend) -> Blend:
        """Return fitted Pipelines; the linear models of one fold become one."""
        members, weights = [], []
        for prepared in {id(s.prepared): s.prepared for s in blend.members}.values():
            own = [i for i, s in enumerate(blend.members) if s.prepared is prepared]
            total = np.abs(blend.weights[own]).sum() or 1.0
            states = [blend.members[i].inner for i in own]
            part = prepared.trainer.export(
                Blend(states, blend.weights[own] / total, np.zeros_like(blend.offset))
            )
            members += [_ending_in(prepared.steps, model) for model in part.members]
            weights += list(total * part.weights)
        return Blend(members, np.array(weights), blend.offset)

    def warn_if_unconverged(self, states: Sequence[_State]) -> None:
        """Warn as the model does."""
        states[0].prepared.trainer.warn_if_unconverged([s.inner for s in states])
