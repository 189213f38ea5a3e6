"""From the scores of many classes to decisions: offsets, or expected costs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor

from .._inputs.strays import without_strays
from .._tensors import to_numpy
from ..metrics._classes import ClassMetric

# The width of a boundary, as a share of the mean lead of a row's best score.
_SOFTNESS = 0.05
_N_STEPS = 20
# The longest step of an offset, in widths.
_STEP = 2.0


def score_spread(scores: Tensor, weight: Tensor) -> float:
    """Return the mean lead of each row's best score over its second."""
    first, second = scores.topk(2, dim=1).values.double().T
    leads, counts = to_numpy(first - second), to_numpy(weight)
    return float(without_strays(leads, counts) @ counts / counts.sum())


def best_offsets(
    scores: Tensor, truth: Tensor, weight: Tensor, metric: ClassMetric
) -> Tensor:
    """Return offsets that raise the metric of predicting the highest score.

    The metric of hard decisions moves in steps, and its maximum follows the noise of a few
    rows. Here a row near a boundary is shared between the classes, and each offset moves
    by the balance of the rows that pull it up and down. ``truth`` holds each row's class,
    or its probability of each.
    """
    width = _SOFTNESS * (score_spread(scores, weight) or 1.0)
    scores, n_classes = scores.double() / width, scores.shape[1]
    offsets = scores.new_zeros(n_classes)
    for _ in range(_N_STEPS):
        shares = (scores + offsets).softmax(1)
        counted = shares * weight[:, None]
        if truth.ndim == 2:
            gains = truth @ metric.gains(truth.T @ counted)
        else:
            confusion = scores.new_zeros(n_classes, n_classes).index_add_(
                0, truth, counted
            )
            gains = metric.gains(confusion)[truth]
        gains -= (gains * shares).sum(1, keepdim=True)
        # One row's worth of drag keeps a class still when only a sliver of a row pulls it.
        drag = gains.abs().amax(0).clamp_(min=1e-300)
        pulls = gains.mul_(counted)
        offsets += _STEP * pulls.sum(0) / (pulls.abs().sum(0) + drag)
    return width * (offsets - offsets.mean())


def expected_gains(
    log_probabilities: NDArray[Any], costs: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return minus the expected cost of predicting each class."""
    return np.asarray(-softmax(log_probabilities, axis=1) @ costs)
