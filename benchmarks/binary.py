"""METROClassifier beside TunedThresholdClassifierCV, on the sets in DATA/binary."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy import sparse, stats
from sklearn import metrics
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import (
    GridSearchCV,
    StratifiedKFold,
    TunedThresholdClassifierCV,
    train_test_split,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, OneHotEncoder, StandardScaler
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import threadpool_limits

from benchmarks import common
from sklearn_metro import METROClassifier
from sklearn_metro.metrics import RecallAtFPR

SCORERS = {
    "f1": metrics.make_scorer(metrics.f1_score),
    "f2": metrics.make_scorer(metrics.fbeta_score, beta=2),
    "jaccard": metrics.make_scorer(metrics.jaccard_score),
    "mcc": metrics.make_scorer(metrics.matthews_corrcoef),
}
FEW_POSITIVES = 200
FPR = 0.01


def splits(path: Path) -> Iterator[tuple[Any, Any, Any, Any]]:
    """Yield five scaled training and test parts of at most 12,000 shuffled rows."""
    data = common.load(path)
    rows = np.random.RandomState(0).permutation(len(data["y"]))[:12_000]
    X, y = data["X"][rows], data["y"][rows].astype(int)
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, y):
        scaler = (Normalizer() if sparse.issparse(X) else StandardScaler()).fit(
            X[train]
        )
        yield scaler.transform(X[train]), y[train], scaler.transform(X[test]), y[test]


def tuned(
    model: Any, metric: str = "f1", seed: int = 0, n_jobs: int | None = None
) -> Any:
    """Return the peer; the seed 0 stands for its default folds."""
    cv = StratifiedKFold(shuffle=True, random_state=seed) if seed else None
    return TunedThresholdClassifierCV(
        model, scoring=SCORERS[metric], cv=cv, n_jobs=n_jobs
    )


def searched_logistic(X: Any, y: Any) -> LogisticRegression:
    """Return logistic regression with the C of least held-out log loss."""
    search = LogisticRegressionCV(
        Cs=np.logspace(-3, 3, 13),
        l1_ratios=(0,),
        scoring="neg_log_loss",
        max_iter=1000,
        use_legacy_attributes=False,
    )
    return LogisticRegression(C=search.fit(X, y).C_, max_iter=1000)


def score_set(path: Path, metric: str, boosted: bool) -> list[dict[str, Any]]:
    """Return each method's mean test score for each seed of the inner folds."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    repeated = metric == "f1" and common.load(path)["y"].sum() < FEW_POSITIVES
    model = LogisticRegression()
    if boosted:
        model = LGBMClassifier(n_estimators=50, n_jobs=1, verbose=-1)
    records = []
    for X, y, X_test, y_test in splits(path):
        peers = {"tuned": model}
        if metric == "f1" and not boosted:
            peers["C searched"] = searched_logistic(X, y)
        for seed in range(5 if repeated else 1):
            methods = {name: tuned(peer, metric, seed) for name, peer in peers.items()}
            inner = model if boosted else None
            methods["METRO"] = METROClassifier(
                inner, metric=metric, random_state=seed, device=common.device()
            )
            scores = {
                name: SCORERS[metric](method.fit(X, y), X_test, y_test)
                for name, method in methods.items()
            }
            records.append({"set": path.stem, "seed": seed, **scores})
    return records


def compare(folder: Path, metric: str, boosted: bool = False) -> None:
    """Print the mean test scores, and the gain over the tuned threshold."""
    results = Parallel(n_jobs=-1)(
        delayed(score_set)(path, metric, boosted)
        for path in common.data_files(folder / "binary")
    )
    records = pd.DataFrame([record for result in results for record in result])
    by_seed = records.groupby(["set", "seed"]).mean()
    by_seed["gain"] = by_seed["METRO"] - by_seed["tuned"]
    table = by_seed.groupby("set").mean()
    table.loc["mean"] = table.mean()
    table["sd of gain over seeds"] = by_seed["gain"].groupby("set").std()
    common.show(f"Test {metric}, {'LightGBM' if boosted else 'linear'}", table, 4)


def recall_or_excess(y: Any, flagged: Any) -> float:
    """Return the recall, or minus the excess of the false-positive rate."""
    fpr = flagged[y == 0].mean()
    return flagged[y == 1].mean() if fpr <= FPR else FPR - fpr


def at_fpr(method: Any, X: Any, y: Any) -> dict[str, float]:
    """Measure a fitted method's ranking at the ceiling, and its own decisions."""
    fpr, recall, _ = metrics.roc_curve(
        y, method.decision_function(X), drop_intermediate=False
    )
    flagged = method.predict(X)
    return {
        "on the curve": recall[fpr <= FPR].max(),
        "recall": flagged[y == 1].mean(),
        "fpr": flagged[y == 0].mean(),
        "score": recall_or_excess(y, flagged),
    }


def recall_at_fpr(folder: Path) -> None:
    """Compare the recall at a false-positive rate of 1%."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    scoring = metrics.make_scorer(recall_or_excess)
    methods = {
        # The default 100 thresholds are too coarse for a tail of 1%.
        "tuned": TunedThresholdClassifierCV(
            LogisticRegression(), scoring=scoring, thresholds=300
        ),
        "METRO": METROClassifier(metric=RecallAtFPR(FPR), device=common.device()),
        "confident": METROClassifier(
            metric=RecallAtFPR(FPR, confidence=0.9), device=common.device()
        ),
    }
    records = [
        {"set": path.stem, "method": name, **at_fpr(method.fit(X, y), X_test, y_test)}
        for path in common.data_files(folder / "binary")
        for X, y, X_test, y_test in splits(path)
        for name, method in methods.items()
    ]
    table = pd.DataFrame(records).groupby(["set", "method"]).mean().unstack()
    table.loc["mean"] = table.mean()
    common.show("Test recall at a false-positive rate of 1%", table, 4)


def flattery(folder: Path) -> None:
    """Set the held-out F1 that a fit reports beside its F1 on the test rows."""
    records = []
    for path in common.data_files(folder / "binary"):
        for X, y, X_test, y_test in splits(path):
            method = METROClassifier(device=common.device()).fit(X, y)
            scores = method.held_out_score_, method.score(X_test, y_test)
            records.append((path.stem, y.sum(), *scores))
    frame = pd.DataFrame(records, columns=["set", "positives", "held out", "test"])
    frame["excess"] = frame["held out"] - frame["test"]
    sets = frame.groupby("set").mean()
    sizes = sets.groupby(pd.cut(sets["positives"], [0, FEW_POSITIVES, 1000, np.inf]))
    common.show("F1 by training positives", sizes.mean().assign(sets=sizes.size()))


def speed(folder: Path) -> None:
    """Time one default fit on each set; the peer also with its fastest settings."""
    times = {}
    for path in common.data_files(folder / "binary"):
        X, y, _, _ = next(splits(path))
        row = {
            "METRO": common.seconds(
                METROClassifier(device=common.device()).fit, X, y, repeats=2
            )
        }
        row["peer"] = common.seconds(tuned(LogisticRegression()).fit, X, y, repeats=2)
        with threadpool_limits(1):
            parallel = tuned(LogisticRegression(), n_jobs=-1)
            row["peer, n_jobs=-1"] = common.seconds(parallel.fit, X, y, repeats=2)
        times[path.stem] = row
    table = pd.DataFrame(times).T
    table["ratio"] = table["peer"] / table["METRO"]
    table["ratio to fastest"] = table.iloc[:, 1:3].min(axis=1) / table["METRO"]
    table.loc["geometric mean"] = stats.gmean(table)
    common.show("Seconds to fit", table, 2)


def fit_large(method: Any) -> dict[str, float]:
    """Fit 1,000,000 x 100 correlated float32 features; the true logit is not linear."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1_200_000, 100), dtype=np.float32)
    X[:, 1:] += X[:, :1] / 2
    logit = X @ rng.standard_normal(100, dtype=np.float32) / 6 + X[:, 3] * X[:, 4]
    y = (logit + rng.logistic(size=len(X)) > 5).astype(int)
    train, test = slice(1_000_000), slice(1_000_000, None)
    elapsed, added = common.seconds_and_added_bytes(method.fit, X[train], y[train])
    return {
        "seconds": elapsed,
        "added memory / X": added / X[train].nbytes,
        "test f1": SCORERS["f1"](method, X[test], y[test]),
    }


def large(folder: Path) -> None:
    """Time a fit on a million rows, and measure its memory."""
    methods = {
        "METRO": METROClassifier(device=common.device()),
        "peer": tuned(LogisticRegression()),
    }
    table = pd.DataFrame(
        {k: common.in_new_process(fit_large, m) for k, m in methods.items()}
    ).T
    table["ratio"] = table["seconds"] / table.loc["METRO", "seconds"]
    common.show("1,000,000 x 100", table)


def raw_frame(folder: Path) -> None:
    """Take adult_raw.csv, with its string labels, through a Pipeline and a search."""
    frame = pd.read_csv(folder / "binary" / "adult_raw.csv")
    labels = frame.pop("income")
    X, X_test, y, y_test = train_test_split(
        frame, labels, stratify=labels, random_state=0
    )
    text = make_column_selector(dtype_exclude="number")
    pipeline = make_pipeline(
        make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), text), remainder="passthrough"
        ),
        METROClassifier(pos_label=">50K", device=common.device()),
    )
    grid = {"metroclassifier__estimator__alpha": ["auto", 1e-3]}
    search = GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(X, y)
    print(f"\nadult_raw.csv, unscaled: test f1 {search.score(X_test, y_test):.3f}")


if __name__ == "__main__":
    common.main(
        __doc__,
        {
            "f1": lambda folder: compare(folder, "f1"),
            "f2": lambda folder: compare(folder, "f2"),
            "jaccard": lambda folder: compare(folder, "jaccard"),
            "mcc": lambda folder: compare(folder, "mcc"),
            "fpr": recall_at_fpr,
            "flattery": flattery,
            "lightgbm": lambda folder: compare(folder, "f1", boosted=True),
            "speed": speed,
            "large": large,
            "raw": raw_frame,
        },
    )
