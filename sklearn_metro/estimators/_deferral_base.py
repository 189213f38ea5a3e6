"""What the two deferral estimators share: from the user's data to a log to learn from."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin

from .._caller import warn
from .._compat import Interval
from .._fitting.cross_fit import refit_if_cheap
from .._inputs.actions import Prices, check_error_cost, check_fees
from .._inputs.experts import Codes, answer_codes
from .._inputs.folds import Fold, Rows, hold_out_fewer
from .._inputs.labels import check_known_labels, check_labels
from .._inputs.weights import as_row_counts, check_length
from .._methods.deferral.experts import Experts, Opinions
from .._methods.deferral.first_stage import (
    FirstStage,
    calibrate,
    encode_classes,
    fit_first_stage,
)
from .._methods.deferral.log import Log, folds_within
from ..models._base import Model
from ..models._objectives import Task
from ._base import SHARED_CONSTRAINTS, ModelEstimator

DEFERRAL_CONSTRAINTS: dict[str, Any] = {
    **SHARED_CONSTRAINTS,
    "experts": ["array-like", None],
    "consultation_cost": [Interval(Real, 0, None, closed="left"), "array-like", dict],
    "error_cost": ["array-like", None],
}


class Training(NamedTuple):
    """The checked arguments of ``fit``; ``raw`` is X as model experts get it."""

    task: Task
    raw: Any
    experts: Experts
    opinions: Opinions
    prices: Prices
    folds: Sequence[Fold]


class DeferralEstimator(ClassifierMixin, ModelEstimator):
    """A classifier that has experts to ask."""

    experts: Any
    consultation_cost: Any
    error_cost: Any
    classes_: NDArray[Any]
    actions_: NDArray[np.str_]

    def _check_training(
        self,
        model: Model,
        X: Any,
        y: ArrayLike,
        sample_weight: Any,
        expert_predictions: Any,
        groups: Any,
        params: dict[str, Any],
        device: torch.device | None,
    ) -> Training:
        """Check the data and the prices, and assign ``classes_`` and ``actions_``."""
        labels = check_labels(y)
        experts = Experts.of(self.experts, X, expert_predictions)
        checked, raw = experts.features(self, model, X, reset=True)
        task = self._task(checked, sample_weight, device)
        params = model._fit_keywords(params)
        classes, truth = encode_classes(self.estimator, labels, task.weight)
        opinions = experts.recorded(X, expert_predictions, len(truth), classes)
        prices = Prices(
            check_error_cost(self.error_cost, classes),
            check_fees(self.consultation_cost, experts.names),
            getattr(self, "abstain_cost", None),
        )
        abstention = [] if prices.abstain_cost is None else ["abstain"]
        self.classes_ = classes
        self.actions_ = np.array(["model", *experts.names, *abstention])
        if len(self.actions_) == 1:
            warn(
                f"{type(self).__name__} has no experts, so it will never defer. Set "
                "experts, or pass expert_predictions to fit."
            )
        folds = self._folds(task, truth, groups)
        if isinstance(checked, np.ndarray):
            # The second stage copies the rows that it learns from.
            folds = hold_out_fewer(folds, checked[0].size, self._seed)
        task = replace(task, classes=classes, y=truth, params=params)
        return Training(task, raw, experts, opinions, prices, folds)

    def _fit_first_stage(
        self, model: Model, training: Training
    ) -> tuple[FirstStage, Rows, Log]:
        """Return the stage, the rows that it was tried on, and their log without features.

        Model experts are asked about those rows, which adds to ``training.opinions``.
        """
        task, raw, experts, opinions, prices, folds = training
        fitter = self._fitter(model, task, folds, refit=refit_if_cheap(model))
        error_cost = None if self.error_cost is None else prices.error_cost
        given = FirstStage([self.estimator], self.classes_, error_cost)
        stage, rows, prediction = fit_first_stage(fitter, given, task.y)
        self.estimators_ = stage.members
        truth, weight = task.y[rows], task.weight[rows]
        log = Log(
            truth,
            prediction,
            calibrate(prediction.probabilities, truth, as_row_counts(weight)),
            experts.complete(opinions, raw, rows, self.classes_),
            None,
            weight,
            folds_within(folds, rows, len(task.y), self._seed),
            experts.models,
        )
        return stage, rows, log

    def _check_truth(self, y: ArrayLike, sample_weight: Any, n_rows: int) -> Codes:
        """Return the positions among ``classes_`` of the labels that are scored."""
        labels = check_known_labels(y, self.classes_, sample_weight)
        truth = answer_codes(labels, self.classes_, "y")
        check_length("y", len(truth), n_rows)
        return truth
