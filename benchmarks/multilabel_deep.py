"""The deep regime: one network on Reuters-21578, with MMO's loss and with its rivals'."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from benchmarks import common
from benchmarks.multilabel_peers import f1, standard_split, tune_thresholds
from sklearn_metro import MMOClassifier
from sklearn_metro._fitting.cross_fit import CrossFitter
from sklearn_metro._fitting.out_of_fold import export
from sklearn_metro._inputs.cv import make_folds
from sklearn_metro.losses import asymmetric_loss
from sklearn_metro.models import MLPModel
from sklearn_metro.models._objectives import (
    MarginObjective,
    RowObjective,
    Task,
    constant_scores,
)

MODEL = MLPModel()
HELD_OUT, AVERAGES = 0.2, ("micro", "macro")


def asymmetric(shift: Tensor, scores: Tensor, y: Tensor) -> Tensor:
    """Return each row's asymmetric loss, summed over the labels as the others are."""
    means = asymmetric_loss(scores + shift, y, reduction="none")
    return means * y.shape[1]


def judge(
    held_out: Any, Y: Any, test: Any, Y_test: Any, average: str
) -> dict[str, float]:
    """Return the test F1 of one network's scores, under three ways to decide."""
    cuts = tune_thresholds(Y, held_out, average)
    rule = MMOClassifier("precomputed_scores", average=average).fit(held_out, Y)
    return {
        "at zero": f1(Y_test, test > 0, average),
        "thresholds": f1(Y_test, test > cuts, average),
        "recalibrated": f1(Y_test, rule.predict(test) > 0, average),
    }


def run(path: Path, seed: int) -> dict[tuple[str, str, str], float]:
    """Return the test F1 of each loss; all get the same network, rows and seed."""
    X, Y, X_test, Y_test = standard_split(path)
    labels, weight = sparse.csr_array(Y), np.ones(len(Y))
    folds = make_folds(HELD_OUT, X, labels, weight, groups=None, seed=seed)
    task = Task(X, weight, labels=labels.tocsc())
    fitter = CrossFitter(MODEL, task, folds, seed, refit=False)
    (train, rows), n_labels = folds[0], Y.shape[1]

    found = {}
    for average in AVERAGES:
        mmo = MMOClassifier(
            MODEL, average=average, cv=[(train, rows)], refit=False, random_state=seed
        )
        scores = mmo.fit(X, Y).estimator_.decision_function
        found["MMO", average] = judge(
            scores(X[rows]), Y[rows], scores(X_test), Y_test, average
        ) | {"recalibrated": mmo.score(X_test, Y_test)}

    def asymmetric_from(shift: Any) -> tuple[RowObjective, Any]:
        loss = partial(asymmetric, torch.tensor(shift, dtype=torch.float32))
        return RowObjective(loss, labels, n_labels), shift

    # A network's outputs start at the priors. Shifted back, they start at zero.
    priors = constant_scores(Y[train].mean(0), len(train))
    rivals = {
        "cross-entropy": (MarginObjective.plain(np.arange(n_labels)), 0.0),
        "asymmetric": asymmetric_from(0.0),
        "asymmetric, from zero": asymmetric_from(-priors),
    }
    for name, (objective, shift) in rivals.items():
        (fit,) = fitter.fit([objective], [None])
        held_out = fit.scores().numpy() + shift
        test = export(fit).members[0].decision_function(X_test) + shift
        for average in AVERAGES:
            found[name, average] = judge(held_out, Y[rows], test, Y_test, average)
    return {(*key, rule): f for key, each in found.items() for rule, f in each.items()}


def deep(folder: Path) -> None:
    """Print the mean and the deviation over three seeds."""
    path = folder / "multilabel" / "reuters21578.npz"
    runs = pd.DataFrame([run(path, seed) for seed in range(3)])
    runs.columns = pd.MultiIndex.from_tuples(runs.columns)
    for title, values in {"test F1": runs.mean(), "deviation": runs.std()}.items():
        common.show(f"MLP on Reuters, {title}", values.unstack([1, 2], sort=False))
