"""How the families' scores become one calibrated score; ``_fitting`` fits these."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..._tensors import row_blocks, to_numpy, to_tensor
from .._class_calibration import ClassCalibration

# Beyond this place in a row, the labels count as equally far behind.
_LAST_PLACE = 64


class WeightedSum(NamedTuple):
    """For one class a row: a weighted sum of the families' own calibrated scores."""

    calibrations: list[ClassCalibration]
    weights: NDArray[np.float64]
    biases: NDArray[np.float64]

    def __call__(self, scores: Sequence[NDArray[Any]]) -> NDArray[np.float64]:
        """Return the log-odds of one column, or else the log-probabilities."""
        parts = zip(self.calibrations, self.weights, scores, strict=True)
        logits = sum((weight * own.logits(s) for own, weight, s in parts), self.biases)
        if scores[0].shape[1] == 1:
            return np.diff(logits, axis=1)
        return to_numpy(to_tensor(logits).log_softmax(1))


class LabelNetwork(NamedTuple):
    """For labels: one small network, which every label of every row goes through.

    It is a logistic regression on the :func:`label_terms`, plus one hidden layer.
    """

    prior_scores: NDArray[np.float64]
    #: The first column of each is the regression's.
    coef: NDArray[np.float64]
    intercept: NDArray[np.float64]
    output_weights: NDArray[np.float64]

    def __call__(self, scores: Sequence[NDArray[Any]]) -> NDArray[np.float64]:
        """Return the log-odds."""
        priors, coef, intercept, output = map(to_tensor, self)
        log_odds = np.empty(scores[0].shape)
        for rows in row_blocks(len(log_odds), 2**15 // len(priors)):
            terms = label_terms([own[rows] for own in scores], priors)
            units = torch.addmm(intercept[:, None], coef.T, terms.flatten(1))
            values = units[0] + output @ torch.nn.functional.silu(units[1:])
            log_odds[rows] = to_numpy(values).reshape(-1, len(priors))
        return log_odds


def label_terms(scores: Sequence[NDArray[Any]], prior_scores: Tensor) -> Tensor:
    """Return what is known of each label of each row, of shape (n_terms, rows, labels).

    First come the families' scores and the label's prior log-odds. Then, for each family,
    its score times that, the log of the label's place in the row, and the row's highest
    score and log-sum-exp.
    """
    own = torch.stack([to_tensor(each, prior_scores.dtype) for each in scores])
    best = own.topk(min(_LAST_PLACE, own.shape[2])).values
    # Scores that differ by rounding alone share a place.
    places = torch.searchsorted(-best, -own - 1e-4).to(own).log1p_()
    of_rows = torch.cat([best[..., :1], own.logsumexp(2, keepdim=True)])
    parts = own, prior_scores[None, None], own * prior_scores, places, of_rows
    return torch.cat([part.expand(-1, *own.shape[1:]) for part in parts])
