"""The thresholds of many labels, from only the marginals that a sparse matrix stores.

A label that a row does not store is never flagged. The work is linear in what is stored.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit, logit
from torch import Tensor

from .._tensors import row_blocks, to_numpy, to_tensor
from ..metrics._base import Metric, delta_error, gradient
from ..metrics._counts import Counts, label_counts
from ..metrics._linear_fractional import RatioMetric
from ._threshold import plausible_cuts

# So fine a limit keeps the order of the surest rows.
_LEAST = 1e-15
_BLOCK_CUTS = 2**19


def finite_log_odds(marginals: NDArray[Any]) -> NDArray[np.float64]:
    """Return the log-odds of probabilities, of which some may be 0 or 1."""
    return np.asarray(logit(marginals.astype(np.float64).clip(_LEAST, 1 - _LEAST)))


class StoredBins(NamedTuple):
    """The bins of log-odds that each label's stored marginals fall in, highest first.

    Label j has those from ``starts[j]`` to ``starts[j + 1]``, each with the weight of its
    rows, and of its ``hits``. ``positives`` and ``total`` count all rows, stored or not.
    """

    starts: NDArray[Any]
    scores: NDArray[np.float32]
    weights: NDArray[np.float64]
    hits: NDArray[np.float64]
    positives: NDArray[np.float64]
    total: float

    @classmethod
    def of(
        cls, marginals: Any, labels: Any, weight: NDArray[np.float64], width: float
    ) -> "StoredBins":
        """Count CSR marginals and true labels in bins whose width is a power of two."""
        rows = np.arange(len(weight), dtype=np.int32).repeat(np.diff(marginals.indptr))
        is_true = labels[rows, marginals.indices] if len(rows) else np.zeros(0)
        scores = (np.ceil(finite_log_odds(marginals.data) / width) - 0.5) * width
        cells = marginals.indices, scores, weight[rows], weight[rows] * is_true
        return cls._merged(*cells, weight @ labels, float(weight.sum()))

    @classmethod
    def _merged(
        cls,
        labels: Any,
        scores: Any,
        weights: Any,
        hits: Any,
        positives: Any,
        total: float,
    ) -> "StoredBins":
        falling = np.unique(-scores)
        places = labels, np.searchsorted(falling, -scores).astype(np.int32)
        # SciPy sorts the cells and adds up those of one bin, and keeps a sum that is 0.
        weights, hits = (
            sparse.csr_array((values, places), (len(positives), len(falling) + 1))
            for values in (weights, hits)
        )
        scores = -falling[weights.indices].astype(np.float32)
        return cls(weights.indptr, scores, weights.data, hits.data, positives, total)

    @property
    def labels(self) -> NDArray[np.intp]:
        """The label of each bin."""
        return np.arange(len(self.positives)).repeat(np.diff(self.starts))

    def thresholds(
        self, metric: Metric, zero_division: float, *, macro: bool, trust: float
    ) -> NDArray[np.float64]:
        """Return each label's threshold, as log-odds; 0 if it has nothing stored.

        Under ``macro``, the share ``trust`` of the hits is counted from the probabilities.
        """
        n_labels = len(self.positives)
        if macro:
            more = trust * (self.weights * expit(self.scores) - self.hits)
            positives = self.positives + np.bincount(self.labels, more, n_labels)
            bins = self._replace(hits=self.hits + more, positives=positives)
        else:
            cells = np.zeros(len(self.scores), np.int32), *self[1:4]
            positives = self.positives.sum(keepdims=True)
            bins = self._merged(*cells, positives, self.total * n_labels)
        thresholds = np.zeros(len(bins.positives))
        for labels, cuts, counts in bins._curves():
            values = metric._value(counts, zero_division)
            best = values.argmax(1, keepdim=True)
            error = _standard_errors(
                metric, Counts(*(c.gather(1, best) for c in counts))
            )
            median, _ = plausible_cuts(values, counts, error)
            thresholds[labels] = to_numpy(cuts.gather(1, median))[:, 0]
        return np.resize(thresholds, n_labels)

    def _curves(self) -> Iterator[tuple[NDArray[np.intp], Tensor, Counts]]:
        """Yield labels that have like numbers of bins, with their cuts and the counts.

        The shorter curves repeat their last cut, which gives it no further weight.
        """
        lengths = np.diff(self.starts)
        sizes = np.frexp(lengths)[1]
        for size in np.unique(sizes[lengths > 0]):
            alike = np.flatnonzero(sizes == size)
            for block in row_blocks(len(alike), _BLOCK_CUTS >> int(size)):
                labels = alike[block]
                length = lengths[labels, None]
                # A cut lies below the bin before it. The first has none, and flags nothing.
                before = np.arange(-1, length.max())
                above, below = (
                    self.starts[labels, None] + place.clip(0, length - 1)
                    for place in (before, before + 1)
                )
                # The two ends lie half a unit of log-odds beyond their bins.
                beyond = 1.0 * (before < 0) - (before >= length - 1)
                cuts = (self.scores[above] + self.scores[below] + beyond) / 2
                is_bin = (before >= 0) & (before < length)
                hits, flagged = (
                    to_tensor(values[above] * is_bin).cumsum_(1)
                    for values in (self.hits, self.weights)
                )
                positives = to_tensor(self.positives[labels, None])
                counts = label_counts(hits, flagged, positives, self.total)
                yield labels, to_tensor(cuts), counts

    def counts(self, thresholds: NDArray[np.float64]) -> Counts:
        """Return each label's counts at its threshold."""
        labels = self.labels
        is_flagged = self.scores > thresholds[labels]
        hits, flagged = (
            to_tensor(np.bincount(labels, values * is_flagged, len(thresholds)))
            for values in (self.hits, self.weights)
        )
        return label_counts(hits, flagged, to_tensor(self.positives), self.total)


def _standard_errors(metric: Metric, counts: Counts) -> Tensor:
    """Return the sampling errors of the metric of many counts at once (delta method)."""
    cells = torch.stack(list(counts))
    if isinstance(metric, RatioMetric):  # It is smooth wherever it is defined.
        slopes = gradient(lambda c: metric._value(Counts(*c), 0.0), cells + 1e-9)
    else:
        slopes = metric._slopes(counts)
    return delta_error(cells, slopes, dim=0)
