"""The search of METRO and MMO: which losses, levels and penalties, in what order."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from ..losses import GeneralizedCrossEntropy, Logistic, MarginLoss, Sigmoid
from ..metrics._linear_fractional import RatioMetric
from ..models._objectives import MarginObjective, Objective
from ._candidates import Candidate, best_index
from ._cross_fit import CrossFit, CrossFitter
from ._judge import Judge
from ._levels import SEARCHES, Level, Levels
from ._marginals import tune_label_penalty
from ._running_level import running_level_objective
from ._search_base import Plan, Search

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


class MetroSearch(Search[Judge]):
    """The search for two classes, and for labels."""

    def __init__(self, plan: Plan, fitter: CrossFitter, judge: Judge) -> None:
        super().__init__(plan, fitter, judge)
        task = fitter.task
        self._is_binary = task.outputs == "binary"
        self._plain = MarginObjective.plain(np.arange(task.n_labels))
        priors = self._plain.priors(task, np.arange(len(task.weight)))
        self._levels = Levels(
            judge.metric, priors if judge.macro else priors.mean(keepdims=True)
        )

    def _run(self) -> None:
        plan = self.plan
        sample = self.fitter.sample() if plan.may_sample else None
        self._use(sample or self.fitter)
        is_network = plan.any_loss and not self._trainer.batched
        has_running_level = not self._is_binary and isinstance(
            self.judge.metric, RatioMetric
        )
        if is_network and has_running_level and plan.search == "auto":
            self._run_once(plan.loss or Logistic())
        elif plan.loss is None:
            self._run_automatic()
        else:
            self._run_named(plan.loss)
        if sample is not None:
            self._use(self.fitter)
            ranked = sorted(self.candidates, key=lambda c: -c.verdict.value)
            self._promote(ranked[:_FINALISTS])

    def _promote(self, finalists: Sequence[Candidate]) -> None:
        """Continue, on all rows, the candidates that did best on the sample."""
        for _, same_loss in groupby(finalists, lambda c: c.loss):
            group = list(same_loss)
            objectives, starts = (
                [c.fit.objective for c in group],
                [c.fit for c in group],
            )
            self._try("all rows", objectives, starts, [c.level for c in group])

    def _run_once(self, loss: MarginLoss) -> None:
        """Train multi-label networks whose level follows their running counts."""
        start = None
        with self._step("running level"):
            for stage in (loss,) if loss.convex else (Logistic(), loss):
                objective = running_level_objective(
                    self.held_out_fitter.task, self.judge, stage
                )
                (start,) = self.held_out_fitter.fit([objective], [start])
            assert start is not None
            self._keep(start, None, loss)

    def _run_automatic(self) -> None:
        with self._step("baseline"):
            baseline = self._baseline()
            plain = self._keep(baseline, None, Logistic())
        if self.plan.search == "threshold":
            return

        def fit_at(levels: Sequence[Level]) -> list[Candidate]:
            objectives = self._objectives(Logistic(), levels, baseline.objective.alpha)
            return self._try("levels", objectives, [baseline] * len(levels), levels)

        start = (
            plain.verdict.levels if self.judge.tune_threshold else self._reach(baseline)
        )
        share = self._levels.share(start)
        # With many labels the bounded losses take several times as long, and gain
        # nothing that the shared recalibration does not.
        goes_on = self.plan.any_loss and self._is_binary
        if self.plan.search != "auto":
            found = self._search_levels(self.plan.search, fit_at, start)
            leaders = [found[best_index(found)]]
        elif goes_on and self._trainer.batched and not self._levels.are_fixed:
            # A bounded loss gives up on rows that start on the wrong side. The lower
            # level starts with more of the positives in play.
            leaders = fit_at([self._levels.at(share), self._levels.at(share / 2)])
        elif (
            self._levels.are_even and self.plan.form == "reduced"
        ):  # The baseline has these costs already.
            leaders = [plain._replace(level=self._levels.at(share))]
        else:
            leaders = fit_at([self._levels.at(share)])
        if goes_on:
            self._continue(leaders, baseline.objective.alpha)

    def _continue(self, leaders: list[Candidate], alpha: float | None) -> None:
        """Go on from logistic fits with the bounded losses, which can turn a boundary."""
        levels: list[Any] = [leader.level for leader in leaders]
        for loss, multiples in _CONTINUATION:
            rounds = []
            for multiple in multiples if self._tunes_penalty else (1.0,):
                objectives = self._objectives(loss, levels, alpha and alpha * multiple)
                starts = [leader.fit for leader in leaders]
                leaders = self._try("bounded loss", objectives, starts, levels)
                rounds.append(leaders)
            leaders = rounds[len(rounds) // 2]

    def _run_named(self, loss: MarginLoss) -> None:
        with self._step("baseline"):
            baseline = self._baseline()
        alpha = baseline.objective.alpha
        weaker = 0.1 if self._tunes_penalty and not loss.convex else 1.0

        def fit_at(levels: Sequence[Level]) -> list[Candidate]:
            starts: Sequence[CrossFit | None] = [None] * len(levels)
            if not loss.convex:
                logistic = self._objectives(Logistic(), levels, alpha, "reduced")
                starts = self.held_out_fitter.fit(logistic, [baseline] * len(levels))
            objectives = self._objectives(loss, levels, alpha and alpha * weaker)
            return self._try("levels", objectives, starts, levels)

        search = self.plan.search
        if search == "auto":
            search = (
                "grid" if self._trainer.batched and self._is_binary else "fixed_point"
            )
        found = self._search_levels(search, fit_at, self._reach(baseline))
        if self._tunes_penalty and alpha is not None:
            best = found[best_index(found)]
            objectives = [
                best.fit.objective._replace(alpha=alpha * weaker * multiple)
                for multiple in (10.0, 0.1)
            ]
            self._try("penalties", objectives, [best.fit] * 2, [best.level] * 2)

    def _baseline(self) -> CrossFit:
        """Fit the plain logistic loss, at the penalty of least held-out log loss."""
        tuned = tune_label_penalty(self.held_out_fitter)
        if tuned.objective.n_outputs == self._plain.n_outputs:
            return tuned
        return self.held_out_fitter.fit(
            [self._plain._replace(alpha=tuned.objective.alpha)], [None]
        )[0]

    def _reach(self, baseline: CrossFit) -> Level:
        """Return the first guess at the level: the baseline's, at its best thresholds."""
        return (
            replace(self.held_out_judge, tune_threshold=True)
            .verdict(baseline.held_out())
            .levels
        )

    def _search_levels(self, name: str, fit_at: FitAt, start: Level) -> list[Candidate]:
        if self._levels.are_fixed:
            return fit_at([self._levels.at(self._levels.share(start))])
        found: list[Candidate] = []

        def evaluate(levels: Sequence[Level]) -> list[Level]:
            found.extend(fit_at(levels))
            return [candidate.verdict.levels for candidate in found[-len(levels) :]]

        SEARCHES[name](evaluate, self._levels, start, self.plan.max_iter, self.plan.tol)
        return found

    def _objectives(
        self,
        loss: MarginLoss,
        levels: Sequence[Level],
        alpha: float | None,
        form: str | None = None,
    ) -> list[Objective]:
        columns = self._plain.columns
        weights = (
            self._levels.weights(level, form or self.plan.form) for level in levels
        )
        return [
            MarginObjective(loss, np.resize(cells, (len(columns), 4)), columns, alpha)
            for cells in weights
        ]
