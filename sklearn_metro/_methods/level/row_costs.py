"""METRO with costs for each row: a rule that is not told them, and one that is.

On each row one decision is the cheaper, and the other costs some *stake* more. Least cost
is then best accuracy on the cheaper decisions, with the stakes as weights, which is a ratio
metric like any other.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._fitting import progress
from ..._fitting.calibration import fit_logistic
from ..._fitting.cross_fit import CrossFitter
from ..._fitting.label_calibration import CERTAIN
from ..._fitting.labels import tune_label_penalty
from ..._fitting.out_of_fold import OutOfFold
from ..._inputs.row_costs import check_row_costs, regrets
from ..._inputs.weights import as_row_counts
from ..._tensors import to_numpy, to_tensor
from ...metrics._costs import RowCostMetric, cost_terms
from ...metrics._linear_fractional import LinearFractional
from ...models._resolve import require
from .binary import LevelSearch, threshold_tuner
from .plan import Plan
from .report import Report, sum_report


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


class RowCostSearch(LevelSearch):
    """Searches for the rule that sees only X, beside a ``plain`` fit of the classes."""

    def __init__(
        self, plan: Plan, plain: CrossFitter, metric: RowCostMetric, costs: Any
    ) -> None:
        task, costs = plain.task, check_row_costs(costs, len(plain.task.weight))
        if plain.can.training and not plain.can.stacks:
            cure = "Fit it yourself, on other rows, and wrap it in FrozenEstimator."
            require(plain.model, "costs", "costs become sample weights", cure)
        self._plain_fitter, self._metric, self._costs = plain, metric, costs
        miss, alarm = regrets(costs)
        saved = np.where(task.labels, miss, -alarm)
        cheaper, stake = saved > 0, np.abs(saved)
        if not all(
            saved[f.train].min() < 0 < saved[f.train].max() for f in plain.folds
        ):
            raise ValueError(
                "With these costs one decision is the best on all, or all but a few, of "
                "the rows, so there is nothing to learn. The columns of costs are TP, FP, "
                "FN and TN."
            )
        stake /= np.average(stake, weights=task.weight)
        best, worst = (
            float(
                metric(to_tensor(task.weight @ cost_terms(costs, task.labels, each)), 0)
            )
            for each in (cheaper, ~cheaper)
        )
        metric.check_defined(cost_terms(costs, task.labels, cheaper), task.weight)
        staked = plain.with_task(
            labels=cheaper, weight=task.weight * stake, weighted=True
        )
        accuracy = LinearFractional((best, worst, worst, best))
        tuner = threshold_tuner(plan, staked.task, accuracy)
        # A few large stakes make the sample worth fewer rows (Kish's effective size).
        counts = as_row_counts(task.weight)
        n_effective = counts.sum() ** 2 / (counts @ stake**2)
        tuner = replace(tuner, weight=tuner.weight * (n_effective / tuner.weight.sum()))
        super().__init__(replace(plan, may_sample=False), staked, tuner)

    def run(self) -> None:
        """Fit and judge the candidates."""
        with progress.step("probabilities"):
            self._plain_fit = tune_label_penalty(self._plain_fitter)
            if self.plan.loss is None and self.tuner.tunes:
                self._keep(self._plain_fit)
        super().run()

    def log_odds(self, blend: OutOfFold) -> tuple[OutOfFold, Report]:
        """Return a model of the log-odds, and how deciding by it and the costs does.

        It is a logistic regression on the held-out scores of the plain fit and of the
        search's blend, so it also serves a model whose scores are not probabilities.
        """
        fitter, rows = self._plain_fitter, self.fitter.held_out_rows
        positive, costs = fitter.task.labels[rows], self._costs[rows]
        scores = np.hstack([to_numpy(s.scores()) for s in (self._plain_fit, blend)])
        weight = as_row_counts(fitter.task.weight)[rows]
        *slopes, intercept = fit_logistic(scores, positive, weight, fitter.seed)
        model = OutOfFold(
            [self._plain_fit, *blend.fits],
            np.append(slopes[0], slopes[1] * blend.weights),
            slopes[1] * blend.offset + intercept,
        )

        flagged = cost_margins(scores @ slopes + intercept, costs) > 0
        cells = np.eye(4)[2 * positive + flagged]
        return model, sum_report(
            fitter,
            np.column_stack([cost_terms(costs, positive, flagged), cells]),
            lambda sums: self._metric(sums[..., :4], self.plan.zero_division),
            lambda sums: sums[4:].reshape(2, 2),
        )
