"""The price that keeps the mean number of consultations within a budget."""

from collections.abc import Callable

import numpy as np

from ...._caller import warn
from ..price import BUDGET_SLACK
from .held_out import HeldOut

_HALVINGS = 11


def price_of_budget(held_out: HeldOut, final: HeldOut, budget: float) -> float:
    """Return the least price, on top of every fee, that keeps the budget.

    Rows that tie cross a price all together, as all rows do at the first step of a pure
    cascade. So the ``final`` models must respect it too.
    """
    if budget == 0:
        return np.inf
    highest = float(held_out.prices.regret.max())
    price = _least_price(lambda p: held_out.consultations(p) <= budget, 0, highest)
    limit = budget + BUDGET_SLACK
    price = _least_price(lambda p: final.consultations(p) <= limit, price, highest)
    if price > 0:
        spent = max(held_out.consultations(price), final.consultations(price))
        if spent == 0 or spent < min(budget / 2, budget - 0.05):
            warn(
                f"The budget allows {budget:g} consultations for a row, but only "
                f"{spent:.2f} are made. Rows that tie cross the budget's price together, "
                "and if X tells nothing, that is all of them. Raise the budget, or use a "
                "first stage with finer probabilities."
            )
    return price


def _least_price(suffices: Callable[[float], bool], least: float, most: float) -> float:
    """Bisect, on a scale that is finest near the least price."""
    if suffices(least):
        return least
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        enough = suffices(least + (most - least) * middle**3)
        low, high = (low, middle) if enough else (middle, high)
    return least + (most - least) * high**3
