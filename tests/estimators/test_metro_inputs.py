"""METRO's labels, folds and settings."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sklearn_metro import METROClassifier
from sklearn_metro.metrics import LinearFractional, fbeta_scorer
from tests.data import imbalanced
from tests.grids import diagonal

X, y = imbalanced()


@pytest.fixture(scope="module")
def plain():
    return METROClassifier().fit(X, y)


@pytest.mark.parametrize(
    "labels",
    [
        2 * y - 1,
        y.astype(bool),
        y.astype(float),
        y.astype(np.uint8),
        y.astype(object),
        y.tolist(),
        torch.tensor(y),
        pd.Series(y, dtype="Int64"),
        pd.Series(y == 1, dtype="boolean"),
        pd.Series(y, dtype="category"),
        pl.Series(y == 1),
    ],
)
def test_standard_labels(plain, labels):
    classifier = METROClassifier().fit(X, labels)
    assert classifier.pos_label_ == 1
    assert_array_equal(classifier.decision_function(X), plain.decision_function(X))
    assert set(classifier.predict(X).tolist()) == set(np.asarray(labels).tolist())
    assert classifier.score(X, labels) == plain.score(X, y)


@diagonal(
    pair=[("legit", "fraud"), (1, 2), ("a", "b"), (2, 1)],
    container=[np.asarray, list, pd.Series, pd.Categorical, pl.Series],
)
def test_other_labels_take_the_rarer_class(plain, pair, container):
    negative, positive = pair
    labels = container(np.where(y, positive, negative).tolist())
    with pytest.warns(UserWarning, match=f"rarer class, {positive!r}"):
        classifier = METROClassifier().fit(X, labels)
    predicted = classifier.predict(X)
    assert_array_equal(predicted, np.where(plain.predict(X), positive, negative))
    assert_array_equal(
        classifier.decision_function(X) > 0, predicted == max(positive, negative)
    )
    assert classifier.score(X, labels) == plain.score(X, y)


def test_a_tie_makes_the_second_class_positive():
    with pytest.warns(UserWarning, match="'b'"):
        assert METROClassifier().fit(X, ["a", "b"] * 120).pos_label_ == "b"


def test_pos_label_can_be_the_common_class():
    classifier = METROClassifier(pos_label=0).fit(X, y)
    assert_array_equal(
        classifier.predict(X), 1 - METROClassifier().fit(X, 1 - y).predict(X)
    )
    assert classifier.score(X, y) == f1_score(y, classifier.predict(X), pos_label=0)


def test_a_column_of_labels(plain):
    with pytest.warns(DataConversionWarning):
        classifier = METROClassifier().fit(X, y[:, None])
    assert_array_equal(classifier.predict(X), plain.predict(X))


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (np.ones(240), "only one class"),
        (np.linspace(0, 1, 240), "continuous"),
        (np.r_[np.nan, y[1:]], "NaN"),
        ([None, *y[1:]], "missing"),
        ([np.nan] + ["a"] * 239, "missing"),
        (pd.Series([None, *(y[1:] == 1)], dtype="boolean"), "missing"),
        ([1, "1"] * 120, "all numbers or all strings"),
        (np.column_stack([y, y]), "1d array"),
    ],
)
def test_bad_labels(labels, cause):
    with pytest.raises(ValueError, match=cause):
        METROClassifier().fit(X, labels)


def test_a_class_without_weight_is_refused():
    with pytest.raises(ValueError, match="only one class"):
        METROClassifier().fit(X, y, sample_weight=1 - y)


def test_score_refuses_labels_that_were_not_trained(plain):
    with pytest.raises(ValueError, match=r"labels \[-1\].*fitted on \[0, 1\]"):
        plain.score(X, 2 * y - 1)


@pytest.mark.parametrize(
    ("n_positives", "message"), [(1, "single row"), (2, "2 folds"), (3, "3 folds")]
)
def test_few_positives_mean_fewer_folds(n_positives, message):
    labels = np.arange(len(X)) < n_positives
    features = X + 8 * labels[:, None]
    with pytest.warns(UserWarning, match=message):
        classifier = METROClassifier().fit(features, labels)
    assert classifier.score(features, labels) == 1


def test_features_that_say_nothing_give_the_best_constant():
    constant = np.ones_like(X)
    assert METROClassifier().fit(constant, y).predict(constant).all()
    assert (
        not METROClassifier(metric="accuracy").fit(constant, y).predict(constant).any()
    )


def test_rows_without_weight_are_dropped_before_the_split(plain):
    padded = METROClassifier().fit(
        np.vstack([100 * X[:50], X]),
        np.r_[1 - y[:50], y],
        np.r_[np.zeros(50), np.ones(240)],
    )
    assert_allclose(padded.coef_, plain.coef_, rtol=1e-6)


def test_a_shuffling_splitter_is_asked_once():
    calls = []

    class Counting(KFold):
        def split(self, *args):
            calls.append(self.random_state)
            return super().split(*args)

    assert (
        METROClassifier(cv=Counting(shuffle=True), random_state=7).fit(X, y).n_iter_ > 1
    )
    assert calls == [7]


@pytest.mark.parametrize("cv", [0.3, TimeSeriesSplit(3)])
def test_folds_that_do_not_cover_all_rows(plain, cv):
    new = imbalanced(5000, seed=1)
    assert METROClassifier(cv=cv).fit(X, y).score(*new) > plain.score(*new) - 0.05


@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_the_splitter(routing):
    groups = np.arange(len(X)) // 10
    expected = METROClassifier(cv=list(GroupKFold(3).split(X, y, groups))).fit(X, y)
    classifier = METROClassifier(cv=GroupKFold(3))
    with config_context(enable_metadata_routing=routing):
        if routing:
            make_pipeline(classifier.set_fit_request(groups=True)).fit(
                X, y, groups=groups
            )
        else:
            classifier.fit(X, y, groups=groups)
    assert_array_equal(classifier.coef_, expected.coef_)


def test_groups_are_never_ignored_in_silence():
    with pytest.raises(ValueError, match="groups would be ignored"):
        METROClassifier().fit(X, y, groups=np.arange(len(X)))


def test_a_fold_that_trains_on_one_class_is_left_out():
    good = (np.arange(120), np.arange(120, 240))
    bad = (np.flatnonzero(y == 0), np.flatnonzero(y))
    with pytest.warns(UserWarning, match="1 of the 2 folds"):
        classifier = METROClassifier(cv=[bad, good]).fit(X, y)
    assert_array_equal(classifier.coef_, METROClassifier(cv=[good]).fit(X, y).coef_)
    with pytest.raises(ValueError, match="both classes"):
        METROClassifier(cv=[bad]).fit(X, y)


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"metric": "roc_auc"}, "Unknown metric 'roc_auc'.*'jaccard'"),
        ({"metric": "f05"}, "'f0.5'"),
        ({"loss": "hinj"}, "Unknown loss 'hinj'.*'hinge'"),
        ({"pos_label": "fraud"}, r"not one of the classes.*\[0, 1\]"),
        ({"metric": LinearFractional((0, 1, 1, 0))}, "rewards false"),
        (
            {"metric": LinearFractional((1, 0, 0, 0), (1, 0, 1, 0))},
            "ignores false positives",
        ),
        ({"search": "threshold", "loss": "hinge"}, "threshold search"),
        ({"cv": [([0, 1], [999])]}, "indices into the 240 rows"),
        ({"cv": iter([])}, "used up"),
        ({"cv": GroupKFold()}, "set_fit_request"),
        ({"cv": "prefit"}, "FrozenEstimator"),
    ],
)
def test_bad_settings(params, cause):
    with pytest.raises(ValueError, match=cause):
        METROClassifier(**params).fit(X, y)


def test_a_raw_frame_with_string_labels_goes_through_a_search(plain):
    frame = pd.DataFrame(X * 1e4).add_prefix("x")
    frame["job"] = np.resize(["clerk", "nurse", None], len(X))
    labels = pd.Series(np.where(y, ">50K", "<=50K"))
    pipeline = make_pipeline(
        ColumnTransformer(
            [("text", OneHotEncoder(), ["job"])], remainder="passthrough"
        ),
        METROClassifier(pos_label=">50K"),
    )
    grid = {"metroclassifier__loss": ["auto", "hinge"]}
    search = GridSearchCV(
        pipeline, grid, scoring=fbeta_scorer(), cv=3, error_score="raise"
    )
    predicted = search.fit(frame, labels).predict(frame)
    assert search.score(frame, labels) == f1_score(labels, predicted, pos_label=">50K")
    assert search.score(frame, labels) > plain.score(X, y) - 0.05
