"""The score of a chain of tags, and its maximiser, which a loss needs too.

Scores have shape (n_sequences, length, n_tags), padded beyond each sequence's length.
``transitions[a, b]`` is added wherever the tag ``b`` follows ``a``.
"""

import torch
from torch import Tensor

from ._tensors import block_values, take

# The sums of one Viterbi step that are held at a time on a CPU.
_BLOCK_VALUES = 2**18


def token_mask(scores: Tensor, transitions: Tensor, lengths: Tensor | None) -> Tensor:
    """Check the shapes, and say which positions hold a token."""
    if scores.ndim != 3 or transitions.shape != (scores.shape[-1],) * 2:
        raise ValueError(
            "scores must have shape (n_sequences, length, n_tags) and transitions "
            f"(n_tags, n_tags); got {tuple(scores.shape)} and {tuple(transitions.shape)}."
        )
    if lengths is None:
        return scores.new_ones(scores.shape[:2], dtype=torch.bool)
    lengths = torch.as_tensor(lengths)
    if (
        lengths.shape != scores.shape[:1]
        or ((lengths < 0) | (lengths > scores.shape[1]) | (lengths % 1 != 0)).any()
    ):
        raise ValueError(
            f"lengths must hold a whole number from 0 to {scores.shape[1]} for each of "
            f"the {len(scores)} sequences."
        )
    positions = torch.arange(scores.shape[1], device=scores.device)
    return positions < lengths.to(scores.device)[:, None]


def pair_scores(transitions: Tensor, before: Tensor, after: Tensor) -> Tensor:
    """Return ``transitions[before, after]``."""
    return take(transitions, before * len(transitions) + after)


def chain_score(
    scores: Tensor, transitions: Tensor, tags: Tensor, mask: Tensor
) -> Tensor:
    """Return the score of tags of shape (n_sequences, length, n_chains)."""
    own = scores.gather(2, tags).where(mask[..., None], 0)
    pairs = pair_scores(transitions, tags[:, :-1], tags[:, 1:])
    return own.sum(1) + pairs.where(mask[:, 1:, None], 0).sum(1)


@torch.no_grad()
def best_chain(scores: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
    """Return the tags of the highest score; those of the padding mean nothing.

    The forward pass keeps maxima alone, which is several times as fast as keeping where
    they lie. The backward pass finds that again, for the one tag that it needs.
    """
    n_sequences, length, n_tags = scores.shape
    tags = scores.new_zeros((length, n_sequences), dtype=torch.long)
    if not tags.numel():
        return tags.T
    best = scores.transpose(0, 1).masked_fill(~mask.T[..., None], 0).contiguous()
    transitions = transitions.contiguous()
    budget = block_values(_BLOCK_VALUES, scores.device)
    size = min(max(budget // n_tags**2, 1), n_sequences)
    sums, arriving = best.new_empty(size, n_tags, n_tags), torch.empty_like(best[0])
    blocks = [(sums[: len(part)], part) for part in arriving.split(size)]
    for t in range(1, length):
        # Without this a long sequence's totals would round its later scores away.
        best[t - 1] -= best[t - 1].amax(1, keepdim=True)
        parts = best[t - 1, :, :, None].split(size)
        for before, (block, result) in zip(parts, blocks, strict=True):
            torch.amax(torch.add(before, transitions, out=block), 1, out=result)
        best[t] += arriving.where(mask[:, t, None], 0)
    tags[-1] = best[-1].argmax(1)
    for t in range(length - 1, 0, -1):
        onward = transitions.T[tags[t]].where(mask[:, t, None], 0)
        tags[t - 1] = (best[t - 1] + onward).argmax(1)
    return tags.T
