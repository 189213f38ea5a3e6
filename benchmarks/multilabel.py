"""MMOClassifier and ExampleFClassifier beside one-vs-rest, on DATA/multilabel."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.parallel import Parallel, delayed

from benchmarks import common
from benchmarks.multilabel_deep import deep
from benchmarks.multilabel_peers import (
    AVERAGES,
    TunedOneVsRest,
    f1,
    one_vs_rest,
    standard_split,
)
from sklearn_metro import ExampleFClassifier, MMOClassifier
from sklearn_metro._fitting.cross_fit import CrossFitter
from sklearn_metro._inputs.folds import Fold
from sklearn_metro.models import LinearModel
from sklearn_metro.models._objectives import MarginObjective, Task

SETS = [
    "bibtex",
    "cal500",
    "corel5k",
    "emotions",
    "enron",
    "medical",
    "reuters21578",
    "scene",
    "yeast",
]
# The best of four linear methods in Dembczyński et al. (ICML 2013), tables 1 and 2.
PUBLISHED = {"scene": 0.7444, "yeast": 0.6547, "medical": 0.8127, "enron": 0.6104}
C = 10


def split(folder: Path, name: str, *, scaled: bool = True) -> tuple[Any, Any, Any, Any]:
    """Return a set's training and test parts."""
    return standard_split(folder / "multilabel" / f"{name}.npz", scaled=scaled)


def ours(average: str) -> Any:
    """Return the default estimator for an average."""
    return (
        ExampleFClassifier(device=common.device())
        if average == "samples"
        else MMOClassifier(average=average, device=common.device())
    )


def score_set(folder: Path, name: str) -> dict[tuple[str, str], float]:
    """Return the test F1 of the peer and of the defaults, under each average."""
    warnings.simplefilter("ignore", ConvergenceWarning)
    X, Y, X_test, Y_test = split(folder, name)
    peer, scores = TunedOneVsRest().fit(X, Y), {}
    for average in AVERAGES:
        scores[average, "peer"] = f1(Y_test, peer.predict(X_test, average), average)
        scores[average, "ours"] = f1(
            Y_test, ours(average).fit(X, Y).predict(X_test) > 0, average
        )
    return scores


def quality(folder: Path) -> None:
    """Compare test F1."""
    table = pd.DataFrame(
        Parallel(-1)(delayed(score_set)(folder, name) for name in SETS), SETS
    )
    table.columns = pd.MultiIndex.from_tuples(table.columns)
    table.loc["mean"] = table.mean()
    common.show("Test F1", table)


def published(folder: Path) -> None:
    """Compare per-example F1 with the published figures, on the features as stored."""
    rows = {}
    for name, figure in PUBLISHED.items():
        X, Y, X_test, Y_test = split(folder, name, scaled=False)
        rows[name] = {"published": figure}
        for method in ("auto", "independent", "surrogate", "multinomial"):
            classifier = ExampleFClassifier(
                method=method, zero_division=1, device=common.device()
            ).fit(X, Y)
            rows[name][method] = classifier.score(X_test, Y_test)
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    common.show("Per-example test F1", table)


def solve(X: Any, Y: Any) -> Any:
    """Return the weights of one fit of all labels, as :func:`one_vs_rest` does."""
    rows, alpha = np.arange(len(Y)), 1 / (C * len(Y))
    model = LinearModel(alpha=alpha, standardize=False, tol=1e-5)
    task = Task(X, np.ones(len(Y)), labels=sparse.csc_array(Y))
    objective = MarginObjective.plain(np.arange(Y.shape[1]))._replace(alpha=alpha)
    (fit,) = CrossFitter(model, task, [Fold(rows, rows[:1])], 0).fit(
        [objective], [None]
    )
    return np.vstack([fit.states[0].coef.T, fit.states[0].intercept])


def solver(folder: Path) -> None:
    """Time one fit of all labels at the same penalty, and compare the objectives."""
    rows = {}
    for name in ("bibtex", "reuters21578", "delicious"):
        X, Y, _, _ = split(folder, name)
        row, values = {}, {}
        for who, fit in {
            "ours": solve,
            "liblinear": partial(one_vs_rest, n_jobs=-1, C=C),
        }.items():
            found: list[Any] = []
            row[who] = common.seconds(
                lambda f, *a, out=found: out.append(f(*a)), fit, X, Y
            )
            scores = X @ found[0][:-1] + found[0][-1]
            penalty = np.square(found[0][:-1]).sum() / (2 * C)
            values[who] = np.logaddexp(0, np.where(Y, -scores, scores)).sum() + penalty
        row["ratio"] = row["liblinear"] / row["ours"]
        rows[name] = {
            **row,
            "our objective / theirs": values["ours"] / values["liblinear"],
        }
    common.show("Seconds to fit all labels once", pd.DataFrame(rows).T, 5)


def speed(folder: Path) -> None:
    """Time the whole default fits beside the peer, tuned for one average on all cores."""
    rows = {}
    for name in SETS:
        X, Y, _, _ = split(folder, name)
        peer = common.seconds(TunedOneVsRest(("micro",), n_jobs=-1).fit, X, Y)
        ratios = {
            average: peer / common.seconds(ours(average).fit, X, Y)
            for average in AVERAGES
        }
        rows[name] = {"peer seconds": peer, **ratios}
    table = pd.DataFrame(rows).T
    table.loc["geometric mean"] = stats.gmean(table)
    common.show("The peer's time over ours", table, 1)


def scaling(folder: Path) -> None:
    """Time the default fit on ever more of the labels of delicious."""
    X, Y, _, _ = split(folder, "delicious")
    order = np.random.RandomState(0).permutation(Y.shape[1])
    times = {
        n: common.seconds(MMOClassifier(device=common.device()).fit, X, Y[:, order[:n]])
        for n in (100, 300, 900)
    }
    table = pd.DataFrame({"seconds": times})
    table["ms for each label"] = 1000 * table["seconds"] / table.index
    common.show("MMO by number of labels", table, 1)


if __name__ == "__main__":
    sections = quality, published, solver, speed, scaling, deep
    common.main(__doc__, {section.__name__: section for section in sections})
