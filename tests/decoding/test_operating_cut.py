"""Thresholds for operating points, against enumeration and known probabilities."""

import numpy as np
import pytest
import torch
from scipy import stats

from sklearn_metro.decoding._operating_cut import Evidence, operating_cut
from sklearn_metro.decoding._operating_cut import certify as certify_views
from sklearn_metro.decoding._threshold import all_cuts
from sklearn_metro.metrics import (
    PrecisionAtBudget,
    PrecisionAtRecall,
    RecallAtFPR,
    RecallAtPrecision,
    metric_score,
)

LIMITS = [
    (RecallAtPrecision, 0.8),
    (PrecisionAtRecall, 0.8),
    (RecallAtFPR, 0.1),
    (PrecisionAtBudget, 0.2),
]


def curve(scores, y):
    scores = torch.as_tensor(scores, dtype=torch.float64)
    return all_cuts(scores, torch.as_tensor(y) == 1, torch.ones_like(scores))


def certify(curve, metric):
    return certify_views(curve.thresholds, metric, Evidence(curve.counts))


def test_the_worked_precision_floor():
    found = certify(curve([5, 4, 3, 2, 1], [1, 1, 0, 1, 0]), RecallAtPrecision(0.9))
    assert (found.threshold, found.met) == (3.5, True)


@pytest.mark.parametrize(("kind", "limit"), LIMITS)
@pytest.mark.parametrize("seed", range(4))
def test_without_a_confidence_it_is_the_best_of_all_thresholds(kind, limit, seed):
    rng, metric = np.random.default_rng(seed), kind(limit)
    scores = rng.integers(0, 20, 80)
    y = (scores + 4 * rng.normal(size=80) > 12).astype(int)
    best = max(metric_score(y, scores > t, metric) for t in range(-1, 20))
    found = certify(curve(scores, y), metric)
    assert metric_score(y, scores > found.threshold, metric) == pytest.approx(best)
    assert found.met == (best >= 0)


def test_a_recall_floor_is_the_order_statistic_of_the_binomial_test():
    scores = np.r_[np.arange(100), np.full(50, -1)]
    found = certify(curve(scores, scores >= 0), PrecisionAtRecall(0.9, confidence=0.95))
    needed = next(k for k in range(101) if stats.binom.sf(k - 1, 100, 0.9) <= 0.05)
    assert np.sum(scores > found.threshold) == needed == 96


def misses(metric, chance, n_draws=400):
    """Return the shares of draws that are certified, and that are so in error."""
    rng, grid = np.random.default_rng(0), np.linspace(0, 1, 4001)
    p, certified, wrong = chance(grid), 0, 0
    for _ in range(n_draws):
        scores = rng.random(1000)
        found = certify(curve(scores, rng.random(1000) < chance(scores)), metric)
        flagged = grid > found.threshold
        counts = (side @ call for call in (flagged, ~flagged) for side in (p, 1 - p))
        certified += found.met
        wrong += found.met and float(metric(*counts)) < 0
    return certified / n_draws, wrong / n_draws


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "limit"), LIMITS)
def test_a_limit_holds_with_its_confidence_and_not_much_more(kind, limit):
    certified, wrong = misses(
        kind(limit, confidence=0.8), lambda s: np.minimum(1.2 * s**2, 1)
    )
    assert certified > 0.95
    assert 0.08 < wrong < 0.2 + 2 * np.sqrt(0.2 * 0.8 / 400)


def test_a_precision_just_under_the_floor_everywhere_is_rarely_certified():
    # Among hundreds of cuts, some pass a single test by luck.
    metric = RecallAtPrecision(0.8, confidence=0.9)
    assert misses(metric, lambda s: np.full_like(s, 0.799))[0] < 0.1


def test_the_level_is_the_probability_at_the_cut():
    rng = np.random.default_rng(0)
    scores = rng.random(50_000)
    cut = operating_cut(
        curve(scores, rng.random(50_000) < scores), RecallAtPrecision(0.85)
    )
    # Above t the precision is (1 + t) / 2, and the recall 1 - t ** 2.
    assert (cut.threshold, cut.level, cut.value) == pytest.approx(
        (0.7, 0.7, 0.51), abs=0.02
    )
