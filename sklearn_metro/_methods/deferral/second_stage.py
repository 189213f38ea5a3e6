"""Fit the second stage: a router, the rule that anchors it, and the share of each."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._inputs.actions import Prices
from ..._inputs.experts import MISSING
from ..._inputs.row_costs import RowCosts
from ...decoding._routing import Gains, best_actions, caution_price
from ...losses._comp_sum import CompSum
from ...models._base import Model
from ...models._objectives import Task
from .log import Log, errors_and_costs
from .price import Referrals
from .region import unlogged_regions, warn_beyond_the_log
from .router import Router, RouterSearch
from .rule import ConfidenceRule, fit_rule, router_weight

_ADVICE = (
    "report_ counts those answers as guesses. Log some answers there, mark the rows with "
    "available, or use a router that can tell them apart, such as MLPModel() with "
    "router_input='all'."
)


class Anchor(NamedTuple):
    """The rule, the router's weight beside it, and whether the rows come with costs."""

    rule: ConfidenceRule
    router_weight: float
    needs_costs: bool


def in_row_costs(
    routed: Gains, ruled: Gains, prices: Prices, row_costs: RowCosts | None
) -> Gains:
    """Return the router's gains in the unit of the fees.

    If rows have costs, the router learns only how much of a row's cost each expert saves.
    That carries over to rows of any size. Abstention is then left to the rule.
    """
    if row_costs is None:
        return routed
    return np.hstack(
        [routed * row_costs.size - prices.fees, ruled[:, len(prices.fees) :]]
    )


def fit_second_stage(
    model: Model,
    task: Task,
    log: Log,
    prices: Prices,
    loss: CompSum,
    setting: str,
    router_input: str,
    seed: int,
) -> tuple[Router, Anchor, float, Referrals]:
    """Return the router, its anchor, the least price, and the held-out rows' fate."""
    confidence = log.prediction.confidence(prices.regret, log.row_costs)
    unlogged = unlogged_regions(log, confidence, seed)
    errors, costs = errors_and_costs(log, prices.error_cost, unlogged, seed)
    if log.row_costs is None:
        costs = learnt = prices.of_actions(costs)
    else:
        regrets = costs - prices.error_cost.diagonal()[log.truth, None]
        costs = prices.of_actions(log.row_costs.of_answers(log.truth, regrets))
        learnt = log.row_costs.relative().of_answers(log.truth, regrets)
    task = replace(task, X=confidence, weight=log.weight)
    search = RouterSearch(model, task, log, learnt, seed)
    router, routed = search.run(loss, setting == "score_based", router_input)
    rule, ruled = fit_rule(log, prices)

    rows = log.held_out
    costs, weight = costs[rows], log.weight[rows]
    row_costs = log.row_costs and log.row_costs.of_rows(rows)
    routed = in_row_costs(routed, ruled, prices, row_costs)
    share = router_weight(routed, ruled, costs, log.counts[rows])
    gains = prices.open_gains(share * routed + (1 - share) * ruled, row_costs)

    errors = prices.with_abstention(errors[rows], np.nan)
    logged = prices.with_abstention(log.answers[rows] != MISSING, True)
    held_out = Referrals.of(gains, weight, errors, costs, logged)
    # One margin for rows of all sizes would be set by the largest, and bar the small ones.
    price = caution_price(gains, costs, weight) if row_costs is None else 0.0
    asked = best_actions(gains - price)[:, None] == 1 + np.arange(len(prices.fees))
    warn_beyond_the_log(unlogged[rows] & asked, weight, _ADVICE)
    return router, Anchor(rule, share, row_costs is not None), price, held_out
