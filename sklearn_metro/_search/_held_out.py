"""How the classifier that a search found does on the held-out rows, and how surely."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from .._tensors import CPU, to_numpy, to_tensor
from ..decoding._operating_cut import Certificate, certify
from ..metrics._bootstrap import count_interval, row_batches, sum_interval
from ..metrics._classes import ClassMetric
from ..metrics._counts import Counts, as_matrix, label_counts
from ..metrics._operating import OperatingPoint, PrecisionAtBudget
from ..models._resolve import blend_scores
from ._cross_fit import CrossFitter
from ._judge import Judge
from ._metro import MetroSearch
from ._search_base import Outcome, Search


class HeldOut(NamedTuple):
    """The metric, its 95% interval, and the confusion counts to expect on as many rows."""

    score: float
    interval: NDArray[np.float64]
    confusion: NDArray[np.float64]

    def attributes(self) -> dict[str, Any]:
        """Return the fitted attributes."""
        return {f"held_out_{name}_": value for name, value in self._asdict().items()}


def certified(search: MetroSearch, outcome: Outcome) -> tuple[Outcome, Certificate]:
    """Move the blend's threshold to where its held-out scores keep an operating point."""
    judge = search.held_out_judge
    assert isinstance(judge.metric, OperatingPoint)
    scores = torch.cat([block[:, 0] for _, block in search.held_out_blocks(outcome)])
    positive, weight = to_tensor(judge.labels[:, 0]), to_tensor(judge.weight)
    fitter, final_scores = search.held_out_fitter, None
    # A flexible model flags more of its own training rows than of new ones. That eases the
    # other limits, but would leave much of a budget unused.
    if fitter.trainer.batched or not isinstance(judge.metric, PrecisionAtBudget):
        model, task = fitter.trainer.export(outcome.blend), fitter.task
        final = blend_scores(model, task.X, "binary", task.device or CPU)
        final_scores = to_tensor(final[fitter.held_out_rows, 0])
    certificate = certify(scores, positive, weight, judge.metric, final_scores)
    blend = outcome.blend._replace(offset=outcome.blend.offset - certificate.threshold)
    return outcome._replace(blend=blend), certificate


def class_report(search: Search[Any], outcome: Outcome) -> HeldOut:
    """Report on one class a row; with two classes, the positive one is the last."""
    judge = search.held_out_judge
    confusion = torch.zeros((), dtype=torch.float64)
    for rows, scores in search.held_out_blocks(outcome):
        confusion = confusion + judge.on(rows).confusion(scores)
    # The judge counts rows. A user's function of the counts gets them as weighed in fit.
    scale = search.fitter.task.weight.sum() / float(confusion.sum())
    function = judge.metric
    if isinstance(function, ClassMetric):
        function = _of_all_classes(function, scale * confusion)
    else:
        function = _of_two_classes(judge, confusion)
    interval = count_interval(
        confusion, lambda c: function(scale * c), search.fitter.seed
    )
    return HeldOut(
        float(function(scale * confusion)), interval, to_numpy(scale * confusion)
    )


def _of_all_classes(metric: ClassMetric, seen: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the metric of matrices in which a class without rows gets those seen.

    A draw that lost a rare class would otherwise be averaged over the easier ones.
    """
    return lambda drawn: metric(drawn + seen * (drawn.sum(-1, keepdim=True) == 0))


def _of_two_classes(judge: Judge, seen: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the metric as a function of confusion matrices near the one that was seen."""

    def counts(confusion: Tensor) -> Counts:
        tn, fp, fn, tp = confusion.flatten(-2).unbind(-1)
        return Counts(tp, fp, fn, tn)

    metric, value = judge.metric, judge.metric._value
    if isinstance(metric, OperatingPoint):
        # An interval across the jump at the limit would describe neither side.
        is_kept = metric._slack(counts(seen), judge.zero_division) >= 0
        value = metric._aim if is_kept else metric._slack
    return lambda confusion: value(counts(confusion), judge.zero_division)


def sum_report(
    fitter: CrossFitter,
    terms: Any,
    statistic: Callable[[Tensor], Tensor],
    confusion: Callable[[Tensor], Tensor],
) -> HeldOut:
    """Report on a statistic of the weighted sums of some terms of each held-out row."""
    rows, weight = fitter.held_out_rows, fitter.task.weight
    batches = (
        row_batches(
            rows, weight[rows] * (weight.sum() / weight[rows].sum()), fitter.seed
        )
        @ terms
    )
    sums = to_tensor(batches.toarray() if sparse.issparse(batches) else batches)
    total = sums.sum(0)
    interval = sum_interval(sums, statistic, fitter.seed)
    return HeldOut(float(statistic(total)), interval, to_numpy(confusion(total)))


def label_report(fitter: CrossFitter, judge: Judge, flagged: Tensor) -> HeldOut:
    """Report on the held-out rows' sets of labels."""
    true = fitter.task.labels.tocsr()[fitter.held_out_rows]
    predicted = sparse.csr_array(to_numpy(flagged))
    everywhere = sparse.csr_array(np.ones((true.shape[0], 1)))
    terms = sparse.hstack(
        [true.multiply(predicted), true, predicted, everywhere], "csr"
    )

    def counts(sums: Tensor) -> Counts:
        tp, n_true, n_predicted = sums[..., :-1].chunk(3, dim=-1)
        return label_counts(tp, n_predicted, n_true, sums[..., -1:])

    def statistic(sums: Tensor) -> Tensor:
        cells = counts(sums)
        if not judge.macro:
            cells = Counts(*(cell.sum(-1, keepdim=True) for cell in cells))
        return judge.metric._value(cells, judge.zero_division).mean(-1)

    return sum_report(fitter, terms, statistic, lambda sums: as_matrix(counts(sums)))
