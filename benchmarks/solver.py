"""The linear solver on hashed features and on many classes; both are simulated."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from benchmarks import common
from sklearn_metro import METROClassifier

N_WORDS, N_HASHED = 3000, 2**20


def hashed(folder: Path) -> None:
    """Time a fit on some words, alone and spread over HashingVectorizer's width."""
    rng = np.random.default_rng(0)
    X = sparse.random_array((5000, N_WORDS), density=0.01, format="csr", rng=rng)
    y = X @ rng.standard_normal(N_WORDS) + rng.logistic(size=5000) > 4
    places = np.sort(rng.choice(N_HASHED, N_WORDS, replace=False)).astype(np.int32)
    wide = sparse.csr_array((X.data, places[X.indices], X.indptr), (5000, N_HASHED))
    fit = METROClassifier(device=common.device()).fit
    table = pd.DataFrame(
        {
            "seconds": {
                M.shape[1]: common.seconds(fit, M, y, repeats=3) for M in (X, wide)
            }
        }
    )
    table["ratio"] = table["seconds"] / table.loc[N_WORDS, "seconds"]
    common.show("3,000 used columns, by the width of X", table)


def draw_classes(seed: int, spread: float) -> tuple[Any, Any]:
    """Return 12,000 rows of 200 equally likely classes, with Gaussian noise."""
    rng = np.random.default_rng(seed)
    y = np.arange(12_000) % 200
    centres = spread * rng.standard_normal((200, 20))
    return centres[y] + rng.standard_normal((len(y), 20)), y


def classes(folder: Path) -> None:
    """Time a fit on 2,000 rows; the peer has the faster of one thread and all."""
    rows = {}
    for spread in 0.5, 1.0, 2.0:
        X, y = draw_classes(0, spread)
        train, test = (X[:2000], y[:2000]), (X[2000:], y[2000:])
        ours = METROClassifier(device=common.device())
        peer = LogisticRegression(max_iter=1000)
        with threadpool_limits(1):
            alone = common.seconds(peer.fit, *train, repeats=3)
        rows[spread] = {
            "METRO": common.seconds(ours.fit, *train, repeats=3),
            "peer": min(alone, common.seconds(peer.fit, *train, repeats=3)),
            "METRO accuracy": np.mean(ours.predict(test[0]) == test[1]),
            "peer accuracy": peer.score(*test),
        }
    table = pd.DataFrame(rows).T
    table["ratio"] = table["METRO"] / table["peer"]
    common.show("200 classes, by the spread of their centres", table)


if __name__ == "__main__":
    common.main(__doc__, {"hashed": hashed, "classes": classes})
