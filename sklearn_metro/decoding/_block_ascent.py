"""Choose the labels of a whole batch together, one row at a time."""

from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from .._caller import isolated, warn
from .._inputs.ranking import check_k, check_label_scores
from .._inputs.seeds import RandomStateLike, get_seed
from .._tensors import row_blocks, to_numpy, to_tensor
from .._top_k import indicator, rank_labels, top_k_
from ..metrics._at_k import AtKMetric, AtKMetricLike, Tally, get_at_k_metric
from ..metrics._counts import label_counts

_BLOCK_ENTRIES = 2**17


class _Batch:
    """A batch's predictions, and their expected counts for each label.

    The three rows of ``sums`` are the hits, the predictions, and the logarithm of the
    chance of no hit.
    """

    def __init__(self, marginals: Any, k: int, metric: AtKMetric) -> None:
        self.marginals, self.k, self.metric = marginals, k, metric
        self.chosen = rank_labels(marginals, k)
        self.positives = to_tensor(marginals.sum(0))
        self._per_hit = 1 / max(float(self.positives.sum()), 1e-12)
        self.sums = self.positives.new_zeros(3, marginals.shape[1])
        self.sums.index_add_(1, *self._chosen_shares(slice(0, len(self.chosen))))

    def _chosen_shares(self, rows: slice) -> tuple[Tensor, Tensor]:
        labels = self.chosen[rows].ravel()
        values = self.marginals[np.arange(rows.start, rows.stop).repeat(self.k), labels]
        return to_tensor(labels), _shares(to_tensor(np.asarray(values).ravel()))

    def _values(self, sums: Tensor, labels: Tensor) -> Tensor:
        hits, predicted, log_missed = sums
        n_rows, n_labels = self.marginals.shape
        hits = torch.where(predicted > 0, hits.clamp(min=0), 0)  # Drop rounding errors.
        counts = label_counts(hits, predicted, self.positives[labels], n_rows)
        missed, recalled = log_missed.exp(), hits * self._per_hit
        tally = Tally(counts, missed, recalled, n_rows * self.k, n_labels, labels)
        return self.metric.by_label(tally)

    def _gains(self, sums: Tensor, shares: Tensor, labels: Tensor) -> Tensor:
        without, added = self._values(torch.stack([sums, sums + shares], 1), labels)
        gains: Tensor = added - without
        if not gains.isfinite().all():
            raise ValueError(
                "The metric is infinite for a label that has no prediction or no "
                "positive. Add a small constant to its denominator."
            )
        return gains

    def value(self) -> float:
        """Return the metric of the expected counts."""
        return float(self._values(self.sums, torch.arange(len(self.positives))).mean())

    def spares(self) -> NDArray[np.intp]:
        """Return the labels that a certain miss harms least: k besides a row's own."""
        shares = _shares(torch.zeros_like(self.positives))
        gains = self._gains(self.sums, shares, torch.arange(len(self.positives)))
        return to_numpy(top_k_(gains[None], min(2 * self.k, len(gains)))[1][0])

    def improvable(self, rows: slice, spares: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return the rows that have a better label than one of theirs, all at once."""
        labels, shares = self._chosen_shares(rows)
        own = self._gains(self.sums[:, labels] - shares, shares, labels)
        stored, n_rows = self.marginals[rows].tocoo(), rows.stop - rows.start
        row = np.append(stored.row, np.arange(n_rows).repeat(len(spares)))
        label = np.append(stored.col, np.tile(spares, n_rows))
        value = np.append(stored.data, np.zeros(n_rows * len(spares)))
        new = (self.chosen[rows][row] != label[:, None]).all(1)
        row, labels = row[new], to_tensor(label[new])
        gains = self._gains(
            self.sums[:, labels], _shares(to_tensor(value[new])), labels
        )
        better = gains > own.view(n_rows, -1).amin(1)[to_tensor(row)]
        return np.asarray(rows.start + np.unique(row[to_numpy(better)]))

    def improve(self, row: int, spares: NDArray[np.intp]) -> None:
        """Give one row its best labels, with all other rows as they are."""
        span = slice(*self.marginals.indptr[row : row + 2])
        stored = self.marginals.indices[span]
        candidates = np.unique(np.concatenate([stored, spares, self.chosen[row]]))
        values = np.zeros(len(candidates))
        values[candidates.searchsorted(stored)] = self.marginals.data[span]
        labels, shares = to_tensor(candidates), _shares(to_tensor(values))
        old = to_tensor(candidates.searchsorted(self.chosen[row]))

        sums = self.sums.index_select(1, labels)
        sums.index_add_(1, old, shares.index_select(1, old), alpha=-1)
        new = top_k_(self._gains(sums, shares, labels)[None], self.k)[1][0]
        sums.index_add_(1, new, shares.index_select(1, new))
        self.sums.index_copy_(1, labels, sums)
        self.chosen[row] = candidates[to_numpy(new)]


def _shares(marginals: Tensor) -> Tensor:
    """Return what predicting labels with these marginals adds to their sums."""
    log_miss = (-marginals.clamp(max=1 - 1e-15)).log1p()
    return torch.stack([marginals, torch.ones_like(marginals), log_miss])


@isolated
def block_coordinate_ascent(
    marginals: Any,
    k: int,
    metric: AtKMetricLike = "f1",
    *,
    max_iter: int = 100,
    tol: float = 1e-6,
    random_state: RandomStateLike = None,
) -> Any:
    """Give each row of one batch k labels, so that the batch's metric is high.

    It needs no true labels: starting from top-k, each row in turn gets the labels that
    most raise the metric of the expected counts. That never lowers it, and ends in a
    local optimum. A row's labels depend on the other rows. A sweep visits the rows that
    can gain one by one, so this runs on the CPU, and is far slower than a fitted rule.

    Parameters
    ----------
    marginals : {array-like, sparse matrix} of shape (n_samples, n_labels)
        Each label's probability, well calibrated. What is not stored is 0.
    k : int
        The number of labels for each row.
    metric : str, metric object, callable or dict, default="f1"
        As in :func:`~sklearn_metro.metrics.at_k_score`. A function must work element by
        element, and return one value for each label.
    max_iter : int, default=100
        The most sweeps over the rows.
    tol : float, default=1e-6
        Stop once a sweep raises the metric by no more than this.
    random_state : int or RandomState, default=None
        Seeds the order of the rows. None is the seed 0.

    Returns
    -------
    {ndarray, csr_array} of shape (n_samples, n_labels)
        A 0/1 matrix, sparse if ``marginals`` is.

    References
    ----------
    E. Schultheis et al., "Generalized test utilities for long-tail performance in
    extreme multi-label classification", NeurIPS 2023, arXiv:2311.05081.

    Examples
    --------
    >>> from sklearn_metro.decoding import block_coordinate_ascent
    >>> block_coordinate_ascent([[0.9, 0.4], [0.8, 0.7]], 1, "coverage")
    array([[1, 0],
           [0, 1]])
    """
    resolved = get_at_k_metric(metric)
    marginals = check_label_scores(marginals, "marginals", probabilities=True)
    n_rows, n_labels = marginals.shape
    if not (isinstance(max_iter, Integral) and max_iter >= 1 and tol >= 0):
        raise ValueError(
            "max_iter must be an integer of at least 1, and tol not negative; got "
            f"{max_iter!r} and {tol!r}."
        )
    rows = sparse.csr_array(marginals.astype(np.float64, copy=False))
    batch = _Batch(rows, check_k(k, n_labels), resolved)
    generator, value = np.random.RandomState(get_seed(random_state)), batch.value()
    blocks = row_blocks(n_rows, _BLOCK_ENTRIES * n_rows // (rows.nnz + 2 * k * n_rows))
    for _ in range(max_iter):
        spares = batch.spares()
        improvable = np.concatenate([batch.improvable(b, spares) for b in blocks])
        for row in generator.permutation(improvable):
            batch.improve(row, spares)
        before, value = value, batch.value()
        if value - before <= tol + 1e-14:
            break
    else:
        warn(
            f"The metric still rose by {value - before:.2g} in the last of {max_iter} "
            "sweeps. Raise max_iter or tol.",
            ConvergenceWarning,
        )
    return indicator(batch.chosen, n_labels, sparse.issparse(marginals))
