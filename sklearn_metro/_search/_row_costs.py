"""METRO with costs for each row: a rule that is not told them, and one that is.

On each row one decision is the cheaper, and the other costs some *stake* more. Least cost
is then best accuracy on the cheaper decisions, with the stakes as weights, which is a ratio
metric like any other.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from .._inputs.row_costs import regrets
from .._inputs.weights import as_row_counts
from .._tensors import to_numpy, to_tensor
from ..losses import Logistic
from ..metrics._base import Metric
from ..metrics._costs import RowCostMetric, cost_terms
from ..metrics._linear_fractional import LinearFractional
from ..models._base import Blend
from ._calibration import CERTAIN
from ._cross_fit import CrossFitter
from ._held_out import HeldOut, sum_report
from ._judge import Judge
from ._logistic import fit_logistic
from ._marginals import tune_label_penalty
from ._metro import MetroSearch
from ._search_base import Outcome, Plan


def cost_margins(
    log_odds: NDArray[np.float64], costs: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return margins that are above zero where flagging has the lower expected cost."""
    miss, alarm = regrets(costs)
    is_open = (miss > 0) & (alarm > 0)
    log_ratio = np.log(np.where(is_open, miss, 1)) - np.log(np.where(is_open, alarm, 1))
    # Where one of the errors costs nothing, the probability does not matter.
    return np.where(
        is_open, log_odds + log_ratio, np.where(miss > 0, CERTAIN, -CERTAIN)
    )


class RowCostSearch(MetroSearch):
    """Searches for the rule that sees only X, beside a plain fit of the classes."""

    def __init__(
        self,
        plan: Plan,
        plain: CrossFitter,
        metric: RowCostMetric,
        costs: NDArray[np.float64],
        make_judge: Callable[[Metric], Judge],
    ) -> None:
        self._plain_fitter, self._metric, self._costs = plain, metric, costs
        task, folds, (miss, alarm) = plain.task, plain.folds, regrets(costs)
        saved = np.where(task.labels, miss, -alarm)
        cheaper, stake = saved > 0, np.abs(saved)
        if any(not saved[f.train].min() < 0 < saved[f.train].max() for f in folds):
            raise ValueError(
                "With these costs one decision is the best on all, or all but a few, of "
                "the rows, so there is nothing to learn. The columns of costs are TP, FP, "
                "FN and TN."
            )
        stake /= np.average(stake, weights=task.weight)
        best, worst = (
            self._score(task.weight @ cost_terms(costs, task.labels, flagged))
            for flagged in (cheaper, ~cheaper)
        )
        metric.check_defined(cost_terms(costs, task.labels, cheaper), task.weight)
        # A few large stakes make the sample worth fewer rows (Kish's effective size).
        counts = as_row_counts(task.weight)
        judge = replace(
            make_judge(LinearFractional((best, worst, worst, best))),
            n_effective=float(counts.sum() ** 2 / (counts @ stake**2)),
        )
        staked = replace(
            task, labels=cheaper, weight=task.weight * stake, weighted=True
        )
        fitter = CrossFitter(plain.model, judge.watching(staked), folds, plain.seed)
        super().__init__(replace(plan, may_sample=False), fitter, judge)

    def _score(self, totals: NDArray[np.float64]) -> float:
        return float(self._metric(to_tensor(totals), 0.0))

    def _run(self) -> None:
        self._use(self.fitter)
        with self._step("probabilities"):
            self._plain_fit = tune_label_penalty(self._plain_fitter)
            if self.plan.loss is None and self.judge.tune_threshold:
                self._keep(self._plain_fit, None, Logistic())
        super()._run()

    def log_odds(self, outcome: Outcome) -> tuple[Blend, HeldOut]:
        """Return a model of the log-odds, and how deciding by it and the costs does.

        It is a logistic regression on the held-out scores of the plain fit and of the
        outcome, so it also serves a model whose scores are not probabilities.
        """
        fitter, rows = self._plain_fitter, self.fitter.held_out_rows
        positive, costs = fitter.task.labels[rows], self._costs[rows]
        blind = torch.cat([block for _, block in self.held_out_blocks(outcome)])
        scores = to_numpy(
            torch.cat([self._plain_fit.held_out().double(), blind], dim=1)
        )
        weight = as_row_counts(fitter.task.weight)[rows]
        *slopes, intercept = fit_logistic(scores, positive, weight, fitter.seed)
        plain, found = self._plain_fit.mean(), outcome.blend
        model = Blend(
            plain.members + found.members,
            np.concatenate([slopes[0] * plain.weights, slopes[1] * found.weights]),
            slopes[1] * found.offset + intercept,
        )

        flagged = cost_margins(scores @ slopes + intercept, costs) > 0
        cells = np.eye(4)[2 * positive + flagged]
        return model, sum_report(
            fitter,
            np.column_stack([cost_terms(costs, positive, flagged), cells]),
            lambda sums: self._metric(sums[..., :4], self.judge.zero_division),
            lambda sums: sums[4:].reshape(2, 2),
        )
