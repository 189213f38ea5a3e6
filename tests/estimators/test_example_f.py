"""What ExampleFClassifier learns."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from sklearn_metro import ExampleFClassifier
from sklearn_metro._methods.label_sets import search
from sklearn_metro.metrics import WeightedAccuracy
from sklearn_metro.models import MLPModel
from tests.data import multilabel

# Two kinds of row with the marginals (0.4, 0.4). In the first the labels exclude each
# other, and both are best (8/15). In the second they go together, and none is (0.6).
COUNTS = [160, 160, 80, 160, 240]
X = np.repeat([[0.0]] * 3 + [[1.0]] * 2, COUNTS, axis=0)
Y = np.repeat([[1, 0], [0, 1], [0, 0], [1, 1], [0, 0]], COUNTS, axis=0)
JOINT = ["surrogate", "multinomial", "powerset"]


@pytest.mark.parametrize(
    ("method", "model"),
    [(method, None) for method in ["auto", *JOINT]]
    + [(method, MLPModel(8)) for method in JOINT]
    + [(method, LogisticRegression()) for method in ("surrogate", "powerset")],
)
def test_joint_methods_tell_apart_rows_with_equal_marginals(method, model):
    classifier = ExampleFClassifier(model, method=method, zero_division=1, cv=2).fit(
        X, Y
    )
    classifier = pickle.loads(pickle.dumps(classifier))
    assert_array_equal(classifier.predict([[0], [1]]), [[1, 1], [0, 0]])
    assert classifier.score(X, Y) == pytest.approx((8 / 15 + 0.6) / 2)
    assert_allclose(classifier.predict_marginals([[0], [1]]), 0.4, atol=0.08)


def test_auto_keeps_independence_where_it_holds_or_the_rest_does_not_fit(monkeypatch):
    classifier = ExampleFClassifier().fit(*multilabel(600))
    assert classifier.method_ == "independent"
    assert list(classifier.history_["method"]) == ["independent", "powerset"]
    monkeypatch.setattr(search, "memory_limit", lambda: 1000)
    assert ExampleFClassifier(zero_division=1).fit(X, Y).method_ == "independent"


def test_nothing_is_not_predicted_if_every_training_row_has_a_label():
    labels, constant = np.eye(10)[np.arange(300) % 10], np.zeros((300, 1))
    classifier = ExampleFClassifier(method="independent", zero_division=1).fit(
        constant, labels
    )
    assert classifier.score(constant, labels) > 0.17  # All ten labels give 2/11.


def test_margins_are_not_taken_for_probabilities_when_positives_are_few():
    labels = np.eye(10)[np.arange(60) % 10]
    classifier = ExampleFClassifier(LinearSVC(C=0.1), cv=2).fit(labels, labels)
    assert classifier.score(labels, labels) == 1
    assert classifier.predict_marginals(labels).sum(1).max() < 1.5


def test_a_small_forests_certainties_do_not_swamp_its_other_votes():
    forest = RandomForestClassifier(20)
    joint, plain = (
        ExampleFClassifier(forest, method=method, cv=2).fit(*multilabel(300))
        for method in ("surrogate", "independent")
    )
    assert (
        joint.score(*multilabel(1000, seed=5))
        > plain.score(*multilabel(1000, seed=5)) - 0.04
    )


def test_precomputed_columns_in_another_order_are_refused():
    frame = pd.DataFrame(Y, columns=["a", "b"])
    with pytest.raises(ValueError, match="Reorder"):
        ExampleFClassifier("precomputed").fit(frame[["b", "a"]], frame)


def test_only_the_pairs_seen_get_outputs():
    labels = np.vstack([np.tile([[1, 0, 0], [0, 1, 1]], (20, 1)), [[1, 1, 1]]])
    weight = np.r_[np.ones(40), 0]
    classifier = ExampleFClassifier(method="surrogate").fit(labels, labels, weight)
    assert classifier._outputs_.tolist() == [[0, 1], [1, 2], [2, 2]]
    assert classifier.score(labels, labels, weight) == 1


@pytest.mark.parametrize("container", [np.array, sparse.csr_array])
@pytest.mark.parametrize(("zero_division", "unsure"), [(0, [1, 0, 0]), (1, [0, 0, 0])])
def test_precomputed_marginals(container, zero_division, unsure):
    P = container(np.array([[0.1, 0.4, 0.6], [0.2, 0.1, 0]]))
    classifier = ExampleFClassifier("precomputed", zero_division=zero_division).fit(
        P, np.eye(2, 3)
    )
    assert_array_equal(classifier.predict(P), [[0, 1, 1], unsure])
    with pytest.raises(ValueError, match="expit"):
        classifier.predict(-P)


@pytest.mark.parametrize("zero_division", [0, 1])
def test_score_follows_zero_division(zero_division):
    labels = np.array([[0, 0], [1, 0]])
    classifier = ExampleFClassifier("precomputed", zero_division=zero_division).fit(
        labels, labels
    )
    assert classifier.score(labels, labels) == (1 + zero_division) / 2
    assert classifier.score(labels, 1 - labels) == 0


def test_jaccard_is_exact_for_the_powerset_and_follows_f1_for_the_surrogate():
    labels = np.repeat([[1, 0, 0], [0, 1, 1], [0, 1, 0]], [600, 300, 100], axis=0)
    constant = np.zeros((1000, 1))
    for method, expected in (("powerset", [1, 0, 0]), ("surrogate", [1, 1, 0])):
        classifier = ExampleFClassifier(metric="jaccard", method=method).fit(
            constant, labels
        )
        assert_array_equal(classifier.predict([[0]]), [expected])


def test_any_metric_with_few_labels():
    classifier = ExampleFClassifier(metric=WeightedAccuracy()).fit(X, Y)
    assert classifier.method_ == "powerset"
    assert not classifier.predict(X).any()  # No label is as likely as not.


@pytest.mark.parametrize(
    ("params", "n_labels", "cause"),
    [
        ({"method": "powerset"}, 13, "12 labels, not 13"),
        ({"method": "powerset", "estimator": LinearSVC()}, 4, "no probabilities"),
        ({"metric": "accuracy"}, 13, "F-beta and Jaccard only.*12 labels"),
        (
            {"method": "multinomial", "estimator": LogisticRegression()},
            4,
            "loss of its own",
        ),
        ({"method": "surrogate", "estimator": "precomputed"}, 4, "nothing is trained"),
        ({"estimator": "precomputed"}, 4, "expit"),
    ],
)
def test_bad_settings(params, n_labels, cause):
    with pytest.raises(ValueError, match=cause):
        ExampleFClassifier(**params).fit(*multilabel(n_labels=n_labels))
