"""How experts come to their answers, and the fit of that model to a log.

It is an item-response model with guessing. A case has two unobserved properties that all
experts face: a *difficulty*, and a *common guess*, which is the class that looks right to
someone who does not know. An expert either knows the answer, which is likelier on easier
cases, or gives the common guess, or makes a guess of their own. So experts err together,
and the agreement of two who are out of their depth proves little.

An expert's confidence depends on the difficulty and on whether they knew. The surer they
are without knowing, the likelier they are to give the common guess.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import sparse
from scipy.special import ndtri, softmax

from ...._inputs.experts import MISSING, Codes
from ..pooling import Prior, Table, fit_pooled
from ..skills import Cases, Design, Skills
from .answers import Answers

#: The levels of difficulty and their chances, which stand for a standard normal variable.
DIFFICULTY, _MASS = hermegauss(5)
DIFFICULTY_PRIOR = _MASS / _MASS.sum()

# The parameters that each expert has beside their skills.
_PRIORS = [
    Prior(1.0, 1.0, 0.4),  # How fast the log-odds of knowing fall with the difficulty.
    Prior(0.0, 1.5, 1.0),  # The log-odds of giving the common guess,
    Prior(0.5, 1.0, 0.2),  # and their slope on the confidence.
    Prior(0.0, 0.1, 0.3),  # The log-odds that one's own guess is right, above chance.
    Prior(-1.0, 1.0, 1e-3),  # The log-odds that the common guess is right, for all.
    # How the confidences shift, shift with the difficulty, and narrow; without knowing
    # and with it.
    *[Prior(0.0, 2.0, 0.5), Prior(0.0, 2.0, 0.4), Prior(0.0, 3.0, 0.4)] * 2,
]
# So many imagined mistakes for each wrong class draw all the experts' confusions towards
# even ones, and each expert's towards those of all.
_EVEN_MISTAKES, _POOLED_MISTAKES = 5.0, 5.0
# No answer is so certain that another could not contradict it.
_MOST_LOG_ODDS = 20


class AnswerModel(NamedTuple):
    """The fitted model. A last bin stands for the answers that have no confidence."""

    #: The log-odds of knowing the answer, at the mean difficulty.
    skills: Skills
    #: How fast each expert's log-odds fall with the difficulty.
    discrimination: Table
    #: The chance of each bin, as (experts, not knowing or knowing, difficulty, bins).
    bin_chances: Table
    #: The chance that one who does not know gives the common guess, as (experts, bins).
    conformity: Table
    #: The chance of each common guess, as (true classes, guesses).
    common_guesses: Table
    #: The chance of each guess of one's own, as (experts, true classes, answers).
    own_guesses: Table

    def knows(self, cases: Cases) -> Table:
        """Return the chance of knowing, as (rows, experts, true classes, difficulty)."""
        log_odds = self.skills.log_odds(
            cases, np.arange(len(self.common_guesses))[None]
        )
        by_level = np.outer(self.discrimination, DIFFICULTY)[:, None]
        return _chance(log_odds[..., None] - by_level)


def _chance(log_odds: Table) -> Table:
    return np.asarray(1 / (1 + np.exp(-log_odds.clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS))))


def fit_answer_model(
    cases: Cases, truth: Codes, answers: Answers, counts: Table, n_bins: int
) -> AnswerModel:
    """Fit the model to the answers that there are, on rows that have these ``counts``."""
    likelihood = Likelihood(cases, truth, answers, counts, n_bins)
    design = likelihood.design
    n_answers = np.bincount(design.experts, design.weight, answers.classes.shape[1])
    scale = [0.05, 0.03, 0.03, 0.02, 0.03, *[0.3] * 6]
    curvature = np.hstack([np.outer(n_answers, scale), design.curvature()])
    return likelihood.model(fit_pooled(likelihood, _PRIORS + design.priors, curvature))


class Likelihood:
    """The log-likelihood of a log's answers and confidences, given the truth.

    Confusions are counted and not fitted. Here every expert has the pooled ones, since
    their own were counted on these very answers and would explain them too well.
    """

    def __init__(
        self, cases: Cases, truth: Codes, answers: Answers, counts: Table, n_bins: int
    ) -> None:
        self.design = Design.of(cases, truth, answers.classes, counts)
        rows, experts, weight = self.design[:3]
        n_experts, n_classes = answers.classes.shape[1], cases.probabilities.shape[1]
        given, bins = (part[rows, experts] for part in answers)
        self._truth, self._counts, self._right = truth, counts, self.design.right

        confusions = np.zeros((n_experts, n_classes, n_classes))
        np.add.at(confusions, (experts, truth[rows], given), weight * ~self._right)
        self._pooled = _shares(
            confusions.sum(0) + _EVEN_MISTAKES * (1 - np.eye(n_classes))
        )
        self._mistakes = _shares(
            confusions + _POOLED_MISTAKES * (n_classes - 1) * self._pooled
        )
        self._mistake = self._pooled[truth[rows], given]

        # Each answer belongs to a cell of expert and bin, and to one of class and row.
        self._cells = experts * (n_bins + 1) + np.where(bins == MISSING, n_bins, bins)
        self._votes = given * len(truth) + rows
        self._by_cell = _summing(self._cells, n_experts * (n_bins + 1))
        self._by_row = _summing(rows, len(truth))
        self._by_vote = _summing(self._votes, len(truth) * n_classes)
        used = (weight @ self._by_cell).reshape(n_experts, n_bins + 1)[:, :-1]
        # An expert who gave no confidence is forecast to use the first bin alone.
        self._bin_shares = _shares(used + np.where(np.arange(n_bins), 1e-18, 1e-3))
        middles = self._bin_shares.cumsum(axis=1) - self._bin_shares / 2
        score = ndtri(middles.clip(0.01, 0.99))
        self._scores = np.pad(score, [(0, 0), (0, 1)])
        score = score[:, None]
        terms = np.broadcast_arrays(
            score, -score * DIFFICULTY[:, None], -(score**2) / 2
        )
        self._bin_terms = np.stack(terms, axis=1)

    def model(self, table: Table) -> AnswerModel:
        """Return the model that has these parameters."""
        discrimination, conformity, slope, own, common = table[:, :5].T
        tilts = table[:, 5 : len(_PRIORS)].reshape(-1, 2, 3)
        tilted = np.einsum("jkt,jtdb->jkdb", tilts, self._bin_terms)
        bins = softmax(tilted + np.log(self._bin_shares)[:, None, None], axis=-1)
        same = np.eye(len(self._pooled))
        common = _chance(common.sum() / max(len(table), 1))
        own = _chance(own - np.log(len(same) - 1))[:, None, None]
        return AnswerModel(
            Skills(table[:, len(_PRIORS) :], self.design.center),
            discrimination,
            np.pad(bins + 1e-100, [(0, 0)] * 3 + [(0, 1)], constant_values=1),
            _chance(conformity[:, None] + slope[:, None] * self._scores),
            common * same + (1 - common) * self._pooled,
            own * same + (1 - own) * self._mistakes,
        )

    def __call__(self, table: Table) -> tuple[float, Table]:
        """Return the log-likelihood and its gradient."""
        model, (rows, experts) = self.model(table), self.design[:2]
        n_rows, n_levels = len(self._truth), len(DIFFICULTY)
        # The level of difficulty comes first, since NumPy is slow along a short last axis.
        log_odds = self.design.matrix @ model.skills.coef.ravel()
        knows = _chance(log_odds - np.outer(DIFFICULTY, model.discrimination[experts]))
        of_bins = model.bin_chances.transpose(1, 2, 0, 3).reshape(2, n_levels, -1)
        guessing, knowing = of_bins.take(self._cells, axis=2)
        guessing *= 1 - knows
        knowing *= knows * self._right
        conformity = model.conformity.ravel()[self._cells]
        luck = model.own_guesses[experts, 0, 0]
        own_guess = np.where(self._right, luck, (1 - luck) * self._mistake)
        # The chance of each answer, and what it gains if it is the common guess.
        alone = knowing + guessing * ((1 - conformity) * own_guess)
        ratio = guessing * conformity / alone
        log_joint = (np.log1p(ratio) @ self._by_vote).reshape(n_levels, -1, n_rows)
        by_row = np.log(alone) @ self._by_row + np.log(DIFFICULTY_PRIOR)[:, None]
        log_joint += by_row[:, None] + np.log(model.common_guesses)[self._truth].T
        top = log_joint.max(axis=(0, 1))
        joint = np.exp(log_joint - top, order="C")
        total = joint.sum(axis=(0, 1))

        # The gradient compares what probably happened with what the model expects.
        posterior = joint * (self._counts / total)
        at_level = posterior.sum(axis=1).take(rows, axis=1)
        conformed = posterior.reshape(n_levels, -1).take(self._votes, axis=1)
        conformed *= ratio / (1 + ratio)
        knew = (at_level - conformed) * knowing / alone
        guessed, surprise = at_level - knew, knew - at_level * knows
        n_conformed, n_guessed = conformed.sum(axis=0), guessed.sum(axis=0)
        excess = n_conformed - n_guessed * conformity
        common = posterior[:, self._truth, np.arange(n_rows)].sum()
        common -= self._counts.sum() * model.common_guesses[0, 0]
        by_answer = [
            -DIFFICULTY @ surprise,
            excess,
            excess * self._scores.ravel()[self._cells],
            (n_guessed - n_conformed) * (self._right - luck),
        ]
        seen = np.stack([guessed @ self._by_cell, knew @ self._by_cell])
        seen = seen.reshape(2, n_levels, len(table), -1).transpose(2, 0, 1, 3)[..., :-1]
        seen = seen - seen.sum(axis=-1, keepdims=True) * model.bin_chances[..., :-1]
        gradient = [
            *(np.bincount(experts, each, len(table)) for each in by_answer),
            np.full(len(table), common / len(table)),
            np.einsum("jkdb,jtdb->jkt", seen, self._bin_terms).reshape(-1, 6),
            self.design.gradient(surprise.sum(axis=0)),
        ]
        return self._counts @ (np.log(total) + top), np.column_stack(gradient)


def _shares(table: Table) -> Table:
    return np.asarray(table / table.sum(axis=-1, keepdims=True))


def _summing(groups: Codes, n_groups: int) -> sparse.csr_array:
    """Return the matrix that sums the members of each group."""
    places = np.arange(len(groups)), groups
    return sparse.csr_array((np.ones(len(groups)), places), (len(groups), n_groups))
