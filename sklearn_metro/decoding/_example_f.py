"""The set of labels with the best expected score on one row."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from .._caller import isolated
from .._inputs.features import check_probabilities
from .._tensors import block_values, row_blocks, to_numpy, widest_float
from .._top_k import entry_blocks
from ..metrics._base import Metric
from ..metrics._linear_fractional import FBeta, Jaccard

# Expected scores this close are a tie, which the smaller set wins.
_TIE = 1e-7
_BLOCK_VALUES = 2**19


@isolated
def general_f_maximizer(
    joint: Any, empty: Any = None, *, beta: float = 1.0, zero_division: float = 0.0
) -> NDArray[np.int64]:
    """Return each row's set of labels with the highest expected F-measure.

    This is the General F-measure Maximizer of Dembczyński et al. (ICML 2013). It is
    exact for any dependence between the labels. Ties go to the smaller set, then to
    the lower label indices.

    Parameters
    ----------
    joint : array-like or Tensor of shape (n_samples, n_labels, max_size)
        ``joint[i, j, k - 1]`` is the probability that row ``i`` has label ``j`` and
        ``k`` labels in all. Sizes that cannot occur may be left off the end; larger
        sets can still be predicted.
    empty : array-like or Tensor of shape (n_samples,), default=None
        The probability that a row has no label. Needed if ``zero_division`` is 1.
    beta : float, default=1.0
        How many times as much recall matters as precision.
    zero_division : {0.0, 1.0}, default=0.0
        The F-measure of two empty sets.

    Returns
    -------
    ndarray of shape (n_samples, n_labels)
        0 or 1. A tensor is decoded on its own device.

    Examples
    --------
    No label is as likely as not, yet predicting all three is best:

    >>> from sklearn_metro.decoding import general_f_maximizer
    >>> joint = [[[0.4, 0.0], [0.1, 0.3], [0.0, 0.3]]]
    >>> general_f_maximizer(joint, [0.2], zero_division=1)
    array([[1, 1, 1]])
    """
    table = _probabilities("joint", joint)
    if table.ndim != 3 or 0 in table.shape:
        raise ValueError(
            "joint must have the shape (n_samples, n_labels, max_size), but has "
            f"{tuple(table.shape)}."
        )
    if zero_division not in (0, 1):
        raise ValueError(f"zero_division must be 0 or 1; got {zero_division!r}.")
    if empty is None and zero_division:
        raise ValueError(
            "With zero_division=1, pass empty: it is the empty set's value."
        )
    nothing = table.new_zeros(len(table))
    if empty is not None:
        nothing = _probabilities("empty", empty).to(table) * zero_division
    if nothing.shape != (len(table),):
        raise ValueError(f"empty needs one value for each of the {len(table)} rows.")
    return to_numpy(best_sets(table, nothing, beta)).astype(np.int64)


def best_sets(joint: Tensor, nothing: Tensor, beta: float) -> Tensor:
    """Return the best sets as booleans; ``nothing`` is the value of the empty one."""
    square = FBeta(beta).beta ** 2
    blocks = _blocks(joint, joint[0].numel())
    return torch.cat([_maximize(joint[b], nothing[b], square) for b in blocks])


def _blocks(rows: Tensor, values_per_row: int) -> list[slice]:
    size = block_values(_BLOCK_VALUES, rows.device) // values_per_row
    return row_blocks(len(rows), size)


def _probabilities(name: str, values: Any) -> Tensor:
    if isinstance(values, Tensor):
        tensor = values.detach().to(torch.promote_types(values.dtype, torch.float32))
    else:
        tensor = torch.tensor(np.ascontiguousarray(values, dtype=np.float64))
    if tensor.numel():
        check_probabilities(name, float(tensor.min()), float(tensor.max()))
    return tensor


def _maximize(joint: Tensor, nothing: Tensor, square: float) -> Tensor:
    n_rows, n_labels, max_size = joint.shape
    true_sizes = torch.arange(1, max_size + 1).to(joint)
    best, gains = nothing.clone(), joint.new_zeros(n_rows, n_labels)
    sizes = torch.zeros(n_rows, dtype=torch.long, device=joint.device)
    rows = torch.arange(n_rows, device=joint.device)
    for size in range(1, n_labels + 1):
        gain = (joint[rows] * ((1 + square) / (square * true_sizes + size))).sum(2)
        value = gain.topk(size).values.sum(1)
        is_better = value > best[rows] + _TIE
        better = rows[is_better]
        best[better], sizes[better], gains[better] = (
            value[is_better],
            size,
            gain[is_better],
        )
        # The sum of all the gains bounds this size's value, and falls with the size.
        rows = rows[gain.sum(1) > best[rows] + _TIE]
        if not len(rows):
            break
    return _leading(gains.argsort(dim=1, descending=True, stable=True), sizes)


def _leading(order: Tensor, sizes: Tensor) -> Tensor:
    """Return, as booleans, the first ``sizes[i]`` labels of each row's order."""
    chosen = torch.arange(order.shape[1], device=order.device) < sizes[:, None]
    return torch.zeros_like(chosen).scatter_(1, order, chosen)


def independent_values(
    p: Tensor, metric: FBeta | Jaccard, zero_division: float
) -> Tensor:
    """Return the expected score of predicting the first 0, 1, 2... independent labels.

    Each score is a number of hits over a denominator z, and ``1 / z`` is the integral of
    ``exp(-z x)``. Under the integral the expectation factorises over the labels. The
    trapezoid rule in ``log x`` has an error below 1e-7 with about 40 nodes, so the cost
    is linear in the labels, for any beta, where the usual recursion is quadratic.
    """
    square = metric.beta**2 if isinstance(metric, FBeta) else 1.0
    step, smallest = 0.5, 1e-4 / ((1 + square) * p.shape[1])
    nodes = torch.arange(math.log(25), math.log(smallest), -step).to(p).exp()
    # The nodes below these are as good as zero, and their weights a geometric series.
    weights = step * torch.cat([nodes, nodes[-1:] / math.expm1(step)])
    nodes = torch.cat([nodes, nodes.new_zeros(1)])
    sizes = torch.arange(1, p.shape[1] + 1).to(p)
    weights = weights * torch.outer(-sizes, nodes).clamp_(min=-60).exp_()

    hit = p[:, :, None] * (-square * nodes).clamp_(min=-60).exp_()
    factors = hit + (1 - p)[:, :, None]
    if isinstance(metric, FBeta):
        whole = factors.prod(1, keepdim=True)
        values = (1 + square) * hit.div_(factors).cumsum_(1).mul_(whole).mul_(
            weights
        ).sum(2)
    else:  # The union is the predicted set, and the true labels after it.
        after = factors.roll(-1, 1)
        after[:, -1] = 1
        values = p.cumsum(1) * (after.flip(1).cumprod(1).flip(1) * weights).sum(2)
    return torch.column_stack([zero_division * (1 - p).prod(1), values])


def independent_maximizer(
    marginals: Tensor, metric: FBeta | Jaccard, zero_division: float
) -> Tensor:
    """Return the best sets if the labels are independent: always the most probable."""
    sets = []
    for rows in _blocks(marginals, 40 * marginals.shape[1]):
        p, order = (
            marginals[rows].clamp(max=1).sort(dim=1, descending=True, stable=True)
        )
        sets.append(
            _leading(order, _first_best(independent_values(p, metric, zero_division)))
        )
    return torch.cat(sets)


def stored_maximizer(
    marginals: Any, metric: FBeta | Jaccard, zero_division: float, device: torch.device
) -> Any:
    """Return :func:`independent_maximizer` of CSR marginals, as a boolean CSR array.

    A label of probability 0 changes no expectation, so only what is stored is read.
    """
    cells = []
    for rows, (labels, p) in entry_blocks(marginals, 1, device):
        chosen = independent_maximizer(
            p.to(widest_float(device)), metric, zero_division
        )
        row, position = to_numpy(chosen).nonzero()
        cells.append((rows[row], to_numpy(labels)[row, position]))
    rows, columns = map(np.concatenate, zip(*cells, strict=True))
    return sparse.csr_array(
        (np.ones(len(rows), bool), (rows, columns)), marginals.shape
    )


def exhaustive_maximizer(
    probabilities: Tensor, true_sets: Tensor, metric: Metric, zero_division: float
) -> Tensor:
    """Return the best of all sets, given the probability of each true set; any metric."""
    n_labels = true_sets.shape[1]
    codes = torch.arange(2**n_labels, device=true_sets.device)
    sets = (codes[:, None] >> torch.arange(n_labels, device=codes.device)) % 2 == 1
    sets = sets[sets.sum(1).argsort(stable=True)]
    truth, guess = true_sets.to(probabilities), sets.to(probabilities).T
    cells = (
        truth @ guess,
        (1 - truth) @ guess,
        truth @ (1 - guess),
        (1 - truth) @ (1 - guess),
    )
    scores = metric(*cells, zero_division=zero_division)
    blocks = _blocks(probabilities, len(sets))
    return torch.cat([sets[_first_best(probabilities[b] @ scores)] for b in blocks])


def _first_best(values: Tensor) -> Tensor:
    is_best = values >= values.amax(1, keepdim=True) - _TIE
    return is_best.byte().argmax(1)
