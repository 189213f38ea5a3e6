"""MacroAtKClassifier as users meet it: models, forms of labels, outputs, bad input."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special
from sklearn.datasets import load_iris
from sklearn.exceptions import DataConversionWarning
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_metro import MacroAtKClassifier
from sklearn_metro.datasets import make_long_tail
from sklearn_metro.decoding import weighted_top_k
from sklearn_metro.metrics import PropensityPrecision, at_k_score, at_k_scorer
from sklearn_metro.models import MLPModel
from tests.callbacks import logged_scores, training_monitor

X, SPARSE_Y, P = make_long_tail(
    600, 4, n_labels=8, cardinality=1.8, signal=3, return_marginals=True
)
Y = SPARSE_Y.toarray()
NAMES = list("hgfedcba")


def given(k=2, **params):
    return MacroAtKClassifier("precomputed", k=k, **params)


@pytest.mark.parametrize(
    "model",
    [
        None,
        LogisticRegression(),
        KNeighborsClassifier(20),
        MLPModel(hidden_layer_sizes=(16,), learning_rate=0.05, max_epochs=30),
        FrozenEstimator(OneVsRestClassifier(LogisticRegression()).fit(X, Y)),
    ],
    ids=["linear", "one for each label", "multi-label", "network", "frozen"],
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_every_kind_of_model_comes_near_the_true_marginals(model):
    classifier = MacroAtKClassifier(model, k=2, n_candidates=5)
    classifier.fit(sparse.csr_array(X[:400]), SPARSE_Y[:400])
    rows = sparse.csr_array(X[400:])
    predicted, marginals = classifier.predict(rows), classifier.predict_marginals(rows)
    assert (np.diff(predicted.indptr) == 2).all()
    assert (np.diff(marginals.indptr) == 5).all()
    rule = {"slopes": classifier.slopes_, "offsets": classifier.offsets_}
    assert (weighted_top_k(marginals, 2, **rule) != predicted).nnz == 0
    ideal = given().fit(P[:400], Y[:400]).score(P[400:], Y[400:])
    assert classifier.score(rows, SPARSE_Y[400:]) > ideal - 0.08


@pytest.mark.parametrize(
    "container",
    [
        lambda Y: 2 * Y - 1,
        lambda Y: Y.astype(bool),
        lambda Y: Y.astype(np.int8),
        np.ndarray.tolist,
        sparse.coo_matrix,
    ],
)
@pytest.mark.parametrize("marginals", [P, sparse.csc_array(P.astype(np.float32))])
def test_forms_of_labels_and_marginals(container, marginals):
    labels = container(Y)
    predicted = given().fit(marginals, labels).predict(marginals)
    assert sparse.issparse(predicted) == sparse.issparse(labels)
    assert_array_equal(
        sparse.csr_array(predicted).toarray(), given().fit(P, Y).predict(P)
    )


@pytest.mark.parametrize(
    "frame", [pd.DataFrame(Y, columns=NAMES), pl.DataFrame(Y, schema=NAMES)]
)
def test_a_frame_keeps_its_column_names(frame):
    classifier = given().fit(P, frame)
    gains = classifier.slopes_ * P + classifier.offsets_
    ranked = np.argsort(-gains, kind="stable")[:, :2]
    assert_array_equal(classifier.predict_ranked(P, indices=True), ranked)
    assert_array_equal(classifier.predict_ranked(P), np.array(NAMES)[ranked])
    assert classifier.score(P, frame) == classifier.score(P, Y)
    with pytest.raises(ValueError, match="same order"):
        classifier.score(P, frame[NAMES[::-1]])
    assert at_k_scorer(k=2)(classifier, P, frame) == classifier.score(P, Y)
    with pytest.raises(ValueError, match="same order"):
        at_k_scorer(k=2)(classifier, P, frame[NAMES[::-1]])
    with pytest.raises(ValueError, match="Reorder"):
        classifier.fit(pd.DataFrame(P, columns=NAMES[::-1]), frame)


def test_classes_in_give_classes_out():
    features, index = load_iris(return_X_y=True)
    y = np.array(["setosa", "b", "a"])[index]
    classifier = MacroAtKClassifier().fit(features, y)
    predicted = classifier.predict(features)
    score = f1_score(y, predicted, average="macro")
    assert classifier.score(features, y) == pytest.approx(score)
    assert at_k_scorer(k=1)(classifier, features, y) == pytest.approx(score)
    assert score > 0.93
    assert np.mean(classifier.sample(features, random_state=0) == y) > 0.9
    with pytest.warns(DataConversionWarning):
        column = MacroAtKClassifier().fit(features, y[:, None])
    assert_array_equal(column.predict(features), predicted)
    with pytest.raises(ValueError, match="Use k=1"):
        MacroAtKClassifier(k=2).fit(features, y)


def test_a_frozen_multi_class_model_that_is_calibrated_is_used_as_it_is():
    features, y = load_iris(return_X_y=True)
    model = LogisticRegression(C=100, max_iter=1000).fit(features, y)
    classifier = MacroAtKClassifier(FrozenEstimator(model)).fit(features, y)
    assert_allclose(
        classifier.predict_marginals(features), model.predict_proba(features), atol=2e-6
    )


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline])
def test_a_frozen_model_must_have_the_labels_of_y(wrap):
    features, index = load_iris(return_X_y=True)
    y = np.array(list("abc"))[index]
    model = LogisticRegression(max_iter=1000).fit(features, y)
    classifier = MacroAtKClassifier(wrap(FrozenEstimator(model)))
    with pytest.raises(ValueError, match="knows the classes"):
        classifier.fit(features, np.where(y == "a", "d", y))
    frame = pd.get_dummies(y)
    with pytest.raises(ValueError, match="Reorder"):
        classifier.fit(features, frame[list("cba")])
    for same in (y, frame, frame.to_numpy(), frame.add_prefix("is_")):
        assert classifier.fit(features, same).score(features, same) > 0.95


def test_the_positions_of_a_frozen_multi_label_model_are_not_names():
    frame = pd.DataFrame(Y, columns=range(7, -1, -1))
    model = FrozenEstimator(OneVsRestClassifier(LogisticRegression()).fit(X, frame))
    classifier = MacroAtKClassifier(model, k=2)
    assert_array_equal(
        classifier.fit(X, frame).predict(X), classifier.fit(X, Y).predict(X)
    )


def test_draws_follow_the_inclusion_probabilities():
    marginals, labels = np.full((2000, 2), 0.5), np.eye(2)[np.arange(2000) % 2]
    classifier = given(1, step="line_search").fit(marginals, labels)
    assert_allclose(classifier.predict_inclusion(marginals), 0.5, atol=1e-3)
    drawn = classifier.sample(marginals, random_state=0)
    assert_array_equal(classifier.sample(marginals, random_state=0), drawn)
    assert at_k_score(labels, drawn, k=1) == pytest.approx(1 / 2, abs=0.03)
    assert classifier.score(marginals, labels) == pytest.approx(1 / 3)


@pytest.mark.parametrize("metric", ["f1", "recall", "balanced_accuracy", "g_mean"])
@pytest.mark.parametrize("model", [None, "precomputed"])
def test_labels_that_are_never_or_always_positive(model, metric):
    labels = np.column_stack([np.zeros(600), Y, np.ones(600)])
    rows = np.column_stack([np.zeros(600), P, np.ones(600)]) if model else X
    classifier = MacroAtKClassifier(model, k=5, metric=metric).fit(rows, labels)
    assert not classifier.predict_inclusion(rows)[:, 0].any()
    assert not classifier.predict(rows)[:, 0].any()
    assert np.isfinite([classifier.slopes_, classifier.offsets_]).all()
    assert classifier.set_params(k=10).fit(rows, labels).predict(rows).all()


@pytest.mark.parametrize("metric", ["f1", "recall", "instance_precision"])
@pytest.mark.parametrize("frozen", [False, True])
def test_a_given_model_keeps_a_label_that_the_tuning_rows_lack(frozen, metric):
    rows = np.tile([[0.9, 0.09, 0.01], [0.09, 0.9, 0.01]], (10, 1))
    labels, new = (rows > 0.5).astype(int), [[0.005, 0.005, 0.99]]
    model = LogisticRegression(C=100).fit(np.eye(3), range(3))
    model = FrozenEstimator(model) if frozen else "precomputed"
    classifier = MacroAtKClassifier(model, metric=metric).fit(rows, labels)
    assert_array_equal(classifier.predict(new), [[0, 0, 1]])
    assert_array_equal(classifier.predict(rows), labels)


def test_short_and_tied_rows_get_k_labels_in_any_batch():
    marginals = sparse.csr_array(P * (P > 0.4))
    assert np.diff(marginals.indptr).min() == 0
    classifier = given(np.int64(3)).fit(marginals, Y)
    predicted = classifier.predict(marginals)
    assert (predicted.sum(1) == 3).all()
    assert_array_equal(classifier.predict(marginals.toarray()), predicted)
    for row in range(30):
        assert_array_equal(classifier.predict(marginals[[row]])[0], predicted[row])


def test_ties_go_to_the_lowest_labels_when_candidates_are_cut():
    marginals, labels = np.full((300, 300), 0.5), np.eye(300)
    classifier = given(3, metric="instance_precision", n_candidates=100)
    classifier.fit(marginals, labels)
    assert_array_equal(classifier.predict_ranked(marginals[:1]), [[0, 1, 2]])


@pytest.mark.parametrize(
    ("n_rows", "kept"), [(10, 1000), (50_000, 400), (250_000, 100)]
)
def test_fewer_candidates_are_kept_of_more_rows(n_rows, kept):
    labels = sparse.eye_array(n_rows, 2000, format="csr")
    assert given(1, metric="recall").fit(labels, labels).n_candidates_ == kept


def test_many_labels_are_never_made_dense():
    n_rows, n_labels = 50_000, 300_000  # Dense, this would take 15 GB as booleans.
    parts = np.arange(n_rows) % 999 * 300, np.arange(n_rows + 1)
    labels = sparse.csr_array((np.ones(n_rows), *parts), shape=(n_rows, n_labels))
    classifier = given(1, max_iter=1).fit(labels * 0.9, labels)
    assert classifier.score(labels * 0.9, labels) == pytest.approx(999 / n_labels)
    assert (classifier.sample(labels * 0.9) != labels).nnz == 0


@pytest.mark.parametrize("counts", ["calibrated", "expected", "empirical"])
def test_weights_equal_repeated_rows(counts):
    repeats = np.random.default_rng(0).integers(0, 4, 600)
    weighted = given(counts=counts).fit(P, Y, sample_weight=repeats)
    repeated = given(counts=counts).fit(P.repeat(repeats, 0), Y.repeat(repeats, 0))
    assert_allclose(weighted.mixture_slopes_, repeated.mixture_slopes_)
    assert_allclose(weighted.mixture_offsets_, repeated.mixture_offsets_)


def test_propensities_come_from_the_training_labels():
    classifier = given(metric="propensity_precision").fit(P, Y)
    metric = PropensityPrecision.from_labels(Y)
    assert classifier.score(P[:50], Y[:50]) == pytest.approx(
        at_k_score(Y[:50], classifier.predict(P[:50]), metric, k=2)
    )


def test_scorer_in_a_search_over_a_pipeline_with_sparse_labels():
    pipeline = make_pipeline(StandardScaler(), MacroAtKClassifier(k=2))
    grid = {"macroatkclassifier__metric": ["precision", {"recall": 1}]}
    scorer = at_k_scorer("recall", k=2)
    search = GridSearchCV(pipeline, grid, scoring=scorer, cv=2, error_score="raise")
    search = pickle.loads(pickle.dumps(search.fit(X, SPARSE_Y)))
    assert search.best_index_ == 1
    with pytest.raises(ValueError, match="same k"):
        at_k_scorer(k=3)(search, X, Y)


def test_two_labels_keep_their_shape():
    predicted = cross_val_predict(given(1), P[:, :2], Y[:, :2], cv=KFold(2))
    assert predicted.shape == (600, 2)


def test_progress_is_printed_and_reaches_callbacks(capsys):
    monitor = training_monitor(at_k_scorer(k=2))
    classifier = given(max_iter=2, tol=0, verbose=1).set_callbacks(monitor).fit(P, Y)
    assert "iteration 2: score" in capsys.readouterr().out
    assert len(logged_scores(monitor, "score")) == classifier.n_iter_ + 2


@pytest.mark.parametrize(
    ("params", "data", "cause"),
    [
        ({"k": 0}, (P, Y), "'k' parameter"),
        ({"k": 9}, (P, Y), "more than the 8 labels"),
        ({"metric": "roc_auc"}, (P, Y), "'coverage'"),
        ({}, (special.logit(P), Y), "expit"),
        ({}, (P[:, :7], Y), "each of the 8 labels"),
        ({}, (P, 0 * Y), "needs some positives"),
        ({}, (P, [list(np.flatnonzero(row)) for row in Y]), "MultiLabelBinarizer"),
        ({}, (P, [set(np.flatnonzero(row)) for row in Y]), "MultiLabelBinarizer"),
        ({"k": 1}, (P, np.ones(600)), "only one class"),
    ],
)
def test_bad_input(params, data, cause):
    with pytest.raises(ValueError, match=cause):
        given(**params).fit(*data)
