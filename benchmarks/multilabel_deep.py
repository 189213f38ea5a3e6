"""The deep regime: one network on Reuters-21578, with MMO's loss and with its rivals'."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.utils.parallel import Parallel, delayed
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, logsigmoid

from benchmarks import common
from benchmarks.multilabel_peers import f1, standard_split, tune_thresholds
from sklearn_metro import MMOClassifier
from sklearn_metro._fitting.cross_fit import CrossFitter
from sklearn_metro._fitting.out_of_fold import export
from sklearn_metro._inputs.cv import make_folds
from sklearn_metro.decoding._tuners import ThresholdTuner
from sklearn_metro.metrics import FBeta
from sklearn_metro.models import MLPModel
from sklearn_metro.models._objectives import RowObjective, Task

MODEL = MLPModel(128, alpha=1e-6, n_iter_no_change=5)
HELD_OUT = 0.2


def cross_entropy(scores: Tensor, y: Tensor) -> Tensor:
    """Binary cross-entropy."""
    return binary_cross_entropy_with_logits(scores, y, reduction="none").sum(1)


def focal(scores: Tensor, y: Tensor) -> Tensor:
    """Compute the focal loss, with the exponent 2."""
    margins = scores * (2 * y - 1)
    return -(torch.sigmoid(-margins) ** 2 * logsigmoid(margins)).sum(1)


def asymmetric(scores: Tensor, y: Tensor) -> Tensor:
    """Compute the asymmetric loss: on negatives, the exponent 4 and the margin 0.05."""
    p = (scores.sigmoid() - 0.05).clamp(min=0)
    return -(y * logsigmoid(scores) + (1 - y) * p**4 * torch.log1p(-p)).sum(1)


def soft_f1(axis: int | None) -> Any:
    """Return one minus the batch's F1 of probabilities, pooled or for each label."""

    def loss(scores: Tensor, y: Tensor) -> Tensor:
        p = scores.sigmoid()
        value = (2 * (p * y).sum(axis) / ((p + y).sum(axis) + 1e-6)).mean()
        return (y.shape[1] * (1 - value)).expand(len(y))

    return loss


def run(path: Path, average: str, seed: int) -> dict[tuple[str, str], float]:
    """Return the test F1 of each loss, at zero and with tuned thresholds."""
    X, Y, X_test, Y_test = standard_split(path)
    scores = {}
    for column, options in {
        "at zero": {"loss": "logistic"},
        "tuned": {},
    }.items():
        mmo = MMOClassifier(
            MODEL, average=average, cv=HELD_OUT, random_state=seed, **options
        )
        scores["MMO", column] = mmo.fit(X, Y).score(X_test, Y_test)

    # The rivals get the same network, rows, seed, and early stopping on the metric.
    labels, weight = sparse.csr_array(Y), np.ones(len(Y))
    folds = make_folds(HELD_OUT, X, labels, weight, groups=None, seed=seed)
    rivals = {
        "cross-entropy": cross_entropy,
        "focal": focal,
        "asymmetric": asymmetric,
        "soft F1": soft_f1(0 if average == "macro" else None),
    }
    tuner = ThresholdTuner(
        FBeta(), labels.astype(bool), weight, macro=average == "macro"
    )
    task = Task(X, weight, labels=labels.tocsc(), monitor=tuner.monitor)
    fitter = CrossFitter(MODEL, task, folds, seed)
    for name, loss in rivals.items():
        (fit,) = fitter.fit([RowObjective(loss, labels, Y.shape[1])], [None])
        test = export(fit).members[0].decision_function(X_test)
        cuts = tune_thresholds(Y[fitter.held_out_rows], fit.scores().numpy(), average)
        scores[name, "at zero"] = f1(Y_test, test > 0, average)
        scores[name, "tuned"] = f1(Y_test, test > cuts, average)
    return scores


def deep(folder: Path) -> None:
    """Print the mean over three seeds, for each average."""
    path = folder / "multilabel" / "reuters21578.npz"
    for average in ("micro", "macro"):
        runs = pd.DataFrame(
            Parallel(-1)(delayed(run)(path, average, seed) for seed in range(3))
        )
        runs.columns = pd.MultiIndex.from_tuples(runs.columns)
        common.show(f"MLP on Reuters, test {average} F1", runs.mean().unstack())
        print(f"largest standard deviation over seeds: {runs.std().max():.3f}")
