"""One logistic recalibration, shared by all labels.

A penalty shrinks every label's scores, the rare ones most, and each label is fitted
without seeing the others. A few shared coefficients on held-out scores undo much of
both: they let a label's probability depend on how rare it is and on what else the row
seems to be about.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit

from .._inputs.features import dense
from .._inputs.strays import without_strays
from .._inputs.weights import as_row_counts
from .._tensors import row_blocks, to_numpy, to_tensor
from .._top_k import best_positions
from ..models._objectives import constant_scores, is_constant
from .calibration import fit_logistic
from .cross_fit import CrossFitter

# The coefficients that change nothing. They are those of a score, its row's
# log-sum-exp, its row's maximum, its label's prior log-odds, the score times that, and 1.
IDENTITY = np.array([1.0, 0, 0, 0, 0, 0])
#: Fewer positives than this cannot support six coefficients.
LEAST_POSITIVES = 100
_AMPLE_PAIRS = 400_000
#: Log-odds whose probability is 0 or 1 in floating point.
CERTAIN = 1000.0


class RowScores(NamedTuple):
    """Scores of some labels of each row, and two summaries of the scores of all.

    ``labels`` holds the label of each score, and is broadcast against ``scores``. The
    summaries are columns.
    """

    scores: NDArray[Any]
    labels: NDArray[np.intp]
    log_sum: NDArray[Any]
    largest: NDArray[Any]

    @classmethod
    def of(cls, scores: NDArray[Any], first_label: int = 0) -> "RowScores":
        """Summarise a matrix of the scores of consecutive labels."""
        largest = scores.max(axis=1, keepdims=True)
        terms = scores - largest
        log_sum = largest + np.log(np.exp(terms, out=terms).sum(axis=1, keepdims=True))
        return cls(scores, first_label + np.arange(scores.shape[1]), log_sum, largest)

    @property
    def each_label(self) -> NDArray[np.intp]:
        """The labels, in the shape of the scores."""
        return np.broadcast_to(self.labels, self.scores.shape)

    def best(self, n_candidates: int | None) -> "RowScores":
        """Keep each row's highest scores, in the order of their labels."""
        if n_candidates is None or n_candidates >= self.scores.shape[1]:
            return self
        kept = to_numpy(best_positions(to_tensor(self.scores), n_candidates))
        scores, labels = (
            np.take_along_axis(part, kept, 1) for part in (self.scores, self.each_label)
        )
        return self._replace(scores=scores, labels=labels)

    def beside(self, other: "RowScores") -> "RowScores":
        """Join the scores of further labels of the same rows."""
        return RowScores(
            np.hstack([self.scores, other.scores]),
            np.hstack([self.each_label, other.each_label]),
            np.logaddexp(self.log_sum, other.log_sum),
            np.maximum(self.largest, other.largest),
        )


class LabelCalibration:
    """The shared coefficients, for labels that have these shares of the training rows.

    If the model was ``trained`` on those rows, a label that had one class there is
    *constant*: it gets the probability 0 or 1.
    """

    def __init__(
        self,
        priors: NDArray[np.float64],
        coefficients: NDArray[np.float64] = IDENTITY,
        *,
        trained: bool,
    ) -> None:
        self.priors, self.coefficients = priors, coefficients.copy()
        self.constant = is_constant(priors) & trained
        #: The prior log-odds; a constant label's lie beyond the rarest's.
        self.prior_scores = constant_scores(priors, 1 / priors[priors > 0].min())

    def by_label(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return the slope of each label's own score, and its shift."""
        own, _, _, prior, product, intercept = self.coefficients.tolist()
        return own + product * self.prior_scores, intercept + prior * self.prior_scores

    def log_odds(self, scores: RowScores) -> NDArray[Any]:
        """Return the recalibrated log-odds of the scored labels."""
        slopes, shifts = self.by_label()
        log_sum, largest = self.coefficients[1:3].tolist()
        dtype = scores.scores.dtype
        result = scores.scores * slopes.astype(dtype)[scores.labels]
        result += shifts.astype(dtype)[scores.labels]
        result += log_sum * scores.log_sum + largest * scores.largest
        if self.constant.any():
            certain = CERTAIN * np.sign(self.prior_scores)[scores.labels]
            np.copyto(result, certain, where=self.constant[scores.labels])
        return np.asarray(result)

    def probabilities(self, scores: RowScores) -> NDArray[Any]:
        """Return the probabilities of the scored labels."""
        log_odds = self.log_odds(scores)
        return np.asarray(expit(log_odds, out=log_odds))


def true_labels(fitter: CrossFitter, scores: RowScores) -> NDArray[np.bool_]:
    """Say which of the held-out rows' scored labels are on."""
    rows, shape = fitter.held_out_rows, scores.scores.shape
    labels = fitter.task.labels.tocsr()[rows]
    if shape != labels.shape:
        labels = labels[np.arange(len(rows)).repeat(shape[1]), scores.labels.ravel()]
    return dense(labels).reshape(shape)


def calibrate_labels(
    fitter: CrossFitter, scores: RowScores, *, are_log_odds: bool
) -> LabelCalibration:
    """Fit the coefficients to the scores of the fitter's held-out rows.

    With few positives, log-odds are left alone, and other scores get just a slope and an
    intercept.
    """
    rows, task = fitter.held_out_rows, fitter.task
    calibration = LabelCalibration(task.priors, trained=fitter.can.training)
    positive, counts = true_labels(fitter, scores), as_row_counts(task.weight[rows])
    n_positives = positive.sum(axis=1)
    fewer = min(n_positives @ counts, (positive.shape[1] - n_positives) @ counts)
    if fewer == 0 or (fewer < LEAST_POSITIVES and are_log_odds):
        return calibration

    row, column, rate = sample_pairs(scores.scores, positive, fitter.seed)
    is_on, weight = positive[row, column], counts[row] / rate
    # Weighed as a half, the few scores of the positives do not pass for strays.
    halves = weight / np.bincount(is_on, weight)[is_on.astype(np.intp)]
    own = without_strays(scores.scores[row, column].astype(np.float64), halves)
    summaries = without_strays(np.hstack([scores.log_sum, scores.largest]), counts)
    prior = calibration.prior_scores[scores.each_label[row, column]]
    terms = np.column_stack([own, summaries[row], prior, own * prior])
    if fewer < LEAST_POSITIVES:
        terms[:, 1:] = 0
    elif fitter.refits and (calibration.constant & (task.priors > 0)).any():
        # A label that is always on rules the row's summaries, and a refit rescales it.
        terms[:, 1:3] = 0
    calibration.coefficients = fit_logistic(terms, is_on, weight, fitter.seed)
    return calibration


def calibrate_each_label(
    fitter: CrossFitter, scores: RowScores, *, are_log_odds: bool
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each label's slope and shift, where its own score alone must decide."""
    nothing = np.zeros_like(scores.largest)
    alone = scores._replace(log_sum=nothing, largest=nothing)
    slopes, shifts = calibrate_labels(
        fitter, alone, are_log_odds=are_log_odds
    ).by_label()
    return slopes.clip(min=1e-6), shifts


def sample_pairs(
    scores: NDArray[Any],
    positive: NDArray[np.bool_],
    seed: int,
    ample: int = _AMPLE_PAIRS,
) -> tuple[NDArray[Any], ...]:
    """Return the rows and columns of ample scores, and the chance that each was drawn.

    Most pairs of a row and a label are sure negatives, which say little and are thinned.
    """
    if positive.size <= ample:
        return *np.indices(positive.shape).reshape(2, -1), np.ones(positive.size)
    generator, values = torch.Generator().manual_seed(seed), to_tensor(scores)
    scale = ample / 4 / (float(values.sigmoid().sum()) + positive.sum())
    parts = []
    for rows in row_blocks(len(positive), 2**20 // positive.shape[1]):
        interest = torch.where(to_tensor(positive[rows]), 1, values[rows].sigmoid())
        rate = (scale * interest + ample / 4 / positive.size).clamp_(max=1)
        kept = torch.rand(rate.shape, generator=generator) < rate
        row, column = torch.nonzero(kept, as_tuple=True)
        parts.append((rows.start + row, column, rate[row, column]))
    return tuple(to_numpy(torch.cat(part)) for part in zip(*parts, strict=True))
