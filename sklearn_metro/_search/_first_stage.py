"""The classifier of a deferral system: its fit, its answers, and its confidence."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logit, softmax
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from .._inputs.classes import class_target
from .._inputs.experts import Codes, answer_codes
from .._inputs.folds import Fold, Rows
from .._inputs.labels import check_known_labels
from .._inputs.nested import is_frozen
from .._tensors import CPU, to_numpy
from ..losses._comp_sum import CompSum
from ..models._base import Blend, Model
from ..models._objectives import RowObjective, Task
from ..models._resolve import blend_scores
from ._cross_fit import CrossFit, CrossFitter

# With more classes, their probabilities would outnumber the confidence proper.
_MOST_CLASSES = 100
_LEAST_RISK = 1e-6


class Opinion(NamedTuple):
    """For each row, the classifier's answer and its probabilities."""

    answers: Codes
    probabilities: NDArray[np.float64]

    def confidence(self, error_cost: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the columns from which a router can tell when the answer is poor.

        They are the expected cost of the answer as a share of the largest (with equal
        costs, the chance of an error), its log-odds, the answer's lead over the next
        class, and each class's probability.
        """
        regret = error_cost - error_cost.diagonal()[:, None]
        risk = (self.probabilities * regret.T[self.answers]).sum(1) / (
            regret.max() or 1
        )
        chosen = self.answers[:, None] == np.arange(len(error_cost))
        lead = self.probabilities[chosen] - (self.probabilities * ~chosen).max(axis=1)
        columns = [risk, logit(risk.clip(_LEAST_RISK, 1 - _LEAST_RISK)), lead]
        if len(error_cost) <= _MOST_CLASSES:
            columns.append(self.probabilities)
        return np.column_stack(columns)


class FirstStage(NamedTuple):
    """Fitted models whose mean scores the classes.

    With ``error_cost``, models that have probabilities answer with the class of least
    expected cost. Otherwise a classifier's own ``predict`` counts, threshold and all.
    """

    members: list[Any]
    classes: NDArray[Any]
    error_cost: NDArray[np.float64] | None

    def opinion(self, X: Any, device: torch.device) -> Opinion:
        """Return the answers and probabilities for checked rows."""
        return self._read(mean_scores(self.members, X, len(self.classes), device), X)

    def _read(self, scores: NDArray[np.float64], X: Any) -> Opinion:
        probabilities, member = softmax(scores, axis=1), self.members[0]
        is_ours = isinstance(member, Model)
        if self.error_cost is not None and (
            is_ours or hasattr(member, "predict_proba")
        ):
            answers = (probabilities @ self.error_cost).argmin(axis=1)
        elif is_ours:
            answers = scores.argmax(axis=1)
        else:
            known = self.classes if is_frozen(member) else np.arange(len(self.classes))
            answers = answer_codes(np.ravel(member.predict(X)), known, "estimator")
        return Opinion(answers, probabilities)


def encode_classes(
    estimator: Any, labels: NDArray[Any], weight: NDArray[np.float64]
) -> tuple[NDArray[Any], Codes]:
    """Return the sorted classes and each row's index; a frozen model may know more."""
    classes, truth, _ = class_target(labels, weight, len(labels))
    if not is_frozen(estimator):
        return classes, truth
    check_is_fitted(estimator)
    classes = np.sort(estimator.classes_)
    return classes, answer_codes(check_known_labels(labels, classes), classes, "y")


def mean_scores(
    members: list[Any], X: Any, n_outputs: int, device: torch.device
) -> NDArray[np.float64]:
    """Return the mean of the scores that fitted models give to checked rows."""
    return blend_scores(Blend.mean(members, n_outputs), X, "classes", device)


def final_members(model: Model, fitter: CrossFitter, fit: CrossFit) -> list[Any]:
    """Return one model fitted on all rows, or a network's fold models to average."""
    if fitter.trainer.batched or "loss" in model._lacks:
        fit = fit._replace(states=[fitter.refit(fit)])
    fitter.trainer.warn_if_unconverged(fit.states)
    return fitter.trainer.export(fit.mean()).members


def fit_first_stage(
    model: Model,
    task: Task,
    given: FirstStage,
    truth: Codes,
    folds: Sequence[Fold],
    seed: int,
) -> tuple[FirstStage, Rows, Opinion]:
    """Return the fitted stage, and some rows with the opinion of models blind to them.

    On its own training rows a classifier looks too good, and a router that learnt from
    those would hardly ever defer.
    """
    if "training" in model._lacks:
        rows = np.flatnonzero(task.weight)
        return given, rows, given.opinion(_safe_indexing(task.X, rows), CPU)
    n_classes = len(given.classes)
    fitter = CrossFitter(model, task, folds, seed)
    one_hot = truth[:, None] == np.arange(n_classes)
    fit = fitter.tune_penalty(RowObjective(CompSum(), one_hot, n_classes))

    scores = to_numpy(fit.held_out()).astype(np.float64)
    parts = np.split(scores, np.cumsum([len(fold.test) for fold in folds])[:-1])
    opinions = []
    for fold, state, part in zip(folds, fit.states, parts, strict=True):
        members = fitter.trainer.export(fit._replace(states=[state]).mean()).members
        stage = given._replace(members=members)
        opinions.append(stage._read(part, _safe_indexing(task.X, fold.test)))
    # A row that several folds hold out counts once.
    rows, first = np.unique(fitter.held_out_rows, return_index=True)
    opinion = Opinion(*(np.concatenate(p)[first] for p in zip(*opinions, strict=True)))
    return given._replace(members=final_members(model, fitter, fit)), rows, opinion
