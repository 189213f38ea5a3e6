"""The k best labels of each row, with ties to the lowest index on every device.

It lies below ``decoding``, which makes it public, because the at-k measures rank too.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from ._tensors import (
    CPU,
    block_values,
    row_blocks,
    take,
    to_numpy,
    to_tensor,
    widest_float,
)

# Up to this k, taking the maximum k times is faster than ``torch.topk``.
_FEW = 16
# Up to this many gains, sorting them all in NumPy is faster than any top-k in torch.
_FEW_GAINS = 4096


def best_positions(scores: Tensor, k: int) -> Tensor:
    """Return where each row's k highest scores are, from left to right."""
    # The values that torch.topk returns are well defined; its indices, on ties, are not.
    least = scores.topk(k, sorted=False).values.amin(1, keepdim=True)
    above, tied = scores > least, scores == least
    kept = above | tied & (tied.cumsum(1) <= k - above.sum(1, keepdim=True))
    return kept.nonzero()[:, 1].view(-1, k)


def top_k_(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return each row's k highest scores and their positions, best first.

    ``scores`` is overwritten. A position whose score is -inf means nothing.
    """
    if k > _FEW:
        kept = best_positions(scores, k)
        values, order = scores.gather(1, kept).sort(dim=1, descending=True, stable=True)
        return values, kept.gather(1, order)
    rounds = []
    for _ in range(k):
        rounds.append(scores.max(1, keepdim=True))  # The first of equals, by contract.
        scores.scatter_(1, rounds[-1].indices, -torch.inf)
    all_values, all_positions = zip(*rounds, strict=True)
    return torch.cat(all_values, 1), torch.cat(all_positions, 1)


class Entries(NamedTuple):
    """Some labels of each row, and their marginals (or other scores)."""

    labels: Tensor
    marginals: Tensor

    def take(self, rows: Tensor) -> "Entries":
        """Return a copy of some rows."""
        return Entries(*(part.index_select(0, rows) for part in self))

    def put(self, rows: Tensor, new: "Entries") -> None:
        """Overwrite some rows."""
        for part, values in zip(self, new, strict=True):
            part.index_copy_(0, rows, values)

    def at(self, positions: Tensor) -> "Entries":
        """Return the given positions of each row."""
        labels, marginals = (part.gather(1, positions) for part in self)
        return Entries(labels.long(), marginals)


def gain_dtype(matrix: Any, device: torch.device) -> torch.dtype:
    """Return the precision in which a matrix is ranked."""
    return torch.float32 if matrix.dtype == np.float32 else widest_float(device)


def entry_blocks(
    matrix: Any, k: int, device: torch.device = CPU
) -> Iterator[tuple[NDArray[np.intp], Entries]]:
    """Yield the rows of an array or canonical CSR matrix, a rectangle at a time.

    Rows of like length go together, so the work is linear in what is stored. They are
    padded to k entries at least, with the label ``n_labels`` and the marginal 0.
    """
    n_rows, n_labels = matrix.shape
    size, dtype = block_values(2**19, device), gain_dtype(matrix, device)
    if not sparse.issparse(matrix):
        everything = torch.arange(n_labels, device=device)
        for block in row_blocks(n_rows, size // n_labels):
            values = to_tensor(matrix[block], dtype, device).contiguous()
            entries = Entries(everything.expand_as(values), values)
            yield np.arange(block.start, block.stop), entries
        return
    lengths = np.diff(matrix.indptr)
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        width = max(int(lengths[order[0]]), k)
        rows, order = np.split(order, [max(size // width, 1)])
        labels, marginals = _rectangle(matrix, rows, lengths[rows], width)
        parts = to_tensor(labels, device=device), to_tensor(marginals, dtype, device)
        yield rows, Entries(*parts)


def _rectangle(
    matrix: Any, rows: NDArray[np.intp], lengths: NDArray[Any], width: int
) -> tuple[NDArray[Any], NDArray[Any]]:
    shape = len(rows), width
    if lengths[-1] == width and rows[-1] - rows[0] + 1 == len(rows):  # No copy needed.
        span = slice(matrix.indptr[rows[0]], matrix.indptr[rows[-1] + 1])
        return matrix.indices[span].reshape(shape), matrix.data[span].reshape(shape)
    part, stored = matrix[rows], np.arange(width) < lengths[:, None]
    labels = np.full(shape, matrix.shape[1], matrix.indices.dtype)
    marginals = np.zeros(shape, matrix.dtype)
    labels[stored], marginals[stored] = part.indices, part.data
    return labels, marginals


class TopKRule:
    """Give each row the k labels of largest gain, ``slope * marginal + offset``.

    A label that a row does not store has the marginal 0, and competes with its offset.
    Only a few labels, the *spares*, have offsets large enough to win that way. Stored
    marginals must be positive, unless a row stores every label. Slopes, offsets and
    marginals have one dtype.
    """

    def __init__(self, slopes: Tensor, offsets: Tensor, k: int) -> None:
        self.k, self._n_labels = k, len(slopes)
        self._slopes = torch.cat([slopes, slopes.new_zeros(1)])
        self._offsets = torch.cat([offsets, offsets.new_full((1,), -torch.inf)])
        # Stored or not, a label gains at least its offset unless its slope is negative.
        self._n_falling = int((slopes < 0).sum())
        n_spares = min(k + self._n_falling, len(slopes))
        self._spares = top_k_(offsets[None].clone(), n_spares)[1][0]
        self._places = torch.full_like(self._offsets, n_spares, dtype=torch.long)
        self._places[self._spares] = torch.arange(n_spares, device=slopes.device)

    def gains(self, entries: Entries) -> Tensor:
        """Return the gain of each entry."""
        slopes = take(self._slopes, entries.labels)
        # A fused multiply-add could round a row by its place in the batch.
        return slopes.mul_(entries.marginals).add_(take(self._offsets, entries.labels))

    def choose(self, entries: Entries) -> Entries:
        """Return each row's k labels, best first."""
        gains, positions = top_k_(self.gains(entries), self.k)
        chosen = entries.at(positions)
        doubtful = gains[:, -1] <= self._offsets[self._spares[0]]
        if entries.labels.shape[1] == self._n_labels:
            doubtful &= entries.labels[:, -1] == self._n_labels  # The row is padded.
        rows = doubtful.nonzero()[:, 0]
        if len(rows):
            # A stored spare that was not chosen is no better at its bare offset.
            known = (entries if self._n_falling else chosen).labels[rows]
            chosen.put(rows, self._with_spares(chosen.take(rows), gains[rows], known))
        return chosen

    def revise(self, entries: Entries, chosen: Entries) -> Tensor:
        """Turn another rule's choice into this one's, and return the rows ranked anew.

        Under a similar rule, most rows have no candidate that gains as much as the
        least of their choice. One comparison shows that, and they stay as they are.
        """
        least = self.gains(chosen).amin(1, keepdim=True)
        n_stored = (chosen.marginals > 0).sum(1)
        contested = self.gains(entries).ge_(least).sum(1) != n_stored
        if self._n_falling:
            contested |= least[:, 0] <= self._offsets[self._spares[0]]
        else:
            contested |= (self._spare_gains(chosen.labels) >= least).any(1)
        rows = contested.nonzero()[:, 0]
        if len(rows):
            chosen.put(rows, self.choose(entries.take(rows)))
        return rows

    def _spare_gains(self, known: Tensor) -> Tensor:
        """Return the spares' offsets for each row; -inf where the row has that label."""
        gains = self._offsets[torch.cat([self._spares, self._spares[:1]])]
        places = take(self._places, known)
        return gains.repeat(len(known), 1).scatter_(1, places, -torch.inf)[:, :-1]

    def _with_spares(self, chosen: Entries, gains: Tensor, known: Tensor) -> Entries:
        spare_gains = self._spare_gains(known)
        spares = self._spares.expand_as(spare_gains)
        labels, order = torch.cat([chosen.labels, spares], 1).sort(dim=1)
        gains = torch.cat([gains, spare_gains], 1).gather(1, order)
        marginals = torch.cat([chosen.marginals, torch.zeros_like(spare_gains)], 1)
        return Entries(labels, marginals.gather(1, order)).at(top_k_(gains, self.k)[1])


def rank_labels(
    matrix: Any,
    k: int,
    slopes: NDArray[Any] | None = None,
    offsets: NDArray[Any] | None = None,
    device: torch.device = CPU,
) -> NDArray[np.intp]:
    """Return each row's k labels, best first, for an array or a canonical CSR matrix."""
    n_rows, n_labels = matrix.shape
    dtype = gain_dtype(matrix, device)
    if n_rows * n_labels <= _FEW_GAINS and device.type == "cpu":
        # The same products and sums, and the same ties, without torch's cost for a call.
        gains = matrix.toarray() if sparse.issparse(matrix) else matrix
        gains = gains.astype(np.float32 if dtype == torch.float32 else np.float64)
        gains *= 1 if slopes is None else slopes.astype(gains.dtype)
        gains += 0 if offsets is None else offsets.astype(gains.dtype)
        return np.argsort(-gains, axis=1, kind="stable")[:, :k]
    rule = TopKRule(
        to_tensor(np.ones(n_labels) if slopes is None else slopes, dtype, device),
        to_tensor(np.zeros(n_labels) if offsets is None else offsets, dtype, device),
        k,
    )
    ranked = np.empty((n_rows, k), dtype=np.intp)
    for rows, entries in entry_blocks(matrix, k, device):
        ranked[rows] = to_numpy(rule.choose(entries).labels)
    return ranked


def stored(values: NDArray[Any], labels: NDArray[Any], n_labels: int) -> Any:
    """Return a CSR array that stores these values of each row, and no others."""
    n_rows, width = values.shape
    indices = np.broadcast_to(labels, values.shape).flatten()
    parts = values.ravel(), indices, np.arange(n_rows + 1) * width
    return sparse.csr_array(parts, shape=(n_rows, n_labels))


def indicator(labels: NDArray[Any], n_labels: int, as_sparse: bool = True) -> Any:
    """Return the 0/1 matrix that marks the given distinct labels of each row."""
    matrix = stored(np.ones(labels.shape, np.int64), np.sort(labels), n_labels)
    return matrix if as_sparse else matrix.toarray()


def first_best(values: Any, rtol: float = 1e-9) -> int:
    """Return the first of the values that only rounding keeps from being the highest."""
    defined = np.nan_to_num(values, nan=-np.inf)
    return int(np.isclose(defined, defined.max(), rtol=rtol, atol=0).argmax())
