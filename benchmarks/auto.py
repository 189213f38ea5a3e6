"""``estimator="auto"`` beside boosters and linear models, on tables and on many labels.

Each fit has one thread and is timed by its CPU; one runs on each core.
"""

import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.parallel import Parallel, delayed

from benchmarks import common, macro_at_k, many_classes, multilabel
from benchmarks.auto_peers import (
    METRICS,
    TunedBooster,
    catboost,
    libmultilabel,
    lightgbm,
    measure,
)
from benchmarks.multilabel_peers import AVERAGES, f1
from sklearn_metro import MacroAtKClassifier, METROClassifier, MMOClassifier
from sklearn_metro.models import MLPModel

MOST_ROWS = 9000
Row = dict[str, Any]


def timed(call: Callable[..., Any], *args: Any) -> tuple[float, Any]:
    """Return a call's CPU seconds and its result, apart from torch's first imports."""
    import torch._dynamo  # noqa: F401  # Its optimisers import this when first used.

    warnings.simplefilter("ignore")
    return common.cpu_seconds(call, *args)


def run(
    function: Callable[..., list[Row]], calls: Iterable[tuple[Any, ...]]
) -> pd.DataFrame:
    """Return the rows of all the calls."""
    parts = Parallel(-1, batch_size=1)(delayed(function)(*args) for args in calls)
    return pd.DataFrame([row for part in parts for row in part])


def read_tables(folder: Path) -> dict[str, tuple[pd.DataFrame, Any]]:
    """Return the dense sets as they are stored, with the commonest class as 0."""
    found = {}
    for path in common.data_files(folder / "binary"):
        if not sparse.issparse((data := common.load(path))["X"]):
            found[path.stem] = (
                pd.DataFrame(data["X"]).add_prefix("x"),
                pd.Series(data["y"]),
            )
    for path in sorted((folder / "tables").glob("*.csv.gz")):
        frame = pd.read_csv(path)
        found[path.name.partition(".")[0]] = (
            frame.drop(columns="target"),
            frame["target"],
        )
    for name, (X, y) in found.items():
        rows = np.random.RandomState(0).permutation(len(y))[:MOST_ROWS]
        found[name] = X.iloc[rows], y.value_counts().index.get_indexer(y.iloc[rows])
    return found


def score_split(name: str, X: pd.DataFrame, y: Any, train: Any, test: Any) -> list[Row]:
    """Return each method's test metrics, and the seconds of its fit for the first."""
    X, y, X_test, y_test = X.iloc[train], y[train], X.iloc[test], y[test]
    metrics = ["macro-f1"] if y.max() > 1 else list(METRICS)
    encoder = make_column_transformer(
        (
            SimpleImputer(strategy="median", add_indicator=True),
            make_column_selector(dtype_include="number"),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", min_frequency=5),
    )
    methods = {
        "auto": METROClassifier("auto", device=common.device()),
        "linear": make_pipeline(encoder, METROClassifier()),
        "CatBoost": TunedBooster(catboost, 3 if y.max() > 1 else 5),
        "LightGBM": TunedBooster(lightgbm, 5),
    }
    rows = []
    for method, model in methods.items():
        row = {"set": name, "method": method, "seconds": timed(model.fit, X, y)[0]}
        for metric in metrics:
            if isinstance(model, TunedBooster):
                predicted = model.predict(X_test, metric)
            elif metric == metrics[0]:
                predicted = model.predict(X_test)
            elif method == "auto":  # Its training does not depend on the metric.
                predicted = model.retune(metric).predict(X_test)
            else:
                model.set_params(metroclassifier__metric=metric)
                predicted = timed(model.fit, X, y)[1].predict(X_test)
            row[metric] = 100 * measure(metric, y_test, predicted)
        rows.append(row)
    return rows


def compare(sets: dict[str, tuple[pd.DataFrame, Any]]) -> None:
    """Show the means over three folds, and how sure the lead over each peer is."""
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    found = run(
        score_split,
        (
            (name, *data, *split)
            for name, data in sets.items()
            for split in folds.split(*data)
        ),
    )
    found["fold"] = found.groupby(["set", "method"]).cumcount()
    for column in found.columns.drop(["set", "method", "fold"]):
        by_fold = found.pivot(index=["set", "fold"], columns="method", values=column)
        table = by_fold.groupby("set").mean()
        if column == "seconds":
            table.loc["geometric mean"] = stats.gmean(table)
            table["CatBoost / auto"] = table["CatBoost"] / table["auto"]
        else:
            table.loc["mean"] = table.mean()
            for peer in "CatBoost", "LightGBM":
                leads = (by_fold["auto"] - by_fold[peer]).groupby("set")
                table[f"error of the lead over {peer}"] = leads.sem()
                table.iloc[-1, -1] = (
                    np.sqrt(np.square(leads.sem()).sum()) / leads.ngroups
                )
        common.show(column, table, 2)


def tables(folder: Path) -> None:
    """Compare on two classes."""
    compare(
        {name: data for name, data in read_tables(folder).items() if data[1].max() == 1}
    )


def classes(folder: Path) -> None:
    """Compare on more than two classes."""
    sets = {
        name: data for name, data in read_tables(folder).items() if data[1].max() > 1
    }
    for file in many_classes.FILES:
        X, y = many_classes.load(file)
        sets[file.partition("/")[0]] = pd.DataFrame(X).add_prefix("x"), y
    compare(sets)


def score_labels(folder: Path, name: str) -> list[Row]:
    """Return each method's test F1 and seconds under each average."""
    X, Y, X_test, Y_test = multilabel.split(folder, name)
    rows = []

    def note(method: str, average: str, seconds: float, flagged: Any) -> None:
        score = 100 * f1(Y_test, flagged > 0, average)
        rows.append(
            {
                "set": name,
                "method": method,
                "average": average,
                "f1": score,
                "seconds": seconds,
            }
        )

    for average in AVERAGES:
        for method, model in {"auto": "auto", "linear": None}.items():
            seconds, fitted = timed(
                multilabel.ours(average).set_params(estimator=model).fit, X, Y
            )
            note(method, average, seconds, fitted.predict(X_test))
    for method in "thresholding", "cost_sensitive", "cost_sensitive_micro":
        seconds, flagged = timed(libmultilabel, method, X, Y, X_test)
        for average in AVERAGES:
            note(method, average, seconds, flagged)
    return rows


def labels(folder: Path) -> None:
    """Compare on the multi-label sets."""
    found = run(score_labels, ((folder, name) for name in multilabel.SETS))
    for average, part in found.groupby("average"):
        table = part.pivot(index="set", columns="method", values="f1")
        seconds = part.pivot(index="set", columns="method", values="seconds")
        table.loc["mean"], table.loc["seconds"] = table.mean(), stats.gmean(seconds)
        common.show(f"Test F1, {average}; the geometric mean of the seconds", table, 2)


def score_top_k(folder: Path, name: str, model: str | None) -> list[Row]:
    """Return macro-F1 at 5, and the precision of the most probable labels."""
    X, Y, X_test, Y_test = macro_at_k.split(folder, name)
    seconds, fitted = timed(
        MacroAtKClassifier(model, k=5, device=common.device()).fit, X, Y
    )
    best = np.argsort(-fitted.predict_marginals(X_test).toarray(), axis=1)[:, :5]
    hits = np.take_along_axis(Y_test.toarray(), best, axis=1)
    row = {
        "set": name,
        "method": model or "linear",
        "macro-F1@5": 100 * fitted.score(X_test, Y_test),
    }
    return [
        row
        | {f"P@{k}": 100 * hits[:, :k].mean() for k in (1, 3, 5)}
        | {"seconds": seconds}
    ]


def top_k(folder: Path) -> None:
    """Compare the marginals under MacroAtKClassifier."""
    names = "bibtex", "corel5k", "delicious"
    found = run(
        score_top_k,
        ((folder, name, model) for name in names for model in ("auto", None)),
    )
    common.show("Five labels a row", found.set_index(["set", "method"]), 2)


def score_network(folder: Path, name: str, cycle_epochs: str | None) -> list[Row]:
    """Return the test micro-F1 of MMOClassifier around MLPModel."""
    X, Y, X_test, Y_test = multilabel.split(folder, name)
    classifier = MMOClassifier(
        MLPModel(cycle_epochs=cycle_epochs), device=common.device()
    )
    seconds, fitted = timed(classifier.fit, X, Y)
    score = 100 * fitted.score(X_test, Y_test)
    return [
        {
            "set": name,
            "cycle_epochs": str(cycle_epochs),
            "micro-F1": score,
            "seconds": seconds,
        }
    ]


def network(folder: Path) -> None:
    """Compare a cycle with a constant rate."""
    names = "reuters21578", "bibtex"
    found = run(
        score_network,
        ((folder, name, cycle) for name in names for cycle in (None, "auto")),
    )
    common.show(
        "MMOClassifier(MLPModel())", found.set_index(["set", "cycle_epochs"]), 2
    )


def fit_large() -> Row:
    """Fit 1,000,000 x 50 float32 features on all cores; the true logit is not linear."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1_200_000, 50), dtype=np.float32)
    logit = X @ rng.standard_normal(50, dtype=np.float32) / 4 + X[:, 3] * X[:, 4]
    y = (logit + 2 * (X[:, 5] > 1) + rng.logistic(size=len(X)) > 5).astype(int)
    classifier, train = (
        METROClassifier("auto", device=common.device()),
        slice(1_000_000),
    )
    return {
        "seconds": common.seconds(classifier.fit, X[train], y[train]),
        "peak GB": common.memory("VmHWM") / 1e9,
        "test F1": 100 * classifier.score(X[train.stop :], y[train.stop :]),
    }


def large(folder: Path) -> None:
    """Time a fit on a million rows, and measure its memory."""
    common.show("1,000,000 x 50", pd.DataFrame([common.in_new_process(fit_large)]), 2)


if __name__ == "__main__":
    sections = tables, classes, labels, top_k, network, large
    common.main(__doc__, {section.__name__: section for section in sections})
