"""How the classifier that a search found does on the held-out rows, and how surely."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from ..._fitting.cross_fit import CrossFitter
from ..._tensors import to_numpy, to_tensor
from ...decoding._tuners import ThresholdTuner
from ...metrics._base import Metric
from ...metrics._bootstrap import count_interval, row_batches, sum_interval
from ...metrics._classes import ClassMetric
from ...metrics._counts import Counts, confusion_matrices, label_counts
from ...metrics._operating import OperatingPoint


class Report(NamedTuple):
    """The metric, its 95% interval, and the confusion counts to expect on as many rows."""

    score: float
    interval: NDArray[np.float64]
    confusion: NDArray[np.float64]


def class_report(
    confusion: Tensor,
    scale: float | Tensor,
    metric: Metric | ClassMetric,
    zero_division: float,
    seed: int,
) -> Report:
    """Report on one class a row; with two classes, the positive one is the last.

    ``confusion`` counts rows of evidence. The metric gets them multiplied by ``scale``,
    so that a user's function of the counts sees them as they were weighed in ``fit``.
    """
    seen = scale * confusion
    if isinstance(metric, ClassMetric):
        function = _of_all_classes(metric, seen)
    else:
        function = _of_two_classes(metric, seen, zero_division)
    interval = count_interval(confusion, lambda drawn: function(scale * drawn), seed)
    return Report(float(function(seen)), interval, to_numpy(seen))


def _of_all_classes(metric: ClassMetric, seen: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the metric of matrices in which a class without rows gets those seen.

    A draw that lost a rare class would otherwise be averaged over the easier ones.
    """
    return lambda drawn: metric(drawn + seen * (drawn.sum(-1, keepdim=True) == 0))


def _of_two_classes(
    metric: Metric, seen: Tensor, zero_division: float
) -> Callable[[Tensor], Tensor]:
    """Return the metric as a function of confusion matrices near the one that was seen."""

    def counts(confusion: Tensor) -> Counts:
        tn, fp, fn, tp = confusion.flatten(-2).unbind(-1)
        return Counts(tp, fp, fn, tn)

    value = metric._value
    if isinstance(metric, OperatingPoint):
        # An interval across the jump at the limit would describe neither side.
        is_kept = metric._slack(counts(seen), zero_division) >= 0
        value = metric._aim if is_kept else metric._slack
    return lambda confusion: value(counts(confusion), zero_division)


def sum_report(
    fitter: CrossFitter,
    terms: Any,
    statistic: Callable[[Tensor], Tensor],
    confusion: Callable[[Tensor], Tensor],
) -> Report:
    """Report on a statistic of the weighted sums of some terms of each held-out row."""
    rows, weight = fitter.held_out_rows, fitter.task.weight
    batches = (
        row_batches(
            rows, weight[rows] * (weight.sum() / weight[rows].sum()), fitter.seed
        )
        @ terms
    )
    total = to_tensor(np.ravel(batches.sum(0)))
    interval = sum_interval(batches, statistic, fitter.seed)
    return Report(float(statistic(total)), interval, to_numpy(confusion(total)))


def label_average(
    counts: Counts, metric: Metric, zero_division: float, macro: bool
) -> Tensor:
    """Return the macro or else the micro average of labels' counts (the last axis)."""
    if not macro:
        counts = Counts(*(cell.sum(-1, keepdim=True) for cell in counts))
    return metric._value(counts, zero_division).mean(-1)


def label_report(
    fitter: CrossFitter, tuner: ThresholdTuner, flagged: NDArray[np.bool_]
) -> Report:
    """Report on the held-out rows' sets of labels."""
    true = fitter.task.labels.tocsr()[fitter.held_out_rows]
    predicted = sparse.csr_array(flagged)
    # One label stands for all that no row has or gets, which may be most of them.
    is_seen = np.ravel(true.sum(0)) + predicted.sum(0) > 0
    _, kept, places, sizes = np.unique(
        is_seen * is_seen.cumsum(),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    true, predicted = true[:, kept], predicted[:, kept]
    times = to_tensor(sizes.astype(np.float64))
    everywhere = sparse.csr_array(np.ones((true.shape[0], 1)))
    terms = sparse.hstack(
        [true.multiply(predicted), true, predicted, everywhere], "csr"
    )

    def counts(sums: Tensor) -> Counts:
        tp, n_true, n_predicted = sums[..., :-1].chunk(3, dim=-1)
        return label_counts(tp, n_predicted, n_true, sums[..., -1:])

    def statistic(sums: Tensor) -> Tensor:
        value, cells = tuner.metric._value, counts(sums)
        if tuner.macro:
            return value(cells, tuner.zero_division) @ times / len(places)
        return value(Counts(*(cell @ times for cell in cells)), tuner.zero_division)

    return sum_report(
        fitter, terms, statistic, lambda sums: confusion_matrices(counts(sums))[places]
    )
