"""The held-out rows on which Frank-Wolfe tries its top-k rules."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..._inputs.memory import check_memory
from ..._tensors import take, to_tensor, widest_float
from ..._top_k import Entries, TopKRule, entry_blocks, gain_dtype
from ...metrics._at_k_scores import recall_shares


class Rule(NamedTuple):
    """A label's gain is its slope times its marginal, plus its offset."""

    slopes: Tensor
    offsets: Tensor


class Sums(NamedTuple):
    """Weighted sums over a classifier's predictions, for each label."""

    hits: Tensor
    expected_hits: Tensor
    predicted: Tensor
    recalled: Tensor

    def towards(self, other: "Sums", step: float) -> "Sums":
        """Return the sums of the mixture that gives ``other`` the weight ``step``."""
        return Sums(*(a.lerp(b, step) for a, b in zip(self, other, strict=True)))


class _Block:
    """Some rows, with the labels that the last rule chose and which of those are true."""

    def __init__(
        self, entries: Entries, labels: Any, weight: Tensor, shares: Tensor
    ) -> None:
        self.entries, self.weight, self.shares = entries, weight, shares
        n_rows, self._n_labels = labels.shape
        # Each true label as one number, in rising order, and an end mark above them all.
        rows = np.arange(n_rows).repeat(np.diff(labels.indptr))
        keys = np.append(rows * self._n_labels + labels.indices, np.iinfo(np.int64).max)
        self._keys = to_tensor(keys, device=weight.device)
        self.chosen: Entries | None = None

    def apply(self, rule: TopKRule, similar: bool) -> tuple[Entries, Tensor]:
        """Return the rule's choice, and which labels of it are true."""
        if self.chosen is not None and similar:
            rows = rule.revise(self.entries, self.chosen)
            self._hit[rows] = self._is_true(rows, self.chosen.labels[rows])
        else:
            self.chosen = rule.choose(self.entries)
            rows = torch.arange(len(self.weight), device=self.weight.device)
            self._hit: Tensor = self._is_true(rows, self.chosen.labels)
        return self.chosen, self._hit

    def _is_true(self, rows: Tensor, labels: Tensor) -> Tensor:
        keys = rows[:, None] * self._n_labels + labels
        return take(self._keys, torch.searchsorted(self._keys, keys)).eq(keys)


class TuningRows:
    """Marginals with their true labels (both canonical CSR) and weights, on a device.

    Weights count as repeated rows. ``positives`` are the labels' counts. ``sizes`` are
    the same, except that the summed marginals stand in for a count of 0 if the model is
    ``external``: it has learnt from other rows, and may know a label that these lack.
    """

    def __init__(
        self,
        marginals: Any,
        labels: Any,
        weight: NDArray[np.float64],
        k: int,
        device: torch.device,
        *,
        external: bool = False,
    ) -> None:
        if device.type != "cpu":  # The CPU shares the marginals' memory.
            check_memory(
                marginals.size * (marginals.dtype.itemsize + 4),
                f"Tuning on {marginals.size:,} marginals",
                "Lower n_candidates, or use device=None.",
                device,
            )
        self.k, self.total = k, float(weight.sum())
        # The share of the rows that have no true label.
        self.empty = float(weight[np.diff(labels.indptr) == 0].sum()) / self.total
        self._gain_dtype = gain_dtype(marginals, device)
        dtype = widest_float(device)
        self.positives = to_tensor(weight @ labels, dtype, device)
        self.sizes = self.positives
        if external and not self.positives.all():
            mass = to_tensor(weight @ marginals, dtype, device)
            self.sizes = self.positives.where(self.positives > 0, mass)
        by_row = weight, recall_shares(labels, weight)
        self._blocks = [
            _Block(
                entries,
                labels[rows],
                *(to_tensor(values[rows, None], dtype, device) for values in by_row),
            )
            for rows, entries in entry_blocks(marginals, k, device)
        ]

    def apply(self, rule: Rule, *, similar: bool = False) -> Sums:
        """Return the sums of a rule; it is faster if ``similar`` to the one before."""
        slopes, offsets = (part.to(self._gain_dtype) for part in rule)
        top_k = TopKRule(slopes, offsets, self.k)
        sums = Sums(*(torch.zeros_like(self.positives) for _ in Sums._fields))
        for block in self._blocks:
            (labels, marginals), hit = block.apply(top_k, similar)
            amounts = (
                block.weight * hit,
                block.weight * marginals,
                block.weight.expand_as(marginals),
                block.shares * hit,
            )
            for total, amount in zip(sums, amounts, strict=True):
                total.scatter_add_(0, labels.view(-1), amount.reshape(-1))
        return sums
