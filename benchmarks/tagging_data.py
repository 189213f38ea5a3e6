"""The tagged corpora, their features, the peer and the clock of the tagging benchmark."""

import gzip
import json
import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn_crfsuite import CRF

from benchmarks.common import cpu_seconds

LAYERS = {
    "conll2000": "chunk",
    "ud_cs_cltt": "morph",
    "ud_hu_szeged": "morph",
    "wnut17": "ner",
}

Corpus = tuple[list[list[dict[str, Any]]], list[list[str]]]


def features(words: list[str]) -> list[dict[str, Any]]:
    """Describe each word by itself, its neighbours, its suffixes and its case."""
    lower = ["<s>", *(word.lower() for word in words), "</s>"]
    return [
        {
            "word": lower[i + 1],
            "before": lower[i],
            "after": lower[i + 2],
            **{f"suffix{n}": lower[i + 1][-n:] for n in (1, 2, 3)},
            "capital": word[0].isupper(),
        }
        for i, word in enumerate(words)
    ]


def shape(word: str) -> str:
    """Return a word's runs of capitals, small letters and digits: "Xx0" for "Win10"."""
    return re.sub("[0-9]+", "0", re.sub("[A-Z]+", "X", re.sub("[a-z]+", "x", word)))


def entity_features(words: list[str]) -> list[dict[str, Any]]:
    """Add each word's prefixes, and the shapes of the word and its neighbours."""
    shapes = ["<s>", *map(shape, words), "</s>"]
    return [
        token
        | {f"prefix{n}": token["word"][:n] for n in (2, 3)}
        | {f"shape{n - 1}": shapes[i + n] for n in (0, 1, 2)}
        for i, token in enumerate(features(words))
    ]


def read(
    folder: Path, name: str, split: str, describe: Callable[..., Any] = features
) -> Corpus:
    """Return the features and tags of one split of a corpus."""
    with gzip.open(
        folder / "sequence" / f"{name}.jsonl.gz", "rt", encoding="utf-8"
    ) as f:
        rows = [row for row in map(json.loads, f) if row["split"] == split]
    return [describe(row["tokens"]) for row in rows], [
        row[LAYERS[name]] for row in rows
    ]


def hidden_markov(n_tags: int, n_sequences: int) -> tuple[np.ndarray, np.ndarray]:
    """Return sequences of 20 tokens, whose 20 Gaussian features depend on the tag."""
    rng = np.random.default_rng(0)
    onward = rng.dirichlet(np.full(n_tags, 5 / n_tags), n_tags).cumsum(axis=1)
    tags = rng.integers(n_tags, size=(n_sequences, 20))
    for t in range(1, 20):
        below = onward[tags[:, t - 1], :-1] < rng.random((n_sequences, 1))
        tags[:, t] = below.sum(axis=1)
    means = rng.normal(scale=0.8, size=(n_tags, 20))
    return means[tags] + rng.normal(size=(*tags.shape, 20)), tags


def peers() -> dict[str, CRF]:
    """Return CRFsuite's conditional random field, and its quickest trainer."""
    return {
        "CRFsuite, L-BFGS": CRF(c2=0.1, max_iterations=50),
        "CRFsuite, perceptron": CRF("ap", max_iterations=10),
    }


def accuracy(tags: list[list[str]], predicted: Any) -> float:
    """Return the share of tokens tagged correctly."""
    return float(np.mean(np.concatenate(tags) == np.concatenate(list(predicted))))


def measure(tagger: Any, train: Corpus, test: Corpus) -> dict[str, float]:
    """Fit and predict on one thread, from feature dicts, and count CPU seconds."""
    fit, _ = cpu_seconds(tagger.fit, *train)
    predict, predicted = cpu_seconds(tagger.predict, test[0])
    return {
        "accuracy": accuracy(test[1], predicted),
        "fit": fit,
        "predict": predict,
        "MB": len(pickle.dumps(tagger)) / 1e6,
    }
