"""What MMO learns."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, get_scorer, jaccard_score
from sklearn.multioutput import ClassifierChain
from skorch import NeuralNetClassifier

from sklearn_metro import ExampleFClassifier, METROClassifier, MMOClassifier
from sklearn_metro.models import LinearModel, MLPModel
from tests.data import in_sample, matching_folds, multilabel
from tests.grids import diagonal

X, Y = multilabel()
TEST = multilabel(10_000, seed=5)
LOGITS = 2 * TEST[0] @ np.random.default_rng(0).normal(size=(5, 4)) - np.linspace(
    0, 4, 4
)


def best_possible(average):
    """Return the test F1 of the true probabilities, at their best thresholds."""
    flagged = np.linspace(-2, 0, 21)[:, None, None] < LOGITS
    axis = 1 if average == "macro" else (1, 2)
    values = 2 * (flagged * TEST[1]).sum(axis) / (flagged + TEST[1]).sum(axis)
    return values.max(0).mean()


@diagonal(
    average=["micro", "macro", "macro", "micro"],
    params=[
        {},
        {"search": "threshold"},
        {"search": "grid", "max_iter": 3},
        {"loss": "logistic", "search": "bisection"},
        {"loss": "hinge"},
        {"loss": "sigmoid"},
        {
            "estimator": MLPModel(
                (), learning_rate=0.05, batch_size=128, n_iter_no_change=3
            ),
            "loss": "logistic",
            "cv": 0.3,
        },
        {
            "estimator": MLPModel(
                (), learning_rate=0.05, batch_size=128, n_iter_no_change=3
            ),
            "loss": "gce",
            "cv": 0.3,
        },
    ],
)
def test_every_route_comes_close_to_the_bayes_rule(average, params):
    classifier = MMOClassifier(average=average, **params).fit(*multilabel(1500))
    predicted = classifier.predict(TEST[0])
    score = f1_score(TEST[1], predicted, average=average)
    assert classifier.score(*TEST) == pytest.approx(score)
    assert score > best_possible(average) - 0.02
    assert_array_equal(predicted, classifier.decision_function(TEST[0]) > 0)
    assert np.shape(classifier.level_) == ((4,) if average == "macro" else ())


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_a_named_loss_is_one_class_weighted_regression_for_each_label(average):
    model = LinearModel(alpha=0.01, standardize=False)
    classifier = MMOClassifier(model, average=average, loss="logistic").fit(X, Y)
    for j, level in enumerate(np.resize(classifier.level_, 4)):
        weight = np.where(Y[:, j], 2 - level, level)
        peer = LogisticRegression(C=1 / 2.4, tol=1e-10).fit(
            X, Y[:, j], weight / weight.mean()
        )
        assert_allclose(
            classifier.decision_function(X)[:, j], peer.decision_function(X), atol=2e-3
        )


def test_one_label_is_metro():
    params = {"loss": "hinge", "search": "bisection", "cv": in_sample(Y)}
    many, one = (
        MMOClassifier(**params).fit(X, Y[:, 3:]),
        METROClassifier(**params).fit(X, Y[:, 3]),
    )
    assert_allclose(
        many.decision_function(X)[:, 0], one.decision_function(X), atol=1e-6
    )


def test_a_rare_labels_level_is_shrunk_towards_the_others():
    labels = np.column_stack([Y, np.arange(240) < 3])  # Nothing predicts the last.
    levels = (
        MMOClassifier(average="macro", loss="logistic", max_iter=1)
        .fit(X, labels)
        .level_
    )
    assert 0.4 < levels[-1] < levels[:-1].min()


def test_recalibration_learns_that_labels_exclude_each_other():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 6))
    Y = np.eye(6, dtype=int)[X.argmax(1)]
    linear = MMOClassifier(loss="logistic", tune_threshold=True).fit(X[:2000], Y[:2000])
    default = MMOClassifier().fit(X[:2000], Y[:2000])
    assert default.score(X[2000:], Y[2000:]) > linear.score(X[2000:], Y[2000:]) + 0.1


def test_macro_weights_equal_repeated_rows():
    repeats = np.random.default_rng(0).integers(0, 4, len(X))
    folds, repeated_folds = matching_folds(repeats)
    weighted = MMOClassifier(average="macro", cv=folds).fit(X, Y, repeats)
    repeated = MMOClassifier(average="macro", cv=repeated_folds)
    repeated.fit(X.repeat(repeats, 0), Y.repeat(repeats, 0))
    assert_allclose(
        weighted.decision_function(X), repeated.decision_function(X), atol=1e-6
    )


@pytest.mark.parametrize("average", ["micro", "macro"])
def test_balanced_accuracy_flags_more_than_accuracy_and_survives_a_constant_label(
    average,
):
    labels = np.column_stack([Y, np.zeros(240)])
    balanced, plain = (
        MMOClassifier(metric=m, average=average).fit(X, labels)
        for m in ("balanced_accuracy", "accuracy")
    )
    assert balanced.predict(X).sum() > plain.predict(X).sum()
    assert balanced.score(X, labels) > 0.8


def test_the_per_example_average_is_handed_to_the_decoder():
    classifier = (
        MMOClassifier(metric="jaccard")
        .fit(X, Y)
        .set_params(average="samples")
        .fit(X, Y)
    )
    expected = ExampleFClassifier(metric="jaccard", cv=3).fit(X, Y).predict(X)
    assert_array_equal(classifier.predict(X), expected)
    score = jaccard_score(Y, expected, average="samples", zero_division=0)
    assert classifier.score(X, Y) == pytest.approx(score)
    assert not any(
        hasattr(classifier, name) for name in ("decision_function", "_thresholds_")
    )
    assert not hasattr(classifier.set_params(average="micro").fit(X, Y), "decoder_")


def test_a_multi_label_classifier_without_weights_is_fitted_whole_with_a_warning():
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        classifier = MMOClassifier(ClassifierChain(LogisticRegression())).fit(X, Y)
    assert [type(member) for member in classifier.estimators_] == [ClassifierChain] * 3


def test_zero_division_is_the_same_in_training_and_scoring():
    labels = np.column_stack([Y, np.zeros((240, 4))])
    for zero_division in (0, 1):
        classifier = MMOClassifier(average="macro", zero_division=zero_division).fit(
            X, labels
        )
        assert classifier.held_out_score_ == pytest.approx(
            classifier.score(X, labels), abs=0.03
        )


def test_ranking_scorers_read_a_single_label_the_right_way_up():
    assert get_scorer("roc_auc")(MMOClassifier().fit(X, Y[:, :1]), X, Y[:, :1]) > 0.8


SOFTMAX = torch.nn.Sequential(torch.nn.Linear(5, 4), torch.nn.Softmax(1))


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"average": "samples", "loss": "hinge"}, "loss must stay 'auto'"),
        ({"average": "weighted"}, "'macro'"),
        ({"estimator": LogisticRegression(), "loss": "hinge"}, "loss of its own"),
        ({"estimator": NeuralNetClassifier(SOFTMAX, verbose=0)}, "softmax"),
        (
            {"estimator": NeuralNetClassifier(torch.nn.Linear(5, 2), verbose=0)},
            "give 4",
        ),
    ],
)
def test_bad_settings(params, cause):
    with pytest.raises(ValueError, match=cause):
        MMOClassifier(**params).fit(X, Y)
