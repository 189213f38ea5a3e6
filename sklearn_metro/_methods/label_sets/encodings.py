"""What a model must estimate to give the best set of labels for each row.

Each encoding turns label sets into the outputs of a model, and the outputs'
probabilities back into sets. It is rebuilt from ``outputs``, one plain array.
"""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from ..._tensors import BLOCK_SCORES, block_values, row_blocks, to_tensor
from ...decoding._example_f import (
    best_sets,
    exhaustive_maximizer,
    independent_maximizer,
)
from ...metrics import FBeta
from ...metrics._base import Metric
from ...models._objectives import Outputs, RowObjective


class Encoding(ABC):
    """A way to encode sets of ``n_labels`` labels."""

    kind: Outputs = "labels"
    #: Whether each output has its own logistic model, and so there is no objective.
    is_logistic = True

    def __init__(self, outputs: NDArray[Any], n_labels: int) -> None:
        self.outputs, self.n_labels = outputs, n_labels

    @classmethod
    @abstractmethod
    def of(cls, labels: Any, seen: NDArray[np.bool_]) -> tuple[Self, Any]:
        """Return the encoding of the ``seen`` rows of CSR labels, and all rows' targets."""

    def objective(self, targets: Any) -> RowObjective | None:
        """Return what to minimise, or None for one logistic model of each output."""
        return None

    def probabilities(self, scores: Tensor) -> Tensor:
        """Return the outputs' probabilities, where there is an objective."""
        return scores.softmax(1)

    @abstractmethod
    def decode(self, p: Tensor, metric: Any, zero_division: float) -> Tensor:
        """Return the best sets, as booleans."""

    @abstractmethod
    def marginals(self, p: Tensor) -> Tensor:
        """Return each label's probability."""


def _indicator(rows: Any, columns: Any, shape: tuple[int, int]) -> Any:
    return sparse.csr_array((np.ones(len(rows), dtype=bool), (rows, columns)), shape)


class Independent(Encoding):
    """One output for each label."""

    @classmethod
    def of(cls, labels: Any, seen: NDArray[np.bool_]) -> tuple[Self, Any]:
        """Return the labels as they are."""
        return cls(np.arange(labels.shape[1]), labels.shape[1]), labels

    def decode(self, p: Tensor, metric: Any, zero_division: float) -> Tensor:
        """Return the best sets if the labels are independent."""
        return independent_maximizer(p, metric, zero_division)

    def marginals(self, p: Tensor) -> Tensor:
        """Return the outputs."""
        return p


class Surrogate(Encoding):
    """One output for each (label, size of its set) seen; (-1, 0) is the empty set."""

    @classmethod
    def of(cls, labels: Any, seen: NDArray[np.bool_]) -> tuple[Self, Any]:
        """Return the pairs that occur."""
        sizes = np.diff(labels.indptr)
        empty = np.flatnonzero(sizes == 0)
        rows = np.concatenate([np.arange(len(sizes)).repeat(sizes), empty])
        names = np.concatenate([labels.indices, np.full(len(empty), -1)]).astype(
            np.int64
        )
        rows, names, base = rows[seen[rows]], names[seen[rows]], sizes.max() + 1
        codes, columns = np.unique(names * base + sizes[rows], return_inverse=True)
        outputs = np.column_stack(np.divmod(codes, base))
        return cls(outputs, labels.shape[1]), _indicator(
            rows, columns, (len(sizes), len(codes))
        )

    def decode(self, p: Tensor, metric: Any, zero_division: float) -> Tensor:
        """Return the sets with the best F-measure; F1's stand in for Jaccard's."""
        beta = metric.beta if isinstance(metric, FBeta) else 1.0
        pairs, label, size = self._pairs(p.device)
        is_empty = (self.outputs[:, 0] < 0) & (self.outputs[:, 1] == 0)
        empty = to_tensor(np.flatnonzero(is_empty), device=p.device)
        shape = self.n_labels, int(self.outputs[:, 1].max())
        n_rows = block_values(BLOCK_SCORES, p.device) // (shape[0] * shape[1])
        sets = []
        for rows in row_blocks(len(p), n_rows):
            joint = p.new_zeros(rows.stop - rows.start, *shape)
            joint[:, label, size - 1] = p[rows][:, pairs]
            nothing = p[rows][:, empty].sum(1)
            sets.append(best_sets(joint, nothing * zero_division, beta))
        return torch.cat(sets)

    def marginals(self, p: Tensor) -> Tensor:
        """Return each label's sum over the sizes."""
        pairs, label, _ = self._pairs(p.device)
        sums = p.new_zeros(len(p), self.n_labels).index_add_(1, label, p[:, pairs])
        return sums.clamp_(max=1)

    def _pairs(self, device: torch.device) -> Tensor:
        """Return the position, the label and the size of each output that is a pair."""
        pairs = np.flatnonzero((self.outputs[:, 0] >= 0) & (self.outputs[:, 1] > 0))
        return to_tensor(np.vstack([pairs, self.outputs[pairs].T]), device=device)


class Multinomial(Surrogate):
    """The pairs, as one softmax for each label, with (label, -1) for "not this label"."""

    is_logistic = False

    @classmethod
    def of(cls, labels: Any, seen: NDArray[np.bool_]) -> tuple[Self, Any]:
        """Return the pairs that occur, and the absence of each label among them."""
        pairs, targets = Surrogate.of(labels, seen)
        names = np.unique(pairs.outputs[:, 0])
        outputs = np.vstack(
            [pairs.outputs, np.column_stack([names, np.full(len(names), -1)])]
        )
        # The absences' columns stay empty: the loss works them out from the rest.
        targets.resize(len(seen), len(outputs))
        return cls(outputs, labels.shape[1]), targets

    def objective(self, targets: Any) -> RowObjective:
        """Return the sum of the labels' cross-entropies."""
        return RowObjective(_Groups(self.outputs[:, 0]), targets, len(self.outputs))

    def probabilities(self, scores: Tensor) -> Tensor:
        """Return each label's softmax."""
        return _Groups(self.outputs[:, 0]).softmax(scores)


class _Groups:
    """Columns with a softmax for each group; the last columns span the groups."""

    def __init__(self, names: NDArray[Any]) -> None:
        distinct, groups = np.unique(names, return_inverse=True)
        self._n_groups, self._groups = len(distinct), to_tensor(groups)

    def __call__(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return the sum of the groups' cross-entropies."""
        groups = self._beside(scores)
        log_sums, absent = self._log_sums(scores), scores[:, -self._n_groups :]
        leads = scores - absent.T[groups].T
        return (log_sums - absent).sum(1) - (targets * leads).sum(1)

    def softmax(self, scores: Tensor) -> Tensor:
        """Return the probabilities within each group."""
        return (scores - self._log_sums(scores)[:, self._beside(scores)]).exp_()

    def _beside(self, scores: Tensor) -> Tensor:
        """Return each column's group, which moves to a device once."""
        self._groups = self._groups.to(scores.device)
        return self._groups

    def _log_sums(self, scores: Tensor) -> Tensor:
        # Along the first axis these are operations on whole rows of memory.
        columns, groups = scores.T, self._beside(scores)
        fixed, index = columns.detach(), groups[:, None].expand_as(columns)
        top = fixed[-self._n_groups :].scatter_reduce(0, index, fixed, "amax")
        terms = (columns - top[groups]).clamp(min=-60).exp()
        return (torch.zeros_like(top).index_add(0, groups, terms).log() + top).T


class Powerset(Encoding):
    """One class for each set seen."""

    kind = "classes"
    is_logistic = False
    #: Decoding tries all the 2 ** n_labels sets.
    most_labels = 12

    @classmethod
    def of(cls, labels: Any, seen: NDArray[np.bool_]) -> tuple[Self, Any]:
        """Return the sets that occur."""
        rows = np.flatnonzero(seen)
        sets, columns = np.unique(labels[rows].toarray(), axis=0, return_inverse=True)
        targets = _indicator(rows, columns.ravel(), (len(seen), len(sets)))
        return cls(sets, labels.shape[1]), targets

    def objective(self, targets: Any) -> RowObjective:
        """Return the cross-entropy."""
        return RowObjective(_cross_entropy, targets, len(self.outputs))

    def decode(self, p: Tensor, metric: Metric, zero_division: float) -> Tensor:
        """Return the best of all sets."""
        sets = to_tensor(self.outputs, device=p.device)
        return exhaustive_maximizer(p, sets, metric, zero_division)

    def marginals(self, p: Tensor) -> Tensor:
        """Return each label's sum over its sets."""
        return p @ to_tensor(self.outputs, p.dtype, p.device)


def _cross_entropy(scores: Tensor, targets: Tensor) -> Tensor:
    return -(targets * scores.log_softmax(1)).sum(1)


ENCODINGS: dict[str, type[Encoding]] = {
    "independent": Independent,
    "surrogate": Surrogate,
    "multinomial": Multinomial,
    "powerset": Powerset,
}
