"""The search of METRO for more than two classes.

The metric's gradient at the held-out confusion matrix says what each decision gains on a
row of each class, and a comp-sum loss with those weights is consistent for these gains.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .._tensors import to_numpy, to_tensor
from ..decoding._offsets import expected_gains
from ..losses._comp_sum import CompSum
from ..models._objectives import RowObjective
from ._candidates import Candidate, best_index
from ._class_judge import ClassJudge
from ._cross_fit import CrossFit
from ._search_base import Outcome, Search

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


class ClassSearch(Search[ClassJudge]):
    """The search for one class a row, of many."""

    #: The position of the candidate that predicts the class of least expected cost.
    _plug_in: int | None = None

    def _run(self) -> None:
        self._use(self.fitter)
        plan, n_classes = self.plan, self.judge.metric.n_classes
        self._sizes = np.bincount(self.judge.labels, self.fitter.task.weight, n_classes)
        with self._step("baseline"):
            objective = self._objective(_LOGISTIC, np.eye(n_classes), None)
            baseline = self.fitter.tune_penalty(objective)
            if plan.loss is None:
                self._keep(baseline, None, _LOGISTIC)
                self._keep_plug_in(baseline)
        if plan.search == "threshold":
            return
        confusion = self._confusion(
            baseline, self.candidates[0] if self.candidates else None
        )
        if plan.loss is None and plan.search == "auto":
            self._run_automatic(baseline, self._gains(confusion))
        else:
            self._run_fixed_point(plan.loss or _LOGISTIC, baseline, confusion)

    def _run_automatic(self, baseline: CrossFit, gains: Weights) -> None:
        alpha, by_class = baseline.objective.alpha, _class_weights(gains)
        matrices = [by_class, gains if self._uses_matrix else np.sqrt(by_class)]
        starts = [baseline] * len(matrices)
        for multiple in (1.0, _WEAKER) if self._tunes_penalty else (1.0,):
            alpha = alpha and alpha * multiple
            starts = self._try_weights("costs", _LOGISTIC, matrices, alpha, starts)
        if self._uses_matrix and self.plan.any_loss:
            for loss in _BOUNDED:
                starts = self._try_weights(
                    "bounded loss", loss, [gains] * 2, alpha, starts
                )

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
            if loss.power > 0:  # A bounded loss needs a trained start.
                objective = self._objective(_LOGISTIC, weights, alpha)
                (start,) = self.fitter.fit([objective], [baseline])
            weaker = _WEAKER if loss.power > 0 and self._tunes_penalty else 1.0
            (fit,) = self._try_weights(
                "costs", loss, [weights], alpha and alpha * weaker, [start]
            )
            reached = self._confusion(fit, self.candidates[-1])
            confusion, previous = confusion.lerp(reached, 1 / n_fits), weights

    @property
    def _uses_matrix(self) -> bool:
        """Whether each error keeps its own weight, or each class gets just one."""
        return self.judge.metric.costs is not None or self.plan.form == "literal"

    def _confusion(self, fit: CrossFit, judged: Candidate | None) -> Tensor:
        thresholds = 0.0 if judged is None else to_tensor(judged.verdict.thresholds)
        return self.held_out_judge.confusion(fit.held_out() - thresholds)

    def _gains(self, confusion: Tensor) -> Weights:
        """Return the metric's gradient, less each class's worst decision."""
        # The held-out rows may lack a class, which must not make its rows priceless.
        sizes = to_tensor(self._sizes / self._sizes.sum()) * confusion.sum()
        confusion = confusion + (sizes * (confusion.sum(1) == 0)).diag()
        gains = to_numpy(self.judge.metric.gains(confusion))
        return np.asarray(gains - gains.min(axis=1, keepdims=True))

    def _scaled(self, weights: Weights) -> Weights:
        """Scale to a mean of 1 over the rows, so that a penalty keeps its meaning."""
        mean = np.average(weights.sum(axis=1), weights=self._sizes)
        return weights / mean if mean > 0 else np.eye(len(weights))

    def _objective(
        self, loss: CompSum, weights: Weights, alpha: float | None
    ) -> RowObjective:
        return RowObjective(
            loss, self._scaled(weights)[self.judge.labels], len(weights), alpha
        )

    def _try_weights(
        self,
        name: str,
        loss: CompSum,
        matrices: Sequence[Weights],
        alpha: float | None,
        starts: Sequence[CrossFit],
    ) -> list[CrossFit]:
        objectives = [self._objective(loss, weights, alpha) for weights in matrices]
        return [
            c.fit for c in self._try(name, objectives, starts, [None] * len(starts))
        ]

    def _keep_plug_in(self, baseline: CrossFit) -> None:
        """Judge the rule of least expected cost, which no offsets can imitate."""
        judge, costs = self.held_out_judge, self.judge.metric.costs
        if (
            costs is None
            or not judge.tune_threshold
            or "probabilities" in self.fitter.model._lacks
        ):
            return
        gains = to_tensor(expected_gains(to_numpy(baseline.held_out()), costs))
        verdict = judge.verdict_at(gains, np.zeros(len(costs)))
        self._plug_in = len(self.candidates)
        self.candidates.append(self.candidates[0]._replace(verdict=verdict))

    def _vote(self, contenders: list[Candidate]) -> tuple[int, NDArray[np.float64]]:
        index = self._plug_in
        if index is None:
            return super()._vote(contenders)
        others = contenders[:index] + contenders[index + 1 :]
        best = others[best_index(others)].verdict
        if contenders[index].verdict.value >= best.value - _HANDICAP * best.error:
            return index, np.eye(len(contenders))[index]
        position, shares = super()._vote(others)
        return position + (position >= index), np.insert(shares, index, 0)

    def loss_name(self, candidate: Candidate) -> str:
        """Return what a candidate was trained with."""
        if self._plug_in is not None and candidate is self.candidates[self._plug_in]:
            return "plug_in"
        return str(candidate.loss.name) if self.plan.any_loss else "own"

    def decision_costs(self, outcome: Outcome) -> NDArray[np.float64] | None:
        """Return the costs by which the outcome's probabilities decide, if they do."""
        return self.judge.metric.costs if outcome.best == self._plug_in else None

    def held_out_blocks(self, outcome: Outcome) -> Iterator[tuple[slice, Tensor]]:
        """Yield the scores that decide the held-out rows, a block of them at a time."""
        costs = self.decision_costs(outcome)
        for rows, scores in super().held_out_blocks(outcome):
            if costs is not None:
                scores = to_tensor(expected_gains(to_numpy(scores), costs))
            yield rows, scores


def _class_weights(gains: Weights) -> Weights:
    """Return one weight for each class: what the right decision gains over the mean error.

    The whole matrix also rewards the cheaper errors, which dilutes a rare class's signal.
    """
    errors = (gains.sum(axis=1) - gains.diagonal()) / (len(gains) - 1)
    return np.diag((gains.diagonal() - errors).clip(min=0))
