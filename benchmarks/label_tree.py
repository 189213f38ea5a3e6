"""LabelTreeModel beside napkinXC, on citeulike_t in DATA/multilabel and synthetic text."""

import multiprocessing
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import KFold

from benchmarks import common
from benchmarks.macro_at_k import (
    FIXED_STEPS,
    fit_peer,
    long_tail_marginals,
    split,
    tree_marginals,
)
from sklearn_metro import ExampleFClassifier, MacroAtKClassifier, MMOClassifier
from sklearn_metro.metrics import at_k_score
from sklearn_metro.model_selection import MultilabelStratifiedKFold
from sklearn_metro.models import LabelTreeModel

K, N_TEST = 5, 2000
ESTIMATORS = {
    "MacroAtK": partial(MacroAtKClassifier, k=K),
    "MMO": MMOClassifier,
    "ExampleF": ExampleFClassifier,
}


class Shape(NamedTuple):
    """The size of a synthetic problem, and the distinct words and labels of each row."""

    n_rows: int
    n_labels: int
    words_per_row: int
    labels_per_row: int
    n_features: int = 100_000


LONG_ROWS = Shape(14_000, 31_000, 600, 19)
MANY_ROWS = Shape(200_000, 100_000, 75, 5)


def zipf(random: Any, n: int, size: tuple[int, int]) -> Any:
    """Draw from ``range(n)``, with chances that fall as one over the rank."""
    return (np.exp(random.random(size) * np.log(n + 1)) - 1).astype(np.int64)


def first_distinct(draws: Any, size: int, n_columns: int) -> Any:
    """Return the 0/1 matrix of the first so many distinct values of each row."""
    order = np.argsort(draws, axis=1, kind="stable")
    is_new = np.empty(draws.shape, dtype=bool)
    rises = np.diff(np.take_along_axis(draws, order, 1), axis=1, prepend=-1) > 0
    np.put_along_axis(is_new, order, rises, 1)
    rows, places = np.nonzero(is_new & (is_new.cumsum(1) <= size))
    parts = np.ones(len(rows), np.float32), (rows, draws[rows, places])
    return sparse.csr_matrix(parts, shape=(len(draws), n_columns))


def synthetic_text(shape: Shape, seed: int = 0) -> tuple[Any, Any, Any, Any]:
    """Return TF-IDF rows and labels to train on, and others to test on.

    Labels come in topics of 50, and each topic and label has words of its own. A row has
    two topics. A fifth of the draws for its labels ignore them, and favour common labels.
    Half of the draws for its words are from the language at large, and a quarter each from
    its topics and from its labels.
    """
    random, n_topics = np.random.default_rng(seed), shape.n_labels // 50
    topic_words = random.integers(shape.n_features, size=(n_topics, 1000))
    label_words = random.integers(shape.n_features, size=(shape.n_labels, 50))
    names, X, Y = random.permutation(shape.n_labels), [], []

    def some_of(values: Any, size: tuple[int, int]) -> Any:
        return np.take_along_axis(
            values, random.integers(values.shape[1], size=size), 1
        )

    for n_rows in np.full((shape.n_rows + N_TEST) // 1000, 1000):
        topics = (n_topics * random.random((n_rows, 2)) ** 2).astype(np.int64)
        size = n_rows, 6 * shape.labels_per_row
        own = 50 * some_of(topics, size) + zipf(random, 50, size)
        labels = np.where(
            random.random(size) < 0.2, zipf(random, shape.n_labels, size), own
        )
        Y.append(first_distinct(names[labels], shape.labels_per_row, shape.n_labels))
        size = n_rows, 3 * shape.words_per_row
        sources = [
            topic_words[some_of(topics, size), zipf(random, 1000, size)],
            label_words[
                some_of(labels[:, : shape.labels_per_row], size), zipf(random, 50, size)
            ],
            zipf(random, shape.n_features, size),
        ]
        words = np.choose(random.choice(3, size, p=[0.25, 0.25, 0.5]), sources)
        X.append(first_distinct(words, shape.words_per_row, shape.n_features))
    X, Y = sparse.vstack(X, "csr"), sparse.vstack(Y, "csr")
    X = sparse.csr_matrix(TfidfTransformer().fit(X[:-N_TEST]).transform(X), dtype="f4")
    return X[:-N_TEST], Y[:-N_TEST], X[-N_TEST:], Y[-N_TEST:]


def precision_at_1(Y: Any, marginals: Any) -> float:
    """Return the share of rows whose most probable label is true, in per cent."""
    return 100 * at_k_score(Y, marginals, "instance_precision", k=1)


def ours(
    name: str, model: Any, data: Path, n_jobs: int | None = -1
) -> dict[str, float]:
    """Fit one of our estimators, and predict."""
    X, Y, X_test, Y_test = joblib.load(data)
    estimator = ESTIMATORS[name](model, n_jobs=n_jobs, device=common.device())
    row = {"fit": common.seconds(estimator.fit, X, Y)}
    start = time.perf_counter()
    row["score"] = estimator.score(X_test, Y_test)
    row["predict"] = time.perf_counter() - start
    row["peak GB"] = common.memory("VmHWM") / 1e9
    row["P@1"] = precision_at_1(Y_test, estimator.predict_marginals(X_test))
    row["million weights"] = (
        getattr(estimator.estimator_, "n_nonzero_coefs_", np.nan) / 1e6
    )
    return row


def peer_pipeline(data: Path) -> dict[str, float]:
    """Get napkinXC's marginals on all cores, and decode them with xCOLUMNs."""
    X, Y, X_test, Y_test = joblib.load(data)
    tiny = Y[:50].copy()  # To compile.
    fit_peer(tiny, tiny, K, FIXED_STEPS | {"max_iters": 2}).predict(tiny)
    start = time.perf_counter()
    P, P_test = tree_marginals(X, Y, X_test, threads=0)
    trees = time.perf_counter() - start
    predicted = fit_peer(P, Y, K, FIXED_STEPS).predict(P_test, seed=0)
    return {
        "trees and their marginals": trees,
        "in all": time.perf_counter() - start,
        "peak GB": common.memory("VmHWM") / 1e9,
        "score": at_k_score(Y_test, predicted, k=K),
        "P@1": precision_at_1(Y_test, P_test),
    }


def train_peer(folder: str, X: Any, Y: Any) -> float:
    """Return the seconds in which napkinXC trains one tree on all cores."""
    from napkinxc.models import PLT

    return common.seconds(PLT(folder, seed=1, threads=0).fit, X, Y)


def peer_training(X: Any, Y: Any, limit: float) -> None:
    """Time the training alone of napkinXC's four trees, and stop it at a limit."""
    folds = [fit for fit, _ in KFold(3, shuffle=True, random_state=0).split(X)]
    context, times = multiprocessing.get_context("spawn"), []
    with tempfile.TemporaryDirectory() as folder, context.Pool(1) as pool:
        pool.apply(time.time)  # The limit starts once the process is up.
        with suppress(multiprocessing.TimeoutError):
            for rows in [*folds, slice(None)]:
                tree = pool.apply_async(train_peer, (folder, X[rows], Y[rows]))
                times.append(tree.get(limit - sum(times)))
    print(
        f"Given {limit:.0f} s, napkinXC trained {len(times)} of its 4 trees; those took "
        f"{sum(times):.1f} s.",
        flush=True,
    )


def compare(title: str, data: Any, methods: dict[str, Any]) -> pd.DataFrame:
    """Run each method in a fresh process, which gets the data from a file."""
    with tempfile.TemporaryDirectory() as folder:
        joblib.dump(data, path := Path(folder) / "data")
        rows = {name: common.in_new_process(run, path) for name, run in methods.items()}
    common.show(title, table := pd.DataFrame(rows).T, 4)
    return table


def tree(*names: str, n_jobs: int | None = -1) -> dict[str, Any]:
    """Return some of our estimators with the default tree."""
    return {n: partial(ours, n, LabelTreeModel(), n_jobs=n_jobs) for n in names}


def citeulike(folder: Path) -> None:
    """Go from the features of citeulike_t to predictions."""
    data = split(folder, "citeulike_t")
    compare("citeulike_t", data, tree("MacroAtK") | {"napkinXC": peer_pipeline})
    peer_training(*data[:2], limit=600)


def one_vs_rest(folder: Path) -> None:
    """Do the same with a linear model of each label, for its accuracy."""
    methods = {"LinearModel": partial(ours, "MacroAtK", None, n_jobs=None)}
    compare("citeulike_t", split(folder, "citeulike_t"), methods)


def long_rows(folder: Path) -> None:
    """Fit MacroAtK on long documents, and give napkinXC twice the time."""
    data = synthetic_text(LONG_ROWS)
    table = compare(str(LONG_ROWS), data, tree("MacroAtK"))
    peer_training(*data[:2], limit=2 * table["fit"].item())


def long_rows_sets(folder: Path) -> None:
    """Fit the other two estimators on those, for their memory."""
    methods = tree("MMO", "ExampleF", n_jobs=None)
    compare(str(LONG_ROWS), synthetic_text(LONG_ROWS), methods)


def many_rows(folder: Path) -> None:
    """Fit MacroAtK on many short documents, with a tenth of the labels and with all."""
    for shape in (MANY_ROWS._replace(n_labels=MANY_ROWS.n_labels // 10), MANY_ROWS):
        compare(str(shape), synthetic_text(shape), tree("MacroAtK"))


def stored_costs(n_labels: int) -> dict[str, float]:
    """Return the CPU seconds of each step that reads 100 stored marginals a row."""
    P, Y = long_tail_marginals(20_000, n_labels)
    sets = ExampleFClassifier("precomputed").fit(P, Y)
    steps = {
        "folds": lambda: list(MultilabelStratifiedKFold(3).split(P, Y)),
        "MMO micro": lambda: MMOClassifier("precomputed").fit(P, Y),
        "MMO macro": lambda: MMOClassifier("precomputed", average="macro").fit(P, Y),
        "ExampleF": lambda: sets.predict(P),
    }
    row = {name: common.cpu_seconds(step)[0] for name, step in steps.items()}
    return row | {"peak GB": common.memory("VmHWM") / 1e9}


def stored(folder: Path) -> None:
    """Keep the stored marginals as many, and raise the number of labels."""
    table = {n: common.in_new_process(stored_costs, n) for n in (1000, 670_000)}
    common.show("20,000 rows of 100 stored marginals", pd.DataFrame(table).T, 2)


if __name__ == "__main__":
    sections = citeulike, one_vs_rest, long_rows, long_rows_sets, many_rows, stored
    common.main(__doc__, {section.__name__: section for section in sections})
