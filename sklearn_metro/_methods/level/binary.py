"""The search for two classes and for labels: which losses, levels and penalties to try."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
from scipy import sparse

from ..._fitting import progress
from ..._fitting.cross_fit import CrossFit, CrossFitter
from ..._fitting.labels import fit_plain_labels
from ..._fitting.path import continue_from
from ..._inputs.weights import as_row_counts
from ...decoding._tuners import ThresholdTuner
from ...losses import GeneralizedCrossEntropy, Logistic, MarginLoss, Sigmoid
from ...metrics._base import Metric
from ...metrics._linear_fractional import RatioMetric
from ...metrics._operating import OperatingPoint
from ...models._objectives import Objective, Task
from .levels import SEARCHES, Level, Levels
from .plan import Plan
from .running_level import running_level_objective
from .search import Candidate, Search, best_of

# The bounded losses, in the order in which they are continued, each with the multiples
# of the logistic fit's penalty at which it is tried. They need the weaker penalties:
# a bounded loss is close to the cost itself only once the scores have grown. With
# k = 0.5 the sigmoid loss reads scores as logits, like the loss before it.
_CONTINUATION = (
    (GeneralizedCrossEntropy(q=0.5), (1.0, 0.1, 0.01)),
    (Sigmoid(k=0.5), (0.1, 0.01)),
)
# How many of the best candidates on a sample go on to all the rows.
_FINALISTS = 2

FitAt = Callable[[Sequence[Level]], list[Candidate]]


def threshold_tuner(
    plan: Plan, task: Task, metric: Metric, *, macro: bool = False
) -> ThresholdTuner:
    """Return the tuner of all of a task's rows."""
    labels = (
        task.labels.tocsr() if sparse.issparse(task.labels) else task.labels[:, None]
    )
    tunes = plan.tunes_threshold or isinstance(metric, OperatingPoint)
    counts = as_row_counts(task.weight)
    calibrated = plan.is_calibrated and task.outputs == "binary"
    return ThresholdTuner(
        metric, labels, counts, tunes, macro, plan.zero_division, calibrated=calibrated
    )


class LevelSearch(Search[ThresholdTuner]):
    """The search for two classes, and for labels."""

    def __init__(self, plan: Plan, fitter: CrossFitter, tuner: ThresholdTuner) -> None:
        super().__init__(plan, fitter, tuner)
        task, priors = fitter.task, fitter.task.priors
        self._is_binary = task.outputs == "binary"
        self._levels = Levels(
            tuner.metric, priors if tuner.macro else priors.mean(keepdims=True)
        )

    def run(self) -> None:
        """Fit and judge the candidates."""
        plan, metric = self.plan, self.tuner.metric
        on_all_rows = self.fitter, self.tuner
        sample = self.fitter.sample() if plan.may_sample else None
        if sample is not None:
            self._use(sample, threshold_tuner(plan, sample.task, metric))
        has_running_level = not self._is_binary and isinstance(metric, RatioMetric)
        if (
            self.fitter.can.early_stopping
            and has_running_level
            and plan.search == "auto"
        ):
            self._run_once(plan.loss or Logistic())
        elif plan.loss is None:
            self._run_automatic()
        else:
            self._run_named(plan.loss)
        if sample is not None:
            self.fitter, self.tuner = on_all_rows
            ranked = sorted(self.candidates, key=lambda c: -c.tuned.value)
            self._promote(ranked[:_FINALISTS])

    def _promote(self, finalists: Sequence[Candidate]) -> None:
        """Continue, on all rows, the candidates that did best on the sample."""
        for _, same_loss in groupby(finalists, lambda c: c.fit.objective.loss):
            fits, levels = zip(*((c.fit, c.level) for c in same_loss), strict=True)
            self._try("all rows", [fit.objective for fit in fits], fits, levels)

    def _run_once(self, loss: MarginLoss) -> None:
        """Train multi-label networks whose level follows their running counts."""
        start = None
        with progress.step("running level"):
            for stage in (loss,) if loss.convex else (Logistic(), loss):
                objective = running_level_objective(self.fitter.task, self.tuner, stage)
                (start,) = self.fitter.fit([objective], [start])
            assert start is not None
            self._keep(start, loss=loss)

    def _run_automatic(self) -> None:
        with progress.step("baseline"):
            baseline = fit_plain_labels(self.fitter)
            plain = self._keep(baseline)
        if self.plan.search == "threshold":
            return

        def fit_at(levels: Sequence[Level]) -> list[Candidate]:
            objectives = self._objectives(Logistic(), levels, baseline)
            return self._try("levels", objectives, [baseline] * len(levels), levels)

        can = self.fitter.can
        start = plain.tuned.levels if self.tuner.tunes else self._reach(baseline)
        share = self._levels.share(start)
        # With many labels the bounded losses take several times as long, and gain
        # nothing that the shared recalibration does not.
        goes_on = can.custom_loss and self._is_binary
        if self.plan.search != "auto":
            found = self._search_levels(self.plan.search, fit_at, start)
            leaders = [found[best_of(found)]]
        elif goes_on and can.cheap_candidates and not self._levels.are_fixed:
            # A bounded loss gives up on rows that start on the wrong side. The lower
            # level starts with more of the positives in play.
            leaders = fit_at([self._levels.at(share), self._levels.at(share / 2)])
        elif self._levels.are_even and self.plan.form == "reduced":
            # The baseline has these costs already.
            leaders = [plain._replace(level=self._levels.at(share))]
        else:
            leaders = fit_at([self._levels.at(share)])
        # Unlike a threshold, the bounded losses can turn a boundary.
        levels: list[Any] = [leader.level for leader in leaders]
        starts: Sequence[CrossFit] = [leader.fit for leader in leaders]
        for loss, factors in _CONTINUATION if goes_on else ():
            objectives = self._objectives(loss, levels, baseline)
            starts = self._descend("bounded loss", objectives, starts, factors, levels)

    def _run_named(self, loss: MarginLoss) -> None:
        with progress.step("baseline"):
            baseline = fit_plain_labels(self.fitter)

        def fit_at(levels: Sequence[Level]) -> list[Candidate]:
            objectives = self._objectives(loss, levels, baseline)
            if loss.convex:
                return self._try("levels", objectives, [None] * len(levels), levels)
            logistic = self._objectives(Logistic(), levels, baseline, "reduced")
            starts = self.fitter.fit(logistic, [baseline] * len(levels))
            return self._try("levels", objectives, starts, levels, 0.1)

        search = self.plan.search
        if search == "auto":
            at_once = self.fitter.can.cheap_candidates and self._is_binary
            search = "grid" if at_once else "fixed_point"
        found = self._search_levels(search, fit_at, self._reach(baseline))
        if self.fitter.searches_penalty:
            fit, _, level, *_ = found[best_of(found)]
            with progress.step("penalties"):
                for other in continue_from(
                    self.fitter, [fit.objective], [fit], (10, 0.1)
                ):
                    self._keep(other, level)

    def _reach(self, baseline: CrossFit) -> Level:
        """Return the first guess at the level: the baseline's, at its best thresholds."""
        return replace(self.tuner, tunes=True).tune(baseline.scores()).levels

    def _search_levels(self, name: str, fit_at: FitAt, start: Level) -> list[Candidate]:
        if self._levels.are_fixed:
            return fit_at([self._levels.at(self._levels.share(start))])
        found: list[Candidate] = []

        def evaluate(levels: Sequence[Level]) -> list[Level]:
            found.extend(fit_at(levels))
            return [candidate.tuned.levels for candidate in found[-len(levels) :]]

        SEARCHES[name](evaluate, self._levels, start, self.plan.max_iter, self.plan.tol)
        return found

    def _objectives(
        self,
        loss: MarginLoss,
        levels: Sequence[Level],
        baseline: CrossFit,
        form: str | None = None,
    ) -> list[Objective]:
        """Return a loss with the costs of each level, at the baseline's penalty."""
        plain, form = baseline.objective, form or self.plan.form
        weights = (self._levels.weights(level, form) for level in levels)
        return [
            plain._replace(loss=loss, weights=np.resize(cells, plain.weights.shape))
            for cells in weights
        ]
