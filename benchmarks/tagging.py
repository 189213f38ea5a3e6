"""SequenceTagger beside CRFsuite, and the cost of its losses. All on one thread."""

import time
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from sklearn.exceptions import ConvergenceWarning

from benchmarks.common import device, main, one_thread, show
from benchmarks.tagging_data import hidden_markov, measure, peers, read
from sklearn_metro import SequenceTagger
from sklearn_metro.models import LinearModel
from sklearn_metro.models._tagging._linear import LinearChain
from sklearn_metro.models._tagging._objective import chain_loss

MORPHOLOGY = "ud_cs_cltt", "ud_hu_szeged"
LOSSES = "linear_core", "crf", "hinge"
# What the sections "crfsuite" and "corpora" have measured in this run.
RESULTS: dict[tuple[str, str], dict[str, float]] = {}


def compare(folder: Path, taggers: dict[str, Any]) -> None:
    """Add taggers to the table, with their speed beside CRFsuite's if that has run."""
    for name in "conll2000", *MORPHOLOGY:
        train, test = read(folder, name, "train"), read(folder, name, "test")
        for label, tagger in taggers.items():
            row = RESULTS[name, label] = measure(tagger, train, test)
            if peer := RESULTS.get((name, "CRFsuite, L-BFGS")):
                row["times as fast"] = peer["fit"] / row["fit"]
    show("Test accuracy and CPU seconds", pd.DataFrame(RESULTS).T.sort_index(), 4)


def crfsuite(folder: Path) -> None:
    """Run the peer, which takes minutes."""
    compare(folder, peers())


def corpora(folder: Path) -> None:
    """Run the default tagger, which takes the CRF for these corpora, and Linear-Core."""
    losses = "auto", "linear_core"
    compare(
        folder,
        {
            f"ours, {loss}": SequenceTagger(loss=loss, device=device())
            for loss in losses
        },
    )


def negatives(folder: Path) -> None:
    """Measure what Linear-Core gains by drawing more tags, with three seeds."""
    rows = {}
    for name in MORPHOLOGY:
        train, dev = read(folder, name, "train"), read(folder, name, "dev")
        for n_negatives in 12, 48:
            tagger = SequenceTagger(
                loss="linear_core", n_negatives=n_negatives, device=device()
            )
            scores = pd.Series(
                tagger.set_params(random_state=seed).fit(*train).score(*dev)
                for seed in range(3)
            )
            rows[name, n_negatives] = scores.agg(["mean", "min", "max"])
    show("Accuracy on dev, by n_negatives", pd.DataFrame(rows).T, 4)


class Training:
    """The training loop of a tagger's ``fit``, an epoch at a time."""

    def __init__(
        self, loss: str, X: Any, y: Any, batch_tokens: int | None = None
    ) -> None:
        self.tagger = tagger = SequenceTagger(
            LinearModel(max_iter=1), loss="linear_core", device=device()
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            tagger.fit(X, y)
        corpus = tagger._corpus(X, y, None, tagger.estimator)
        self.loss = chain_loss(loss, tagger.n_negatives, corpus)
        self.chain = LinearChain(
            tagger.estimator,
            corpus,
            seed=0,
            device=torch.device("cpu"),
            batch_tokens=batch_tokens,
        )

    def epoch(self) -> float:
        """Run an epoch, the penalty's step included, and return its CPU seconds."""
        start = time.process_time()
        self.chain.epoch(self.loss, self.tagger.alpha_)
        return time.process_time() - start

    def score(self, X: Any, y: Any) -> float:
        """Return the accuracy of the weights as they are."""
        model = self.tagger.estimators_[0]
        model.coef_, model.intercept_ = self.chain.in_user_units()
        self.tagger.transitions_ = self.chain.transitions.values.numpy()
        return self.tagger.score(X, y)


def steps(folder: Path) -> None:
    """Time a training step: the scores, the loss, its gradient and the update."""
    rows = {}
    for n_tags, size in (10, 32), (100, 32), (400, 32), (400, 15), (400, 1):
        data = hidden_markov(n_tags, 960)
        runs = {loss: Training(loss, *data, 20 * size) for loss in LOSSES}
        times = pd.DataFrame(
            {loss: run.epoch() for loss, run in runs.items()} for _ in range(3)
        )
        row = rows[len(runs["crf"].tagger.classes_), size] = (
            times.median() * size / 0.96
        )
        row["hinge / linear_core"] = row["hinge"] / row["linear_core"]
    show(
        "Milliseconds a step, by tags and sequences in a batch", pd.DataFrame(rows).T, 2
    )


def race(folder: Path) -> None:
    """Time each loss to the accuracy that all of them reach within 15 epochs."""
    X, y = hidden_markov(400, 1200)
    problems = {
        "synthetic, 400 tags": ((X[:1000], y[:1000]), (X[1000:], y[1000:])),
        "ud_cs_cltt, dev": [read(folder, "ud_cs_cltt", s) for s in ("train", "dev")],
    }
    for name, (train, held_out) in problems.items():
        curves = {}
        for loss in LOSSES:
            run = Training(loss, *train)
            curve = pd.DataFrame((run.epoch(), run.score(*held_out)) for _ in range(15))
            curves[loss] = pd.Series(curve[1].to_numpy(), index=curve[0].cumsum())
        level = min(curve.max() for curve in curves.values())
        rows = {
            loss: {"seconds": (curve >= level).idxmax(), "best accuracy": curve.max()}
            for loss, curve in curves.items()
        }
        show(f"{name}: CPU seconds of training to {level:.3f}", pd.DataFrame(rows).T)


if __name__ == "__main__":
    sections = crfsuite, corpora, negatives, steps, race
    with one_thread():
        main(__doc__, {f.__name__: f for f in sections})
