"""Whom to ask next, and the replay of that on a log."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...._inputs.actions import Prices
from ...._inputs.experts import MISSING, Codes
from ...._tensors import row_blocks
from ....decoding._routing import Actions, Gains
from ..pooling import Table
from ..skills import Cases
from .answers import Answers
from .belief import Belief
from .lookahead import BRANCHES, expected_gains
from .model import DIFFICULTY, AnswerModel

_BLOCK_VALUES = 2**21

#: Takes every row's gains, asks the best expert who answers, and returns those actions
#: with all the answers that are at hand.
Consult = Callable[[Gains], tuple[Actions, Answers]]


class Replay(NamedTuple):
    """For each row: the first action, the answers that were paid for, and the decision."""

    first: Actions
    paid: Answers
    decisions: Codes

    @property
    def asked(self) -> NDArray[np.bool_]:
        """Whether each expert was consulted on each row."""
        return np.asarray(self.paid.classes != MISSING)

    def costs(self, prices: Prices, truth: Codes) -> Table:
        """Return each row's cost of errors and fees."""
        return prices.error_cost[truth, self.decisions] + self.asked @ prices.fees


class Policy(NamedTuple):
    """A model of the experts' answers, and what asking and erring cost."""

    model: AnswerModel
    prices: Prices
    max_consultations: int

    def beliefs(self, cases: Cases, known: Answers) -> Iterator[tuple[slice, Belief]]:
        """Yield blocks of rows with the belief about them, small enough to plan on."""
        n_experts, n_bins = self.model.conformity.shape
        size = self.model.common_guesses.size * (n_bins + len(DIFFICULTY))
        size *= n_experts + 6 * BRANCHES
        for rows in row_blocks(len(known.classes), _BLOCK_VALUES // size):
            yield rows, Belief.of(cases.of_rows(rows), known.of_rows(rows), self.model)

    def gains(self, cases: Cases, known: Answers, price: float) -> Gains:
        """Return what asking each expert next would save, with a price on top of each fee.

        This does not depend on who is on duty. So a replay that skips the experts without
        an answer takes the steps that a live system took, whatever the reason for a gap.
        """
        # Rows that are alike share one plan. In a pure cascade, few are different.
        _, distinct, inverse = np.unique(
            np.hstack([*cases, *known]), return_index=True, return_inverse=True, axis=0
        )
        cases, known = cases.of_rows(distinct), known.of_rows(distinct)
        unasked = known.classes == MISSING
        n_left = self.max_consultations - (~unasked).sum(axis=1)
        unasked &= (n_left > 0)[:, None]
        gains, fees = np.full(unasked.shape, -np.inf), self.prices.fees + price
        if unasked.any() and price < np.inf:
            for rows, belief in self.beliefs(cases, known):
                gains[rows] = expected_gains(
                    belief, unasked[rows], fees, self.prices.regret, n_left[rows] > 1
                )
        return np.asarray(gains[inverse.ravel()])

    def decide(self, cases: Cases, known: Answers) -> Codes:
        """Return the class of least expected cost."""
        chances = np.empty_like(cases.probabilities)
        for rows, belief in self.beliefs(cases, known):
            chances[rows] = belief.classes
        return np.asarray((chances @ self.prices.error_cost).argmin(axis=1))

    def replay(self, cases: Cases, consult: Consult, price: float) -> Replay:
        """Ask about every row until it is best to stop, and decide."""
        shape = cases.specialities.shape
        paid = Answers.none(shape)
        rows, first = np.arange(shape[0]), None
        while len(rows):
            gains = np.full(shape, -np.inf)
            gains[rows] = self.gains(cases.of_rows(rows), paid.of_rows(rows), price)
            actions, at_hand = consult(gains)
            first = actions if first is None else first
            rows = np.flatnonzero(actions)
            cells = rows, actions[rows] - 1
            paid.classes[cells] = at_hand.classes[cells]
            paid.bins[cells] = at_hand.bins[cells]
        return Replay(np.asarray(first), paid, self.decide(cases, paid))
