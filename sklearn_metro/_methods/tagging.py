"""Decode a fitted chain, and tune its decisions for the F1 of entities."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .._caller import warn
from .._chain import best_chain
from .._fitting.selection import vote
from .._inputs.folds import Rows
from .._inputs.schemes import Scheme
from .._inputs.sequences import Corpus, Layout, Sequences
from .._inputs.weights import as_row_counts
from .._tensors import take, to_numpy, to_tensor, widest_float
from ..losses._margin import FAR
from ..losses._sequence import crf_marginals
from ..metrics._counts import Counts
from ..metrics._entities import entity_counts, f1_of
from ..metrics._linear_fractional import FBeta
from ..models._base import Blend
from ..models._blends import blend_scores
from ..models._tagging._objective import FittedChain

# How many token scores are decoded at a time.
_BLOCK_SCORES = 2**20
# The bonuses to try: up to 10 either way, and closer together near 0.
_BONUSES = np.sinh(np.arange(-15, 16) / 5)


def best_tags(
    chain: FittedChain,
    tokens: Sequences,
    scheme: Scheme | None,
    bonus: float,
    device: torch.device,
) -> Rows:
    """Return the best valid tags of all tokens, where each entity adds ``bonus``."""
    tags = np.empty(tokens.starts[-1], dtype=np.intp)
    rows = np.arange(len(tokens.lengths))
    for layout, scores, transitions in _blocks(chain, tokens, rows, scheme, device):
        tags[layout.tokens] = _decode(layout, scores, transitions, scheme, bonus)
    return tags


def marginals(
    chain: FittedChain, tokens: Sequences, scheme: Scheme | None, device: torch.device
) -> NDArray[np.float64]:
    """Return the probability of each token's tags, among the valid chains."""
    n_tags, dtype = len(chain.transitions), widest_float(device)
    shares = np.empty((tokens.starts[-1], n_tags))
    # Forbidden transitions take the slower algorithm, which keeps each token's pairs.
    width = n_tags if scheme is None else n_tags**2 // 4
    rows = np.arange(len(tokens.lengths))
    blocks = _blocks(chain, tokens, rows, scheme, device, width)
    for layout, scores, transitions in blocks:
        found = crf_marginals(scores.to(dtype), transitions.to(dtype), layout.mask)
        shares[layout.tokens] = to_numpy(found.flatten(0, 1)[layout.slots])
    return shares


def tune_bonus(
    held_out: Iterable[tuple[FittedChain, Rows]],
    corpus: Corpus,
    scheme: Scheme,
    device: torch.device,
) -> tuple[float, float]:
    """Return the bonus to give an entity, and its F1 on the held-out sequences.

    Each chain comes with the sequences that it has not seen. The single best bonus would
    follow the noise of a few entities, so this is the median of the plausible ones.
    """
    weight, lengths = as_row_counts(corpus.weight), corpus.sequences.lengths
    counts = np.zeros((len(_BONUSES), 3))
    for chain, rows in held_out:
        blocks = _blocks(chain, corpus.sequences, rows, scheme, device)
        for layout, scores, transitions in blocks:
            true, batch = corpus.tags[layout.tokens], layout.rows
            for total, bonus in zip(counts, _BONUSES, strict=True):
                tags = _decode(layout, scores, transitions, scheme, bonus)
                total += weight[batch] @ entity_counts(
                    scheme, true, tags, lengths[batch]
                )
    values = [f1_of(each) for each in counts]
    if not any(values):
        warn(
            "The decisions are not tuned, since the sequences that cv holds out have no "
            "entity that the tagger can find. Hold out more of them, as with cv=5."
        )
        return 0.0, 0.0
    cells = torch.tensor(np.pad(counts, [(0, 0), (0, 1)]))
    errors = [float(FBeta()._standard_error(Counts(*each))) for each in cells]
    shares = vote(values, errors)
    chosen = shares.cumsum().searchsorted(0.5)
    return float(_BONUSES[chosen]), values[chosen]


def _blocks(
    chain: FittedChain,
    tokens: Sequences,
    rows: Rows,
    scheme: Scheme | None,
    device: torch.device,
    width: int = 0,
) -> Iterator[tuple[Layout, Tensor, Tensor]]:
    """Yield the padded scores of blocks of sequences, with the transitions."""
    n_tags = len(chain.transitions)
    blend = Blend.mean(chain.members, n_tags)
    transitions = to_tensor(chain.transitions, torch.float32, device)
    for batch in tokens.batches(rows, _BLOCK_SCORES // max(width, n_tags)):
        layout = tokens.layout(batch, device)
        scores = blend_scores(blend, tokens.X[layout.tokens], "classes", device)
        best = scores.max(axis=1, keepdims=True)
        if not np.isfinite(best).all():
            raise ValueError(
                "The model gave infinite scores. Check X for values far outside those "
                "of training."
            )
        padded = layout.pad(
            to_tensor((scores - best).clip(-FAR), torch.float32, device)
        )
        if scheme is None:
            yield layout, padded, transitions
        else:
            yield layout, *scheme.restrict(padded, transitions, layout.mask)


def _decode(
    layout: Layout,
    scores: Tensor,
    transitions: Tensor,
    scheme: Scheme | None,
    bonus: float,
) -> Rows:
    if scheme is not None:
        begins = to_tensor(scheme.among("BS"), scores.dtype, scores.device)
        scores = scores + bonus * begins
    return to_numpy(take(best_chain(scores, transitions, layout.mask), layout.slots))
