"""What is believed of a case: its class, its ease and its lure, given some answers."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit

from ...._inputs.experts import MISSING, Codes
from ..pooling import Table
from ..skills import Answers, Cases, Skills
from .lures import Lures

# No answer is so certain that another could not contradict it.
_MOST_LOG_ODDS = 20


class Belief(NamedTuple):
    """For each row, the chance of each class, and given the class, of each ease and lure.

    Ease decides who is right, and the lure what the others say. So given the class, they
    stay independent however many answers come in, and the updates are exact.
    """

    classes: Table
    ease: Table
    lure: Table
    #: Each row's position in ``right``; several imagined futures share one case.
    case: Codes
    #: The chance of a right answer, as (cases, experts, true classes, ease).
    right: Table
    #: The chance of each bin, as (experts, wrong or right, ease, bins).
    bins: Table
    lures: Lures

    @classmethod
    def of(
        cls, cases: Cases, answers: Answers, skills: Skills, lures: Lures
    ) -> "Belief":
        """Return the belief after the answers that are not missing."""
        n_rows, n_classes = cases.probabilities.shape
        log_odds = skills.log_odds(cases, np.arange(n_classes)[None])
        log_odds = log_odds[..., None] + skills.by_ease[:, None]
        belief = cls(
            cases.probabilities.copy(),
            np.tile(skills.ease_prior, (n_rows, n_classes, 1)),
            lures.prior(cases.probabilities),
            np.arange(n_rows),
            expit(log_odds.clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)),
            np.exp(skills.bin_log_chances),
            lures,
        )
        seen = answers.classes != MISSING
        turn = seen.cumsum(axis=1) * seen
        for number in range(1, turn.max(initial=0) + 1):
            cells = rows, experts = np.nonzero(turn == number)
            belief.update(rows, experts, answers.classes[cells], answers.bins[cells])
        return belief

    def of_rows(self, rows: Any) -> Self:
        """Return a copy of the belief about some rows."""
        return self._replace(
            classes=self.classes[rows],
            ease=self.ease[rows],
            lure=self.lure[rows],
            case=self.case[rows],
        )

    def update(self, rows: Any, experts: Codes, given: Codes, bins: Codes) -> None:
        """Take in one answer on each of some rows, by Bayes' rule."""
        is_given = given[:, None] == np.arange(self.classes.shape[1])
        right = self.right[self.case[rows], experts]
        of_bin = np.where(
            bins[:, None, None] == MISSING, 1, self.bins[experts, :, :, bins]
        )
        ease = self.ease[rows] * np.where(
            is_given[..., None], right * of_bin[:, 1:], (1 - right) * of_bin[:, :1]
        )
        pull = self.lures.pull[experts, bins, None]
        # If the answer is right, it says nothing of the lure.
        slip = np.where(is_given, 1, (1 - pull) * self.lures.slips[experts, :, given])
        lure = self.lure[rows] * (slip[..., None] + (pull * is_given)[:, None])
        of_ease, of_lure = ease.sum(axis=2), lure.sum(axis=2)
        classes = self.classes[rows] * of_ease * of_lure
        self.classes[rows] = classes / classes.sum(axis=1, keepdims=True)
        self.ease[rows] = ease / of_ease[..., None]
        self.lure[rows] = lure / of_lure[..., None]

    def forecast(self, rows: Codes, experts: Codes) -> Table:
        """Return what an expert would say of each row, as (rows, truth, bins, answers).

        These are chances given the true class.
        """
        ease = self.ease[rows]
        right = ease * self.right[self.case[rows], experts]
        if_wrong = (ease - right) @ self.bins[experts, 0]
        pull = self.lures.pull[experts, None, :-1, None]
        slips = self.lures.slips[experts, :, None]
        chances = pull * (self.lure[rows, :, None] - slips) + slips
        chances *= if_wrong[..., None]
        each = np.arange(self.classes.shape[1])
        chances[:, each, :, each] = (right @ self.bins[experts, 1]).swapaxes(0, 1)
        return np.asarray(chances)
