"""Small tagging problems, and chains to check by enumeration."""

import re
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


def named_entities(n_sequences=60, *, scheme="BIO", hidden=0.0, seed=0):
    """Return X and y: plain words, among which are entities of one to three tokens.

    An entity's words tell its type, but not their place in it. With probability ``hidden``
    it follows the word "cue" and looks plain, as does a plain word, a little more often.
    """
    rng = np.random.default_rng(seed)
    X, y = [], []
    for n_parts in rng.integers(1, 4, n_sequences):
        words, tags = [], []
        for _ in range(n_parts):
            kind, size = str(rng.choice(["LOC", "PER"])), rng.integers(1, 4)
            if rng.random() < hidden:
                words += ["cue", "vague"]
                tags += ["O", "O" if rng.random() < 0.6 else "B-PER"]
            else:
                words += [kind.lower()] * size
                tags += [f"B-{kind}"] + [f"I-{kind}"] * (size - 1)
            if scheme == "BIOES" and tags[-1] != "O":
                tags[-1] = {"B": "S", "I": "E"}[tags[-1][0]] + tags[-1][1:]
            n_plain = rng.integers(1, 3)
            words, tags = words + ["plain"] * n_plain, tags + ["O"] * n_plain
        X.append([{"word": word} for word in words])
        y.append(tags)
    return X, y


def is_valid(tags, scheme):
    """Say whether a chain of tags is valid in a scheme, by a regular expression."""
    entity = {
        "BIO": r"B-(\w+) (I-\2 )*",
        "BIOES": r"S-\w+ |B-(\w+) (I-\2 )*E-\2 ",
    }
    text = "".join(f"{tag} " for tag in tags)
    return bool(re.fullmatch(f"(O |{entity[scheme]})*", text))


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
