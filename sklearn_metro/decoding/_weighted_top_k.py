"""The best k labels under a linear metric."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from .._caller import isolated
from .._inputs.features import from_torch
from .._inputs.ranking import check_k, check_label_scores
from .._tensors import DeviceLike, resolve_device
from .._top_k import indicator, rank_labels


@isolated
def weighted_top_k(
    marginals: Any,
    k: int,
    *,
    slopes: ArrayLike | None = None,
    offsets: ArrayLike | None = None,
    ranked: bool = False,
    device: DeviceLike = None,
) -> Any:
    """Give each row the k labels with the largest ``slopes * marginals + offsets``.

    Ties go to the lowest index, on every device.

    Parameters
    ----------
    marginals : {array-like, sparse matrix} of shape (n_samples, n_labels)
        Each label's probability. What a sparse matrix does not store is 0, and can
        still be chosen.
    k : int
        The number of labels for each row.
    slopes, offsets : array-like of shape (n_labels,), default=None
        None means ones and zeros: plain top-k. The inverse of the labels' priors as
        slopes is best for macro-recall.
    ranked : bool, default=False
        Whether to return the labels' indices, best first.
    device : str or torch.device, default=None
        Where to compute; None is the CPU.

    Returns
    -------
    {ndarray, csr_array}
        A 0/1 matrix, sparse if ``marginals`` is; or if ``ranked``, an array of shape
        (n_samples, k).

    Examples
    --------
    >>> from sklearn_metro.decoding import weighted_top_k
    >>> weighted_top_k([[0.5, 0.3, 0.05]], 2, slopes=[2, 10, 100], ranked=True)
    array([[2, 1]])
    """
    marginals = check_label_scores(marginals, "marginals", probabilities=True)
    n_labels = marginals.shape[1]
    labels = rank_labels(
        marginals,
        check_k(k, n_labels),
        _check_coefficients(slopes, "slopes", n_labels),
        _check_coefficients(offsets, "offsets", n_labels),
        resolve_device(device),
    )
    return labels if ranked else indicator(labels, n_labels, sparse.issparse(marginals))


def _check_coefficients(
    values: Any, name: str, n_labels: int
) -> NDArray[np.float64] | None:
    if values is None:
        return None
    vector = np.asarray(from_torch(values), dtype=np.float64)
    if vector.shape != (n_labels,):
        raise ValueError(
            f"{name} needs one value for each of the {n_labels} labels, but has shape "
            f"{vector.shape}."
        )
    if not (np.abs(vector) < 1e38).all():
        raise ValueError(
            f"{name} contains NaN, infinity or a value too large for float32. If a "
            "label has no positives, smooth the priors: (count + 0.5) / (n + 1)."
        )
    return vector
