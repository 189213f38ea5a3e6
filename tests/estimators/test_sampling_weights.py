"""Certificates and intervals from rows that were sampled at known rates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit

from sklearn_metro import METROClassifier
from sklearn_metro.metrics import (
    PrecisionAtBudget,
    PrecisionAtRecall,
    RecallAtFPR,
    RecallAtPrecision,
)

LIMITS = [
    RecallAtPrecision(0.6, confidence=0.9),
    PrecisionAtRecall(0.8, confidence=0.9),
    RecallAtFPR(0.05, confidence=0.9),
    PrecisionAtBudget(0.15, confidence=0.9),
]
# Equally likely scores of the whole population, and the chance of a positive at each.
GRID = stats.norm.ppf((np.arange(5000) + 0.5) / 5000)
CHANCE = expit(3 * GRID - 4)
DESIGNS = {
    "negatives": lambda y, region: np.where(y, 1, 20),
    "negatives and a region": lambda y, region: (
        np.where(y, 1, 5) * np.where(region, 6.5, 1)
    ),
}


def sample(design, seed, n_rows=12_000):
    rng = np.random.default_rng(seed)
    scores = rng.normal(size=n_rows)
    y = rng.random(n_rows) < expit(3 * scores - 4)
    weight = DESIGNS[design](y, rng.random(n_rows) < 0.5)
    kept = rng.random(n_rows) < 1 / weight
    return scores[kept], y[kept], weight[kept]


def is_missed(classifier, metric):
    flagged = classifier.predict(GRID)
    counts = (
        side @ call for call in (flagged, ~flagged) for side in (CHANCE, 1 - CHANCE)
    )
    return bool(classifier.constraint_met_ and metric(*counts) < 0)


def fit(data, **params):
    params = {"weight_type": "sampling", "cv": 2} | params
    return METROClassifier("precomputed_scores", **params).fit(*data)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*cannot be certified")
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("metric", LIMITS, ids=lambda metric: type(metric).__name__)
def test_at_most_a_tenth_of_the_certificates_miss(metric, design):
    fits = [fit(sample(design, seed), metric=metric) for seed in range(300)]
    assert np.mean([each.constraint_met_ for each in fits]) > 0.8
    # The 99th percentile of 300 draws with a chance of a tenth.
    assert sum(is_missed(each, metric) for each in fits) <= 42


@pytest.mark.slow
def test_as_frequencies_the_same_weights_miss_far_more_often():
    metric, samples = LIMITS[0], [sample("negatives", seed) for seed in range(40)]
    missed = [
        sum(
            is_missed(fit(data, metric=metric, weight_type=kind), metric)
            for data in samples
        )
        for kind in ("sampling", "frequency")
    ]
    assert missed[0] <= 9 < missed[1]  # The 99th percentile of 40 draws.


@pytest.mark.parametrize("metric", LIMITS[1:3], ids=["recall", "false positives"])
def test_a_rate_within_one_class_is_certified_as_without_weights(metric):
    scores, y, weight = sample("negatives", 0)
    weighted, plain = (fit((scores, y, each), metric=metric) for each in (weight, None))
    # Each takes the best aim among the cuts that pass, so they agree on the limit alone.
    limited = y if metric is LIMITS[1] else ~y
    assert_allclose(
        *(each.predict(scores[limited]).sum() for each in (weighted, plain)), 0.01
    )


def test_a_precision_floor_is_the_binomial_test_at_the_odds_of_the_sample():
    scores, y, weight = sample("negatives", 0)
    flagged = fit((scores, y, weight), metric=LIMITS[0]).predict(scores)
    odds = 20 * 0.6 / 0.4
    test = stats.binomtest(
        y[flagged].sum(), flagged.sum(), odds / (1 + odds), "greater"
    )
    assert 0.01 < test.pvalue <= 0.1


@pytest.mark.parametrize("metric", LIMITS, ids=lambda metric: type(metric).__name__)
def test_retuning_keeps_the_meaning_of_the_weights(metric):
    data = sample("negatives", 1, n_rows=5000)
    retuned, fitted = fit(data).retune(metric), fit(data, metric=metric)
    assert retuned.constraint_met_
    assert (retuned.predict(data[0]) == fitted.predict(data[0])).all()
    assert_allclose(retuned.held_out_interval_, fitted.held_out_interval_)
    with pytest.warns(UserWarning, match="differ within a class"):
        uneven = fit(sample("negatives and a region", 1)).retune(metric)
    assert not hasattr(uneven, "constraint_met_")


def test_the_interval_is_as_wide_as_the_score_varies():
    fits = [fit(sample("negatives", seed)) for seed in range(25)]
    spread = np.std([each.held_out_score_ for each in fits])
    width = np.mean([np.ptp(each.held_out_interval_) for each in fits])
    assert width == pytest.approx(2 * 1.96 * spread, rel=0.35)


@pytest.mark.parametrize(
    "weigh",
    [
        lambda y, region: np.where(y, 1, 20),
        lambda y, region: np.where(y, 1, 2),
        lambda y, region: np.where(region, 1, 10),
        lambda y, region: np.full(len(y), 3),
    ],
)
def test_weights_that_look_like_sampling_draw_a_warning(weigh):
    scores, y, _ = sample("negatives", 0)
    data = scores, y, weigh(y, np.arange(len(y)) % 2)
    with pytest.warns(UserWarning, match="weight_type='sampling' if so"):
        fit(data, metric=LIMITS[2], weight_type="auto")
    fit(data, metric=LIMITS[2], weight_type="frequency")
    fit(data, weight_type="auto")


def test_counts_of_repeated_rows_draw_none():
    scores, y, _ = sample("negatives", 0)
    repeats = np.random.default_rng(0).geometric(0.4, len(y))
    assert fit(
        (scores, y, repeats), metric=LIMITS[2], weight_type="auto"
    ).constraint_met_
