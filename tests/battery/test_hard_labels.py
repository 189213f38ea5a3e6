"""Label matrices that break other libraries, for every estimator of label sets."""

from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from skorch import NeuralNetClassifier

from sklearn_metro import ExampleFClassifier, MMOClassifier
from sklearn_metro._inputs import memory
from sklearn_metro.metrics import fbeta_scorer
from sklearn_metro.models import MLPModel
from tests.containers import with_zeros_and_duplicates
from tests.data import multilabel

X, Y = multilabel()

pytestmark = pytest.mark.parametrize(
    "make",
    [
        pytest.param(MMOClassifier, marks=pytest.mark.slow),
        partial(MMOClassifier, average="macro"),
        ExampleFClassifier,
    ],
    ids=["micro", "macro", "samples"],
)


@cache
def plain_fit(make):
    return make(cv=2).fit(X, Y)


@pytest.mark.parametrize(
    "labels",
    [
        pd.DataFrame(2 * Y - 1),
        with_zeros_and_duplicates(Y),
    ],
)
def test_another_form_of_y_gives_the_same_labels(make, labels):
    plain, other = plain_fit(make), make(cv=2).fit(X, labels)
    predicted = other.predict(X)
    assert sparse.issparse(predicted) == sparse.issparse(labels)
    assert_array_equal(sparse.csr_array(predicted).toarray(), plain.predict(X))
    assert other.score(X, labels) == plain.score(X, Y)


def test_int8_labels_beyond_the_127th_column(make):
    X, Y = multilabel(100, 130)
    assert_array_equal(
        make(cv=2).fit(X, Y.astype(np.int8)).predict(X), make(cv=2).fit(X, Y).predict(X)
    )


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (Y[:, 0], "not a label matrix"),
        (Y[:200], "200 entries for 240 rows"),
        (0 * Y, "no row"),
    ],
)
def test_bad_labels(make, labels, cause):
    with pytest.raises(ValueError, match=cause):
        make().fit(X, labels)


def test_score_refuses_columns_in_another_order(make):
    frame = pd.DataFrame(Y, columns=list("abcd"))
    pipeline = make_pipeline(make()).fit(X, frame)
    for score in (pipeline.score, partial(fbeta_scorer(average="micro"), pipeline)):
        with pytest.raises(ValueError, match="same order"):
            score(X, frame[list("badc")])


@pytest.mark.parametrize(
    "model",
    [
        None,
        MultiOutputClassifier(LogisticRegression()),
        RandomForestClassifier(3),
        MLPModel(4, cycle_epochs=2),
    ],
)
def test_labels_that_are_never_always_or_once_on(make, model):
    labels = np.column_stack(
        [Y[:, 0], np.zeros(240), np.ones(240), np.arange(240) == 7]
    )
    estimator = make(model, cv=2).fit(X, labels)
    predicted = estimator.predict(5 * X)
    assert not predicted[:, 1].any()
    assert predicted[:, 2].all()
    values = (
        getattr(estimator, "decision_function", None) or estimator.predict_marginals
    )
    assert np.isfinite(values(X)).all()


@pytest.mark.parametrize("n_labels", [1, 2])
def test_one_or_two_labels_keep_their_shape(make, n_labels):
    labels, estimator = Y[:, :n_labels], make()
    assert cross_val_predict(estimator, X, labels, cv=2).shape == labels.shape
    scorer = fbeta_scorer(average=getattr(estimator, "average", "samples"))
    assert_allclose(
        *(
            cross_val_score(estimator, X, labels, cv=2, scoring=s)
            for s in (scorer, None)
        )
    )


def test_sparse_labels_in_a_search(make):
    scores = [
        GridSearchCV(make(), {}, cv=2, scoring=fbeta_scorer(average="macro"))
        .fit(X, y)
        .best_score_
        for y in (Y, sparse.csr_array(Y))
    ]
    assert scores[0] == scores[1] > 0.6


@pytest.mark.parametrize(
    "model",
    [
        MLPModel(8, learning_rate=0.05, n_iter_no_change=3),
        NeuralNetClassifier(torch.nn.Linear(5, 4), lr=0.5, max_epochs=20, verbose=0),
        make_pipeline(StandardScaler(), LogisticRegression()),
        LinearSVC(),
        OneVsRestClassifier(LogisticRegression()),
        MultiOutputClassifier(LogisticRegression()),
        FrozenEstimator(OneVsRestClassifier(LogisticRegression()).fit(X, Y)),
    ],
)
def test_every_kind_of_model_comes_close_to_the_linear_one(make, model):
    test = multilabel(2000, seed=5)
    expected = plain_fit(make).score(*test)
    assert make(model, cv=2).fit(X, sparse.csr_array(Y)).score(*test) > expected - 0.04


def test_a_problem_beyond_the_memory_is_refused_with_the_figure(make, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 1000)
    with pytest.raises(ValueError, match=r"would need about .* GiB"):
        make().fit(X, Y)
