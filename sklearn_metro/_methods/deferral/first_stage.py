"""The classifier of a deferral system: its fit, its answers, and its confidence."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logit, softmax
from sklearn.utils.validation import check_is_fitted

from ..._compat import safe_indexing
from ..._fitting.class_calibration import calibrate_classes
from ..._fitting.cross_fit import CrossFitter
from ..._fitting.out_of_fold import export
from ..._fitting.path import tune_penalty
from ..._inputs.classes import class_target
from ..._inputs.experts import Codes, answer_codes
from ..._inputs.folds import Rows
from ..._inputs.labels import check_known_labels
from ..._inputs.nested import is_frozen
from ..._inputs.row_costs import RowCosts
from ..._tensors import CPU, to_numpy
from ...losses._comp_sum import CompSum
from ...models._base import Blend
from ...models._blends import blend_scores, is_ours
from ...models._class_calibration import ClassCalibration
from ...models._objectives import RowObjective

# With more classes, their probabilities would outnumber the confidence proper.
_MOST_CLASSES = 100
_LEAST_RISK = 1e-6
_LEAST_PROBABILITY = 1e-30


class Prediction(NamedTuple):
    """For each row, the classifier's answer and its probabilities."""

    answers: Codes
    probabilities: NDArray[np.float64]

    def of_rows(self, rows: Rows | slice) -> "Prediction":
        """Return the prediction for some of the rows."""
        return Prediction(self.answers[rows], self.probabilities[rows])

    def at_costs(
        self, row_costs: RowCosts | None, calibration: ClassCalibration
    ) -> "Prediction":
        """Answer anew, if each row says what each of two errors costs."""
        if row_costs is None or row_costs.wrong.shape[1] == 1:
            return self
        at_stake = calibrated(calibration, self.probabilities) * row_costs.wrong
        return self._replace(answers=at_stake.argmax(axis=1))

    def confidence(
        self, regret: NDArray[np.float64], row_costs: RowCosts | None = None
    ) -> NDArray[np.float64]:
        """Return the columns from which a router can tell when the answer is poor.

        They are the expected cost of the answer as a share of the largest (with equal
        costs, the chance of an error), its log-odds, the answer's lead over the next
        class, and each class's probability.
        """
        at_stake = self.probabilities
        if row_costs is not None:
            at_stake = at_stake * row_costs.relative().wrong
        risk = (at_stake * regret.T[self.answers]).sum(1) / (regret.max() or 1)
        chosen = self.answers[:, None] == np.arange(len(regret))
        lead = self.probabilities[chosen] - (self.probabilities * ~chosen).max(axis=1)
        columns = [risk, logit(risk.clip(_LEAST_RISK, 1 - _LEAST_RISK)), lead]
        if len(regret) <= _MOST_CLASSES:
            columns.append(at_stake)
        return np.column_stack(columns)


def calibrate(
    probabilities: NDArray[np.float64], truth: Codes, counts: NDArray[np.float64]
) -> ClassCalibration:
    """Learn how far the classifier's held-out probabilities can be taken at their word."""
    return calibrate_classes(np.log(probabilities + _LEAST_PROBABILITY), truth, counts)


def calibrated(
    calibration: ClassCalibration, probabilities: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return the classifier's probabilities after calibration; none of them is zero."""
    logits = calibration.logits(np.log(probabilities + _LEAST_PROBABILITY))
    return np.asarray(softmax(logits, axis=1) + _LEAST_PROBABILITY)


class FirstStage(NamedTuple):
    """Fitted models whose mean scores the classes.

    With ``error_cost``, models that have probabilities answer with the class of least
    expected cost. Otherwise a classifier's own ``predict`` counts, threshold and all.
    """

    members: list[Any]
    classes: NDArray[Any]
    error_cost: NDArray[np.float64] | None

    def predict(self, X: Any, device: torch.device) -> Prediction:
        """Return the answers and probabilities for checked rows."""
        return self._read(mean_scores(self.members, X, len(self.classes), device), X)

    def _read(self, scores: NDArray[np.float64], X: Any) -> Prediction:
        probabilities, member = softmax(scores, axis=1), self.members[0]
        if self.error_cost is not None and (
            is_ours(member) or hasattr(member, "predict_proba")
        ):
            answers = (probabilities @ self.error_cost).argmin(axis=1)
        elif is_ours(member):
            answers = scores.argmax(axis=1)
        else:
            known = self.classes if is_frozen(member) else np.arange(len(self.classes))
            answers = answer_codes(np.ravel(member.predict(X)), known, "estimator")
        return Prediction(answers, probabilities)


def encode_classes(
    estimator: Any, labels: NDArray[Any], weight: NDArray[np.float64]
) -> tuple[NDArray[Any], Codes]:
    """Return the sorted classes and each row's index; a frozen model may know more."""
    classes, truth, _ = class_target(labels, weight)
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


def fit_first_stage(
    fitter: CrossFitter, given: FirstStage, truth: Codes
) -> tuple[FirstStage, Rows, Prediction]:
    """Return the fitted stage, and some rows with the prediction of models blind to them.

    On its own training rows a classifier looks too good, and a router that learnt from
    those would hardly ever defer.
    """
    X, n_classes = fitter.task.X, len(given.classes)
    if not fitter.can.training:
        rows, mean = (
            np.flatnonzero(fitter.task.weight),
            Blend.mean(given.members, n_classes),
        )
        given = given._replace(members=fitter.trainer.export(mean).members)
        return given, rows, given.predict(safe_indexing(X, rows), CPU)
    one_hot = truth[:, None] == np.arange(n_classes)
    fit = tune_penalty(fitter, RowObjective(CompSum(), one_hot, n_classes))
    by_fold = []
    for i, fold in enumerate(fitter.folds):
        stage = given._replace(members=fit.fold(i).fold_mean().members)
        scores = to_numpy(fit.fold(i).scores()).astype(np.float64)
        by_fold.append(stage._read(scores, safe_indexing(X, fold.test)))
    # A row that several folds hold out counts once.
    rows, first = np.unique(fitter.held_out_rows, return_index=True)
    held_out = Prediction(
        *(np.concatenate(p)[first] for p in zip(*by_fold, strict=True))
    )
    return given._replace(members=export(fit).members), rows, held_out
