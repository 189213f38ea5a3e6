"""Summaries of held-out scores, whose size does not grow with the number of rows."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logit
from torch import Tensor

from .._inputs.features import dense
from .._tensors import row_blocks, to_numpy, to_tensor

# Up to this many distinct scores, each is a bin.
_FEW_SCORES = 1000
# Beyond, a bin ends where the odds of a row's being above it have changed by 1 / this.
_BINS_PER_LOGIT = 40
# The most scores to keep of many classes, and the most classes.
_MOST_SCORES, _MOST_CLASSES = 2**18, 100
# A label's log-odds s fall in even bins of s / (|s| + _BEND), which are finest near 0.
# Saved models hold counts in these bins, so a change needs a new format.
_LABEL_BINS, _BEND = 128, 4.0


class Bins(NamedTuple):
    """Scores that each stand for some rows of one class, with the count of those rows."""

    scores: NDArray[Any]
    codes: NDArray[Any]
    counts: NDArray[np.float64]


def thin_by_rank(shares: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return which cuts of a ranking to keep, given the rising share of rows above each.

    They are densest at both ends, where floors and budgets lie. They do not depend on the
    labels, so a test of the rows above one is still exact.
    """
    if len(shares) <= _FEW_SCORES:
        return np.arange(len(shares))
    steps = np.floor(_BINS_PER_LOGIT * logit(shares.clip(1e-7, 1 - 1e-7)) + 1e-6)
    return np.unique([0, *np.flatnonzero(np.diff(steps)) + 1, len(shares) - 1])


def bin_two_classes(
    edges: NDArray[np.float64],
    scores: NDArray[Any],
    codes: NDArray[Any],
    counts: NDArray[np.float64],
) -> Bins:
    """Merge the rows of each class whose single scores lie between two rising edges."""
    sums = np.zeros((2, 2 * len(edges) + 2))
    for rows in row_blocks(len(scores), 2**18):
        cells = 2 * np.searchsorted(edges, scores[rows]) + codes[rows]
        sums[0] += np.bincount(cells, counts[rows], sums.shape[1])
        sums[1] += np.bincount(cells, counts[rows] * scores[rows], sums.shape[1])
    filled = np.flatnonzero(sums[0])
    totals, score_sums = sums[:, filled]
    return Bins((score_sums / totals)[:, None], (filled % 2).astype(np.int8), totals)


def bin_many_classes(
    scores: NDArray[Any], codes: NDArray[Any], counts: NDArray[np.float64]
) -> Bins | None:
    """Merge the rows of each class by their margin; None if the classes are too many.

    Bins widen from the worst margin to the best, so errors and near misses stay apart.
    Each keeps the scores of its middle row: their mean would lose the rival classes' noise.
    """
    n_classes, rows = scores.shape[1], np.arange(len(scores))
    if n_classes > _MOST_CLASSES:
        return None
    most = min(_MOST_SCORES // n_classes**2, _FEW_SCORES)
    rivals = np.where(np.eye(n_classes, dtype=bool)[codes], -np.inf, scores).max(axis=1)
    order = np.lexsort((scores[rows, codes] - rivals, codes))
    sizes = np.bincount(codes)
    classes = zip(sizes.cumsum() - sizes, sizes, strict=True)
    starts = np.concatenate([first + _widening(size, most) for first, size in classes])
    middles = order[(starts + np.append(starts[1:], len(order))) // 2]
    totals = np.add.reduceat(counts[order], starts)
    return Bins(
        scores[middles].astype(np.float32), codes[middles].astype(np.int8), totals
    )


def _widening(n_rows: int, n_bins: int) -> NDArray[np.intp]:
    """Return where each of some bins starts; each is wider than the last by one factor."""
    if n_rows <= n_bins:
        return np.arange(n_rows)
    extra = np.geomspace(1, n_rows - n_bins + 1, n_bins + 1)[:-1] - 1
    return np.asarray(np.arange(n_bins) + extra.astype(np.intp))


def bin_labels(
    log_odds: Tensor, labels: Any, counts: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Count each label's negatives and positives in bins: (n_labels, n_bins, 2)."""
    n_labels = log_odds.shape[1]
    firsts = _LABEL_BINS * torch.arange(n_labels)
    sums = torch.zeros(2 * _LABEL_BINS * n_labels, dtype=torch.float64)
    for rows in row_blocks(len(log_odds), 2**18 // n_labels):
        bent = log_odds[rows] / log_odds[rows].abs().add_(_BEND)
        cells = bent.add_(1).mul_(_LABEL_BINS / 2).long().clamp_(max=_LABEL_BINS - 1)
        cells.add_(firsts).mul_(2).add_(to_tensor(dense(labels[rows])))
        weight = to_tensor(counts[rows, None]).expand_as(cells)
        sums.index_add_(0, cells.ravel(), weight.reshape(-1))
    return to_numpy(sums.view(n_labels, _LABEL_BINS, 2).float())


def label_log_odds(positions: NDArray[Any]) -> NDArray[np.float64]:
    """Return the log-odds at some positions; the bin ``i`` lies from ``i`` to ``i + 1``."""
    bent = (2 * positions / _LABEL_BINS - 1).clip(-0.995, 0.995)
    return np.asarray(_BEND * bent / (1 - np.abs(bent)))
