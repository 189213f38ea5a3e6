"""The entity F1 of SequenceTagger beside that of CRFsuite, as seqeval measures it."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd
from seqeval.metrics import f1_score
from sklearn.model_selection import PredefinedSplit
from sklearn_crfsuite import CRF

from benchmarks.common import device, main, one_thread, show
from benchmarks.tagging_data import Corpus, entity_features, read
from sklearn_metro import SequenceTagger

# With all_possible_states CRFsuite weighs every pair of a feature and a tag, as we do.
PEERS = {
    "L-BFGS, c1=0.1, c2=0.01": {"c1": 0.1, "c2": 0.01, "max_iterations": 100},
    "L-BFGS, c2=0.1, all pairs": {
        "c2": 0.1,
        "max_iterations": 100,
        "all_possible_states": True,
    },
    "perceptron": {"algorithm": "ap", "max_iterations": 20},
    "perceptron, all pairs": {
        "algorithm": "ap",
        "max_iterations": 20,
        "all_possible_states": True,
    },
    "passive-aggressive, all pairs": {
        "algorithm": "pa",
        "max_iterations": 20,
        "all_possible_states": True,
    },
}


def count_invalid(predicted: list[list[str]]) -> int:
    """Count the sequences with an I- tag that continues no entity."""
    return sum(
        any(b[0] == "I" and a[1:] != b[1:] for a, b in pairwise(["O", *tags]))
        for tags in predicted
    )


def problems(folder: Path) -> Iterator[tuple[str, Corpus, Corpus, dict[str, Any]]]:
    """Yield each problem's name, training and test sequences, and the ``cv`` to try."""
    train, (X_dev, y_dev), test = (
        read(folder, "wnut17", split, entity_features)
        for split in ("train", "dev", "test")
    )
    yield "WNUT-17", train, test, {"default cv": None, "cv=5": 5}
    X, y = train
    cvs = {
        f"dev in {n} fold(s)": PredefinedSplit(
            [-1] * len(X) + [n * i // len(X_dev) for i in range(len(X_dev))]
        )
        for n in (1, 3)
    }
    yield "WNUT-17 with dev", (X + X_dev, y + y_dev), test, cvs
    train, test = (
        read(folder, "conll2000", split, entity_features) for split in ("train", "test")
    )
    yield "CoNLL-2000", train, test, {"default cv": None}


def measure(taggers: Iterable[Any], train: Corpus, test: Corpus) -> pd.Series:
    """Return the test F1 of some taggers, and the most invalid sequences of any."""
    runs = [list(map(list, t.fit(*train).predict(test[0]))) for t in taggers]
    scores = pd.Series(100 * f1_score(test[1], run) for run in runs)
    row = scores.agg(["mean", "min", "max"])
    row["invalid"] = max(map(count_invalid, runs))
    return row


def crfsuite(folder: Path) -> None:
    """Fit each setting of the peer once."""
    for name, train, test, _ in problems(folder):
        rows = {
            label: measure([CRF(**each, all_possible_transitions=True)], train, test)
            for label, each in PEERS.items()
        }
        show(f"{name}: CRFsuite", pd.DataFrame(rows).T, 2)


def ours(folder: Path) -> None:
    """Fit for each metric with three seeds."""
    for name, train, test, cvs in problems(folder):
        settings = {"accuracy": {}} | {
            f"entity_f1, {label}": {"metric": "entity_f1", "cv": cv}
            for label, cv in cvs.items()
        }
        rows = {}
        for label, each in settings.items():
            taggers = (
                SequenceTagger(**each, random_state=seed, device=device())
                for seed in range(3)
            )
            rows[label] = measure(taggers, train, test)
        show(f"{name}: SequenceTagger", pd.DataFrame(rows).T, 2)


if __name__ == "__main__":
    with one_thread():
        main(__doc__, {f.__name__: f for f in (crfsuite, ours)})
