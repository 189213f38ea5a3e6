"""Fit clones of a scikit-learn classifier, or read a frozen one."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.feature_selection import RFE
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter
from torch import Tensor

from ..._compat import BaseSearchCV, safe_indexing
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
from ._scores import classifier_scores


def weight_routes(estimator: Any) -> tuple[str | None, list[str]]:
    """Return the keywords of ``fit`` that weigh the classifier, and the steps before.

    Having ``**fit_params`` is not enough: skorch, for one, drops the weights unnoticed.
    """
    if isinstance(estimator, BaseSearchCV | RFE):
        return weight_routes(estimator.estimator)
    if isinstance(estimator, VotingClassifier | StackingClassifier):
        parts = [part for _, part in estimator.estimators if part != "drop"]
        if getattr(estimator, "final_estimator", None) is not None:
            parts.append(estimator.final_estimator)
        direct = all(weight_routes(part)[0] == "sample_weight" for part in parts)
        return "sample_weight" if direct else None, []
    if isinstance(estimator, Pipeline):
        *transformers, (name, final) = estimator.steps
        last, earlier = weight_routes(final)
        earlier = [f"{name}__{key}" for key in earlier]
        for step_name, step in transformers:
            keys = weight_routes(step)
            earlier += [f"{step_name}__{key}" for key in (keys[0], *keys[1]) if key]
        return last and f"{name}__{last}", earlier
    takes_weights = hasattr(estimator, "fit") and has_fit_parameter(
        estimator, "sample_weight"
    )
    return "sample_weight" if takes_weights else None, []


def _is_multilabel(classifier: Any) -> bool:
    if isinstance(classifier, Pipeline):
        return _is_multilabel(classifier[-1])
    tags = get_tags(classifier)
    declared = tags.classifier_tags is not None and tags.classifier_tags.multi_label
    # One-vs-rest takes a label matrix without saying so in its tags.
    return (
        declared
        or tags.target_tags.multi_output
        or isinstance(classifier, OneVsRestClassifier)
    )


def _orientation(task: Task) -> float:
    """Return -1 if the positive class is the one that a classifier scores low."""
    classes = task.classes
    is_first = (
        task.outputs == "binary" and classes is not None and classes[1] < classes[0]
    )
    return -1.0 if is_first else 1.0


class Fitted(NamedTuple):
    """A fitted classifier, or one for each label, with its held-out scores."""

    classifier: Any
    held_out: Tensor
    converged: bool = True  # If not, it gave its own warning.


def _scored(fitted: Any, task: Task, job: Job) -> Fitted:
    """Return a fitted classifier with its scores on the job's held-out rows."""
    n_outputs = job.objective.n_outputs
    scores = np.empty((0, n_outputs))
    if len(job.fold.test):
        X = safe_indexing(task.X, job.fold.test)
        scores = classifier_scores(fitted, X, task.outputs, n_outputs)
    return Fitted(fitted, to_tensor(_orientation(task) * scores))


class _TrainingSet(NamedTuple):
    """The rows of one fit, their labels, and their costs if those are not all equal."""

    rows: Rows
    y: NDArray[Any]
    costs: NDArray[np.float64] | None


class WrappedTrainer(Trainer[Fitted]):
    """Fits clones of the classifier.

    Two classes keep the user's labels, to which constraints, inner scorers and frozen
    parts refer; other targets become indices in sorted order. Labels get one clone each,
    unless there are no costs and the classifier is multi-label by itself.
    """

    def __init__(self, classifier: Any, task: Task) -> None:
        self._classifier, self._task = classifier, task
        self._native = task.n_labels > 1 and _is_multilabel(classifier)
        self._sign = _orientation(task)
        # XGBoost insists on the labels 0 and 1.
        parts = classifier, *classifier.get_params().values()
        self._keeps_labels = task.outputs == "binary" and not any(
            type(part).__module__.startswith("xgboost") for part in parts
        )
        self.label_block = None if self._native else 256

    def fit(self, jobs: Sequence[Job]) -> list[Fitted]:
        """Fit the clones; the loss is the classifier's own."""
        task = self._task
        calls = (
            (self._clone(job.seed), data, self._weights(data))
            for job in jobs
            for data in self._training_sets(job)
        )
        fits = iter(run_all(partial(_fit, task.X), calls, task.n_jobs))
        states = []
        for job in jobs:
            n_outputs = job.objective.n_outputs
            fitted = (
                [next(fits) for _ in range(n_outputs)]
                if self._by_label(job)
                else next(fits)
            )
            states.append(_scored(fitted, task, job))
        return states

    def _by_label(self, job: Any) -> bool:
        if self._task.outputs != "labels":
            return False
        weights = job.objective.weights
        return not (self._native and (weights[:, 1] == weights[:, 2]).all())

    def _training_sets(self, job: Any) -> Iterator[Any]:
        """Yield what each of a job's clones learns from, or constants in their place."""
        objective, rows = job.objective, job.fold.train
        if isinstance(objective, RowObjective):
            yield self._class_set(objective, rows)
        elif self._task.outputs == "labels" and not self._by_label(job):
            labels = self._task.label_columns(objective.columns)[rows]
            yield _TrainingSet(rows, dense(labels).astype(int), None)
        else:
            yield from self._label_sets(objective, rows)

    def _label_sets(self, objective: MarginObjective, rows: Rows) -> Iterator[Any]:
        task = self._task
        priors = objective.priors(task, rows)
        constants = constant_scores(priors, task.weight[rows].sum())
        for j, (_, fp, fn, _) in enumerate(objective.class_weights(priors)):
            if is_constant(priors[j]):
                yield float(constants[j])
                continue
            y = dense(task.label_columns(objective.columns[j : j + 1]))[rows, 0]
            costs = None if fp == fn else np.where(y, fn, fp)
            if self._keeps_labels and task.classes is not None:
                yield _TrainingSet(rows, task.classes[y.astype(int)], costs)
            else:
                yield _TrainingSet(
                    rows, (y if self._sign > 0 else ~y).astype(int), costs
                )

    def _class_set(self, objective: RowObjective, rows: Rows) -> Any:
        """Repeat each row once for each class that has weight in it."""
        weights = dense(objective.targets[rows])[:, : objective.n_outputs]
        index, y = np.nonzero(weights)
        if len(set(y.tolist())) < 2:
            return np.where(weights.any(axis=0), 0.0, -20.0).tolist()
        costs = weights[index, y].astype(np.float64)
        costs /= np.average(weights.sum(axis=1), weights=self._task.weight[rows])
        return _TrainingSet(rows[index], y, None if np.ptp(costs) == 0 else costs)

    def _clone(self, seed: int) -> Any:
        classifier = clone(self._classifier)
        classes = None if self._keeps_labels else self._task.classes
        for key, value in classifier.get_params().items():
            name = key.rpartition("__")[2]
            if name == "random_state" and value is None:
                classifier.set_params(**{key: seed})
            elif classes is None:
                continue
            elif name == "class_weight" and isinstance(value, dict):
                codes = _codes(classes, list(value), f"{key}={value}")
                recoded = dict(zip(codes, value.values(), strict=True))
                classifier.set_params(**{key: recoded})
            elif name == "pos_label" and value is not None:
                (code,) = _codes(classes, [value], f"{key}={value!r}")
                classifier.set_params(**{key: code})
        return classifier

    def _weights(self, data: Any) -> dict[str, NDArray[np.float64]]:
        """Return the keywords of ``fit``: costs for the classifier, not for a scaler."""
        task = self._task
        if not isinstance(data, _TrainingSet) or (
            data.costs is None and not task.weighted
        ):
            return {}
        last, earlier = weight_routes(self._classifier)
        if last is None:
            raise ValueError(
                f"{type(self._classifier).__name__} takes no sample_weight, so it cannot "
                "be trained with costs. Use a classifier that does."
            )
        weight = task.weight[data.rows]
        costs = weight if data.costs is None else weight * data.costs
        return {**dict.fromkeys(earlier if task.weighted else (), weight), last: costs}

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


def _codes(classes: NDArray[Any], labels: list[Any], setting: str) -> list[int]:
    """Return the positions of a parameter's labels among the sorted classes."""
    known = sorted(classes.tolist())
    if not set(labels) <= set(known):
        raise ValueError(
            f"{setting} names labels that are not among the classes {known}."
        )
    return [known.index(label) for label in labels]


def _fit(X: Any, classifier: Any, data: Any, weights: Any) -> Any:
    if not isinstance(data, _TrainingSet):
        return data
    # The keywords name their steps, which routing would refuse.
    with config_context(enable_metadata_routing=False):
        try:
            classifier.fit(safe_indexing(X, data.rows), data.y, **weights)
        except ValueError as error:
            if data.y.ndim == 2 and not np.ptp(data.y, axis=0).all():
                error.add_note(
                    "A rare label has one class in a training fold. Pass the binary "
                    "classifier itself as estimator; it is then fitted label by label."
                )
            raise
    return classifier


class FrozenTrainer(Trainer[Fitted]):
    """Fits nothing: every job gets the one fitted classifier, or the scores in X."""

    def __init__(self, classifier: Any, task: Task) -> None:
        self._classifier, self._task, self._sign = classifier, task, _orientation(task)

    def fit(self, jobs: Sequence[Job]) -> list[Fitted]:
        """Return the classifier, once for each job."""
        return [_scored(self._classifier, self._task, job) for job in jobs]

    def export(self, blend: Blend) -> Blend:
        """Return the classifier once."""
        weight = self._sign * blend.weights.sum(axis=0, keepdims=True)
        return Blend([self._classifier], weight, blend.offset)
