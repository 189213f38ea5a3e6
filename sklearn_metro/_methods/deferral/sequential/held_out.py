"""Run a policy on held-out rows with every expert on duty: for a budget, and the report."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ...._inputs.actions import Prices
from ...._inputs.experts import MISSING, Codes
from ...._inputs.folds import Rows
from ....decoding._routing import Actions, Gains, best_actions
from ..log import Log
from ..pooling import Table
from ..price import describe
from ..skills import Cases
from .answers import Answers
from .policy import Policy, Replay

# So many rows tell a share to within about 0.01.
_AMPLE_ROWS = 5000


class HeldOut(NamedTuple):
    """Some rows of the log with their gaps filled, and the policies to try on them."""

    rows: Rows
    cases: Cases
    truth: Codes
    answers: Answers
    weight: Table
    logged: NDArray[np.bool_]
    #: Each policy, and the positions among ``rows`` that it is tried on.
    by_fold: list[tuple[Policy, Rows]]

    @classmethod
    def of(
        cls,
        log: Log,
        cases: Cases,
        answers: Answers,
        policy: Policy,
        by_fold: list[tuple[Policy, Rows]],
        seed: int,
    ) -> Self:
        """Take ample rows of those that some policy has not seen."""
        random = np.random.default_rng(seed)
        rows = np.sort(np.concatenate([part for _, part in by_fold]))
        if len(rows) > _AMPLE_ROWS:
            rows = np.sort(random.choice(rows, _AMPLE_ROWS, replace=False))
        parts = [(each, np.flatnonzero(np.isin(rows, part))) for each, part in by_fold]
        cases, answers, truth = (
            cases.of_rows(rows),
            answers.of_rows(rows),
            log.truth[rows],
        )
        logged = answers.classes != MISSING
        gaps = ~logged
        gaps[:, list(log.always_asked)] = False
        fill_gaps(policy, cases, truth, answers, gaps, random)
        parts = [part for part in parts if len(part[1])]
        return cls(rows, cases, truth, answers, log.weight[rows], logged, parts)

    @property
    def prices(self) -> Prices:
        """What asking and erring cost."""
        return self.by_fold[0][0].prices

    def run(self, price: float) -> Replay:
        """Return what happens to every row at a price."""
        first, decisions = np.zeros((2, len(self.rows)), dtype=np.intp)
        paid = Answers.none(self.logged.shape)
        for policy, rows in self.by_fold:
            answers = self.answers.of_rows(rows)

            def consult(
                gains: Gains, answers: Answers = answers
            ) -> tuple[Actions, Answers]:
                gains = np.where(answers.classes == MISSING, -np.inf, gains)
                return best_actions(gains), answers

            part = policy.replay(self.cases.of_rows(rows), consult, price)
            first[rows], decisions[rows] = part.first, part.decisions
            paid.classes[rows], paid.bins[rows] = part.paid
        return Replay(first, paid, decisions)

    def consultations(self, price: float) -> float:
        """Return the mean number of consultations for a row."""
        return float(np.average(self.run(price).asked.sum(axis=1), weights=self.weight))

    def by_final(self, policy: Policy, cases: Cases) -> Self:
        """Return these rows as the models that are kept see them, which is not held out."""
        return self._replace(cases=cases, by_fold=[(policy, np.arange(len(self.rows)))])

    def report(self, names: list[str], replay: Replay) -> dict[str, NDArray[Any]]:
        """Describe the rows that nobody is asked about, each expert's rows, and all."""
        prices, asked = self.prices, replay.asked
        own = (self.cases.probabilities @ prices.error_cost).argmin(axis=1)
        columns = {
            "accuracy": replay.decisions == self.truth,
            "cost": replay.costs(prices, self.truth),
            "model_accuracy": own == self.truth,
            "model_cost": prices.error_cost[self.truth, own],
            "logged": (self.logged | ~asked).all(axis=1),
            "consultations": asked.sum(axis=1),
        }
        members = np.column_stack([replay.first == 0, asked])
        return describe(names, members, self.weight, columns)


def fill_gaps(
    policy: Policy,
    cases: Cases,
    truth: Codes,
    answers: Answers,
    gaps: NDArray[np.bool_],
    random: np.random.Generator,
) -> None:
    """Draw the missing answers from the model, given the truth and the other answers."""
    if not gaps.any():
        return
    for block, belief in policy.beliefs(cases, answers):
        for j in np.flatnonzero(gaps[block].any(axis=0)):
            rows = np.flatnonzero(gaps[block, j])
            experts, each = np.full(len(rows), j), np.arange(len(rows))
            chances = belief.forecast(rows, experts)[each, truth[block][rows]]
            sums = chances.reshape(len(rows), -1).cumsum(axis=1)
            outcome = (sums < random.random((len(rows), 1)) * sums[:, -1:]).sum(axis=1)
            bins, given = np.divmod(outcome, chances.shape[2])
            belief.update(rows, experts, given, bins)
            answers.classes[block][rows, j], answers.bins[block][rows, j] = given, bins
