"""Each expert's chance of a right answer: one logistic regression, pooled over experts.

The log-odds add up from the expert, the true class, and what the first stage made of the
case. The last matters in a log with gaps, since it usually decided who was asked.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit, log_expit, logit

from ..._inputs.experts import MISSING, Codes
from .pooling import Prior, Table, fit_pooled

_PRIORS = [
    Prior(1.0, 0.3, 0.1),  # The slope on the speciality.
    Prior(0.0, 1.0, 0.3),  # The slopes on the first stage's three terms.
    Prior(0.0, 0.5, 0.05),
    Prior(0.0, 1.0, 0.3),
    Prior(1.0, 2.0, 1.0),  # The intercept.
]
_CLASS_PRIOR = Prior(0.0, 0.5, 0.4)
# That spread of the experts' own parts counts as so much evidence beside the log's.
_CLASS_PRIOR_WEIGHT = 100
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


class Skills(NamedTuple):
    """A row of coefficients for each expert, and the mean of the first stage's terms."""

    coef: Table
    center: Table

    def log_odds(self, cases: Cases, classes: Codes) -> Table:
        """Return the log-odds as (rows, experts, classes), if each class were true."""
        speciality, slopes, by_class = np.split(self.coef.T, [1, len(_PRIORS)])
        shared = by_class[classes] + (cases.terms(classes) - self.center) @ slopes
        own = cases.specialities * speciality
        return np.asarray(shared.swapaxes(1, 2) + own[..., None])


class Design(NamedTuple):
    """The logged answers, and the matrix that turns coefficients into their log-odds."""

    rows: Codes
    experts: Codes
    weight: Table
    right: NDArray[np.bool_]
    matrix: sparse.csr_array
    center: Table
    priors: list[Prior]

    @classmethod
    def of(cls, cases: Cases, truth: Codes, answers: Codes, counts: Table) -> "Design":
        """Take the answers that there are, on rows that have these ``counts``."""
        rows, experts = np.nonzero((answers != MISSING) & (counts > 0)[:, None])
        terms, weight = cases.terms(truth[:, None])[rows, 0], counts[rows]
        right, n_classes = (
            answers[rows, experts] == truth[rows],
            len(cases.probabilities.T),
        )
        tally = np.zeros((2, answers.shape[1], n_classes))
        np.add.at(tally, (right.astype(np.intp), experts, truth[rows]), weight)
        priors = _PRIORS + [_class_prior(*tally)] * n_classes
        center = np.append(weight @ terms[:, :-1] / (weight.sum() or 1), 0)
        values = [cases.specialities[rows, experts], terms - center, np.ones(len(rows))]
        columns = experts[:, None] * len(priors) + np.arange(len(_PRIORS) + 1)
        columns[:, -1] += truth[rows]
        starts = columns.shape[1] * np.arange(len(rows) + 1)
        matrix = sparse.csr_array(
            (np.column_stack(values).ravel(), columns.ravel(), starts),
            (len(rows), answers.shape[1] * len(priors)),
        )
        return cls(rows, experts, weight, right, matrix, center, priors)

    def gradient(self, residuals: Table) -> Table:
        """Turn derivatives by the answers' log-odds into those by the coefficients."""
        return np.asarray(residuals @ self.matrix).reshape(-1, len(self.priors))

    def curvature(self) -> Table:
        """Return a rough size of each coefficient's second derivative."""
        return self._replace(matrix=self.matrix.power(2)).gradient(0.15 * self.weight)


def _class_prior(wrong: Table, right: Table) -> Prior:
    """Estimate how far experts differ in the classes that they are good at.

    The counts are by expert and class. Their scatter around an additive model, beyond what
    chance explains, is the moment estimate of a random effect's variance.
    """
    of_expert, of_class, of_all = (
        np.log(
            (right.sum(axis, keepdims=True) + 1) / (wrong.sum(axis, keepdims=True) + 1)
        )
        for axis in (1, 0, None)
    )
    chance, total = expit(of_expert + of_class - of_all), wrong + right
    noise = total * chance * (1 - chance)
    free = np.prod(1 - 1 / np.maximum(total.shape, 1))
    excess = np.sum((right - total * chance) ** 2 - free * noise)
    variance = excess + _CLASS_PRIOR_WEIGHT * _CLASS_PRIOR.own_std**2
    variance /= free * np.sum(noise**2) + _CLASS_PRIOR_WEIGHT
    return _CLASS_PRIOR._replace(own_std=float(np.sqrt(np.clip(variance, 0.01, 4))))


def fit_skills(cases: Cases, truth: Codes, answers: Codes, counts: Table) -> Skills:
    """Fit the regression to who was right."""
    design = Design.of(cases, truth, answers, counts)
    sign = np.where(design.right, 1, -1)

    def log_likelihood(coef: Table) -> tuple[float, Table]:
        margins = sign * (design.matrix @ coef.ravel())
        residuals = design.weight * sign * expit(-margins)
        return design.weight @ log_expit(margins), design.gradient(residuals)

    coef = fit_pooled(log_likelihood, design.priors, design.curvature())
    return Skills(coef, design.center)
