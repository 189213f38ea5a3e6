"""How often a limit is missed, and an interval wrong, where the probabilities are known.

The rows are simulated, so DATA is not used.
"""

import warnings
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.special import betainc, expit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import TunedThresholdClassifierCV

from benchmarks import common
from sklearn_metro import METROClassifier
from sklearn_metro.metrics import (
    FBeta,
    PrecisionAtBudget,
    PrecisionAtRecall,
    RecallAtFPR,
    RecallAtPrecision,
    metric_scorer,
)

# The slope and the intercept of the true log-odds; a tenth of the rows are positive.
PROBLEMS = {"clear": (6.0, -8.0), "noisy": (3.0, -4.5)}
N_DRAWS, N_FEATURES, CONFIDENCE = 100, 10, 0.9


def draw(problem: str, n_rows: int, seed: int) -> tuple[Any, Any, Any]:
    """Return Gaussian rows, their labels, and their probabilities."""
    rng, (slope, intercept) = np.random.default_rng(seed), PROBLEMS[problem]
    X = rng.standard_normal((n_rows, N_FEATURES))
    direction = 0.7 ** np.arange(N_FEATURES)
    p = expit(slope * X @ direction / np.linalg.norm(direction) + intercept)
    return X, (rng.random(n_rows) < p).astype(int), p


def expected(metric: Any, p: Any, flagged: Any) -> float:
    """Return the metric of the expected counts."""
    tp, fp = p @ flagged, (1 - p) @ flagged
    return float(metric(tp, fp, p.sum() - tp, (1 - p).sum() - fp))


def true_cuts(p: Any) -> tuple[Any, Any]:
    """Return the rates of TP and FP at each threshold on the true probabilities."""
    falling = np.sort(p)[::-1]
    return falling.cumsum() / len(p), (1 - falling).cumsum() / len(p)


def best_possible(metric: Any, p: Any) -> float:
    """Return the metric of the best threshold on the true probabilities."""
    tp, fp = true_cuts(p)
    return float(metric(tp, fp, tp[-1] - tp, fp[-1] - fp).max())


def certifiable_recall(p: Any, n_rows: int) -> float:
    """Return the recall at which the true model's expected counts just pass one test."""
    tp, fp = true_cuts(p)
    passes = betainc(n_rows * tp, n_rows * fp + 1, 0.9) <= 1 - CONFIDENCE
    return float(tp[passes].max(initial=0) / tp[-1])


def trial(
    method: Any,
    metric: Any,
    problem: str,
    n_rows: int,
    n_draws: int = N_DRAWS,
    weigh: Any = None,
) -> dict[str, float]:
    """Fit on many draws, and judge each fit on the probabilities of 300,000 new rows.

    With ``weigh``, a row of weight w is kept with the chance 1 / w.
    """
    warnings.filterwarnings("ignore", ".* cannot be (met|certified)")
    X_new, _, p = draw(problem, 300_000, seed=10**6)
    values, claimed = np.zeros(n_draws), np.ones(n_draws, dtype=bool)
    for seed in range(n_draws):
        X, y, _ = draw(problem, n_rows, seed)
        if weigh is None:
            method.fit(X, y)
        else:
            weight = weigh(X, y)
            kept = np.random.default_rng([seed, 1]).random(n_rows) < 1 / weight
            method.fit(X[kept], y[kept], weight[kept])
        values[seed] = expected(metric, p, method.predict(X_new))
        claimed[seed] = getattr(method, "constraint_met_", True)
    best, kept = best_possible(metric, p), values[values >= 0]
    return {
        "draws": n_draws,
        "not certified": (~claimed).sum(),
        "missed, unwarned": (claimed & (values < 0)).sum(),
        "missed in all": (values < 0).sum(),
        "best possible": best,
        "share of it, where kept": kept.mean() / best if len(kept) else np.nan,
    }


def precision(folder: Path, problem: str) -> None:
    """Keep a precision of 0.9, with and without a confidence, beside a tuned threshold."""
    plain, sure = RecallAtPrecision(0.9), RecallAtPrecision(0.9, confidence=CONFIDENCE)
    peer = TunedThresholdClassifierCV(
        LogisticRegression(), scoring=metric_scorer(plain)
    )
    runs = {
        "confidence=0.9": (
            METROClassifier(metric=sure, device=common.device()),
            20_000,
            N_DRAWS,
        ),
        "confidence=0.9, 5,000 rows": (
            METROClassifier(metric=sure, device=common.device()),
            5_000,
            N_DRAWS,
        ),
        "no confidence": (
            METROClassifier(metric=plain, device=common.device()),
            20_000,
            20,
        ),
        "tuned threshold": (peer, 20_000, 20),
    }
    table = {
        name: trial(m, plain, problem, n, draws) for name, (m, n, draws) in runs.items()
    }
    common.show(f"RecallAtPrecision(0.9), {problem}", pd.DataFrame(table).T)
    p = draw(problem, 300_000, seed=10**6)[2]
    for n_rows in (20_000, 5_000):
        share = certifiable_recall(p, n_rows) / best_possible(plain, p)
        print(f"The true model and one exact test on {n_rows:,} rows reach {share:.3f}")


def others(folder: Path) -> None:
    """Keep the other three limits, on 5,000 noisy rows."""
    metrics = (
        PrecisionAtRecall(0.9, confidence=CONFIDENCE),
        RecallAtFPR(0.01, confidence=CONFIDENCE),
        PrecisionAtBudget(0.05, confidence=CONFIDENCE),
    )
    table = {
        repr(m): trial(
            METROClassifier(metric=m, device=common.device()), m, "noisy", 5_000
        )
        for m in metrics
    }
    common.show("Other limits, noisy, 5,000 rows", pd.DataFrame(table).T)


def boosted(folder: Path) -> None:
    """Keep a floor with LightGBM inside, which is certified on a third of the rows."""
    model = LGBMClassifier(n_estimators=30, num_leaves=8, n_jobs=1, verbose=-1)
    metric = RecallAtPrecision(0.9, confidence=CONFIDENCE)
    result = trial(
        METROClassifier(model, metric=metric, device=common.device()),
        metric,
        "clear",
        20_000,
        50,
    )
    common.show("LightGBM, clear, 20,000 rows", pd.DataFrame([result]))


def intervals(folder: Path) -> None:
    """Set the held-out F1 and its interval beside the F1 on new rows."""
    X_new, _, p = draw("noisy", 300_000, seed=10**6)
    records = []
    for n_rows in (300, 1_500, 10_000):
        for seed in range(N_DRAWS):
            method = METROClassifier(device=common.device()).fit(
                *draw("noisy", n_rows, seed)[:2]
            )
            value = expected(FBeta(), p, method.predict(X_new))
            low, high = method.held_out_interval_
            records.append(
                (
                    n_rows,
                    method.held_out_score_ - value,
                    high - low,
                    low <= value <= high,
                )
            )
    frame = pd.DataFrame(records, columns=["rows", "excess", "width", "covered"])
    common.show("held_out_score_ and held_out_interval_", frame.groupby("rows").mean())


def sampling(folder: Path) -> None:
    """Certify each limit from rows that were kept at known rates."""
    designs = {
        "negatives": lambda X, y: np.where(y, 1, 20),
        "negatives and a region": lambda X, y: (
            np.where(y, 1, 5) * (1 + 5 * (X[:, 1] > 0))
        ),
    }
    limits = {
        RecallAtPrecision: 0.6,
        PrecisionAtRecall: 0.8,
        RecallAtFPR: 0.05,
        PrecisionAtBudget: 0.15,
    }
    rows = {}
    for (design, weigh), (Limit, limit) in product(designs.items(), limits.items()):
        metric = Limit(limit, confidence=CONFIDENCE)
        for kind, n_draws in (("sampling", 2 * N_DRAWS), ("frequency", N_DRAWS // 2)):
            method = METROClassifier(
                metric=metric, weight_type=kind, device=common.device()
            )
            rows[design, Limit.__name__, kind] = trial(
                method, metric, "noisy", 12_000, n_draws, weigh
            )
    common.show("Sampling weights", pd.DataFrame(rows).T)


if __name__ == "__main__":
    sections = {problem: partial(precision, problem=problem) for problem in PROBLEMS}
    common.main(
        __doc__,
        sections
        | {
            "others": others,
            "lightgbm": boosted,
            "intervals": intervals,
            "sampling": sampling,
        },
    )
