"""The fitted parts of a deferral system, put together."""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from ..._inputs.actions import Prices
from ..._inputs.experts import MISSING, Codes
from ..._tensors import row_blocks
from ...decoding._routing import Actions, Gains, assign_actions, best_actions
from ...metrics._deferral import Outcome
from .experts import Experts
from .features import FeatureReader
from .first_stage import FirstStage, Prediction
from .router import Router

# The router copies the features that it reads, so it reads this many at a time.
_BLOCK_VALUES = 2**20


class Budget(NamedTuple):
    """The largest share of rows to pass on, if any, and the price without that limit."""

    share: float | None
    least_price: float


_PARTS: dict[str, Any] = {
    "stage": FirstStage,
    "panel": Experts,
    "prices": Prices,
    "router": Router,
    "reader": FeatureReader,
    "budget": Budget,
}


class System(NamedTuple):
    """Everything that turns checked rows into actions and answers."""

    stage: FirstStage
    panel: Experts
    prices: Prices
    router: Router
    reader: FeatureReader
    budget: Budget
    price: float

    def to_state(self) -> dict[str, Any]:
        """Return the system in plain dicts, so that a pickle names no private class."""
        parts = {name: getattr(self, name)._asdict() for name in _PARTS}
        return parts | {"price": self.price}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """Undo :meth:`to_state`."""
        parts = {name: kind(**state[name]) for name, kind in _PARTS.items()}
        return cls(**parts, price=state["price"])

    def gains(self, X: Any, device: torch.device) -> tuple[Prediction, Gains]:
        """Return the model's prediction, and each other action's gain before any price."""
        if isinstance(X, np.ndarray) and X.size > _BLOCK_VALUES and len(X) > 1:
            blocks = row_blocks(len(X), _BLOCK_VALUES // X[0].size)
            predictions, parts = zip(
                *(self.gains(X[b], device) for b in blocks), strict=True
            )
            joined = (np.concatenate(part) for part in zip(*predictions, strict=True))
            return Prediction(*joined), np.concatenate(parts)
        prediction = self.stage.predict(X, device)
        features = self.reader(X) if "all" in self.router.parts else None
        gains = self.router.gains(prediction, self.prices, features, device)
        return prediction, gains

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
        self, X: Any, raw: Any, recorded: Codes, device: torch.device
    ) -> tuple[Actions, Codes]:
        """Return each row's action and its answer, which is missing on an abstention.

        Model experts get ``raw``, the features as the user gave them.
        """
        prediction, gains = self.gains(X, device)
        gains = gains - self.price
        actions, answers = self.panel.consult(gains, recorded, raw, self.stage.classes)
        table = np.column_stack([prediction.answers, answers])
        table = self.prices.with_abstention(table, MISSING)
        return actions, table[np.arange(len(table)), actions]

    def outcome(self, actions: Actions, answers: Codes, truth: NDArray[Any]) -> Outcome:
        """Return what the answers cost."""
        prices, abstained = self.prices, answers == MISSING
        fees = np.concatenate([[0], prices.fees, [prices.abstain_cost or 0]])
        costs = fees[actions] + np.where(
            abstained, 0, prices.error_cost[truth, answers]
        )
        return Outcome(actions, costs, np.where(abstained, np.nan, answers != truth))
