"""The search of METRO for more than two classes.

The metric's gradient at the held-out confusion matrix says what each decision gains on a
row of each class, and a comp-sum loss with those weights is consistent for these gains.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..._fitting import progress
from ..._fitting.class_calibration import temperature
from ..._fitting.cross_fit import CrossFit, CrossFitter
from ..._fitting.out_of_fold import OutOfFold
from ..._fitting.path import tune_penalty
from ..._fitting.selection import Gain
from ..._inputs.weights import as_row_counts
from ..._tensors import to_numpy, to_tensor
from ...decoding._offsets import expected_gains
from ...decoding._tuners import OffsetTuner, Tuned
from ...losses._comp_sum import CompSum
from ...metrics._classes import ClassMetric
from ...models._objectives import RowObjective
from .plan import Plan
from .search import Candidate, Search, Selection, best_of

# The weight of each decision (column) on a row of each class.
Weights = NDArray[np.float64]

_LOGISTIC = CompSum("logistic")
# The weights of a whole matrix pull a logistic fit towards indifference, and these less
# and less: the last is the expected cost itself.
_BOUNDED = (CompSum("gce", q=0.5), CompSum("mae"))
# Uneven weights and bounded losses do better under a weaker penalty than the plain fit's.
_WEAKER = 0.1
# The standard errors by which a trained rule must beat that of least expected cost, which
# has nothing tuned on the held-out rows.
_HANDICAP = 0.5
#: The name of the candidate that predicts the class of least expected cost.
PLUG_IN = "plug_in"


class ClassSearch(Search[OffsetTuner]):
    """The search for one class a row, of many; ``codes`` are the classes' indices."""

    def __init__(
        self,
        plan: Plan,
        fitter: CrossFitter,
        metric: ClassMetric,
        codes: NDArray[np.intp],
    ) -> None:
        n_classes, weight = metric.n_classes, fitter.task.weight
        if plan.search in ("bisection", "grid"):
            raise ValueError(
                f"search={plan.search!r} searches for one level, but {n_classes} classes "
                "have a matrix of costs. Use 'auto', 'fixed_point' or 'threshold'."
            )
        fitter.check_memory(
            2 * n_classes,
            f"Training {n_classes:,} classes",
            "Use fewer folds, as with cv=0.1, or merge the rarest classes.",
            together=True,
        )
        tuner = OffsetTuner(
            metric,
            codes,
            as_row_counts(weight),
            plan.tunes_threshold,
            calibrated=plan.is_calibrated,
        )
        super().__init__(plan, fitter, tuner)
        self._codes, self._sizes = codes, np.bincount(codes, weight, n_classes)
        #: Whether each error keeps its own weight, or each class gets just one.
        self._uses_matrix = metric.costs is not None or plan.form == "literal"

    def run(self) -> None:
        """Fit and judge the candidates."""
        plan, thresholds = self.plan, np.zeros(len(self._sizes))
        with progress.step("baseline"):
            objective = self._objective(_LOGISTIC, np.eye(len(self._sizes)))
            baseline = tune_penalty(self.fitter, objective)
            if plan.loss is None:
                thresholds = self._keep(baseline).tuned.thresholds
                self._keep_plug_in()
        if plan.search == "threshold":
            return
        confusion = self._confusion(baseline, thresholds)
        if plan.loss is None and plan.search == "auto":
            self._run_automatic(baseline, self._gains(confusion))
        else:
            self._run_fixed_point(plan.loss or _LOGISTIC, baseline, confusion)

    def _run_automatic(self, baseline: CrossFit, gains: Weights) -> None:
        alpha, by_class = baseline.objective.alpha, _class_weights(gains)
        matrices = [by_class, gains if self._uses_matrix else np.sqrt(by_class)]
        objectives = [self._objective(_LOGISTIC, each, alpha) for each in matrices]
        starts = self._descend("costs", objectives, [baseline] * 2, (1.0, _WEAKER))
        if self._uses_matrix and self.fitter.can.custom_loss:
            for loss in _BOUNDED:
                objectives = [self._objective(loss, gains, alpha)] * 2
                starts = self._descend("bounded loss", objectives, starts, [_WEAKER])

    def _run_fixed_point(
        self, loss: CompSum, baseline: CrossFit, confusion: Tensor
    ) -> None:
        """Linearise at the mean confusion matrix so far, until the weights settle."""
        alpha, start, previous = baseline.objective.alpha, baseline, np.array(math.inf)
        for n_fits in range(1, self.plan.max_iter + 1):
            gains = self._gains(confusion)
            weights = self._scaled(
                gains if self._uses_matrix else _class_weights(gains)
            )
            if np.abs(weights - previous).max() <= self.plan.tol * weights.max():
                return
            objective = self._objective(loss, weights, alpha)
            if is_bounded := loss.power > 0:
                (start,) = self.fitter.fit(
                    [objective._replace(loss=_LOGISTIC)], [baseline]
                )
            factor = _WEAKER if is_bounded else 1.0
            (found,) = self._try("costs", [objective], [start], factor=factor)
            reached = self._confusion(found.fit, found.tuned.thresholds)
            confusion, previous = confusion.lerp(reached, 1 / n_fits), weights

    def _tune(self, scores: Tensor) -> Tuned:
        tuned = tune_offsets(self.tuner, scores)
        if self.fitter.can.training:
            return tuned
        # Scores from elsewhere may favour some classes by more than the tuner moves them.
        slope, biases = temperature(
            to_numpy(scores), self.tuner.labels, self.tuner.weight
        )
        other = tune_offsets(self.tuner, scores, -biases / slope)
        is_better = Gain(other.value - tuned.value, tuned.error).exceeds(_HANDICAP)
        return other if is_better else tuned

    def _confusion(self, fit: CrossFit, thresholds: NDArray[np.float64]) -> Tensor:
        return self.tuner.confusion(fit.scores() - to_tensor(thresholds))

    def _gains(self, confusion: Tensor) -> Weights:
        """Return the metric's gradient, less each class's worst decision."""
        # The held-out rows may lack a class, which must not make its rows priceless.
        sizes = to_tensor(self._sizes / self._sizes.sum()) * confusion.sum()
        confusion = confusion + (sizes * (confusion.sum(1) == 0)).diag()
        gains = to_numpy(self.tuner.metric.gains(confusion))
        return np.asarray(gains - gains.min(axis=1, keepdims=True))

    def _scaled(self, weights: Weights) -> Weights:
        """Scale to a mean of 1 over the rows, so that a penalty keeps its meaning."""
        mean = np.average(weights.sum(axis=1), weights=self._sizes)
        return weights / mean if mean > 0 else np.eye(len(weights))

    def _objective(
        self, loss: CompSum, weights: Weights, alpha: float | None = None
    ) -> RowObjective:
        return RowObjective(
            loss, self._scaled(weights)[self._codes], len(weights), alpha
        )

    def _keep_plug_in(self) -> None:
        """Judge the rule of least expected cost, which no offsets can imitate."""
        baseline, costs = self.candidates[0], self.tuner.metric.costs
        if costs is None or not self.tuner.tunes:
            return
        scores, slope, biases = (
            to_numpy(baseline.fit.scores()),
            1.0,
            np.zeros(len(costs)),
        )
        if not self.fitter.can.probabilities:
            slope, biases = temperature(scores, self.tuner.labels, self.tuner.weight)
        self._plug_in = OutOfFold([baseline.fit], np.array([slope]), biases)
        gains = to_tensor(expected_gains(to_numpy(self._plug_in.scores()), costs))
        tuned = self.tuner.at(gains, np.zeros(len(costs)))
        self.candidates.append(baseline._replace(loss_name=PLUG_IN, tuned=tuned))

    def blend(self, selection: Selection) -> OutOfFold:
        """Return the scores that the selection decides by."""
        return (
            self._plug_in if selection.best.loss_name == PLUG_IN else selection.blend()
        )

    def _vote(self, contenders: list[Candidate]) -> tuple[int, NDArray[np.float64]]:
        if not any(candidate.loss_name == PLUG_IN for candidate in contenders):
            return super()._vote(contenders)
        baseline, plug_in, *trained = contenders
        others = [baseline, *trained]
        if not beats_plug_in(others[best_of(others)].tuned, plug_in.tuned):
            return 1, np.eye(len(contenders))[1]
        position, shares = super()._vote(others)
        return position + (position > 0), np.insert(shares, 1, 0)


def tune_offsets(tuner: OffsetTuner, scores: Tensor, start: Any = 0.0) -> Tuned:
    """Return the best thresholds near a start; a class without rows keeps its standing."""
    sizes = np.bincount(tuner.labels, tuner.weight, scores.shape[1])
    start = np.broadcast_to(start, len(sizes))
    tuned = tuner.tune(scores - to_tensor(start) if start.any() else scores)
    thresholds = tuned.thresholds + start
    if sizes.all():
        return tuned._replace(thresholds=thresholds)
    usual = np.average(thresholds, weights=sizes)
    return tuner.at(scores, np.where(sizes > 0, thresholds, usual))


def beats_plug_in(tuned: Tuned, plug_in: Tuned) -> bool:
    """Say whether tuned offsets are to be kept in place of the least expected cost."""
    return Gain(tuned.value - plug_in.value, tuned.error).exceeds(_HANDICAP)


def _class_weights(gains: Weights) -> Weights:
    """Return one weight for each class: what the right decision gains over the mean error.

    The whole matrix also rewards the cheaper errors, which dilutes a rare class's signal.
    """
    errors = (gains.sum(axis=1) - gains.diagonal()) / (len(gains) - 1)
    return np.diag((gains.diagonal() - errors).clip(min=0))
