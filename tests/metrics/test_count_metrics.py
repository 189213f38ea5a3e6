"""Metrics beyond the ratios, against scikit-learn and worked values."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics as sk
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import DataConversionWarning
from sklearn.linear_model import LogisticRegression

from sklearn_metro.metrics import (
    CostMatrix,
    PrecisionAtBudget,
    PrecisionAtRecall,
    RecallAtFPR,
    RecallAtPrecision,
    at_k_score,
    fbeta_scorer,
    metric_score,
    metric_scorer,
)
from sklearn_metro.metrics._bootstrap import count_interval
from sklearn_metro.metrics._counts import Counts
from sklearn_metro.metrics._names import get_metric


def noisy(n_classes, seed=0):
    rng = np.random.default_rng(seed)
    true = rng.choice(n_classes, 200, p=rng.dirichlet(np.full(n_classes, 4)))
    predicted = np.where(rng.random(200) < 0.6, true, rng.integers(0, n_classes, 200))
    return true, predicted, rng.exponential(size=200)


def g_mean(true, predicted, **options):
    return stats.gmean(sk.recall_score(true, predicted, average=None, **options))


def mcc(tp, fp, fn, tn):
    return (tp * tn - fp * fn) / ((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)) ** 0.5


@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("mcc", sk.matthews_corrcoef),
        ("cohen_kappa", sk.cohen_kappa_score),
        ("g_mean", g_mean),
        ("balanced_accuracy", sk.balanced_accuracy_score),
        ("accuracy", sk.accuracy_score),
    ],
)
def test_metrics_of_all_classes(name, peer, n_classes):
    true, predicted, weight = noisy(n_classes)
    expected = peer(true, predicted, sample_weight=weight)
    names = np.array(list("abcde"))
    for average in ["macro", "binary"][: 1 + (n_classes == 2)]:
        found = metric_score(
            names[true],
            list(names[predicted]),
            name,
            average=average,
            sample_weight=weight,
        )
        assert found == pytest.approx(expected)


@pytest.mark.parametrize("average", ["micro", "macro", "weighted"])
@pytest.mark.parametrize("as_matrix", [False, True])
@pytest.mark.parametrize(
    ("name", "peer"), [("f1", sk.f1_score), ("jaccard", sk.jaccard_score)]
)
def test_averages_over_classes(name, peer, average, as_matrix):
    true, predicted, weight = noisy(4)
    predicted[0], true[1] = 4, 5  # Never true, and never predicted.
    if as_matrix:
        true, predicted = np.eye(6)[true], np.eye(6)[predicted]
    options = {"average": average, "sample_weight": weight}
    assert metric_score(true, predicted, name, **options) == pytest.approx(
        peer(true, predicted, **options)
    )


def test_a_function_is_scored_like_the_metric_that_it_spells_out():
    true, predicted, _ = noisy(3)
    each = [sk.matthews_corrcoef(true == c, predicted == c) for c in range(3)]
    assert metric_score(true == 0, predicted == 0, mcc) == pytest.approx(each[0])
    assert metric_score(true, predicted, mcc, average="macro") == pytest.approx(
        np.mean(each)
    )
    Y, scores = np.eye(3)[true], np.eye(3)[predicted]
    assert metric_score(Y, scores, "mcc", average="macro") == pytest.approx(
        np.mean(each)
    )
    assert at_k_score(Y, scores, "mcc", k=1) == pytest.approx(np.mean(each))


@pytest.mark.parametrize("metric", ["mcc", "cohen_kappa", "g_mean", mcc])
def test_a_constant_prediction_never_gets_zero_division(metric):
    score = metric_score([0, 1, 1], [0, 0, 0], metric, zero_division=1.0)
    assert score == pytest.approx(0, abs=1e-9)
    assert metric_score([0, 0], [0, 0], metric, zero_division=1.0) == 1


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda tn, fp, fn, tp: tp / (tp + fp + fn), "tp as 'tn'"),
        (lambda tp, tn, fp, fn: tp / (tp + fp + fn), "fp as 'tn'"),
        (lambda tp, fp, fn, beta=2: tp / (tp + fp + beta * fn), "tn as 'beta'"),
    ],
)
def test_a_function_that_expects_other_counts_is_refused(function, cause):
    with pytest.raises(ValueError, match=cause):
        metric_scorer(function)
    with pytest.raises(ValueError, match=cause):
        at_k_score(np.eye(2), np.eye(2), k=1, metric=function)


def test_a_function_may_have_other_names_and_further_settings():
    def function(hits, fp, misses, _, beta=2):
        return hits / (hits + fp + beta * misses)

    assert metric_score([1, 1, 0, 0, 0], [1, 0, 1, 0, 0], function) == 0.25


def test_a_function_without_a_bound_scores_a_perfect_prediction_highest():
    def odds_ratio(tp, fp, fn, tn):
        return tp * tn / (fp * fn)

    perfect, one_error, two_errors = (
        metric_score([1, 1, 0, 0], predicted, odds_ratio)
        for predicted in ([1, 1, 0, 0], [1, 0, 0, 0], [1, 0, 1, 0])
    )
    assert np.inf > perfect > one_error > two_errors == 1


def test_an_undefined_loss_is_not_mistaken_for_a_perfect_one():
    def negated(tp, fp, fn, tn):
        return -fp / (tp + fp) - fn / (tp + fn)

    assert metric_score([0, 1], [0, 0], negated) == pytest.approx(-2)


@pytest.mark.parametrize("name", ["mcc", "cohen_kappa", "g_mean"])
def test_the_standard_error_and_the_interval_match_the_spread_over_samples(name):
    metric, counts = get_metric(name), torch.tensor([60.0, 30, 40, 870]).double()
    draws = np.random.default_rng(1).multinomial(1000, counts / 1000, 20_000)
    values = metric(*draws.T).numpy()
    error = float(metric._standard_error(Counts(*counts)))
    assert error == pytest.approx(values.std(), rel=0.05)
    interval = count_interval(counts, lambda c: metric(*c.T), seed=0)
    assert_allclose(interval, np.quantile(values, [0.025, 0.975]), atol=0.3 * error)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (RecallAtPrecision(0.75), 0.6),
        (RecallAtPrecision(0.9, confidence=0.99), -0.15),
        (PrecisionAtRecall(0.6), 0.75),
        (PrecisionAtRecall(0.7), -0.1),
        (RecallAtFPR(0.2), 0.6),
        (RecallAtFPR(0.05), -0.15),
        (PrecisionAtBudget(0.4), 0.75),
        (PrecisionAtBudget(0.8), 0.375),
        (PrecisionAtBudget(0.3), -0.1),
    ],
)
def test_a_missed_limit_scores_minus_the_shortfall(metric, expected):
    true, predicted = np.repeat([[1, 0, 1, 0], [1, 1, 0, 0]], [3, 1, 2, 4], axis=1)
    assert metric_score(true, predicted, metric) == pytest.approx(expected)


def test_neither_constant_prediction_meets_a_precision_floor():
    X, y, scorer = (
        np.zeros((5, 1)),
        [1, 1, 0, 1, 0],
        metric_scorer(RecallAtPrecision(0.9)),
    )
    scorer = pickle.loads(pickle.dumps(scorer))
    for constant, expected in [(1, -0.3), (0, -0.9)]:
        dummy = DummyClassifier(strategy="constant", constant=constant).fit(X, y)
        assert scorer(dummy, X, y) == pytest.approx(expected)


@pytest.mark.parametrize(
    "kind", [RecallAtPrecision, PrecisionAtRecall, RecallAtFPR, PrecisionAtBudget]
)
@pytest.mark.parametrize("bad", [0, 1, 90, np.nan, "0.9"])
def test_limits_and_confidences_outside_the_unit_interval(kind, bad):
    with pytest.raises(ValueError, match="strictly between 0 and 1"):
        kind(bad)
    with pytest.raises(ValueError, match="confidence must"):
        kind(0.5, confidence=bad)


def test_a_cost_matrix_follows_its_labels():
    true, predicted, weight = noisy(3)
    costs, names = (
        np.array([[0, 1, 4], [2, -1, 3], [9, 5, 0]]),
        np.array(["z", "a", "m"]),
    )
    expected = -np.average(costs[true, predicted], weights=weight)
    named = CostMatrix(costs, labels=names)
    assert metric_score(
        true, predicted, CostMatrix(costs), sample_weight=weight
    ) == pytest.approx(expected)
    assert metric_score(
        names[true], names[predicted], named, sample_weight=weight
    ) == pytest.approx(expected)


def test_a_frame_of_costs_must_be_in_the_order_of_its_labels():
    names = ["legit", "fraud"]
    frame = pd.DataFrame([[0, 1], [9, 0]], index=names, columns=names)
    assert metric_score(["fraud"], ["legit"], CostMatrix(frame, labels=names)) == -9
    for other in (frame, pl.DataFrame(frame.to_dict("list"))):
        with pytest.raises(ValueError, match="in the order of labels"):
            CostMatrix(other, labels=sorted(names))


@pytest.mark.parametrize(("n_classes", "average"), [(3, "auto"), (2, "macro")])
def test_classes_in_a_column_are_not_a_label_matrix(n_classes, average):
    true, predicted, _ = noisy(n_classes)
    X = np.eye(n_classes)[predicted]
    model = LogisticRegression().fit(X, predicted)
    with pytest.warns(DataConversionWarning):
        score = metric_scorer("f1", average=average)(model, X, pd.DataFrame(true))
    assert score == pytest.approx(sk.f1_score(true, predicted, average="macro"))


def test_a_scorer_takes_the_classes_from_the_estimator_not_from_the_fold():
    y = np.repeat([0, 1, 2], 5)
    model = LogisticRegression().fit(np.eye(3)[y], y)
    X, true = np.eye(3)[[1, 1, 2]], [1, 2, 2]
    assert fbeta_scorer()(model, X, true) == pytest.approx(2 / 3)
    costs = CostMatrix([[0, 1, 1], [1, 0, 1], [1, 6, 0]])
    assert metric_scorer(costs)(model, X, true) == pytest.approx(-2)


TRUE, FLAGGED = [1, 0, 1, 0], [1, 1, 0, 0]
COLUMNS = {"fn": [100, 7, 30, 7], "fp": [5] * 4, "tp": [5] * 4}


@pytest.mark.parametrize(
    "costs",
    [
        pd.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS),
        [[5, 5, amount, 0] for amount in COLUMNS["fn"]],
        torch.tensor([[5, 5, amount, 0] for amount in COLUMNS["fn"]]),
    ],
)
def test_costs_for_each_row(costs):
    # The predictions cost 5 + 5 + 30, flagging nothing 130, and flagging everything 20.
    assert metric_score(TRUE, FLAGGED, "neg_cost", costs=costs) == -10
    assert metric_score(TRUE, FLAGGED, "savings", costs=costs) == -1
    weighted = metric_score(
        TRUE, FLAGGED, "savings", costs=costs, sample_weight=[1, 1, 0, 8]
    )
    assert weighted == pytest.approx(1 - 10 / 50)
    # Without a positive there is nothing to save, which is no fault of the costs.
    assert metric_score([0] * 4, FLAGGED, "savings", costs=costs) == 0


@pytest.mark.parametrize(
    ("costs", "cause"),
    [
        (None, "none arrived"),
        ([1, 2, 3, 4], r"shape \(4,\).*\(4, 4\)"),
        (np.ones((4, 2)), r"shape \(4, 2\)"),
        (np.ones((3, 4)), "3 entries for 4 rows"),
        (np.full((4, 4), np.nan), "NaN"),
        ({"fn": 1}, "array or a data frame"),
        (pd.DataFrame({"amount": [1] * 4}), "must be among"),
        (-pd.DataFrame(COLUMNS)[["fp", "fn"]], "rewards errors in 4 rows"),
        (pd.DataFrame({"tp": [-3] * 4, "fp": 5}), "undefined.*neg_cost"),
    ],
)
def test_bad_row_costs(costs, cause):
    with pytest.raises(ValueError, match=cause):
        metric_score(TRUE, FLAGGED, "savings", costs=costs)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: CostMatrix([[0, 1, 1], [1, 0, 1]]), "square"),
        (lambda: CostMatrix(np.eye(3)), "rewards or ignores"),
        (lambda: CostMatrix([[0, np.inf], [1, 0]]), "infinity"),
        (lambda: CostMatrix(1 - np.eye(2), labels=["a", "a"]), "each once"),
        (lambda: CostMatrix(pd.DataFrame(1 - np.eye(2))), "names would be ignored"),
        (lambda: metric_score(TRUE, TRUE, CostMatrix(1 - np.eye(3))), "for 3 classes"),
        (lambda: metric_score(TRUE, TRUE, costs=np.ones((4, 4))), "would ignore"),
        (lambda: metric_score([0, 1, 2], [0, 1, 2]), "average='macro'"),
        (
            lambda: metric_score(TRUE, TRUE, RecallAtFPR(0.1), average="macro"),
            "Only binary",
        ),
        (
            lambda: metric_score(
                np.eye(2), np.eye(2), RecallAtFPR(0.1), average="micro"
            ),
            "one class a row",
        ),
        (
            lambda: metric_score(TRUE, TRUE, lambda tp, fp, fn, tn: 1.0),
            "returns a tensor",
        ),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
