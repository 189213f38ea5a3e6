"""What is believed of a case, given some answers."""

from typing import Any, NamedTuple, Self

import numpy as np

from ...._inputs.experts import MISSING, Codes
from ..pooling import Table
from ..skills import Cases
from .answers import Answers
from .model import DIFFICULTY_PRIOR, AnswerModel


class Belief(NamedTuple):
    """For each row, the joint chance of each true class, difficulty and common guess."""

    joint: Table
    #: Each row's position in ``knows``; several imagined futures share one case.
    case: Codes
    knows: Table
    model: AnswerModel

    @classmethod
    def of(cls, cases: Cases, answers: Answers, model: AnswerModel) -> Self:
        """Return the belief after the answers that are not missing."""
        prior = DIFFICULTY_PRIOR[:, None] * model.common_guesses[:, None]
        joint = cases.probabilities[..., None, None] * prior
        belief = cls(joint, np.arange(len(joint)), model.knows(cases), model)
        seen = answers.classes != MISSING
        turn = seen.cumsum(axis=1) * seen
        for number in range(1, turn.max(initial=0) + 1):
            cells = rows, experts = np.nonzero(turn == number)
            belief.update(rows, experts, answers.classes[cells], answers.bins[cells])
        return belief

    @property
    def classes(self) -> Table:
        """The chance of each class."""
        return np.asarray(np.einsum("iydg->iy", self.joint))

    def of_rows(self, rows: Codes) -> Self:
        """Return a copy of the belief about some rows."""
        return self._replace(joint=self.joint[rows], case=self.case[rows])

    def update(self, rows: Any, experts: Codes, given: Codes, bins: Codes) -> None:
        """Take in one answer on each of some rows, by Bayes' rule."""
        model, each = self.model, np.arange(len(experts))
        knows = self.knows[self.case[rows], experts]
        of_bin = model.bin_chances[experts, :, :, bins]
        conformity = model.conformity[experts, bins, None, None]
        guessing = (1 - knows) * of_bin[:, :1]
        alone = guessing * (1 - conformity) * model.own_guesses[experts, :, given, None]
        alone[each, given] += knows[each, given] * of_bin[:, 1]
        before = self.joint[rows]
        joint = before * alone[..., None]
        joint[each, :, :, given] += before[each, :, :, given] * guessing * conformity
        self.joint[rows] = joint / np.einsum("iydg->i", joint)[:, None, None, None]

    def forecast(self, rows: Codes, experts: Codes) -> Table:
        """Return the joint chance of what is true and what an expert would say.

        It has the shape (rows, true classes, bins, answers).
        """
        model, knows = self.model, self.knows[self.case[rows], experts]
        bins = model.bin_chances[experts, :, :, :-1]
        conformity = model.conformity[experts, None, :-1]
        levels = np.einsum("iydg->iyd", self.joint)[rows]
        guessing = (1 - knows)[:, :, None] * (
            bins[:, :1] * conformity[:, None]
        ).swapaxes(2, 3)
        chances = guessing @ self.joint[rows]
        alone = (levels * (1 - knows)) @ (bins[:, 0] * (1 - conformity))
        chances += alone[..., None] * model.own_guesses[experts, :, None]
        each = np.arange(len(model.common_guesses))
        chances[:, each, :, each] += ((levels * knows) @ bins[:, 1]).swapaxes(0, 1)
        return np.asarray(chances)
