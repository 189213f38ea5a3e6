"""The fitted parts of a deferral system, put together."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..._inputs.actions import Prices
from ..._inputs.experts import MISSING, Codes
from ..._inputs.features import Matrix
from ..._inputs.row_costs import RowCosts
from ...decoding._routing import Actions, Gains, assign_actions, best_actions
from ...metrics._deferral import Outcome
from .experts import Experts, Opinions
from .features import FeatureReader, in_blocks
from .first_stage import FirstStage, Prediction
from .router import Router
from .second_stage import Anchor, in_row_costs


class Budget(NamedTuple):
    """The largest share of rows to pass on, if any, and the price without that limit."""

    share: float | None
    least_price: float


class System(NamedTuple):
    """Everything that turns checked rows into actions and answers."""

    stage: FirstStage
    panel: Experts
    prices: Prices
    router: Router
    reader: FeatureReader
    budget: Budget
    price: float
    #: Release 0.1 had none.
    anchor: Anchor | None = None

    def gains(
        self, X: Any, row_costs: RowCosts | None, device: torch.device
    ) -> tuple[Codes, Gains]:
        """Return the model's answers, and each other action's gain before any price."""
        has_weight = self.anchor is None or self.anchor.router_weight > 0
        reads_features = has_weight and "all" in self.router.parts

        def of_block(X: Any, rows: slice) -> tuple[Codes, Gains]:
            features = self.reader(X) if reads_features else None
            costs = row_costs and row_costs.of_rows(rows)
            return self.gains_of(self.stage.predict(X, device), costs, features, device)

        answers, gains = in_blocks(of_block, X)
        return answers, gains

    def gains_of(
        self,
        prediction: Prediction,
        row_costs: RowCosts | None,
        features: Matrix | None,
        device: torch.device,
    ) -> tuple[Codes, Gains]:
        """Do as :meth:`gains` does, on rows that the first stage has read."""
        prices, anchor = self.prices, self.anchor
        if anchor is not None:
            prediction = prediction.at_costs(row_costs, anchor.rule.calibration)
        routed = partial(
            self.router.gains, prediction, prices, row_costs, features, device
        )
        # A part without weight is not worked out.
        if anchor is None or (anchor.router_weight == 1 and row_costs is None):
            gains = routed()
        else:
            gains = anchor.rule.gains(prediction, prices, row_costs)
            if share := anchor.router_weight:
                learnt = in_row_costs(routed(), gains, prices, row_costs)
                gains = share * learnt + (1 - share) * gains
        return prediction.answers, prices.open_gains(gains, row_costs)

    def assign(self, gains: Gains, capacity: NDArray[Any]) -> Actions:
        """Return a batch's actions, with the budget as a count of rows.

        Unlike a price, a count can split the rows that tie.
        """
        share, least_price = self.budget
        total = np.inf
        if share is not None:
            routed = int(np.count_nonzero(best_actions(gains - self.price)))
            total = max(routed, int(share * len(gains) + 1e-9))
        limits = self.prices.with_abstention(capacity[None], np.inf)[0]
        return assign_actions(gains - least_price, limits, total)

    def answer(
        self,
        X: Any,
        raw: Any,
        opinions: Opinions,
        row_costs: RowCosts | None,
        device: torch.device,
    ) -> tuple[Actions, Codes]:
        """Return each row's action and its answer, which is missing on an abstention.

        Model experts get ``raw``, the features as the user gave them.
        """
        own, gains = self.gains(X, row_costs, device)
        actions = self.panel.consult(
            gains - self.price, opinions, raw, self.stage.classes
        )
        table = np.column_stack([own, opinions.answers])
        table = self.prices.with_abstention(table, MISSING)
        return actions, table[np.arange(len(table)), actions]

    def outcome(
        self, actions: Actions, answers: Codes, truth: Codes, row_costs: RowCosts | None
    ) -> Outcome:
        """Return what the answers cost."""
        prices, abstained = self.prices, answers == MISSING
        fees = np.concatenate([[0], prices.fees, [prices.abstain_cost or 0]])
        costs = prices.error_cost[truth, answers]
        if row_costs is not None:
            costs = row_costs.of_answers(truth, prices.regret[truth, answers, None])[
                :, 0
            ]
        costs = fees[actions] + np.where(abstained, 0, costs)
        return Outcome(actions, costs, np.where(abstained, np.nan, answers != truth))
