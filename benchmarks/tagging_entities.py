"""The entity F1 of SequenceTagger beside that of CRFsuite, as seqeval measures it."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd
from seqeval.metrics import f1_score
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


def compare(title: str, train: Corpus, test: Corpus, cv: Any = None) -> None:
    """Fit each setting of the peer once, and each of our metrics with three seeds."""
    taggers: dict[str, list[Any]] = {
        f"CRFsuite, {name}": [CRF(**settings, all_possible_transitions=True)]
        for name, settings in PEERS.items()
    }
    for metric in "accuracy", "entity_f1":
        taggers[f"ours, {metric}"] = [
            SequenceTagger(metric=metric, cv=cv, random_state=seed, device=device())
            for seed in range(3)
        ]
    rows = {}
    for name, each in taggers.items():
        runs = [list(map(list, t.fit(*train).predict(test[0]))) for t in each]
        scores = pd.Series(100 * f1_score(test[1], run) for run in runs)
        rows[name] = scores.agg(["mean", "min", "max"])
        rows[name]["invalid"] = sum(map(count_invalid, runs))
    show(f"{title}: test F1, and invalid sequences", pd.DataFrame(rows).T, 2)


def splits(folder: Path, name: str, *names: str) -> list[Corpus]:
    """Return some splits of a corpus."""
    return [read(folder, name, split, entity_features) for split in names]


def wnut17(folder: Path) -> None:
    """Train on the training split alone, with our default ``cv``."""
    compare("WNUT-17", *splits(folder, "wnut17", "train", "test"))


def wnut17_dev(folder: Path) -> None:
    """Give both sides the dev split too, which we hold out to tune."""
    (X, y), (X_dev, y_dev), test = splits(folder, "wnut17", "train", "dev", "test")
    fold = range(len(X)), range(len(X), len(X) + len(X_dev))
    compare("WNUT-17 with dev", (X + X_dev, y + y_dev), test, [fold])


def conll2000(folder: Path) -> None:
    """Find chunks, of which most tokens are part."""
    compare("CoNLL-2000", *splits(folder, "conll2000", "train", "test"))


if __name__ == "__main__":
    with one_thread():
        main(__doc__, {f.__name__: f for f in (wnut17, wnut17_dev, conll2000)})
