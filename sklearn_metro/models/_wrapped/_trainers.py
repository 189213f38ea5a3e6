"""Fit clones of a scikit-learn classifier, or read a frozen one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from joblib import cpu_count, effective_n_jobs
from numpy.typing import NDArray
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from torch import Tensor

from ..._compat import safe_indexing
from ..._inputs.features import dense
from ..._inputs.folds import Rows
from ..._parallel import run_all
from ..._tensors import to_tensor
from .._base import Blend, Job, Trainer
from .._objectives import (
    MarginObjective,
    RowObjective,
    Task,
    constant_scores,
    is_constant,
)
from ._adapter import adapted, gives_raw_scores
from ._clones import names_classes
from ._fit import TrainingSet, fit_clone
from ._keywords import resamples
from ._scores import classifier_scores

# So many rows show whether a classifier's probabilities are what they claim to be.
_ROWS_TO_PROBE = 200


def _is_multilabel(classifier: Any) -> bool:
    if isinstance(classifier, Pipeline):
        return _is_multilabel(classifier[-1]) and not resamples(classifier)
    tags = get_tags(classifier)
    declared = tags.classifier_tags is not None and tags.classifier_tags.multi_label
    # One-vs-rest takes a label matrix without saying so in its tags.
    return (
        declared
        or tags.target_tags.multi_output
        or isinstance(classifier, OneVsRestClassifier)
    )


class Fitted(NamedTuple):
    """A fitted classifier, or one for each label, with its held-out scores."""

    classifier: Any
    held_out: Tensor


class _ClassifierTrainer(Trainer[Fitted]):
    """Reads the scores of fitted classifiers."""

    def __init__(self, classifier: Any, task: Task) -> None:
        self._classifier, self._task = classifier, task
        self._is_raw: bool | None = None
        classes = task.classes if task.outputs == "binary" else None
        #: -1 if the positive class is the one that a classifier scores low.
        self._sign = -1.0 if classes is not None and classes[1] < classes[0] else 1.0

    def _readable(self, fitted: Any, *, multilabel: bool = False) -> Any:
        """Return a fitted classifier, in an adapter if it needs one; or a constant."""
        if not hasattr(fitted, "get_params"):
            return fitted
        # For two classes any rising score will do.
        if self._is_raw is None and self._task.outputs != "binary":
            rows = np.flatnonzero(self._task.weight)
            probe = safe_indexing(
                self._task.X, rows[:: len(rows) // _ROWS_TO_PROBE + 1]
            )
            self._is_raw = gives_raw_scores(fitted, probe)
        return adapted(fitted, raw=bool(self._is_raw), multilabel=multilabel)

    def _scored(self, fitted: Any, job: Job) -> Fitted:
        """Return a fitted classifier with its scores on the job's held-out rows."""
        task, n_outputs = self._task, job.objective.n_outputs
        scores = np.empty((0, n_outputs))
        if len(job.fold.test):
            X = safe_indexing(task.X, job.fold.test)
            scores = classifier_scores(fitted, X, task.outputs, n_outputs)
        return Fitted(fitted, to_tensor(self._sign * scores))


class WrappedTrainer(_ClassifierTrainer):
    """Fits clones of the classifier.

    Labels get one clone each, unless there are no costs and the classifier is multi-label
    by itself. Labels that stand for classes share one clone if its parameters name them.
    """

    def __init__(self, classifier: Any, task: Task) -> None:
        super().__init__(classifier, task)
        self._of_classes = task.outputs == "labels" and task.classes is not None
        self._of_classes &= names_classes(classifier)
        self._native = self._of_classes or (
            task.n_labels > 1 and _is_multilabel(classifier)
        )
        self.label_block = None if self._native else 256

    def fit(self, jobs: Sequence[Job]) -> list[Fitted]:
        """Fit the clones; the loss is the classifier's own."""
        task, n_workers = self._task, effective_n_jobs(self._task.n_jobs)
        n_threads = max(cpu_count() // n_workers, 1) if n_workers > 1 else None
        data = replace(task, labels=None, monitor=None)
        fit = partial(fit_clone, self._classifier, data, n_threads)
        calls = ((each, job.seed) for job in jobs for each in self._training_sets(job))
        fits, states = iter(run_all(fit, calls, task.n_jobs)), []
        for job in jobs:
            if self._by_label(job):
                n_outputs = job.objective.n_outputs
                fitted = [self._readable(next(fits)) for _ in range(n_outputs)]
            else:
                multilabel = task.outputs == "labels" and not self._of_classes
                fitted = self._readable(next(fits), multilabel=multilabel)
            states.append(self._scored(fitted, job))
        return states

    def _by_label(self, job: Any) -> bool:
        if self._task.outputs != "labels":
            return False
        weights = job.objective.weights
        return not (self._native and (weights[:, 1] == weights[:, 2]).all())

    def _training_sets(self, job: Any) -> Iterator[Any]:
        """Yield what each of a job's clones learns from, or constants in their place."""
        objective, rows, task = job.objective, job.fold.train, self._task
        if isinstance(objective, RowObjective):
            yield self._class_set(objective.targets, objective.n_outputs, rows)
        elif self._of_classes:
            yield self._class_set(task.labels.tocsr(), task.n_labels, rows)
        elif task.outputs == "labels" and not self._by_label(job):
            labels = task.label_columns(objective.columns)[rows]
            yield TrainingSet(rows, dense(labels).astype(int), None, None)
        else:
            yield from self._label_sets(objective, rows)

    def _label_sets(self, objective: MarginObjective, rows: Rows) -> Iterator[Any]:
        task = self._task
        priors = objective.priors(task, rows)
        constants = constant_scores(priors, task.weight[rows].sum())
        classes = self._sorted_classes() if task.outputs == "binary" else None
        for j, (_, fp, fn, _) in enumerate(objective.class_weights(priors)):
            if is_constant(priors[j]):
                yield float(constants[j])
                continue
            y = dense(task.label_columns(objective.columns[j : j + 1]))[rows, 0]
            costs = None if fp == fn else np.where(y, fn, fp)
            codes = (y if self._sign > 0 else ~y).astype(int)
            yield TrainingSet(
                rows, codes, costs, classes, keeps_labels=classes is not None
            )

    def _class_set(self, targets: Any, n_classes: int, rows: Rows) -> Any:
        """Repeat each row once for each class that has weight in it."""
        weights = dense(targets[rows])[:, :n_classes]
        index, y = np.nonzero(weights)
        if len(set(y.tolist())) < 2:
            return np.where(weights.any(axis=0), 0.0, -20.0).tolist()
        costs = weights[index, y].astype(np.float64)
        costs /= np.average(weights.sum(axis=1), weights=self._task.weight[rows])
        uneven = None if np.ptp(costs) == 0 else costs
        return TrainingSet(rows[index], y, uneven, self._sorted_classes())

    def _sorted_classes(self) -> NDArray[Any] | None:
        return None if self._task.classes is None else np.sort(self._task.classes)

    def export(self, blend: Blend) -> Blend:
        """Return the fitted clones."""
        members = [state.classifier for state in blend.members]
        return Blend(members, self._sign * blend.weights, blend.offset)

    def join(self, blocks: Sequence[Blend]) -> Blend:
        """Put each fold's classifiers for all the labels in one list."""
        if len(blocks) == 1:
            return blocks[0]
        folds = zip(*(block.members for block in blocks), strict=True)
        members = [[part for block in fold for part in block] for fold in folds]
        return Blend(
            members, blocks[0].weights, np.concatenate([b.offset for b in blocks])
        )


class FrozenTrainer(_ClassifierTrainer):
    """Fits nothing: every job gets the one fitted classifier, or the scores in X."""

    def __init__(self, classifier: Any, task: Task) -> None:
        super().__init__(classifier, task)
        multilabel = task.outputs == "labels" and task.classes is None
        self._classifier = self._readable(classifier, multilabel=multilabel)

    def fit(self, jobs: Sequence[Job]) -> list[Fitted]:
        """Return the classifier, once for each job."""
        return [self._scored(self._classifier, job) for job in jobs]

    def export(self, blend: Blend) -> Blend:
        """Return the classifier once."""
        weight = self._sign * blend.weights.sum(axis=0, keepdims=True)
        return Blend([self._classifier], weight, blend.offset)
