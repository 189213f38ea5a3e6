"""Probabilities and scores that arrive as X."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import logit
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve
from sklearn.model_selection import cross_val_score

from sklearn_metro import (
    ExampleFClassifier,
    MacroAtKClassifier,
    METROClassifier,
    MMOClassifier,
    SurrogateClassifier,
)
from sklearn_metro.metrics import CostMatrix
from tests.data import known_classes, known_labels

X, y, P = known_classes(3000)
_, Y, MARGINALS = known_labels(3000)
LABEL_ESTIMATORS = [MMOClassifier, ExampleFClassifier, MacroAtKClassifier]


def test_the_threshold_is_that_of_the_best_f1():
    precision, recall, _ = precision_recall_curve(y, P[:, 1])
    best = np.max(2 * precision * recall / (precision + recall + 1e-12))
    classifier = METROClassifier("precomputed").fit(P, y)
    assert best - 0.005 < classifier.score(P, y) <= best
    assert classifier.estimators_ == []
    assert cross_val_score(classifier, P[:, 1], y).mean() > best - 0.02


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        ("precomputed", P[:, 1]),
        ("precomputed", P[:, 1:]),
        ("precomputed", P[:, 1].tolist()),
        ("precomputed", pd.Series(P[:, 1])),
        ("precomputed", pl.Series(P[:, 1])),
        ("precomputed", pd.DataFrame(P, columns=["a", "b"])),
        ("precomputed", sparse.csr_array(P)),
        ("precomputed_scores", torch.tensor(logit(P[:, 1]), requires_grad=True)),
        ("precomputed_scores", np.log(P) + X[:, 3:]),
    ],
)
@pytest.mark.parametrize("pos_label", ["a", "b"])
def test_every_form_of_two_classes_gives_the_same_scores(kind, given, pos_label):
    labels = np.array(["a", "b"])[y]
    expected = METROClassifier("precomputed", pos_label=pos_label).fit(P, labels)
    classifier = METROClassifier(kind, pos_label=pos_label).fit(given, labels)
    saved = pickle.loads(pickle.dumps(classifier)).set_params(estimator=None)
    assert_allclose(
        saved.decision_function(given), expected.decision_function(P), atol=1e-8
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_it_equals_the_frozen_model_that_gave_the_probabilities(n_classes):
    rows, labels, _ = known_classes(1000, n_classes)
    model = LogisticRegression().fit(rows, labels)
    frozen = METROClassifier(FrozenEstimator(model)).fit(rows, labels)
    given = model.predict_proba(rows)
    classifier = METROClassifier("precomputed").fit(given, labels)
    assert_array_equal(classifier.predict(given), frozen.predict(rows))


def test_costs_of_many_classes_get_recalibrated_scores():
    _, labels, truth = known_classes(6000, 3)
    costs, scores = (
        np.array([[0, 1, 9], [9, 0, 1], [1, 9, 0]]),
        20 * np.log(truth) + [9, 0, 0],
    )
    classifier = METROClassifier("precomputed_scores", metric=CostMatrix(costs))
    predicted = classifier.fit(scores, labels).predict(scores)
    assert np.mean(predicted == (truth @ costs).argmin(axis=1)) > 0.95


@pytest.mark.parametrize("Estimator", LABEL_ESTIMATORS)
def test_scores_of_labels_are_recalibrated_and_probabilities_are_not(Estimator):
    exact = Estimator("precomputed").fit(MARGINALS, Y)
    assert_allclose(exact.predict_marginals(MARGINALS), MARGINALS, atol=1e-12)
    scores = 30 * logit(MARGINALS) + 100
    classifier = pickle.loads(
        pickle.dumps(Estimator("precomputed_scores").fit(scores, Y))
    )
    assert np.abs(classifier.predict_marginals(scores) - MARGINALS).mean() < 0.01
    assert classifier.score(scores, Y) > exact.score(MARGINALS, Y) - 0.01
    assert classifier.estimators_ == []


def test_a_label_without_positives_keeps_its_given_probability():
    labels = Y * [1, 1, 1, 0]
    classifier = MMOClassifier("precomputed").fit(sparse.csr_array(MARGINALS), labels)
    assert_array_equal(classifier.predict([[0, 0, 0, 0.99]]), [[0, 0, 0, 1]])


NAMED = pd.DataFrame(Y, columns=list("abcd"))
CLASSES = known_classes(1000, 3)


@pytest.mark.parametrize(
    ("estimator", "data", "cause"),
    [
        (METROClassifier("precomputed"), (logit(P), y), "precomputed_scores"),
        (METROClassifier("precomputed"), (np.tile(P, 2), y), "one column or two"),
        (
            METROClassifier("precomputed"),
            (P, CLASSES[1].repeat(3)),
            "each of the 3 classes",
        ),
        (METROClassifier("precomputed", pos_label=0), (P[:, 0], y), "second of two"),
        (METROClassifier("precomputed_scores"), (-CLASSES[2], CLASSES[1]), "lowest on"),
        (
            METROClassifier("precomputed"),
            (CLASSES[2][:, ::-1], CLASSES[1]),
            "lowest on",
        ),
        (
            METROClassifier("precomputed"),
            (pd.DataFrame(P, columns=[1, 0]), y),
            "Reorder",
        ),
        (METROClassifier("precomputed_scores"), (np.r_[np.nan, P[1:, 1]], y), "NaN"),
        (METROClassifier("precomputed", loss="hinge"), (P, y), "nothing is trained"),
        (
            ExampleFClassifier("precomputed_scores", method="powerset"),
            (Y, Y),
            "nothing is",
        ),
        *(
            (Estimator("precomputed_scores"), data, cause)
            for Estimator in LABEL_ESTIMATORS
            for data, cause in [
                ((sparse.csr_array(MARGINALS), Y), "cannot be sparse"),
                ((MARGINALS[:, :3], Y), "each of the 4 labels"),
                ((pd.DataFrame(MARGINALS, columns=list("bacd")), NAMED), "Reorder"),
            ]
        ),
    ],
)
def test_bad_input(estimator, data, cause):
    with pytest.raises(ValueError, match=cause):
        estimator.fit(*data)


def test_an_estimator_that_must_train_says_which_take_scores():
    with pytest.raises(TypeError, match="only METROClassifier, MMOClassifier"):
        SurrogateClassifier("precomputed").fit(P, y)


@pytest.mark.parametrize("Estimator", [METROClassifier, MMOClassifier])
def test_masked_logits_are_refused(Estimator):
    _, y, truth = known_classes(500, 4)
    logits = np.where(truth < 0.02, -1e4, np.log(truth))
    target = y if Estimator is METROClassifier else np.eye(4)[y]
    with pytest.raises(ValueError, match="-10000 many times"):
        Estimator("precomputed_scores").fit(logits, target)


def test_scores_that_favour_some_classes_are_put_right():
    _, y, truth = known_classes(3000, 4)
    fair, biased = (
        METROClassifier("precomputed_scores").fit(scores, y).score(scores, y)
        for scores in (np.log(truth), np.log(truth) + np.array([4, 0, -4, 0]))
    )
    assert biased == pytest.approx(fair, abs=0.015)


def test_a_single_column_that_is_named_for_the_first_class_is_refused():
    frame = pd.DataFrame({"fraud": [0.9, 0.1, 0.2, 0.8, 0.1, 0.3]})
    labels = np.where(frame["fraud"] > 0.5, "fraud", "ok")
    with pytest.raises(
        ValueError, match=r"named 'fraud'.*second of the sorted classes"
    ):
        METROClassifier("precomputed", pos_label="fraud").fit(frame, labels)
