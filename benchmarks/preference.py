"""PreferenceRanker beside Bradley-Terry, and DPO beside SA-DPO, on DATA/preference."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import GroupKFold

from benchmarks import common
from benchmarks.preference_language_model import (
    TEST_TEXTS,
    TRAIN_TEXTS,
    fine_tuned_credits,
    thinned,
)
from examples.language_model.texts import cosine_distances, embed_pairs, read_pairs
from sklearn_metro import PreferenceRanker
from sklearn_metro.losses import PolynomialHinge

N_FOLDS = 4
# Each set, and how many times it is split anew.
REPEATS = {"qa_feedback": 20, "ukp_convincing": 1}
RANKERS = {
    "PreferenceRanker": {},
    "  margin=0": {"margin": 0},
    "  uniform margin": {"distance": "uniform"},
    "  cubic hinge": {"loss": PolynomialHinge(3)},
}
PEERS = {
    f"Bradley-Terry, {'scaled' if scaled else 'raw'}, by {name}": (scaled, scoring)
    for scaled in (False, True)
    for name, scoring in {"log loss": "neg_log_loss", "accuracy": "accuracy"}.items()
}


def credit(leads: Any) -> Any:
    """Return 1 where the winner leads, and a half for a tie."""
    return (1 + np.sign(leads)) / 2


def longer_wins(records: list[Any]) -> Any:
    """Return the credits of the rule that the text of more characters wins."""
    return credit([len(r["chosen"]) - len(r["rejected"]) for r in records])


def report(
    title: str, credits: pd.DataFrame, distance: Any, groups: Any, peer: str
) -> None:
    """Show accuracies in percent, and the gain over the peer with its error by group."""
    limit = np.quantile(distance, 0.1)
    columns = {}
    for name, rows in {"all": distance >= 0, "near": distance <= limit}.items():
        part = 100 * credits[rows]
        gains = part.sub(part[peer], axis=0)
        sums = (gains - gains.mean()).groupby(groups[rows]).sum()
        columns[name, "accuracy"], columns[name, "gain"] = part.mean(), gains.mean()
        columns[name, "error"] = sums.std() * np.sqrt(len(sums)) / len(part)
    note = f"near: the closest tenth, to a distance of {limit:.3f}"
    common.show(f"{title} ({note})", pd.DataFrame(columns), digits=1)


def bradley_terry(X: Any, groups: Any, scaled: bool, scoring: str) -> Any:
    """Return the weights of logistic regression on differences, with C searched."""
    # Without an intercept, turning every other pair round changes nothing but y.
    y = np.resize([1, -1], len(X))
    differences = (X[:, 0] - X[:, 1]) * y[:, None]
    units = differences.std(axis=0) if scaled else 1
    peer = LogisticRegressionCV(
        Cs=np.logspace(-5.5, -1.5, 9) / np.var(differences / units),
        l1_ratios=(0,),
        fit_intercept=False,
        cv=list(GroupKFold(5, shuffle=True, random_state=0).split(X, groups=groups)),
        scoring=scoring,
        max_iter=1000,
        use_legacy_attributes=False,
    )
    return peer.fit(differences / units, y).coef_[0] / units


def item_weights(name: str, X: Any, groups: Any) -> Any:
    """Fit a method on pairs whose winner comes first."""
    if name in PEERS:
        return bradley_terry(X, groups, *PEERS[name])
    ranker = PreferenceRanker(**RANKERS[name], device=common.device())
    return ranker.fit(X, np.zeros(len(X), int), groups=groups).estimator_.coef_[0]


def embeddings(data: Path) -> None:
    """Cross-validate by group, on the sentence embeddings of the two texts."""
    for name, repeats in REPEATS.items():
        records = read_pairs(data / "preference" / f"{name}.jsonl.gz")
        X, groups = embed_pairs(records), np.array([r["group"] for r in records])
        credits = {method: np.zeros(len(X)) for method in (*RANKERS, *PEERS)}
        seconds = dict.fromkeys(credits, 0.0)
        for seed in range(repeats):
            folds = GroupKFold(N_FOLDS, shuffle=True, random_state=seed)
            for (train, test), method in product(
                folds.split(X, groups=groups), credits
            ):
                spent, weights = common.cpu_seconds(
                    item_weights, method, X[train], groups[train]
                )
                seconds[method] += spent / repeats / N_FOLDS
                credits[method][test] += credit((X[test, 0] - X[test, 1]) @ weights)
        table = (pd.DataFrame(credits) / repeats).assign(longer=longer_wins(records))
        best = table[list(PEERS)].mean().idxmax()
        report(name, table, cosine_distances(X), groups, best)
        common.show(
            "CPU seconds for a fit", pd.Series(seconds).to_frame(name), digits=2
        )


def language_model(data: Path) -> None:
    """Fine-tune on three debates in four, and test on the others."""
    records = read_pairs(data / "preference" / "ukp_convincing.jsonl.gz")
    train = thinned([r for r in records if r["group"] % 4], TRAIN_TEXTS)
    test = thinned([r for r in records if not r["group"] % 4], TEST_TEXTS)
    credits = fine_tuned_credits(train, test).assign(longer=longer_wins(test))
    distance = credits.pop("distance").to_numpy()
    prompts = np.array([record["prompt"] for record in test])
    report("Language model", credits, distance, prompts, "DPO")


if __name__ == "__main__":
    common.main(__doc__, {"embeddings": embeddings, "language_model": language_model})
