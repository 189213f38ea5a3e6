"""One logistic recalibration, shared by all labels.

A penalty shrinks every label's scores, the rare ones most, and each label is fitted
without seeing the others. A few shared coefficients on held-out scores undo much of
both: they let a label's probability depend on how rare it is and on what else the row
seems to be about.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._inputs.weights import as_row_counts
from .._tensors import row_blocks, to_tensor
from ._logistic import fit_logistic

# The coefficients of the terms of `_terms`, and the intercept, that change nothing.
IDENTITY = np.array([1.0, 0, 0, 0, 0, 0])
# Fewer positives than this cannot support six coefficients.
_LEAST_POSITIVES = 100
_AMPLE_PAIRS = 400_000
#: Log-odds whose probability is 0 or 1 in floating point.
CERTAIN = 1000.0


class RowScores(NamedTuple):
    """Scores of some labels of each row, and two summaries of the scores of all.

    ``labels`` holds the label of each score, and is broadcast against ``scores``.
    """

    scores: Tensor
    labels: Tensor
    log_sum: Tensor
    largest: Tensor

    @classmethod
    def of(cls, scores: Tensor, labels: Tensor | None = None) -> "RowScores":
        """Summarise a matrix of scores, by default of the labels 0, 1, and so on."""
        if labels is None:
            labels = torch.arange(scores.shape[1], device=scores.device)
        return cls(
            scores, labels.expand_as(scores), scores.logsumexp(1), scores.amax(1)
        )

    def rows(self, index: Tensor | slice) -> "RowScores":
        """Return some of the rows."""
        return RowScores(*(part[index] for part in self))


def _terms(scores: RowScores, prior_scores: NDArray[np.float64]) -> tuple[Tensor, ...]:
    own = scores.scores
    prior = to_tensor(prior_scores, own.dtype, own.device)[scores.labels]
    summaries = scores.log_sum[:, None], scores.largest[:, None]
    return own, *(summary.expand_as(own) for summary in summaries), prior, own * prior


def calibrate(
    scores: RowScores,
    prior_scores: NDArray[np.float64],
    coefficients: NDArray[np.float64],
) -> Tensor:
    """Return the recalibrated log-odds; ``prior_scores`` are each label's log-odds."""
    *slopes, intercept = coefficients.tolist()
    result = torch.full_like(scores.scores, intercept)
    for slope, term in zip(slopes, _terms(scores, prior_scores), strict=True):
        result.add_(term, alpha=slope)
    return result


def fit_calibration(
    scores: RowScores,
    positive: Tensor,
    weight: NDArray[np.float64],
    prior_scores: NDArray[np.float64],
    seed: int,
    *,
    are_log_odds: bool,
) -> NDArray[np.float64]:
    """Fit the coefficients to held-out scores; ``positive`` has their shape.

    With few positives, log-odds are left alone, and other scores get just a slope and an
    intercept.
    """
    counts = to_tensor(as_row_counts(weight))
    fewer = min(float(side.sum(1).double() @ counts) for side in (positive, ~positive))
    if fewer == 0 or (fewer < _LEAST_POSITIVES and are_log_odds):
        return IDENTITY.copy()

    # Most pairs are sure negatives, which say little: thin them, and weigh the rest up.
    generator = torch.Generator().manual_seed(seed)
    thin = positive.numel() > _AMPLE_PAIRS
    scale = _AMPLE_PAIRS / 4 / float(scores.scores.sigmoid().sum() + positive.sum())
    parts = []
    for rows in row_blocks(len(positive), 2**20 // positive.shape[1]):
        block = scores.rows(rows)
        rate = torch.ones_like(block.scores)
        if thin:
            interest = torch.where(positive[rows], 1, block.scores.sigmoid())
            rate = (scale * interest + _AMPLE_PAIRS / 4 / positive.numel()).clamp_(
                max=1
            )
        kept = torch.rand(rate.shape, generator=generator) < rate
        columns = (
            *_terms(block, prior_scores),
            positive[rows],
            counts[rows, None] / rate,
        )
        row, column = torch.nonzero(kept, as_tuple=True)
        parts.append(torch.stack([c[row, column].double() for c in columns], dim=1))
    pairs = torch.cat(parts).numpy()

    if fewer < _LEAST_POSITIVES:
        pairs[:, 1:-2] = 0
    return fit_logistic(pairs[:, :-2], pairs[:, -2] > 0, pairs[:, -1], seed)
