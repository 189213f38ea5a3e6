"""How time and memory grow, a fit from disk, and the time of one prediction.

All rows are simulated; the data folder is not read.
"""

import ctypes
import gc
import multiprocessing
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.multiclass import OneVsRestClassifier

import sklearn_metro
from benchmarks.common import (
    device,
    in_new_process,
    main,
    memory,
    seconds,
    seconds_and_added_bytes,
    show,
)
from sklearn_metro.datasets import make_expert_predictions, make_long_tail

N_FEATURES = 50
Data = tuple[Any, Any, dict[str, Any]]


def binary(n_rows: int, n_labels: int = 0, seed: int = 0) -> Data:
    """Return rows of which about 5% are positive."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, N_FEATURES), np.float32)
    return X, rng.random(n_rows) < expit(X[:, :4].sum(1) - 4.3), {}


def classes(n_rows: int, n_classes: int) -> Data:
    """Return rows in overlapping clouds."""
    rng = np.random.default_rng(0)
    centres, y = rng.normal(size=(n_classes, N_FEATURES)), np.arange(n_rows) % n_classes
    return (0.4 * centres[y] + rng.normal(size=(n_rows, N_FEATURES))).astype("f"), y, {}


def labels(n_rows: int, n_labels: int) -> Data:
    """Return rows with a long tail of labels."""
    return *make_long_tail(n_rows, N_FEATURES, n_labels=n_labels, random_state=0), {}


def experts(n_rows: int, n_classes: int) -> Data:
    """Return rows with the answers of two experts."""
    X, y, _ = classes(n_rows, n_classes)
    return X, y, {"expert_predictions": make_expert_predictions(X, y, random_state=0)}


def pairs(n_rows: int, n_labels: int = 0) -> Data:
    """Return noisy choices between two items."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 2, N_FEATURES), np.float32)
    lead = (X[:, 1, :4] - X[:, 0, :4]).sum(1)
    return X, (rng.random(n_rows) < expit(lead)).astype(int), {}


def sentences(n_rows: int, n_tags: int) -> Data:
    """Return sequences of ten words, each of which mostly has the same tag."""
    rng = np.random.default_rng(0)
    words = rng.integers(2000, size=(n_rows, 10))
    tags = (words + (rng.random(words.shape) < 0.1)) % n_tags
    X = [[{"word": f"w{word}"} for word in row] for row in words]
    return X, tags.tolist(), {}


# For each estimator: its data, its usual rows and labels (or classes), and its settings.
CASES = {
    "METROClassifier": (binary, 20_000, None, {}),
    "MMOClassifier": (labels, 5000, 20, {}),
    "ExampleFClassifier": (labels, 5000, 20, {}),
    "MacroAtKClassifier": (labels, 5000, 100, {"k": 3}),
    "TwoStageDeferral": (experts, 5000, 3, {}),
    "SequentialDeferral": (experts, 5000, 3, {}),
    "SurrogateClassifier": (classes, 5000, 3, {}),
    "RobustClassifier": (classes, 2000, 3, {}),
    "SequenceTagger": (sentences, 1000, 40, {}),
    "PreferenceRanker": (pairs, 20_000, None, {}),
}


def estimator(name: str) -> Any:
    """Return an estimator with its defaults."""
    return getattr(sklearn_metro, name)(device=device(), **CASES[name][3])


def cost_of_fit(name: str, n_rows: int, n_labels: int | None) -> tuple[float, int]:
    """Return the seconds and added bytes of one fit, after a small one to warm up."""
    make = CASES[name][0]
    X, y, extra = make(500, CASES[name][2])
    estimator(name).fit(X, y, **extra)
    X, y, extra = make(n_rows, n_labels)
    # Memory that was freed but is still resident would hide as much of the fit's.
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    return seconds_and_added_bytes(partial(estimator(name).fit, X, y, **extra))


def growth(_: Path) -> None:
    """Fit each estimator at its usual size, at ten times the rows, and the labels."""
    table = {}
    for name, (_make, n_rows, n_labels, _settings) in CASES.items():
        time, size = in_new_process(cost_of_fit, name, n_rows, n_labels)
        row = {"rows": n_rows, "labels": n_labels, "seconds": time, "MB": size / 1e6}
        larger = {"rows": (10 * n_rows, n_labels)}
        if n_labels:
            larger["labels"] = n_rows, 10 * n_labels
        for key, shape in larger.items():
            more_time, more_size = in_new_process(cost_of_fit, name, *shape)
            row[f"time, 10x {key}"] = more_time / time
            row[f"memory, 10x {key}"] = more_size / size
        table[name] = row
    show("Growth of a default fit", pd.DataFrame(table).T, digits=1)


def watch(process: int, peak: Any, done: Any) -> None:
    """Record the most private memory that another process holds."""
    while not done.wait(0.002):
        peak.value = max(peak.value, memory("RssAnon", process))


def fit_from_disk(folder: str) -> dict[str, float]:
    """Fit METRO on a memmap, while a second process watches the private memory."""
    X, y = np.load(f"{folder}/X.npy", mmap_mode="r"), np.load(f"{folder}/y.npy")
    metro = estimator("METROClassifier").fit(X[:5000], y[:5000])
    peak, done = multiprocessing.Value("q"), multiprocessing.Event()
    process = multiprocessing.current_process().pid
    watcher = multiprocessing.Process(target=watch, args=(process, peak, done))
    watcher.start()
    before = memory("RssAnon")
    row = {"fit seconds": seconds(metro.fit, X, y)}
    row["predict seconds"] = seconds(metro.predict, X)
    done.set()
    watcher.join()
    X_test, y_test, _ = binary(1_000_000, seed=100)
    sampled = estimator("METROClassifier").fit(np.array(X[:100_000]), y[:100_000])
    return row | {
        "GB of X": X.nbytes / 1e9,
        "added private GB": (peak.value - before) / 1e9,
        "test F1": f1_score(y_test, metro.predict(X_test)),
        "test F1, 100,000 rows": f1_score(y_test, sampled.predict(X_test)),
    }


def memmap(_: Path) -> None:
    """Fit METRO on ten million rows that stay on disk."""
    with tempfile.TemporaryDirectory() as folder:
        shape = 10, 1_000_000, N_FEATURES
        X = np.lib.format.open_memmap(
            f"{folder}/X.npy", "w+", "f", (shape[0] * shape[1], shape[2])
        )
        y = np.empty(shape[:2], dtype=bool)
        for seed, part in enumerate(X.reshape(shape)):
            part[:], y[seed], _extra = binary(shape[1], seed=seed)
        X.flush()
        np.save(f"{folder}/y.npy", y.ravel())
        row = in_new_process(fit_from_disk, folder)
    show("10,000,000 x 50 from a memmap", pd.DataFrame({"METROClassifier": row}))


def microseconds(calls: dict[tuple[str, str], Callable[[], Any]]) -> pd.Series:
    """Return the best time of each short call.

    The calls take turns, since a machine's speed drifts from one second to the next.
    """
    rounds = [
        [timeit.timeit(call, number=20) / 20 for call in calls.values()]
        for _ in range(200)
    ]
    return 1e6 * pd.Series(np.min(rounds, axis=0), pd.MultiIndex.from_tuples(calls))


def one_row(_: Path) -> None:
    """Predict one row, beside logistic regression (one for each label, if many)."""
    X, y, _extra = binary(2000)
    single = LogisticRegression().fit(X, y)
    calls = {("LogisticRegression", "own"): partial(single.predict, X[:1])}
    for name, (make, _rows, n_labels, _settings) in CASES.items():
        X, y, extra = make(2000, n_labels)
        first = {key: value[:1] for key, value in extra.items()}
        ours = estimator(name).fit(X, y, **extra)
        calls[name, "own"] = partial(ours.predict, X[:1], **first)
        if make is labels:
            peer = OneVsRestClassifier(LogisticRegression()).fit(X, y.toarray())
            calls[name, "one-vs-rest"] = partial(peer.predict, X[:1])
    times = microseconds(calls).unstack().loc[["LogisticRegression", *CASES]]
    table = {
        "microseconds": times["own"],
        "over LogisticRegression": times["own"] / times.at["LogisticRegression", "own"],
        "over one-vs-rest": times["own"] / times["one-vs-rest"],
    }
    show("One-row predict", pd.DataFrame(table), digits=2)


if __name__ == "__main__":
    main(__doc__, {"growth": growth, "memmap": memmap, "one_row": one_row})
