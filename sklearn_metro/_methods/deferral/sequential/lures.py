"""Which wrong answer an expert gives.

Each case has a *lure*: one wrong class that tempts all the experts, and that is not
observed. A wrong answer is either the lure or a slip of the expert's own. So two experts
who agree on an answer prove less than two independent ones would. The surer a wrong answer
was, the likelier it is to be the lure.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_softmax

from ...._inputs.experts import MISSING, Codes
from ..pooling import Table, fit_pooled
from ..skills import Answers, bin_scores, mixture

# The priors of the log-odds of taking the lure, of their slope on the confidence, and of
# the first stage's exponent, which all experts share.
_PRIOR = [(0.0, 1.5, 1.0), (0.5, 1.0, 0.2), (0.5, 0.5, 1e-3)]
# So many imagined mistakes for each wrong class draw all the experts' confusions towards
# even ones, and each expert's towards those of all.
_EVEN_MISTAKES, _POOLED_MISTAKES = 2.0, 5.0


class Lures(NamedTuple):
    """The wrong answers of all experts and of each, by true class; and the lure's pull."""

    pooled: Table
    slips: Table
    #: The share of the wrong answers that are the lure, for each expert and bin of
    #: confidence. A last column is for answers that have none.
    pull: Table
    #: How far the lure is a class that the first stage finds likely too.
    exponent: float

    def prior(self, probabilities: Table) -> Table:
        """Return the chance of each lure, as (rows, true classes, lures)."""
        odds = self.pooled * (probabilities**self.exponent)[:, None]
        return np.asarray(odds / odds.sum(axis=2, keepdims=True))


def fit_lures(
    probabilities: Table, truth: Codes, answers: Answers, counts: Table, bin_shares: Table
) -> Lures:
    """Fit the model to the wrong answers, on rows that have these ``counts``."""
    wrong = (answers.classes != MISSING) & (answers.classes != truth[:, None])
    kept = wrong.any(axis=1) & (counts > 0)
    probabilities, truth, counts = probabilities[kept], truth[kept], counts[kept]
    rows, experts = np.nonzero(wrong[kept])
    given, bins = (part[kept][rows, experts] for part in answers)
    scores, n_classes = np.pad(bin_scores(bin_shares), [(0, 0), (0, 1)]), probabilities.shape[1]

    confusions = np.zeros((len(scores), n_classes, n_classes))
    np.add.at(confusions, (experts, truth[rows], given), counts[rows])
    pooled = confusions.sum(axis=0) + _EVEN_MISTAKES * (1 - np.eye(n_classes))
    pooled /= pooled.sum(axis=1, keepdims=True)
    slips = confusions + _POOLED_MISTAKES * (n_classes - 1) * pooled
    slips /= slips.sum(axis=2, keepdims=True)

    likelihood = LureLikelihood(
        pooled[truth], probabilities, counts, rows, experts, given, scores[experts, bins]
    )
    curvature = 0.1 * confusions.sum(axis=(1, 2))[:, None] * [1, 1, 3]
    table = fit_pooled(likelihood, _PRIOR, curvature)
    exponent = table[:, 2].mean() if len(table) else 0.0
    return Lures(pooled, slips, expit(table[:, :1] + table[:, 1:2] * scores), float(exponent))


class LureLikelihood(NamedTuple):
    """The log-likelihood of the wrong answers, and its gradient.

    Slips are taken to follow the pooled confusions here. An expert's own have been counted
    on these very answers, and would explain them too well.
    """

    pooled: Table
    probabilities: Table
    counts: Table
    #: Each wrong answer's row, expert, class, and the normal score of its confidence.
    rows: Codes
    experts: Codes
    given: Codes
    sure: Table

    def __call__(self, table: Table) -> tuple[float, Table]:
        """Return the log-likelihood and its gradient."""
        rows, given, counts = self.rows, self.given, self.counts
        log_odds = table[self.experts, 0] + table[self.experts, 1] * self.sure
        pull, log_p = expit(log_odds.clip(-30, 30)), np.log(self.probabilities)
        with np.errstate(divide="ignore"):  # The true class is no lure.
            prior = log_softmax(
                np.log(self.pooled) + table[:, 2].mean() * log_p, axis=1
            )
        slip = (1 - pull) * self.pooled[rows, given]
        log_joint = prior.copy()
        np.add.at(log_joint, (rows, given), np.log1p(pull / slip))
        value, posterior = mixture(log_joint, counts)

        lured = posterior[rows, given] * pull / (pull + slip)
        gradient = np.empty_like(table)
        excess = lured - counts[rows] * pull
        gradient[:, 0] = np.bincount(self.experts, excess, len(table))
        gradient[:, 1] = np.bincount(self.experts, excess * self.sure, len(table))
        excess = posterior - counts[:, None] * np.exp(prior)
        gradient[:, 2] = np.vdot(excess, log_p) / len(table)
        return value + counts[rows] @ np.log(slip), gradient
