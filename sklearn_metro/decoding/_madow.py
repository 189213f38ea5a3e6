"""Draw exactly k labels with given inclusion probabilities."""

from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from .._caller import isolated
from .._inputs.ranking import check_label_scores
from .._inputs.seeds import RandomStateLike
from .._tensors import to_numpy, to_tensor
from .._top_k import entry_blocks, indicator

# Probabilities are counted in whole units, so no rounding can draw a label twice.
_ONE = 2**36


def madow_positions(inclusion: Tensor, k: int, uniform: Tensor) -> Tensor:
    """Lay each row's probabilities end to end; return what lies at u, u + 1, and so on."""
    ends = (inclusion.double().clamp(max=1) * _ONE).round().long().cumsum(1)
    # A row that sums to a hair under k leaves that much less room for the first point.
    room = (ends[:, -1] - (k - 1) * _ONE).clamp(max=_ONE)
    first = (uniform * room).long().minimum(room - 1)
    points = first[:, None] + _ONE * torch.arange(k, device=ends.device)
    return torch.searchsorted(ends, points, right=True)


@isolated
def madow_sample(inclusion: Any, *, random_state: RandomStateLike = None) -> Any:
    """Draw k distinct labels for each row, each with its given probability.

    This is Madow's systematic sampling. It fixes each label's own probability, not
    which labels come together.

    Parameters
    ----------
    inclusion : {array-like, sparse matrix} of shape (n_samples, n_labels)
        Probabilities that sum to the same whole number k in every row.
    random_state : int or RandomState, default=None
        Seeds the draw. None draws afresh at each call, and a RandomState is advanced.

    Returns
    -------
    {ndarray, csr_array} of shape (n_samples, n_labels)
        A 0/1 matrix, sparse if ``inclusion`` is.

    Examples
    --------
    >>> from sklearn_metro.decoding import madow_sample
    >>> madow_sample([[0.9, 0.6, 0.3, 0.2]], random_state=0)
    array([[1, 0, 1, 0]])
    """
    inclusion = check_label_scores(inclusion, "inclusion", probabilities=True)
    n_rows, n_labels = inclusion.shape
    sums = inclusion.sum(1, dtype=np.float64)
    k = round(sums[0])
    if k < 1 or np.abs(sums - k).max() > 1e-3:
        raise ValueError(
            "Every row of inclusion must sum to the same whole number k of at least 1, "
            f"but the sums run from {sums.min():g} to {sums.max():g}. Marginals are not "
            "inclusion probabilities; MacroAtKClassifier.predict_inclusion gives those."
        )
    if not isinstance(random_state, np.random.RandomState):
        random_state = np.random.RandomState(random_state)
    uniform = random_state.random_sample(n_rows)
    labels = np.empty((n_rows, k), dtype=np.intp)
    for rows, entries in entry_blocks(inclusion, k):
        positions = madow_positions(entries.marginals, k, to_tensor(uniform[rows]))
        labels[rows] = to_numpy(entries.at(positions).labels)
    return indicator(labels, n_labels, sparse.issparse(inclusion))
