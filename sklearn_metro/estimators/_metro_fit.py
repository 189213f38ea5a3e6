"""How METROClassifier sets its search up, for two classes and for more."""

import warnings
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._inputs.classes import class_target
from .._inputs.folds import Fold, class_folds
from .._inputs.labels import binary_target, check_at_most_two
from .._inputs.memory import check_memory
from .._inputs.nested import fitted_attribute, is_frozen
from .._inputs.row_costs import check_row_costs
from .._search._class_judge import ClassJudge
from .._search._class_search import ClassSearch
from .._search._cross_fit import CrossFitter
from .._search._metro import MetroSearch
from .._search._row_costs import RowCostSearch
from .._search._search_base import Plan
from ..losses._multiclass import get_comp_sum
from ..metrics._classes import ClassMetric
from ..metrics._costs import CostMatrix, RowCostMetric
from ..metrics._names import AnyMetric
from ..metrics._operating import OperatingPoint
from ..models._base import Model
from ..models._objectives import Task
from ..models._resolve import require
from ._class_base import BlendClassifier
from ._level_base import LevelEstimator
from ._metro_result import (
    BinaryAttributes,
    class_attributes,
    warn_if_missed,
    warn_if_not_counts,
)

# The share of the rows on which a model that is not linear is certified.
_CERTIFYING_SHARE = 1 / 3


class Inputs(NamedTuple):
    """What ``fit`` has checked, and as ``given``, its arguments as they came."""

    model: Model
    metric: AnyMetric
    task: Task
    labels: NDArray[Any]
    classes: list[Any]
    groups: Any
    seed: int
    given: dict[str, Any]


class MetroFitting(BlendClassifier, LevelEstimator):
    """The steps of ``METROClassifier.fit`` that follow the checks of its arguments."""

    average: str
    form: str
    pos_label: Any
    average_: str
    pos_label_: Any

    def _fit(self, inputs: Inputs) -> None:
        self.average_ = self._average(inputs.metric, inputs.classes)
        self.pos_label_ = None
        if len(inputs.classes) > 2:
            self._fit_classes(inputs)
        else:
            self._fit_binary(inputs)

    def _average(self, metric: AnyMetric, classes: list[Any]) -> str:
        average = self.average
        if average == "binary":
            check_at_most_two(classes)
        if average in ("auto", "binary"):
            has_positive = len(classes) <= 2 and not isinstance(metric, CostMatrix)
            average = "binary" if has_positive else "macro"
        if average != "binary" and self.pos_label is not None:
            raise ValueError(
                f"pos_label has no meaning for a metric of all {len(classes)} classes. "
                "Leave it out, and give it to any scorer or display that needs it, or pass "
                "y == label for the class that matters."
            )
        return average

    def _folds(self, inputs: Inputs, codes: NDArray[Any]) -> list[Fold]:
        trains_to_certify = (
            isinstance(inputs.metric, OperatingPoint)
            and inputs.metric.confidence is not None
            and "training" not in inputs.model._lacks
        )
        # The mean of flexible fold models spreads its scores less than each of them, so a
        # threshold from their held-out scores would not hold for it.
        needs_one_model = trains_to_certify and not inputs.model._is_linear
        cv = (
            _CERTIFYING_SHARE
            if needs_one_model and isinstance(self._cv, Integral)
            else self._cv
        )
        X, weight = inputs.task.X, inputs.task.weight
        folds = class_folds(
            cv, X, codes, weight, groups=inputs.groups, seed=inputs.seed
        )
        if needs_one_model and len(folds) > 1:
            warnings.warn(
                f"The limit is certified for the models of {len(folds)} folds, but their "
                "mean predicts, and may miss it more often than confidence says. Pass a cv "
                "of one split, such as GroupShuffleSplit(n_splits=1).",
                stacklevel=2,
            )
        if trains_to_certify and any(np.isin(f.test, f.train).any() for f in folds):
            warnings.warn(
                "A fold holds out rows that it also trains on, so the limit may be missed "
                "far more often than confidence says. Certify on other rows.",
                stacklevel=2,
            )
        return folds

    def _averaged(self, inputs: Inputs, classes: list[Any]) -> ClassMetric:
        return ClassMetric(inputs.metric, classes, self.average_, self.zero_division)

    def _fit_classes(self, inputs: Inputs) -> None:
        n_rows, n_classes = len(inputs.labels), len(inputs.classes)
        metric = self._averaged(inputs, inputs.classes)
        metric.check_trainable()
        if self.search in ("bisection", "grid"):
            raise ValueError(
                f"search={self.search!r} searches for one level, but {n_classes} classes "
                "have a matrix of costs. Use 'auto', 'fixed_point' or 'threshold'."
            )
        plan = self._plan(inputs.model, self.form, get_comp_sum)
        self.classes_, codes, _ = class_target(
            inputs.labels, inputs.task.weight, n_rows
        )
        judge = ClassJudge(metric, self._tunes_threshold, labels=codes)
        task = judge.watching(replace(inputs.task, classes=self.classes_))
        fitter = CrossFitter(
            inputs.model, task, self._folds(inputs, codes), inputs.seed
        )
        check_memory(
            2 * fitter.bytes_for(n_classes, together=True),
            f"Training {n_classes:,} classes on {n_rows:,} rows",
            "Use fewer folds, as with cv=0.1, or merge the rarest classes.",
        )
        self._run_search(
            ClassSearch(plan, fitter, judge), inputs.given, class_attributes
        )

    def _fit_binary(self, inputs: Inputs) -> None:
        labels, classes, weight = inputs.labels, inputs.classes, inputs.task.weight
        pos_label = self.pos_label
        if self.average_ != "binary":
            # Either will do, and the search expects the rarer.
            pos_label = min(classes, key=lambda label: weight @ (labels == label))
        elif pos_label is None and is_frozen(self.estimator):
            pos_label = fitted_attribute(self.estimator, "pos_label_")
        target = binary_target(labels, pos_label, weight, classes)
        self.classes_, sign = (
            target.classes,
            1 if target.pos_label == classes[1] else -1,
        )
        metric = inputs.metric
        if self.average_ == "binary":
            self.pos_label_ = target.pos_label
        else:
            metric = self._averaged(inputs, classes[::sign]).as_binary()

        task = replace(
            inputs.task, labels=target.positive, classes=target.classes[::sign]
        )
        search = self._binary_search(inputs._replace(metric=metric, task=task))
        attributes = BinaryAttributes(sign)
        self._run_search(search, inputs.given, attributes)
        if isinstance(metric, OperatingPoint) and attributes.certificate is not None:
            warn_if_missed(metric, attributes.certificate)

    def _binary_search(self, inputs: Inputs) -> MetroSearch:
        model, metric, task, seed = (
            inputs.model,
            inputs.metric,
            inputs.task,
            inputs.seed,
        )
        plan = self._plan(model, self.form)
        if isinstance(metric, RowCostMetric):
            costs = check_row_costs(inputs.given["costs"], len(task.weight))
            if "training" not in model._lacks:
                cure = "Fit it yourself, on other rows, and wrap it in FrozenEstimator."
                require(model, "costs", "costs become sample weights", cure)
            plain = CrossFitter(model, task, self._folds(inputs, task.labels), seed)
            return RowCostSearch(plan, plain, metric, costs, self._judge)

        assert not isinstance(metric, CostMatrix)
        metric._check_trainable(float(np.average(task.labels, weights=task.weight)))
        if isinstance(metric, OperatingPoint):
            plan = self._constrained(plan, metric)
            warn_if_not_counts(metric, task.weight)
        judge, folds = self._judge(metric), self._folds(inputs, task.labels)
        return MetroSearch(
            plan, CrossFitter(model, judge.watching(task), folds, seed), judge
        )

    def _constrained(self, plan: Plan, metric: OperatingPoint) -> Plan:
        if not self.tune_threshold:
            raise ValueError(
                f"{metric!r} is kept by its threshold. Leave tune_threshold='auto'."
            )
        # The threshold is set on the fold models' scores of real rows, so neither a refit
        # nor the weighted rows of a sample may take their place.
        may_sample = plan.may_sample and metric.confidence is None
        return replace(plan, may_sample=may_sample, may_refit=False)
