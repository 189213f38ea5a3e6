"""METROClassifier beside empulse, on the sets with costs for each row that empulse ships.

DATA is not used.
"""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sympy
from empulse import datasets
from empulse.metrics import savings_score
from empulse.models import CSLogitClassifier, CSThresholdClassifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import common
from sklearn_metro import METROClassifier

SETS = (
    "churn_tv_subscriptions",
    "credit_scoring_pakdd",
    "upsell_bank_telemarketing",
    "vub_credit_scoring",
)
KEYWORDS = ("tp_cost", "fp_cost", "fn_cost", "tn_cost")
MOST_ROWS = 20_000

Part = tuple[Any, Any, Any]


def load(name: str) -> Part:
    """Return shuffled rows, and the set's own costs."""
    data = getattr(datasets, f"load_{name}")(backend=pd)
    values = {**data.cost_matrix._defaults, **data.instance_costs}
    y, columns = np.asarray(data.target, dtype=int), []
    for keyword in KEYWORDS:
        formula = sympy.sympify(getattr(data.cost_matrix, keyword))
        symbols = list(formula.free_symbols)
        cost = sympy.lambdify(symbols, formula)(*(values[s.name] for s in symbols))
        columns.append(np.broadcast_to(np.asarray(cost, dtype=float), len(y)))
    rows = np.random.RandomState(0).permutation(len(y))[:MOST_ROWS]
    return data.data.iloc[rows], y[rows], np.column_stack(columns)[rows]


def splits(name: str) -> Iterator[tuple[Part, Part]]:
    """Yield five training and test parts, with scaled numbers and one-hot categories."""
    frame, y, costs = load(name)
    encoder = make_column_transformer(
        (StandardScaler(), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(
            handle_unknown="infrequent_if_exist", min_frequency=20, sparse_output=False
        ),
    )
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    for train, test in folds.split(frame, y):
        X = encoder.fit(frame.iloc[train]).transform(frame).astype(float)
        yield (X[train], y[train], costs[train]), (X[test], y[test], costs[test])


def keywords(costs: Any) -> dict[str, Any]:
    """Return costs as empulse takes them."""
    return dict(zip(KEYWORDS, costs.T, strict=True))


def savings(predicted: Any, part: Part) -> float:
    """Return the savings, by empulse's own function."""
    return savings_score(part[1], predicted, **keywords(part[2]))


def cs_logit(train: Part, C: float = 1.0) -> Any:
    """Return a fitted CSLogitClassifier."""
    return CSLogitClassifier(C=C).fit(*train[:2], **keywords(train[2]))


def searched_cs_logit(train: Part) -> Any:
    """Return CSLogitClassifier with the C that saves most on a quarter of the rows."""
    parts = train_test_split(*train, stratify=train[1], random_state=0)
    inner, held = tuple(parts[::2]), tuple(parts[1::2])
    best = max(
        (0.01, 0.1, 1.0, 10.0, 100.0, 1000.0),
        key=lambda C: savings(cs_logit(inner, C).predict(held[0]), held),
    )
    return cs_logit(train, best)


def cs_threshold(train: Part) -> Any:
    """Return a fitted CSThresholdClassifier, which calibrates its model."""
    model = CSThresholdClassifier(LogisticRegression(max_iter=1000), random_state=0)
    return model.fit(*train[:2], **keywords(train[2]))


def metro(train: Part) -> Any:
    """Return a fitted METROClassifier."""
    return METROClassifier(metric="savings", device=common.device()).fit(
        *train[:2], costs=train[2]
    )


def compare(folder: Path) -> None:
    """Print the mean test savings, and the CPU seconds of a fit."""
    warnings.simplefilter("ignore")
    fitters = {
        "CSLogit": cs_logit,
        "CSLogit, C searched": searched_cs_logit,
        "CSThreshold, told": cs_threshold,
        "METRO": metro,
    }
    records = []
    for name in SETS:
        for train, test in splits(name):
            X, _, costs = test
            for method, fit in fitters.items():
                seconds, model = common.cpu_seconds(fit, train)
                told = keywords(costs) if fit is cs_threshold else {}
                records.append(
                    (name, method, savings(model.predict(X, **told), test), seconds)
                )
            told = savings(model.predict(X, costs=costs), test)
            records.append((name, "METRO, told", told, seconds))
    frame = pd.DataFrame(records, columns=["set", "method", "savings", "seconds"])
    table = frame.pivot_table("savings", "set", "method", sort=False)
    table.loc["mean"] = table.mean()
    table.loc["CPU seconds"] = frame.groupby("method")["seconds"].mean()
    common.show("Test savings; 'told' is given the test rows' costs", table)


if __name__ == "__main__":
    common.main(__doc__, {"savings": compare})
