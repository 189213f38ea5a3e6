"""The chance that an expert is right, and how sure the expert then is.

It is an item-response model. The log-odds of a right answer add up from the expert, the
true class, what the first stage made of the case, and the case's *ease*. Ease is not
observed, and all experts face the same one, which is how they come to err together.
An expert's confidence falls into one of a few bins, whose chances are tilted by being right
and by the ease. Ease then has a second part that no confidence shows: some cases are traps.
"""

from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import log_softmax, logit, ndtri

from ..._inputs.experts import MISSING, Codes
from .pooling import Table, fit_pooled

# The levels of the two parts of the ease, without confidences and with them.
_LEVELS, _LEVELS_WITH_BINS = (5, 1), (4, 3)

# Each parameter's prior: the shared part's mean and spread, and the own parts' spread.
_PRIOR = [
    *[(1.0, 1.0, 0.4)] * 2,  # The slopes on the ease.
    *[(0.0, 2.0, 0.5), (0.0, 2.0, 0.4), (0.0, 3.0, 0.4)] * 2,  # The tilts of the bins.
    (1.0, 0.3, 0.1),  # The slope on the speciality.
    (0.0, 1.0, 0.3),  # The slopes on the first stage's terms.
    (0.0, 0.5, 0.05),
    (0.0, 1.0, 0.3),
    (1.0, 2.0, 1.0),  # The intercept.
]
_CLASS_PRIOR = (0.0, 0.5, 0.4)
_LOADING, _TILTS, _SPECIALITY, _TERMS = slice(2), slice(2, 8), 8, slice(9, 13)
_SUREST = 1e-3


class Cases(NamedTuple):
    """What is known of some rows before anyone is asked."""

    #: The first stage's calibrated probabilities.
    probabilities: Table
    #: What the features add to each expert's log-odds of being right.
    specialities: Table

    def of_rows(self, rows: Any) -> "Cases":
        """Return some of the cases."""
        return Cases(self.probabilities[rows], self.specialities[rows])

    def terms(self, classes: Codes) -> Table:
        """Return how easy the first stage would have found each row, in each class."""
        of_class = np.take_along_axis(self.probabilities, classes, axis=1)
        log_odds = logit(of_class.clip(_SUREST, 1 - _SUREST))
        top = self.probabilities.max(axis=1, keepdims=True)
        return np.stack(np.broadcast_arrays(of_class, log_odds, top, 1.0), axis=-1)


class Answers(NamedTuple):
    """For each row and expert, the class given and the bin of the confidence, if known."""

    classes: Codes
    bins: Codes

    @classmethod
    def plain(cls, classes: Codes) -> Self:
        """Return answers that came without a confidence."""
        return cls(classes, np.full(classes.shape, MISSING))

    def of_rows(self, rows: Any) -> "Answers":
        """Return the answers on some of the rows."""
        return Answers(self.classes[rows], self.bins[rows])


class Skills(NamedTuple):
    """The fitted model."""

    #: A row of parameters for each expert.
    table: Table
    #: The mean of the first stage's terms.
    centre: Table
    #: The share of each expert's answers in each bin.
    bin_shares: Table
    #: The two parts of each level of ease, and the chance of that level.
    ease: Table
    ease_prior: Table

    def log_odds(self, cases: Cases, classes: Codes) -> Table:
        """Return the log-odds of a right answer at a middling ease, were a class true.

        ``classes`` has some for each row, and the result is (rows, experts, classes).
        """
        by_class = self.table[:, len(_PRIOR) :].T[classes]
        terms = (cases.terms(classes) - self.centre) @ self.table[:, _TERMS].T
        own = cases.specialities * self.table[:, _SPECIALITY]
        return np.asarray((by_class + terms).swapaxes(1, 2) + own[..., None])

    @property
    def by_ease(self) -> Table:
        """What each level of ease adds to each expert's log-odds."""
        return np.asarray(self.table[:, _LOADING] @ self.ease.T)

    @property
    def bin_log_chances(self) -> Table:
        """The log-chance of each bin, as (experts, wrong or right, ease, bins)."""
        tilts = self.table[:, _TILTS].reshape(-1, 2, 3)
        tilted = np.einsum("jrt,jteb->jreb", tilts, self.tilt_terms)
        return np.asarray(
            log_softmax(tilted + np.log(self.bin_shares)[:, None, None], axis=-1)
        )

    @property
    def tilt_terms(self) -> Table:
        """The terms that move and narrow the bins, as (experts, terms, ease, bins)."""
        score = bin_scores(self.bin_shares)[:, None]
        terms = np.broadcast_arrays(score, score * self.ease[:, :1], -(score**2) / 2)
        return np.stack(terms, axis=1)


def bin_scores(shares: Table) -> Table:
    """Return the normal score of the middle of each expert's bins."""
    return np.asarray(ndtri((shares.cumsum(axis=1) - shares / 2).clip(0.01, 0.99)))


def _ease(n_levels: tuple[int, int]) -> tuple[Table, Table]:
    """Return a grid that stands for two standard normal variables, and its chances."""
    (first, mass), (second, other_mass) = map(hermegauss, n_levels)
    chances = np.outer(mass, other_mass).ravel()
    return np.array(list(product(first, second))), chances / chances.sum()


def fit_skills(
    cases: Cases,
    truth: Codes,
    answers: Answers,
    counts: Table,
    *,
    n_bins: int = 1,
    together: bool = False,
) -> Skills:
    """Fit the model to the answers that there are, on rows that have these ``counts``.

    Unless the experts are to be taken ``together``, ease is left out. What remains is a
    logistic regression.
    """
    likelihood = SkillLikelihood(cases, truth, answers, counts, n_bins, together)
    prior = _PRIOR + [_CLASS_PRIOR] * cases.probabilities.shape[1]
    return likelihood.skills(fit_pooled(likelihood, prior, likelihood.curvature()))


class SkillLikelihood:
    """The log-likelihood of who was right and how sure, and its gradient."""

    def __init__(
        self,
        cases: Cases,
        truth: Codes,
        answers: Answers,
        counts: Table,
        n_bins: int,
        together: bool,
    ) -> None:
        rows, experts = np.nonzero((answers.classes != MISSING) & (counts > 0)[:, None])
        n_experts, n_classes = answers.classes.shape[1], cases.probabilities.shape[1]
        self._shape = n_experts, len(_PRIOR) + n_classes
        self._rows, self._experts, self._counts = rows, experts, counts
        n_levels = _LEVELS if n_bins == 1 else _LEVELS_WITH_BINS
        self._ease = _ease(n_levels if together else (1, 1))
        self._of_rows = _members(rows, len(truth))
        self._of_experts = _members(experts, n_experts)

        terms = cases.terms(truth[:, None])[rows, 0]
        self._centre = counts[rows] @ terms / (counts[rows].sum() or 1)
        self._centre[-1] = 0
        values = [cases.specialities[rows, experts], terms - self._centre, terms[:, -1]]
        columns = np.tile(np.arange(_SPECIALITY, len(_PRIOR) + 1), (len(rows), 1))
        columns[:, -1] += truth[rows]
        columns += experts[:, None] * self._shape[1]
        starts = columns.shape[1] * np.arange(len(rows) + 1)
        self._design = sparse.csr_array(
            (np.column_stack(values).ravel(), columns.ravel(), starts),
            (len(rows), np.prod(self._shape)),
        )

        right = answers.classes[rows, experts] == truth[rows]
        self._sign = np.where(right, 1.0, -1.0)[:, None]
        # An answer without a confidence goes to a last bin, which tells nothing.
        bins = answers.bins[rows, experts] % (n_bins + 1)
        self._cells = (2 * experts + right) * (n_bins + 1) + bins
        self._of_cells = _members(self._cells, 2 * n_experts * (n_bins + 1))
        used = (self._of_cells @ counts[rows]).reshape(n_experts, 2, n_bins + 1).sum(axis=1)
        # Without any confidence, an expert's answers fall into the first bin.
        used = used[:, :-1] + np.where(np.arange(n_bins), 1e-6, 1e-2)
        self._bin_shares = used / used.sum(axis=1, keepdims=True)
        self._has_bins = n_bins > 1

    def skills(self, table: Table) -> Skills:
        """Return the model that has these parameters."""
        return Skills(table, self._centre, self._bin_shares, *self._ease)

    def curvature(self) -> Table:
        """Return a rough size of each parameter's second derivative."""
        weight = self._counts[self._rows]
        curvature = (0.15 * weight @ self._design.power(2)).reshape(self._shape)
        intercept = curvature[:, [_TERMS.stop - 1]]
        curvature[:, _LOADING], curvature[:, _TILTS] = intercept / 2, 2 * intercept
        return np.asarray(curvature)

    def __call__(self, table: Table) -> tuple[float, Table]:
        """Return the log-likelihood and its gradient."""
        skills = self.skills(table)
        log_odds = (self._design @ table.ravel())[:, None]
        log_odds = log_odds + skills.by_ease[self._experts]
        chance = 1 / (1 + np.exp(-(self._sign * log_odds).clip(-500, 500)))
        by_answer = np.log(chance)
        if self._has_bins:
            of_bins = skills.bin_log_chances
            padded = np.pad(of_bins, [(0, 0)] * 3 + [(0, 1)]).swapaxes(2, 3)
            by_answer += padded.reshape(-1, len(skills.ease))[self._cells]
        by_row = self._of_rows @ by_answer + np.log(skills.ease_prior)
        value, posterior = mixture(by_row, self._counts)

        weight = posterior[self._rows]
        residual = weight * self._sign * (1 - chance)
        gradient = (residual.sum(axis=1) @ self._design).reshape(self._shape)
        gradient[:, _LOADING] = self._of_experts @ residual @ skills.ease
        if self._has_bins:
            seen = (self._of_cells @ weight).reshape(padded.shape)
            seen = seen.swapaxes(2, 3)[..., :-1]
            excess = seen - seen.sum(axis=-1, keepdims=True) * np.exp(of_bins)
            slopes = np.einsum("jreb,jteb->jrt", excess, skills.tilt_terms)
            gradient[:, _TILTS] = slopes.reshape(len(table), 6)
        return value, gradient


def mixture(log_joint: Table, counts: Table) -> tuple[float, Table]:
    """Sum over a hidden variable: return the log-likelihood, and its posterior counts."""
    top = log_joint.max(axis=1)
    joint = np.exp(log_joint - top[:, None])
    total = joint.sum(axis=1)
    return float(counts @ (np.log(total) + top)), joint * (counts / total)[:, None]


def _members(groups: NDArray[Any], n_groups: int) -> sparse.csr_array:
    """Return the matrix that sums the members of each group."""
    places = groups, np.arange(len(groups))
    return sparse.csr_array((np.ones(len(groups)), places), (n_groups, len(groups)))
