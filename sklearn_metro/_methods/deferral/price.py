"""The price of deferring, which is the least expected gain for which a row is passed on."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ..._caller import warn
from ..._fitting.bins import thin_by_rank
from ...decoding._routing import (
    Actions,
    Gains,
    best_actions,
    budget_price,
    share_at_price,
)
from ...metrics._deferral import defined_mean

#: How far over the budget the kept models may go on the training rows, by chance.
BUDGET_SLACK = 0.01
# How far their share of deferred rows may always be from the report's without a warning.
_SHARE_TOLERANCE = 0.05


class Referrals(NamedTuple):
    """Rows, or bins of them: the best action, what it is expected to gain, and the weight.

    For held-out rows, ``outcomes`` has the error and the cost of that action, those of the
    model, and whether the action's answer was logged.
    """

    action: Actions
    gain: Gains
    weight: NDArray[np.float64]
    outcomes: NDArray[np.float64]

    @classmethod
    def of(
        cls, gains: Gains, weight: NDArray[np.float64], *tables: NDArray[Any]
    ) -> Self:
        """Describe rows; ``tables`` are each action's errors, costs and logged answers."""
        action, outcomes = best_actions(gains), np.empty((len(gains), 0))
        if tables:
            error, cost, logged = (
                table[np.arange(len(action)), action] for table in tables
            )
            own = tables[0][:, 0], tables[1][:, 0]
            outcomes = np.column_stack([error, cost, *own, logged])
        return cls(action, gains.max(axis=1, initial=0.0)[:, None], weight, outcomes)

    def binned(self, least_price: float) -> "Referrals":
        """Merge the rows of like gain that take the same action.

        A bin has the highest gain of its rows, so a price passes on all of it or none.
        """
        gain = np.where(self.gain[:, 0] > least_price, self.gain[:, 0], 0)
        falling, rank = np.unique(-gain, return_inverse=True)
        mass = np.bincount(rank, self.weight)
        tops = thin_by_rank((mass.cumsum() - mass) / mass.sum())
        bin_of = np.searchsorted(tops, rank, side="right") - 1
        pairs = np.column_stack([bin_of, self.action * (gain > 0)])
        cells, index = np.unique(pairs, axis=0, return_inverse=True)
        sums = np.zeros((len(cells), 1 + self.outcomes.shape[1]))
        terms = np.column_stack([np.ones(len(gain)), self.outcomes])
        np.add.at(sums, index.ravel(), self.weight[:, None] * terms)
        highest = -falling[tops[cells[:, :1]]]
        return Referrals(cells[:, 1], highest, sums[:, 0], sums[:, 1:] / sums[:, :1])

    def report(self, names: list[str], price: float) -> dict[str, NDArray[Any]]:
        """Describe the rows that each action gets at a price, and then all rows."""
        action = self.action * (self.gain[:, 0] > price)
        error, cost, own_error, own_cost, logged = self.outcomes.T
        columns = {
            "accuracy": 1 - np.where(action, error, own_error),
            "cost": np.where(action, cost, own_cost),
            "model_accuracy": 1 - own_error,
            "model_cost": own_cost,
            "logged": np.where(action, logged, 1),
        }
        members = action[:, None] == np.arange(len(names))
        return describe(names, members, self.weight, columns)


def describe(
    names: list[str],
    members: NDArray[np.bool_],
    weight: NDArray[np.float64],
    columns: dict[str, NDArray[Any]],
) -> dict[str, NDArray[Any]]:
    """Return the share and the columns' means for each action's rows, and for all."""
    groups = [*(weight * members.T), weight]
    return {
        "action": np.array([*names, "system"]),
        "share": np.array([group.sum() for group in groups]) / weight.sum(),
        **{
            name: np.array([defined_mean(values, group) for group in groups])
            for name, values in columns.items()
        },
    }


def set_price(
    held_out: Referrals,
    trained: Sequence[Referrals],
    budget: float | None,
    least: float,
) -> float:
    """Return the price that keeps a budget, and is no lower than the ``least``.

    Rows that tie, as in the leaves of a tree, cross a price all together. So the models
    that are kept must respect it too, on the rows that they were ``trained`` on.
    """
    if budget is None:
        return least
    prices = [
        budget_price(rows.gain, rows.weight, budget + BUDGET_SLACK) for rows in trained
    ]
    price = max(least, budget_price(held_out.gain, held_out.weight, budget), *prices)
    reported, _ = share_at_price(held_out.gain, held_out.weight, price)
    share, tied = share_at_price(trained[-1].gain, trained[-1].weight, price)
    # A smaller share counts only if a block of ties can explain it, since a flexible
    # classifier is surer of its training rows than of new ones.
    tolerance = max(_SHARE_TOLERANCE, max(share, reported) / 3)
    if share - reported > tolerance or (
        reported - share > tolerance and share + tied >= reported
    ):
        warn(
            f"The fitted models pass on {share:.1%} of the training rows, but report_ "
            f"says {reported:.1%}. Rows that tie, as in the leaves of a tree, cross "
            "the budget's price together. Use assign, which splits them, or a first "
            "stage with finer probabilities."
        )
    return price
