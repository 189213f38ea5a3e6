"""The at-k measures and their scorer, against scikit-learn and plain NumPy."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_metro import MacroAtKClassifier
from sklearn_metro.decoding import predict_through
from sklearn_metro.metrics import FBeta, PropensityPrecision, at_k_score, at_k_scorer

RNG = np.random.default_rng(0)
SCORES = RNG.random((80, 6)) * [1, 1, 1, 0.8, 0.5, 1e-3]  # The last is never predicted.
Y = (RNG.random((80, 6)) < 0.6 * SCORES).astype(int)
PREDICTED = (np.sort(SCORES)[:, [-2]] <= SCORES).astype(int)
WEIGHT = RNG.exponential(size=80)


@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("zero_division", [0.0, 1.0, np.nan])
@pytest.mark.parametrize(
    ("metric", "function", "options"),
    [
        ("f1", metrics.f1_score, {}),
        (FBeta(2), metrics.fbeta_score, {"beta": 2}),
        ("precision", metrics.precision_score, {}),
        (lambda tp, fp, fn, tn: tp / (tp + fp), metrics.precision_score, {}),
        ("recall", metrics.recall_score, {}),
        ("instance_precision", metrics.precision_score, {"average": "samples"}),
        ("instance_recall", metrics.recall_score, {"average": "samples"}),
    ],
)
def test_equals_scikit_learn(container, zero_division, metric, function, options):
    shared = {"sample_weight": WEIGHT, "zero_division": zero_division}
    expected = function(Y, PREDICTED, **{"average": "macro"} | options, **shared)
    for scores in (SCORES, PREDICTED):
        score = at_k_score(container(Y), container(scores), metric, k=2, **shared)
        assert score == pytest.approx(expected)


def test_the_other_metrics_equal_their_definitions():
    true, scores, predicted = Y[:, :5], SCORES[:, :5], PREDICTED[:, :5]
    hit = true * predicted
    recall = hit.sum(0) / true.sum(0)
    specificity = ((1 - true) * (1 - predicted)).sum(0) / (1 - true).sum(0)
    propensities = np.linspace(1, 0.2, 5)
    expected = {
        "jaccard": metrics.jaccard_score(true, predicted, average="macro"),
        "balanced_accuracy": (recall + specificity) / 2,
        "g_mean": np.sqrt(recall * specificity),
        "h_mean": 2 / (1 / recall.clip(1e-300) + 1 / specificity),
        PropensityPrecision(propensities): (hit / propensities).sum(1) / 2,
        lambda tp, fp, fn, tn: tp - 2 * fp: (3 * hit - 2 * predicted).sum(0),
        lambda tp, fp, fn, tn: fn.max(): (true - hit).sum(0).max(),
    }
    for metric, values in expected.items():
        assert at_k_score(true, scores, metric, k=2) == pytest.approx(np.mean(values))
    mixture = {"jaccard": 0.25, "g_mean": 2}
    assert at_k_score(true, scores, mixture, k=2) == pytest.approx(
        0.25 * expected["jaccard"] + 2 * expected["g_mean"].mean()
    )


def test_coverage_counts_labels_with_a_hit():
    true, scores = [[1, 1, 0, 0], [1, 0, 0, 1]], [[4, 3, 2, 1], [4, 1, 3, 2]]
    assert at_k_score(true, scores, "coverage", k=2) == 0.5


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("metric", ["instance_precision", "instance_recall"])
def test_one_hit_of_two(container, metric):
    true, scores = container([[1, 0, 1]]), container([[0.9, 0.8, 0.1]])
    assert at_k_score(true, scores, metric, k=2) == 0.5


def test_float_predictions_and_tied_scores_are_accepted():
    assert at_k_score(Y, 1.0 * PREDICTED, k=2) == at_k_score(Y, SCORES, k=2)
    tied = at_k_score(Y, np.full(Y.shape, 0.5), "instance_precision", k=1)
    assert tied == pytest.approx(Y[:, 0].mean())


def test_dense_scores_may_be_negative():
    assert at_k_score(Y, SCORES - 5, k=2) == at_k_score(Y, SCORES, k=2)


def test_a_label_that_is_always_true_has_no_negatives_under_any_weights():
    true, scores = np.tile([1, 0], (80, 1)), np.tile([0.9, 0.1], (80, 1))
    scores[::2] = 0.1, 0.9
    for weight in np.random.default_rng(0).exponential(size=(10, 80)):
        score = at_k_score(true, scores, "balanced_accuracy", k=1, sample_weight=weight)
        assert score == pytest.approx(weight[1::2].sum() / weight.sum())


def test_propensities_follow_the_published_model():
    counts = Y.sum(0)
    expected = 1 / (
        1 + (np.log(80) - 1) * 2.5**0.55 * np.exp(-0.55 * np.log(counts + 1.5))
    )
    metric = PropensityPrecision.from_labels(sparse.csr_array(Y))
    assert metric.propensities == pytest.approx(expected)
    with pytest.raises(ValueError, match="reciprocals"):
        PropensityPrecision(1 / expected)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"metric": "roc_auc"}, "'g_mean'"),
        ({"metric": "propensity_precision"}, "from_labels"),
        ({"metric": PropensityPrecision([1, 1])}, "2 propensities for 6 labels"),
        ({"metric": {"f1": -1}}, "not negative"),
        ({"metric": {}}, "A mixture"),
        ({"metric": lambda tp, fp, fn, tn: tp[:2]}, "one value for each label"),
        ({"k": 7}, "more than the 6 labels"),
        ({"y_score": PREDICTED, "k": 3}, "same k"),
        ({"y_score": 2 * PREDICTED - 1, "k": 1}, "same k"),
        ({"y_score": 1.0 * PREDICTED, "k": 1}, "same k"),
        ({"y_score": 2.0 * PREDICTED - 1, "k": 1}, "same k"),
        ({"y_score": sparse.csr_array(1.0 * PREDICTED), "k": 3}, "same k"),
        ({"y_score": np.zeros(Y.shape)}, "halve them"),
        ({"y_score": SCORES[:, :5]}, "6 labels, but 5"),
        ({"y_score": SCORES[:70]}, "70 entries for 80 rows"),
        ({"y_score": sparse.csr_array(-SCORES)}, "negative values"),
        ({"y_true": SCORES}, "Unknown label type"),
        (
            {
                "y_true": pd.DataFrame(Y, columns=list("abcdef")),
                "y_score": pd.DataFrame(SCORES, columns=list("bacdef")),
            },
            "same order",
        ),
    ],
)
def test_bad_input(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        at_k_score(**{"y_true": Y, "y_score": SCORES, "k": 2} | arguments)


@pytest.mark.parametrize("n_labels", [2, 5])
def test_scorer_ranks_by_the_decision_function(n_labels):
    true = Y[:, :n_labels]
    model = OneVsRestClassifier(LogisticRegression()).fit(SCORES, true)
    scorer = pickle.loads(pickle.dumps(at_k_scorer("recall", k=1)))
    best = np.eye(n_labels)[model.decision_function(SCORES).argmax(1)]
    assert scorer(model, SCORES, true, sample_weight=WEIGHT) == pytest.approx(
        metrics.recall_score(true, best, average="macro", sample_weight=WEIGHT)
    )


def test_scorer_does_not_take_a_never_seen_label_for_certain():
    forest = RandomForestClassifier(3, bootstrap=False).fit(SCORES, Y)
    assert not Y[:, -1].any()
    score = at_k_scorer("instance_precision", k=1)(forest, SCORES, Y)
    assert score == pytest.approx(Y.any(1).mean())


@pytest.mark.parametrize(("n_classes", "k"), [(2, 1), (4, 2)])
def test_scorer_takes_class_labels(n_classes, k):
    y = np.array(list("dcba"))[SCORES[:, :n_classes].argmax(1)]
    X = SCORES[:, 1:]
    model = LogisticRegression().fit(X, y)
    expected = metrics.top_k_accuracy_score(y, model.decision_function(X), k=k)
    assert at_k_scorer("instance_recall", k=k)(model, X, y) == pytest.approx(expected)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_the_report_equals_napkinxc(container):
    peer = pytest.importorskip("napkinxc.metrics")
    train = sparse.csr_matrix(Y[:50])
    inverse = peer.Jain_et_al_inverse_propensity(train)
    expected = {
        "instance_precision": peer.precision_at_k(Y, SCORES, k=5),
        "ndcg": peer.ndcg_at_k(Y, SCORES, k=5),
    }
    for normalize in (False, True):
        metric = PropensityPrecision.from_labels(train, normalize=normalize)
        expected[metric] = peer.psprecision_at_k(Y, SCORES, inverse, 5, normalize)
    for metric, values in expected.items():
        found = at_k_score(container(Y), container(SCORES), metric, k=[5, 1, 3])
        assert found == pytest.approx(values[[4, 0, 2]])


def test_ndcg_equals_scikit_learn():
    def ours(zero_division):
        options = {"sample_weight": WEIGHT, "zero_division": zero_division}
        return at_k_score(Y, SCORES, "ndcg", k=3, **options)

    def theirs(weight):
        return metrics.ndcg_score(Y, SCORES, k=3, sample_weight=weight)

    empty = ~Y.any(axis=1)
    assert ours(0.0) == pytest.approx(theirs(WEIGHT))
    assert ours(np.nan) == pytest.approx(theirs(WEIGHT * ~empty))
    assert ours(1.0) == pytest.approx(
        theirs(WEIGHT) + np.average(empty, weights=WEIGHT)
    )


def test_the_normalised_precision_of_the_best_ranking_is_one_under_any_weights():
    metric = PropensityPrecision(np.linspace(1, 0.2, 6), normalize=True)
    best = Y / metric.propensities
    found = at_k_score(Y, best, metric, k=(1, 2, 4), sample_weight=WEIGHT)
    assert found == pytest.approx([1, 1, 1])
    assert at_k_score(0 * Y, SCORES, metric, k=2, zero_division=1.0) == 1


@pytest.mark.parametrize(
    ("metric", "k", "message"),
    [("ndcg", 2, "order"), ("f1", [2, 1], "but k=1"), ("f1", [], "at least 1")],
)
def test_predictions_have_no_order_and_one_k(metric, k, message):
    with pytest.raises(ValueError, match=message):
        at_k_score(Y, PREDICTED, metric, k=k)


@pytest.mark.parametrize(
    "metric", ["ndcg", PropensityPrecision([1] * 6, normalize=True)]
)
def test_a_measure_of_rankings_is_not_optimised(metric):
    with pytest.raises(ValueError, match="reported"):
        MacroAtKClassifier("precomputed", k=2, metric=metric).fit(SCORES, Y)


def test_ranks_and_marginals_are_reached_through_a_search():
    pipeline = make_pipeline(StandardScaler(), MacroAtKClassifier(k=3, cv=2))
    search = GridSearchCV(pipeline, {}, scoring=at_k_scorer("ndcg", k=3), cv=2)
    scaler, classifier = search.fit(SCORES, Y).best_estimator_
    ranked = classifier.predict_ranked(scaler.transform(SCORES))
    assert (predict_through(search, SCORES, "predict_ranked") == ranked).all()
    marginals = classifier.predict_marginals(scaler.transform(SCORES))
    assert (predict_through(search, SCORES, "predict_marginals") == marginals).all()
    places = np.zeros_like(SCORES)
    np.put_along_axis(places, ranked, [3, 2, 1], axis=1)
    assert search.score(SCORES, Y) == pytest.approx(metrics.ndcg_score(Y, places, k=3))
    with pytest.raises(TypeError, match="MacroAtKClassifier has no method 'route'"):
        predict_through(search, SCORES, "route")
