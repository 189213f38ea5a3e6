"""METRO's probabilities, retuning and refitting, on the sets in DATA/binary."""

import pickle
from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import Any

import pandas as pd
from lightgbm import LGBMClassifier
from scipy import stats
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.utils.parallel import Parallel, delayed

from benchmarks import common
from benchmarks.binary import SCORERS, splits, tuned
from sklearn_metro import METROClassifier

Record = dict[str, float]


def booster() -> LGBMClassifier:
    """Return LightGBM with its defaults, on one thread."""
    return LGBMClassifier(n_jobs=1, verbose=-1)


def metro(*args: Any, **params: Any) -> METROClassifier:
    """Return a classifier on the device of this run, unless it wraps another."""
    return METROClassifier(*args, device=None if args else common.device(), **params)


def mean_of_splits(measure: Callable[..., Record], path: Path) -> Any:
    """Return the mean of what is measured on each split of one set."""
    return pd.DataFrame([measure(*split) for split in splits(path)]).mean()


def by_set(measure: Callable[..., Record], folder: Path, n_jobs: int = 1) -> Any:
    """Return a row for each set. What is timed must run as one job."""
    paths = common.data_files(folder / "binary")
    rows = Parallel(n_jobs)(delayed(mean_of_splits)(measure, path) for path in paths)
    return pd.DataFrame(rows, index=[path.stem for path in paths])


def show(title: str, table: Any, ratios: dict[str, tuple[str, str]]) -> None:
    """Print a table with its means, and ratios of columns with their geometric means."""
    table.loc["mean"] = table.mean()
    for name, (top, bottom) in ratios.items():
        table[name] = table[top] / table[bottom]
        table.loc["mean", name] = stats.gmean(table[name].iloc[:-1])
    common.show(title, table, 4)


def log_losses(X: Any, y: Any, X_test: Any, y_test: Any) -> Record:
    """Measure our probabilities, and those of scikit-learn's calibration around METRO."""
    methods = {
        "ours": metro(probability=True),
        "sigmoid": CalibratedClassifierCV(metro()),
        "isotonic": CalibratedClassifierCV(metro(), method="isotonic"),
    }
    record = {}
    for name, method in methods.items():
        # Isotonic regression can give exactly 0, of which one would decide the mean.
        p = method.fit(X, y).predict_proba(X_test)[:, 1].clip(1e-4, 1 - 1e-4)
        record[name] = log_loss(y_test, p)
    return record


def probabilities(folder: Path) -> None:
    """Compare the test log loss."""
    ratios = {f"over {peer}": ("ours", peer) for peer in ("sigmoid", "isotonic")}
    show("Test log loss", by_set(log_losses, folder, -1), ratios)


def f1_to_f2(X: Any, y: Any, X_test: Any, y_test: Any) -> Record:
    """Measure a fit for F2, and a fit for F1 before and after it is retuned."""
    for_f1 = metro().fit(X, y)
    fit_time, for_f2 = common.cpu_seconds(metro(metric="f2").fit, X, y)
    retune_time, retuned = common.cpu_seconds(for_f1.retune, "f2")
    bare = copy(for_f1)
    bare._summary_ = None
    methods = {"fit for F1": for_f1, "retuned": retuned, "fit for F2": for_f2}
    return {
        name: SCORERS["f2"](each, X_test, y_test) for name, each in methods.items()
    } | {
        "retune s": retune_time,
        "fit s": fit_time,
        "summary KB": (len(pickle.dumps(for_f1)) - len(pickle.dumps(bare))) / 1000,
    }


def retune(folder: Path) -> None:
    """Compare the test F2, and the time."""
    show("Test F2", by_set(f1_to_f2, folder), {"time ratio": ("retune s", "fit s")})


def one_booster(X: Any, y: Any, X_test: Any, y_test: Any) -> Record:
    """Measure LightGBM under a tuned threshold, and in METRO with and without a refit."""
    methods = {
        "tuned": tuned(booster()),
        "refit": metro(booster(), refit=True),
        "folds": metro(booster()),
    }
    scores, times = {}, {}
    for name, method in methods.items():
        scores[name] = SCORERS["f1"](method.fit(X, y), X_test, y_test)
        times[f"{name} ms"] = (
            1e3 * common.cpu_seconds(method.predict, X_test, repeats=5)[0]
        )
    return scores | times


def refit(folder: Path) -> None:
    """Compare the test F1, and the time to predict the test rows."""
    ratios = {f"{name} time": (f"{name} ms", "tuned ms") for name in ("refit", "folds")}
    show("Test F1, LightGBM", by_set(one_booster, folder), ratios)


if __name__ == "__main__":
    common.main(
        __doc__, {"probabilities": probabilities, "retune": retune, "refit": refit}
    )
