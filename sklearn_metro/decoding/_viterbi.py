"""The best chain of tags."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from .._caller import isolated
from .._chain import best_chain, chain_score, token_mask
from .._inputs.features import from_torch
from .._tensors import DeviceLike, resolve_device, to_numpy, to_tensor, widest_float


@isolated
def viterbi(
    scores: Any,
    transitions: Any,
    *,
    lengths: ArrayLike | None = None,
    device: DeviceLike = None,
) -> NDArray[np.int64]:
    """Find each sequence's tags with the highest sum of token scores and transitions.

    The result is exact, and a token costs ``n_tags ** 2``. Ties go to the lowest tag,
    from the last token backwards.

    Parameters
    ----------
    scores : array-like of shape (n_sequences, length, n_tags)
        Each token's score for each tag; ``-inf`` forbids it.
    transitions : array-like of shape (n_tags, n_tags)
        ``transitions[a, b]`` is added wherever the tag ``b`` follows ``a``; ``-inf``
        forbids that.
    lengths : array-like of shape (n_sequences,), default=None
        How many tokens each sequence has; scores beyond are ignored.
    device : str or torch.device, default=None
        Where to compute; None is the CPU.

    Returns
    -------
    ndarray of shape (n_sequences, length)
        The tags' indices, and -1 beyond a sequence's length.

    Examples
    --------
    >>> from sklearn_metro.decoding import viterbi
    >>> scores = [[[2, 0], [0, 1], [2, 0]], [[0, 1], [0, 1], [0, 0]]]
    >>> viterbi(scores, [[1, 0], [0, 1]], lengths=[3, 2])
    array([[ 0,  0,  0],
           [ 1,  1, -1]])
    """
    where = resolve_device(device)
    values = np.asarray(from_torch(scores))
    dtype = torch.float32 if values.dtype == np.float32 else widest_float(where)
    tokens = to_tensor(values, dtype, where)
    pairs = to_tensor(np.asarray(from_torch(transitions)), dtype, where)
    counts = None if lengths is None else to_tensor(np.asarray(from_torch(lengths)))
    mask = token_mask(tokens, pairs, counts)
    for name, part in ("scores", tokens[mask]), ("transitions", pairs):
        if not (part < torch.inf).all():
            raise ValueError(f"{name} contains NaN or +inf. Use -inf to forbid a tag.")
    tags = best_chain(tokens, pairs, mask)
    blocked = chain_score(tokens, pairs, tags[..., None], mask)[:, 0].isneginf()
    if blocked.any():
        raise ValueError(
            f"Every chain of tags of sequence {int(blocked.nonzero()[0])} has a score or "
            "a transition of -inf."
        )
    return to_numpy(tags.where(mask, -1))
