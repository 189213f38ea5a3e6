"""scikit-learn classifiers as the model."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from sklearn_metro import METROClassifier
from tests.data import imbalanced, rings

X, y = imbalanced()


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(n_estimators=20, min_child_samples=5, verbose=-1, n_jobs=1),
        RandomForestClassifier(10),
        SVC(),
    ],
)
def test_a_non_linear_classifier_learns_the_ring(model):
    classifier = METROClassifier(model, cv=3).fit(*rings())
    assert classifier.score(*rings(seed=1)) > 0.95
    assert classifier.loss_ == "own"
    assert not hasattr(classifier, "coef_")
    assert not hasattr(model, "classes_")


class Recording(LogisticRegression):
    def fit(self, X, y, sample_weight=None):
        weight = np.ones(len(y)) if sample_weight is None else sample_weight
        self.ratio_ = weight[y == 1].mean() / weight[y == 0].mean()
        self.mean_weight_ = weight.mean()
        return super().fit(X, y, sample_weight)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize(
    ("model", "unwrap"),
    [
        (Recording(), lambda m: m),
        (
            make_pipeline(StandardScaler(), make_pipeline(Recording())),
            lambda m: m[-1][-1],
        ),
        (GridSearchCV(Recording(), {"C": [1]}, cv=2), lambda m: m.best_estimator_),
    ],
)
def test_the_costs_arrive_as_weights(model, unwrap, routing):
    with config_context(enable_metadata_routing=routing):
        classifier = METROClassifier(model, cv=2).fit(X, y)
    levels = classifier.history_["level"][classifier.history_["weight"] > 0]
    assert not np.isnan(levels).all()
    fitted = [unwrap(member) for member in classifier.estimators_]
    expected = np.nan_to_num((2 - levels) / levels, nan=1).repeat(2)
    assert_allclose([m.ratio_ for m in fitted], expected)
    assert_allclose([m.mean_weight_ for m in fitted], 1)


def test_a_scaler_gets_the_users_weights_but_not_the_costs():
    weight, rows = np.arange(1.0, 241), np.arange(120)
    model = make_pipeline(StandardScaler(), LogisticRegression())
    classifier = METROClassifier(model, cv=[(rows, rows + 120)], refit=False).fit(
        X, y, weight
    )
    for member in classifier.estimators_:
        assert_allclose(member[0].mean_, np.average(X[rows], 0, weight[rows]))


def test_class_weights_follow_the_users_labels():
    def fit(labels, class_weight, pos_label):
        model = LogisticRegression(class_weight=class_weight)
        return METROClassifier(model, pos_label=pos_label, cv=2).fit(X, labels)

    expected = fit(y, {0: 9}, 1).decision_function(X)
    assert_allclose(fit(y + 1, {1: 9}, 2).decision_function(X), expected)
    assert_allclose(fit(2 - y, {2: 9}, 1).decision_function(X), -expected, atol=1e-6)


def test_constraints_keep_their_meaning_when_the_first_class_is_positive():
    labels = np.where(y, "fraud", "legit")
    model = HistGradientBoostingClassifier(max_iter=20, monotonic_cst=[-1, 1, 0, 0, 0])
    assert (
        METROClassifier(model, pos_label="fraud", cv=2).fit(X, labels).score(X, labels)
        > 0.55
    )


@pytest.mark.parametrize(
    "model",
    [
        VotingClassifier([("a", LogisticRegression())], voting="soft"),
        StackingClassifier([("a", LogisticRegression())], cv=2),
        RFE(LogisticRegression()),
    ],
)
def test_wrappers_that_pass_weights_on_are_trained_with_costs(model):
    classifier = METROClassifier(model, cv=2).fit(X, y, np.ones(len(y)))
    assert classifier.n_iter_ == 2
    assert classifier.score(X, y) > 0.55


@pytest.mark.slow
def test_the_same_model_for_any_n_jobs_without_the_global_generator():
    before = np.random.get_state()[1:3]
    first, second = (
        METROClassifier(RandomForestClassifier(5), cv=2, n_jobs=n).fit(X, y)
        for n in (1, 2)
    )
    assert_array_equal(first.decision_function(X), second.decision_function(X))
    np.testing.assert_equal(np.random.get_state()[1:3], before)


def test_nested_parameters():
    classifier = METROClassifier(LogisticRegression(), cv=2).set_params(estimator__C=3)
    assert {member.C for member in classifier.fit(X, y).estimators_} == {3}


def test_raw_text_and_missing_values_pass_to_a_model_that_reads_them():
    texts = ["win cash now", "see you at noon", "lunch at one", "notes attached"] * 10
    labels = [1, 0, 0, 0] * 10
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression())
    for container in (list, pd.Series, np.array):
        classifier = METROClassifier(pipeline, cv=2).fit(container(texts), labels)
        assert_array_equal(
            classifier.predict(container(["win cash", "lunch at noon"])), [1, 0]
        )
    holes = np.where(y[:, None], np.nan, X)
    boosting = HistGradientBoostingClassifier(max_iter=5)
    assert METROClassifier(boosting, cv=2).fit(holes, y).score(holes, y) == 1
    with pytest.raises(ValueError, match="NaN"):
        METROClassifier(LogisticRegression()).fit(holes, y)


def test_a_classifier_without_weights_is_never_used_in_silence():
    model = make_pipeline(StandardScaler(), KNeighborsClassifier())
    with pytest.warns(UserWarning, match="takes no sample_weight"):
        warned = METROClassifier(model).fit(X, y)
    confirmed = METROClassifier(model, search="threshold").fit(X, y)
    assert_array_equal(warned.predict(X), confirmed.predict(X))
    with pytest.raises(ValueError, match="rows have weights"):
        confirmed.fit(X, y, sample_weight=np.ones(len(y)))


@pytest.mark.parametrize("pos_label", ["fraud", "legit"])
def test_of_a_frozen_classifier_only_the_threshold_is_tuned(pos_label):
    labels = np.where(y, "fraud", "legit")
    model = LogisticRegression().fit(X, labels)
    classifier = METROClassifier(
        FrozenEstimator(model), metric="f3", pos_label=pos_label
    )
    classifier.fit(X, labels)
    assert classifier.estimator_.estimator is model
    assert_allclose(
        classifier.decision_function(X), model.decision_function(X) + classifier.offset_
    )
    assert (classifier.predict(X) == pos_label).sum() > (
        model.predict(X) == pos_label
    ).sum()
    with pytest.raises(ValueError, match="knows the classes"):
        classifier.set_params(pos_label=None).fit(X, y)


class Broken(LogisticRegression):
    def decision_function(self, X):
        return np.where(X[:, 0] > 50, np.nan, super().decision_function(X))


def test_nan_scores_are_never_passed_on():
    with pytest.raises(ValueError, match="NaN"):
        METROClassifier(Broken()).fit(X, y).predict(100 * X)
    with pytest.raises(ValueError, match="NaN"):
        METROClassifier(Broken()).fit(100 * X, y)


@pytest.mark.parametrize(
    ("model", "params", "error", "cause"),
    [
        (
            SVC(),
            {"loss": "hinge"},
            ValueError,
            "loss='hinge'.*SVC minimises a loss of its own",
        ),
        (SVC(), {"form": "literal"}, ValueError, "form='literal'.*SVC"),
        (SVC(kernel="precomputed"), {}, ValueError, "precomputed"),
        (
            KNeighborsClassifier(),
            {"search": "grid"},
            ValueError,
            "takes no sample_weight",
        ),
        (LinearRegression(), {}, TypeError, "no class scores"),
        (LogisticRegression, {}, TypeError, "instance"),
        (torch.nn.Linear(5, 1), {}, TypeError, "TorchModel"),
        ("linear", {}, TypeError, "LinearModel"),
    ],
)
def test_a_bad_pairing_is_refused(model, params, error, cause):
    with pytest.raises(error, match=cause):
        METROClassifier(model, **params).fit(X, y)


def test_scores_of_pairs_of_classes_are_refused():
    X, y = imbalanced()
    model = make_pipeline(StandardScaler(), SVC(decision_function_shape="ovo"))
    assert METROClassifier(model, cv=2).fit(X, y).score(X, y) > 0.5
    with pytest.raises(ValueError, match="pairs of classes"):
        METROClassifier(model, cv=2).fit(X, y + (X[:, 2] > 0))
