"""The peers of ``estimator="auto"``: boosters with a tuned rule, and LibMultiLabel."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedKFold

# Each is a function of the true and false positives, and of the false and true negatives.
METRICS = {
    "f1": lambda tp, fp, fn, tn: 2 * tp / (2 * tp + fp + fn),
    "f2": lambda tp, fp, fn, tn: 5 * tp / (5 * tp + fp + 4 * fn),
    "mcc": lambda tp, fp, fn, tn: (
        (tp * tn - fp * fn)
        / np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn) + 1e-9)
    ),
}


def measure(metric: str, y: Any, predicted: Any) -> float:
    """Return a metric of two classes, or macro-F1."""
    if metric == "macro-f1":
        return float(f1_score(y, predicted, average="macro"))
    tn, fn, fp, tp = np.bincount(2 * predicted + y, minlength=4).astype(float)
    return float(METRICS[metric](tp, fp, fn, tn))


def _strings(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude="number"))


def catboost(X: pd.DataFrame, y: Any) -> Callable[[pd.DataFrame], Any]:
    """Fit CatBoost with its own handling of categories, and return its probabilities."""
    gaps = dict.fromkeys(_strings(X), "missing")
    model = CatBoostClassifier(verbose=0, thread_count=1, allow_writing_files=False)
    model.fit(X.fillna(gaps), y, cat_features=list(gaps))
    return lambda rows: model.predict_proba(rows.fillna(gaps), thread_count=1)


def lightgbm(X: pd.DataFrame, y: Any) -> Callable[[pd.DataFrame], Any]:
    """Fit LightGBM with its own handling of categories, and return its probabilities."""
    kinds = dict.fromkeys(_strings(X), "category")
    model = LGBMClassifier(verbose=-1, n_jobs=1).fit(X.astype(kinds), y)
    return lambda rows: model.predict_proba(rows.astype(kinds))


class TunedBooster:
    """A booster that is refitted on all rows, with a rule from its pooled folds.

    For two classes that is the best threshold of each metric. For more, probabilities are
    divided by the power of the priors that has the best macro-F1.
    """

    def __init__(self, train: Callable[..., Callable[..., Any]], n_folds: int) -> None:
        self.train, self.n_folds = train, n_folds

    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        """Fit the folds, the rules and the final model."""
        held_out = np.empty((len(y), y.max() + 1))
        for fit, test in StratifiedKFold(
            self.n_folds, shuffle=True, random_state=0
        ).split(X, y):
            held_out[test] = self.train(X.iloc[fit], y[fit])(X.iloc[test])
        self.model = self.train(X, y)
        if y.max() > 1:
            factors = [np.bincount(y) ** -power for power in np.linspace(0, 1.5, 16)]
            self.factors = max(
                factors, key=lambda f: measure("macro-f1", y, (held_out * f).argmax(1))
            )
            return self
        order = np.argsort(-held_out[:, 1])
        scores, tp, fp = held_out[order, 1], y[order].cumsum(), (1 - y[order]).cumsum()
        counts = np.array([tp, fp, tp[-1] - tp, fp[-1] - fp], dtype=float)
        best = {name: metric(*counts).argmax() for name, metric in METRICS.items()}
        self.thresholds = {name: scores[i : i + 2].mean() for name, i in best.items()}
        return self

    def predict(self, X: pd.DataFrame, metric: str) -> Any:
        """Decide for a metric."""
        if metric == "macro-f1":
            return (self.model(X) * self.factors).argmax(1)
        return (self.model(X)[:, 1] > self.thresholds[metric]).astype(int)


class _Labels(sparse.csc_matrix):
    """LibMultiLabel 0.10 counts each label's rows along axis 2, which SciPy refuses."""

    def sum(self, axis: int | None = None, **more: Any) -> Any:
        return super().sum(0 if axis == 2 else axis, **more)


def libmultilabel(method: str, X: Any, Y: Any, X_test: Any) -> Any:
    """Return the label sets of one of LibMultiLabel's linear methods, at its defaults."""
    from libmultilabel import linear  # It compiles for some seconds.

    np.random.seed(0)  # Its folds draw from the global generator.
    X, X_test = (sparse.csr_matrix(each, dtype=float) for each in (X, X_test))
    Y = _Labels(Y, dtype=float)
    model = getattr(linear, f"train_{method}")(
        Y, X, options="-B 1 -m 1 -q", verbose=False
    )
    return model.predict_values(X_test) > 0
