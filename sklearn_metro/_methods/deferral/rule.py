"""The confidence rule that anchors a router.

It asks an expert where the model's calibrated chance of an error exceeds the expert's by
more than the fee. With experts who are all alike, that is a threshold on the confidence.
It has few parameters, pooled over the experts, so it is hard to beat on a small log.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from ..._fitting.selection import Gain
from ..._inputs.actions import Prices
from ..._inputs.row_costs import RowCosts
from ..._tensors import row_blocks
from ...decoding._routing import Gains, best_actions
from ...models._class_calibration import ClassCalibration
from .first_stage import Prediction, calibrated
from .log import Log, cost_if_wrong, fit_by_fold
from .pooling import Table
from .skills import Cases, Skills, fit_skills

_BLOCK_VALUES = 2**18


class ConfidenceRule(NamedTuple):
    """The first stage's calibration, the experts' skills, and what their errors add."""

    calibration: ClassCalibration
    skills: Skills
    #: For each true class, how much an expert's mistake costs above the right answer.
    regret: Table

    def gains(
        self, prediction: Prediction, prices: Prices, row_costs: RowCosts | None
    ) -> Gains:
        """Return the cost that each action but the first is expected to save."""
        probabilities = calibrated(self.calibration, prediction.probabilities)
        (n_rows, n_classes), n_experts = probabilities.shape, len(prices.fees)
        at_stake = probabilities * (1 if row_costs is None else row_costs.wrong)
        own = np.einsum("ik,ik->i", at_stake, prices.regret.T[prediction.answers])
        theirs = np.empty((n_rows, n_experts))
        for rows in row_blocks(n_rows, _BLOCK_VALUES // (n_classes * (n_experts + 4))):
            cases = Cases(probabilities[rows], np.zeros_like(theirs[rows]))
            errs = expit(-self.skills.log_odds(cases, np.arange(n_classes)[None]))
            theirs[rows] = np.einsum("ijk,ik->ij", errs, at_stake[rows] * self.regret)
        gains = own[:, None] - theirs - prices.fees
        if prices.abstain_cost is None:
            return np.asarray(gains)
        right = prices.error_cost.diagonal() if row_costs is None else row_costs.right
        own += (probabilities * right).sum(axis=1)
        return prices.with_abstention(gains, own - prices.abstain_cost)


def fit_rule(log: Log, prices: Prices) -> tuple[ConfidenceRule, Gains]:
    """Return the rule, and its gains on the held-out rows."""
    cases, answers = log.cases(), log.expert_answers
    regret = cost_if_wrong(log, prices.error_cost) - prices.error_cost.diagonal()

    def fit_on(counts: Table) -> ConfidenceRule:
        skills = fit_skills(cases, log.truth, answers, counts)
        return ConfidenceRule(log.calibration, skills, regret)

    gains = np.zeros(prices.with_abstention(cases.specialities, 0).shape)
    for each, rows in fit_by_fold(fit_on, log):
        row_costs = log.row_costs and log.row_costs.of_rows(rows)
        gains[rows] = each.gains(log.prediction.of_rows(rows), prices, row_costs)
    return fit_on(log.counts), gains[log.held_out]


def router_weight(routed: Gains, ruled: Gains, costs: Table, counts: Table) -> float:
    """Return the router's share in the gains, beside the rule's, from held-out rows."""
    each = np.arange(len(costs))
    new, old = (-costs[each, best_actions(gains)] for gains in (routed, ruled))
    gain = Gain.paired(new, old, counts)
    # If no row tells the two apart, the rule has nothing to correct.
    if gain.exceeds(2) or gain.error == 0:
        return 1.0
    return 0.5 if gain.exceeds(0) else 0.0
