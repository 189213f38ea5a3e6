"""Give a booster that stops early a part of its training rows to stop on."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from ..._compat import safe_indexing
from ..._inputs.folds import Rows
from ..._inputs.nested import transform, unwrap
from ._keywords import fit_keywords, goes_with_rows

# One training row in so many is set aside.
_EVERY = 7
# How LightGBM, XGBoost and CatBoost are told to stop early.
_SETTINGS = (
    "early_stopping",
    "early_stopping_round",
    "early_stopping_rounds",
    "n_iter_no_change",
    "od_pval",
    "od_type",
    "od_wait",
    "use_best_model",
)


class Rowset(NamedTuple):
    """The arguments of ``fit`` for some rows."""

    X: Any
    y: NDArray[Any]
    params: dict[str, Any]


def stops_early(classifier: Any, params: dict[str, Any]) -> bool:
    """Say whether a classifier, or a Pipeline's last step, wants an ``eval_set``."""
    booster = unwrap(classifier)[1]
    if "eval_set" not in fit_keywords(booster):
        return False
    given = {key.rpartition("__")[2]: value for key, value in params.items()}
    settings = booster.get_params(deep=False) | given
    callbacks = [type(each).__name__ for each in settings.get("callbacks") or ()]
    return any(map(settings.get, _SETTINGS)) or any("EarlyStop" in c for c in callbacks)


def set_aside(rows: Rows, y: NDArray[Any], seed: int) -> NDArray[np.bool_]:
    """Say which entries to stop on: a share of each class, but never all of one.

    A row that has several entries, for several classes, falls on one side.
    """
    _, first, index = np.unique(rows, return_index=True, return_inverse=True)
    codes = np.unique(y, return_inverse=True)[1] if y.ndim == 1 else np.zeros_like(rows)
    strata = codes[first]
    order = np.lexsort((np.random.default_rng(seed).random(len(first)), strata))
    rank = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    aside = np.empty(len(first), bool)
    aside[order] = rank % _EVERY == 1
    aside[index[np.isin(codes, codes[~aside[index]], invert=True)]] = False
    return np.asarray(aside[index])


class _Arrivals(BaseEstimator):
    """Stands in for a Pipeline's last step, to see what the earlier ones hand it."""

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        self.rows_ = Rowset(X, y, params)
        return self


def fit_until_stopped(classifier: Any, train: Rowset, aside: Rowset) -> None:
    """Fit a booster with an ``eval_set``, which passes through any steps before it."""
    if isinstance(classifier, Pipeline):
        (name, last), arrivals = classifier.steps[-1], _Arrivals()
        classifier.steps[-1] = name, arrivals
        classifier.fit(train.X, train.y, **train.params)
        X = transform(unwrap(classifier)[0], aside.X)
        classifier.steps[-1] = name, last
        params = {key: aside.params[f"{name}__{key}"] for key in arrivals.rows_.params}
        fit_until_stopped(last, arrivals.rows_, Rowset(X, aside.y, params))
        return
    keywords, (X, y, params) = fit_keywords(classifier), aside
    extra: dict[str, Any] = {
        name: [value]
        for key, value in params.items()
        for name in (f"eval_{key}", f"{key}_eval_set")
        if name in keywords and goes_with_rows(value, len(y))
    }
    if "sample_weight" in params and not any("sample_weight" in name for name in extra):
        repeated = _in_proportion(params["sample_weight"])
        X, y = safe_indexing(X, repeated), y[repeated]
    extra |= (
        {"eval_X": X, "eval_y": y} if "eval_X" in keywords else {"eval_set": [(X, y)]}
    )
    if "verbose" in keywords and keywords["verbose"].default is True:
        extra["verbose"] = False  # It would print a line for each tree of each fold.
    classifier.fit(train.X, train.y, **extra | train.params)


def _in_proportion(weight: NDArray[np.float64]) -> Rows:
    """Repeat the rows by their weights, for an ``eval_set`` that takes none."""
    ends = (weight.cumsum() * (4 / weight.mean())).round().astype(np.intp)
    return np.arange(len(weight)).repeat(np.diff(ends, prepend=0))
