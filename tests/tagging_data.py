"""Small tagging problems, and chains to check by enumeration."""

from itertools import pairwise, product

import numpy as np
import torch


def tagging(n_sequences=40, n_tags=4, *, dicts=True, seed=0):
    """Return X and y: sequences of 1 to 8 tokens, whose tags mostly go round a cycle.

    Two tokens in five have a word that says nothing, so only the transitions can tag
    them. Tokens are feature dicts, or else rows of an array.
    """
    rng = np.random.default_rng(seed)
    X, y = [], []
    for length in rng.integers(1, 9, n_sequences):
        moves = np.where(rng.random(length) < 0.95, 1, 2)
        tags = (rng.integers(n_tags) + moves.cumsum()) % n_tags
        words = np.where(rng.random(length) < 0.4, n_tags, tags)
        noise = rng.normal(size=length).round(1)
        if dicts:
            pairs = zip(words, noise.tolist(), strict=True)
            X.append([{"word": f"w{word}", "noise": value} for word, value in pairs])
        else:
            X.append(np.column_stack([np.eye(n_tags + 1)[words], noise]))
        y.append([f"t{tag}" for tag in tags])
    return X, y


def random_chains(scale=1.0):
    """Return scores, transitions, tags and lengths, with rubbish in the padding."""
    generator = torch.Generator().manual_seed(0)
    scores = scale * torch.randn(5, 4, 3, generator=generator, dtype=torch.float64)
    transitions = scale * torch.randn(3, 3, generator=generator, dtype=torch.float64)
    tags = torch.randint(3, (5, 4), generator=generator)
    lengths = torch.tensor([4, 0, 1, 3, 2])
    padding = torch.arange(4) >= lengths[:, None]
    scores[padding], tags[padding] = torch.nan, -100
    return scores, transitions, tags, lengths


def every_chain(scores, transitions):
    """Return the score of each chain of tags of one sequence."""
    return {
        chain: sum(scores[t, tag] for t, tag in enumerate(chain))
        + sum(transitions[a, b] for a, b in pairwise(chain))
        + 0 * transitions.sum()
        for chain in product(range(len(transitions)), repeat=len(scores))
    }
