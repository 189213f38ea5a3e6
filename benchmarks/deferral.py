"""TwoStageDeferral beside the usual ways to defer, on the sets in DATA/deferral."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    StratifiedGroupKFold,
    StratifiedKFold,
    train_test_split,
)
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.utils.parallel import Parallel, delayed

from benchmarks import common
from benchmarks.deferral_peers import Part, Peers, searched_logistic
from sklearn_metro import TwoStageDeferral
from sklearn_metro.datasets import make_expert_predictions

FEES = (0.0, 0.05, 0.2)
BUDGETS = (0.05, 0.1)
SEEDS = range(5)
FEW_ROWS = 2000
SMALL_LOG = 500
OURS = "two-stage"


def read(path: Path, seed: int) -> dict[str, Any]:
    """Read the rows that some expert answered, with at most six experts if all did.

    Where the columns are votes drawn at random and not people, each seed draws anew.
    """
    data = common.load(path)
    answers = np.where(data["experts"] < 0, np.nan, data["experts"])
    if "vote_counts" in data:
        answers = np.random.default_rng(seed).permuted(answers, axis=1)
    rows = np.flatnonzero(~np.isnan(answers).all(axis=1))
    return {
        "X": data.get("X_alt", data["X"])[rows],
        "y": data["y"][rows].astype(int),
        "answers": answers[rows] if np.isnan(answers).any() else answers[rows, :6],
        "groups": data["groups"][rows] if "groups" in data else None,
    }


def simulate(seed: int, speciality: str, missing: float) -> dict[str, Any]:
    """Return four classes, and three simulated experts with separate specialities."""
    X, y = make_classification(
        6000, 20, n_informative=8, n_classes=4, class_sep=1.5, random_state=seed
    )
    answers = make_expert_predictions(
        X, y, 3, speciality=speciality, missing=missing, random_state=seed
    )
    return {"X": X, "y": y, "answers": answers, "groups": None}


def splits(
    data: dict[str, Any], seed: int, n_rows: int | None = None
) -> Iterator[tuple[Part, Part]]:
    """Yield scaled training and test parts: five folds of a small set, or a third.

    With ``n_rows``, only so many of the training rows are kept.
    """
    X, y, answers, groups = (data[key] for key in ("X", "y", "answers", "groups"))
    small = len(y) < FEW_ROWS
    kind = StratifiedKFold if groups is None else StratifiedGroupKFold
    folds = list(
        kind(5 if small else 3, shuffle=True, random_state=seed).split(X, y, groups)
    )
    for train, test in folds if small else folds[:1]:
        if n_rows:
            train, _ = train_test_split(
                train, train_size=n_rows, stratify=y[train], random_state=seed
            )
        scaler = (Normalizer() if sparse.issparse(X) else StandardScaler()).fit(
            X[train]
        )
        known = answers[:, ~np.isnan(answers[train]).all(axis=0)]
        train, test = (
            Part(scaler.transform(X[rows]), y[rows], known[rows])
            for rows in (train, test)
        )
        yield train, test


def fit(train: Part, model: Any, **params: Any) -> TwoStageDeferral:
    """Fit our estimator."""
    system = TwoStageDeferral(model, **params, device=common.device())
    return system.fit(train.X, train.y, expert_predictions=train.answers)


def quiet() -> None:
    """Hide the warnings that peers and sparse logs are bound to give."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    warnings.filterwarnings("ignore", "The experts .* have fewer than")


def score_set(
    name: str, data: dict[str, Any], seed: int, n_rows: int | None = None
) -> list[dict[str, Any]]:
    """Return each method's deferral loss on each test part, at each fee."""
    quiet()
    records = []
    for train, test in splits(data, seed, n_rows):
        cv = StratifiedKFold(5, shuffle=True, random_state=seed)
        peers = Peers(train, test, cv)
        for fee in FEES:
            system = fit(train, peers.model, consultation_cost=fee, cv=cv)
            score = system.score(test.X, test.y, expert_predictions=test.answers)
            losses = peers.losses(fee, single_stage=n_rows is None)
            records.append(
                {"set": name, "fee": fee, "seed": seed, **losses, OURS: 1 - score}
            )
    return records


def show_losses(
    title: str, results: list[Any], rivals: list[str], ours: str = OURS
) -> pd.DataFrame:
    """Print and return the mean losses, and our ratio to the best of some rivals."""
    records = pd.DataFrame([record for result in results for record in result])
    by_seed = records.groupby(["set", "fee", "seed"]).mean()
    table = by_seed.groupby(["set", "fee"]).mean()
    for key, rival in table[rivals].idxmin(axis=1).items():
        best, seeds = table.loc[key, rival], by_seed.loc[key]
        table.loc[key, "ratio"] = table.loc[key, ours] / best
        table.loc[key, "its s.e."] = (seeds[ours] - seeds[rival]).sem() / best
    common.show(title, table, 4)
    print(f"Mean ratio to the best of {rivals}: {table['ratio'].mean():.3f}")
    return table


def real(folder: Path, n_rows: int | None = None) -> None:
    """Compare the methods on the answers of people."""
    results = Parallel(n_jobs=-1)(
        delayed(score_set)(path.stem, read(path, seed), seed, n_rows)
        for path in common.data_files(folder / "deferral")
        for seed in SEEDS
    )
    title = f"Deferral loss, trained on {n_rows or 'all'} rows"
    show_losses(title, results, ["threshold", "compare"])


def small(folder: Path) -> None:
    """Do the same with a small log."""
    real(folder, SMALL_LOG)


def simulated(folder: Path) -> None:
    """Compare the methods where each expert has a speciality."""
    results = Parallel(n_jobs=-1)(
        delayed(score_set)(
            f"{kind}, {missing:.0%} missing", simulate(seed, kind, missing), seed
        )
        for kind, missing in (("region", 0), ("region", 0.5), ("class", 0))
        for seed in SEEDS[:4]
    )
    show_losses("Deferral loss, simulated experts", results, ["threshold"])


def shares_deferred(name: str, data: dict[str, Any], seed: int) -> list[dict[str, Any]]:
    """Return the share of test rows that free experts get under each budget."""
    quiet()
    records = []
    for train, test in splits(data, seed):
        model = searched_logistic(train, 5)
        for budget in BUDGETS:
            system = fit(train, model, budget=budget, random_state=seed)
            share = (system.route(test.X) > 0).mean()
            records.append(
                {"set": name, "budget": budget, "seed": seed, "share": share}
            )
    return records


def show_shares(results: list[Any]) -> None:
    """Print the mean and the range over the seeds."""
    records = pd.DataFrame([record for result in results for record in result])
    by_seed = records.groupby(["set", "budget", "seed"])["share"].mean()
    table = by_seed.groupby(["set", "budget"]).agg(["mean", "min", "max"])
    common.show("Share of test rows deferred, over the seeds", table)


def budget(folder: Path) -> None:
    """See how closely a budget is met."""
    show_shares(
        Parallel(n_jobs=-1)(
            delayed(shares_deferred)(path.stem, read(path, seed), seed)
            for path in common.data_files(folder / "deferral")
            for seed in SEEDS[:2]
        )
    )


def speed(folder: Path) -> None:
    """Time the cross-fitting alone, as a fit without experts, and the rest of a fit."""
    quiet()
    warnings.filterwarnings("ignore", "TwoStageDeferral has no experts")
    times = {}
    for path in common.data_files(folder / "deferral"):
        train, _ = next(splits(read(path, 0), 0))
        models = {"default": None, "logistic": LogisticRegression(max_iter=1000)}
        for name, model in models.items():
            alone = TwoStageDeferral(model, device=common.device()).fit
            first = common.seconds(alone, train.X, train.y, repeats=2)
            whole = common.seconds(fit, train, model, repeats=2)
            times[path.stem, name] = {"cross-fitting": first, "second": whole - first}
    table = pd.DataFrame(times).T
    table["ratio"] = table["second"] / table["cross-fitting"]
    common.show("Seconds for each stage", table, 2)


if __name__ == "__main__":
    common.main(
        __doc__,
        {
            "real": real,
            "small": small,
            "simulated": simulated,
            "budget": budget,
            "speed": speed,
        },
    )
