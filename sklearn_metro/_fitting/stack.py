"""Train an ``AutoModel``: cross-fit each family, and combine their held-out scores."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .._inputs.features import dense
from .._inputs.memory import USE_TREE, check_memory
from .._inputs.weights import as_row_counts, counts_of_rows
from .._saving import to_state
from .._tensors import to_numpy, to_tensor
from ..models import AutoModel
from ..models._auto._families import choose_families
from ..models._auto._family import codes_of
from ..models._auto._model import Stack
from ..models._auto._table import TableEncoder, Views
from ..models._base import Blend, Job, Trainer
from ..models._objectives import MarginObjective, Objective, Task
from ..models._wrapped._clones import unfitted_copy
from . import progress
from .cross_fit import CrossFit, CrossFitter
from .labels import fit_plain_labels
from .path import tune_penalty
from .stack_weights import Weighing, weigh_classes, weigh_labels


@dataclass(frozen=True, eq=False)
class _Stacked:
    """The cross-fit and the view of each family that is kept, and what joins them."""

    encoder: TableEncoder
    fits: dict[str, tuple[str, CrossFit]]
    weighing: Weighing
    history: dict[str, NDArray[Any]]
    task: Task


class _State(NamedTuple):
    """One fold of a stack, by its position; None stands for the refit on all rows."""

    held_out: Tensor
    stacked: _Stacked
    fold: int | None


class StackTrainer(Trainer[_State]):
    """Takes the jobs of one call for the folds of one plain objective."""

    def __init__(self, model: Any, task: Task) -> None:
        self._model, self._task = model, task

    def fit(self, jobs: Sequence[Job]) -> list[_State]:
        """Cross-fit the families and weigh them. A refit is left until it is exported."""
        objective, seed, start = jobs[0].objective, jobs[0].seed, jobs[0].start
        if not len(jobs[0].fold.test):
            return [_State(start.held_out[:0], start.stacked, None)]
        task, folds = self._task, [job.fold for job in jobs]
        encoder = TableEncoder(task.X, task.weight)
        members = choose_families(
            self._model.families, encoder, task, objective.n_outputs
        )
        rows = np.concatenate([fold.test for fold in folds])
        check_memory(
            (8 * len(members) + 32) * len(rows) * objective.n_outputs,
            f"Stacking {objective.n_outputs:,} outputs on {len(rows):,} held-out rows",
            "Hold out fewer rows, as with cv=0.1, or use the linear model."
            + f" {USE_TREE}" * (task.outputs == "labels"),
        )

        views, fits, seconds = Views(encoder, task.X), {}, []
        for name, (model, view) in members.items():
            with progress.step(name):
                began = time.perf_counter()
                own = replace(task, X=getattr(views, view), monitor=None)
                fitter = CrossFitter(model, own, folds, seed, refit=True)
                fits[name] = view, _fit_plain(fitter, objective)
                seconds.append(time.perf_counter() - began)
        scores = [to_numpy(fit.scores()) for _, fit in fits.values()]
        weighing, values = self._weigh(scores, objective, rows, seed)
        kept = np.flatnonzero(weighing.shares)
        history = {
            "family": np.array(list(members)),
            "log_loss": weighing.log_losses,
            "score": np.array(values),
            "weight": weighing.shares,
            "seconds": np.array(seconds),
        }
        fits = {name: fits[name] for name in history["family"][kept].tolist()}
        stacked = _Stacked(encoder, fits, weighing, history, task)
        held_out = to_tensor(weighing.combination([scores[i] for i in kept]))
        parts = held_out.split([len(fold.test) for fold in folds])
        return [_State(part, stacked, i) for i, part in enumerate(parts)]

    def _weigh(
        self, scores: list[NDArray[Any]], objective: Objective, rows: Any, seed: int
    ) -> tuple[Weighing, list[float]]:
        """Return the combination, and the metric that each family reaches alone."""
        task = self._task
        counts = counts_of_rows(as_row_counts(task.weight), rows)
        truth = dense(objective.by_row(task, rows).targets[rows])
        if task.outputs == "labels":
            weighing = weigh_labels(scores, truth, counts, task.priors, seed)
        else:
            weighing = weigh_classes(scores, codes_of(truth), counts)
        monitor = task.monitor or (lambda scores, rows: math.nan)
        return weighing, [monitor(to_tensor(own), rows) for own in scores]

    def history(self, state: _State) -> dict[str, NDArray[Any]]:
        """Return a row for each family."""
        return state.stacked.history

    def export(self, blend: Blend) -> Blend:
        """Return an ``AutoModel`` for each stack, which holds the means of its folds."""
        members, weights = [], []
        for stacked in dict.fromkeys(state.stacked for state in blend.members):
            is_own = [state.stacked is stacked for state in blend.members]
            folds = {state.fold for state in blend.members if state.stacked is stacked}
            members.append(self._fitted(stacked, folds))
            weights.append(blend.weights[is_own].sum())
        return Blend(members, np.array(weights), blend.offset)

    def _fitted(self, stacked: _Stacked, folds: set[Any]) -> AutoModel:
        fitted, families = AutoModel(unfitted_copy(self._model.families)), []
        for _, fit in stacked.fits.values():
            states = (
                fit.final_states
                if None in folds
                else [fit.states[i] for i in sorted(folds)]
            )
            mean = Blend.mean(states, fit.objective.n_outputs)
            families.append(fit.fitter.trainer.export(mean))
        views, task = [view for view, _ in stacked.fits.values()], stacked.task
        combination = to_state(stacked.weighing.combination)
        stack = Stack(stacked.encoder, families, views, combination, task.outputs)
        fitted._stack_ = to_state(stack)
        fitted.history_, fitted.n_features_in_ = stacked.history, task.X.shape[1]
        return fitted

    def warn_if_unconverged(self, states: Sequence[_State]) -> None:
        """Warn as the families that are kept do."""
        for _, fit in states[0].stacked.fits.values():
            fit.fitter.trainer.warn_if_unconverged(fit.states)


def _fit_plain(fitter: CrossFitter, objective: Objective) -> CrossFit:
    if isinstance(objective, MarginObjective):
        return fit_plain_labels(fitter)
    return tune_penalty(fitter, objective)


class StackFitter(CrossFitter):
    """The cross-fitter of a model that ``stacks`` others."""

    @cached_property
    def trainer(self) -> Trainer[Any]:
        """The stack's trainer."""
        return StackTrainer(self.model, self.task)
