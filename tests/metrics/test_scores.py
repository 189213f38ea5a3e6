"""Metrics and score functions, against worked values and scikit-learn."""

from functools import partial
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics as sk

from sklearn_metro.metrics import (
    BalancedAccuracy,
    FBeta,
    Jaccard,
    LinearFractional,
    WeightedAccuracy,
    metric_score,
)

WORKED = [
    (FBeta(), 2 / 3),
    (FBeta(2), 0.625),
    (Jaccard(), 0.5),
    (BalancedAccuracy(), 0.7),
    (WeightedAccuracy(tp=1, tn=2, fp=3, fn=4), 0.5),
    (LinearFractional((1, 0, 0, 0), (1, 1, 0, 0)), 0.75),
]


@pytest.mark.parametrize(("metric", "expected"), WORKED)
def test_worked_values(metric, expected):
    assert float(metric(tp=3, fp=1, fn=2, tn=4)) == pytest.approx(expected)
    y_true, y_pred = np.repeat([[1, 0, 1, 0], [1, 1, 0, 0]], [3, 1, 2, 4], axis=1)
    assert metric_score(y_true, y_pred, metric) == pytest.approx(expected)


def test_worked_costs():
    assert_allclose(FBeta().costs(0.6), [-0.8, 0.6, 0.6, 0])


@pytest.mark.parametrize("metric", [metric for metric, _ in WORKED])
def test_the_cost_is_negative_exactly_when_the_metric_beats_the_level(metric):
    rng = np.random.default_rng(0)
    for counts, level in zip(
        rng.dirichlet(np.ones(4), 100), rng.random(100), strict=True
    ):
        cost = counts @ metric.costs(level, prior=counts[0] + counts[2])
        assert (cost < 0) == (float(metric(*counts)) > level)


@pytest.mark.parametrize("metric", [metric for metric, _ in WORKED])
def test_the_best_classifier_has_the_least_cost_at_its_own_level(metric):
    for eta in np.random.default_rng(0).random((10, 5)):
        h = np.array(list(product([0, 1], repeat=5)))[1:]
        counts = (
            np.stack([h @ eta, h @ (1 - eta), (1 - h) @ eta, (1 - h) @ (1 - eta)]) / 5
        )
        values = metric(*counts).numpy()
        costs = np.array(metric.costs(values.max(), prior=eta.mean())) @ counts
        assert costs[values.argmax()] == pytest.approx(0, abs=1e-12)
        assert costs.min() > -1e-12


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (metric_score, sk.f1_score),
        (partial(metric_score, metric="f0.5"), partial(sk.fbeta_score, beta=0.5)),
        (partial(metric_score, metric="f3"), partial(sk.fbeta_score, beta=3)),
        (partial(metric_score, metric="jaccard"), sk.jaccard_score),
        (partial(metric_score, metric="balanced_accuracy"), sk.balanced_accuracy_score),
        (partial(metric_score, metric="accuracy"), sk.accuracy_score),
    ],
)
def test_equal_to_scikit_learn(ours, theirs, seed):
    rng = np.random.default_rng(seed)
    y_true, y_pred = rng.random((2, 50)) < 0.3
    for weight in (None, rng.exponential(size=50)):
        expected = theirs(y_true, y_pred, sample_weight=weight)
        assert ours(y_true, y_pred, sample_weight=weight) == pytest.approx(expected)
        signs = 2 * y_true - 1, 2 * y_pred - 1
        assert ours(*signs, sample_weight=weight) == pytest.approx(expected)
        names = np.where([y_true, y_pred], "fraud", "legit")
        assert ours(*names, pos_label="fraud", sample_weight=weight) == pytest.approx(
            expected
        )


@pytest.mark.parametrize("zero_division", [0.0, 1.0, np.nan])
def test_zero_division_applies_only_when_there_is_nothing_to_find(zero_division):
    assert_allclose(
        metric_score([0, 0], [0, 0], zero_division=zero_division), zero_division
    )
    assert metric_score([0, 1], [1, 0], zero_division=zero_division) == 0
    assert metric_score(["b"], ["b"], "jaccard", pos_label="a", zero_division=1) == 1


def test_balanced_accuracy_leaves_an_absent_class_out_and_needs_no_pos_label():
    assert metric_score(["a"] * 4, ["a", "a", "a", "b"], "balanced_accuracy") == 0.75


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: metric_score(["a", "b"], ["a", "a"]), "pos_label"),
        (lambda: metric_score([1, 2], [1, 1]), "pos_label"),
        (lambda: metric_score([0, 1], [0, 1], pos_label=2), "not one of the classes"),
        (lambda: metric_score(["a"], ["a"], pos_label=1), "not one of the classes"),
        (lambda: metric_score([0, 1], [-1, 1]), "3 classes"),
        (lambda: metric_score([0, 1], ["0", "1"]), "strings and numbers"),
        (lambda: metric_score([0, 1], [0.2, 0.9]), "probabilities"),
        (lambda: metric_score([0, 1], [0, 1, 1]), "3 entries for 2 rows"),
        (lambda: metric_score([], []), "at least one row"),
        (lambda: metric_score([0], [0], zero_division="warn"), "zero_division"),
        (lambda: FBeta(0), "beta"),
        (lambda: WeightedAccuracy(fp=-1), "not negative"),
        (lambda: LinearFractional((1, 0, 0)), "four finite numbers"),
        (lambda: LinearFractional((1, 0, 0, 0), (1, -1, 0, 0)), "negative"),
        (lambda: BalancedAccuracy().costs(0.5), "prior"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
