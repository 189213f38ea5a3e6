"""Data with a flaw that must cost nothing, or be named: strays, masks, dates and ids."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from torch import nn

from sklearn_metro import (
    MacroAtKClassifier,
    METROClassifier,
    PreferenceRanker,
    RobustClassifier,
    SequenceTagger,
    SequentialDeferral,
    SurrogateClassifier,
    TwoStageDeferral,
)
from sklearn_metro._inputs.strays import without_strays
from sklearn_metro.metrics import (
    at_k_scorer,
    deferral_scorer,
    fbeta_scorer,
    metric_scorer,
)
from sklearn_metro.models import LinearModel, MLPModel, TorchModel
from tests.cases import (
    DEFERRING,
    every_table_estimator,
    fitted,
    outputs,
    problem,
    with_experts,
)
from tests.data import imbalanced, known_classes
from tests.tagging_data import tagging

OF_CLASSES = [METROClassifier, SurrogateClassifier, RobustClassifier]
OF_CLASSES += DEFERRING


@every_table_estimator
@pytest.mark.parametrize(("seed", "value"), [(0, 99999), (1, -1e9)])
def test_one_spoiled_cell_changes_few_decisions(Estimator, seed, value):
    X, y = problem(Estimator)
    spoiled = X.copy()
    spoiled[tuple(np.random.default_rng(seed).integers(X.shape))] = value
    clean, other = fitted(Estimator)[0], Estimator().fit(spoiled, y)
    assert np.mean(clean.predict(X) == other.predict(X)) > 0.95


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "model", [None, make_pipeline(FunctionTransformer(), LinearModel())]
)
def test_a_spoiled_cell_does_not_choose_the_penalty_of_many_classes(container, model):
    X, y, _ = known_classes(2400, 3)
    spoiled = X[:400].copy()
    spoiled[3, 1] = 99999
    clean, other = (
        SurrogateClassifier(model).fit(container(rows), y[:400]).score(X[400:], y[400:])
        for rows in (X[:400], spoiled)
    )
    assert other > clean - 0.01


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_only_rare_and_far_cells_are_pulled_in(container):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.normal(size=(200, 2)), rng.lognormal(size=200)])
    X[:20, 1] = -9999  # A code that recurs.
    expected = X.copy()
    X[5, 0], expected[5, 0] = 99999, np.delete(X[:, 0], 5).max()
    given = container(X)
    assert_array_equal(
        sparse.csr_array(without_strays(given, np.ones(200))).toarray(), expected
    )
    assert given[5, 0] == 99999


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.csr_matrix])
@pytest.mark.parametrize("dtype", [np.float32, np.uint16])
def test_a_zero_is_a_stray_only_where_zeros_are_rare(container, dtype):
    X = np.random.default_rng(0).integers(1990, 2020, (200, 3)).astype(dtype)
    X[:10, 1] = X[:150, 2] = 0
    expected = X.copy()
    X[[5, 6], 0], expected[[5, 6], 0] = (0, 60000), (1990, 2019)
    sound = without_strays(container(X), np.ones(200))
    assert (type(sound), sound.dtype) == (type(container(X)), dtype)
    assert_array_equal(sparse.csr_array(sound).toarray(), expected)


@pytest.mark.parametrize("Estimator", [SurrogateClassifier, TwoStageDeferral])
def test_the_year_zero_does_not_choose_the_penalty(Estimator):
    X, y, _ = known_classes(2400, 3)
    X[:, 1] += 2000
    spoiled = X[:400].copy()
    spoiled[3, 1] = 0
    clean, other = (
        Estimator().fit(rows, y[:400]).score(X[400:], y[400:])
        for rows in (X[:400], spoiled)
    )
    assert other > clean - 0.01


@pytest.mark.parametrize("model", [None, MLPModel(16)])
def test_a_tagger_takes_a_spoiled_cell_for_the_nearest_value(model):
    X, y = tagging(dicts=False)
    transitions = []
    for value in (1, 99999):
        X[3][0, 0] = value
        transitions.append(SequenceTagger(model, cv=0.25).fit(X, y).transitions_)
    assert_allclose(*transitions)


def test_a_rare_small_distance_is_no_stray():
    X, y = problem(PreferenceRanker)
    distance = np.random.default_rng(0).uniform(0.95, 1, len(y))
    distance[:5], distance[5] = 0, 0.01
    ranker = PreferenceRanker(margin=1, distance="precomputed")
    ranker.fit(X, y, pair_distance=distance)
    assert ranker.margin_scale_ == pytest.approx(1 / distance.mean())


@pytest.mark.parametrize(
    ("estimator", "scorer"),
    [
        (SurrogateClassifier(), fbeta_scorer()),
        (with_experts(TwoStageDeferral)(), deferral_scorer("accuracy")),
        (with_experts(SequentialDeferral)(), deferral_scorer("accuracy")),
        (MacroAtKClassifier(k=1), at_k_scorer("f1", k=1)),
        (METROClassifier(), metric_scorer("f1")),
    ],
)
def test_a_class_on_rows_of_weight_zero_is_not_scored(estimator, scorer):
    X, y = imbalanced()
    weight = np.arange(len(y)) >= 20
    marked = np.where(weight, y, -1)
    estimator.fit(X, marked, sample_weight=weight)
    for score in (type(estimator).score, scorer):
        assert score(estimator, X, marked, sample_weight=weight) == pytest.approx(
            score(estimator, X[weight], y[weight])
        )


@pytest.mark.parametrize("Estimator", [*OF_CLASSES, MacroAtKClassifier])
def test_a_class_on_rows_of_weight_zero_is_absent(Estimator):
    X, y = imbalanced()
    weight = np.arange(len(y)) >= 20
    settings = {"k": 1} if Estimator is MacroAtKClassifier else {}
    marked, plain = (
        Estimator(**settings).fit(X, labels, sample_weight=weight)
        for labels in (np.where(weight, y, -1), y)
    )
    assert marked.classes_.tolist() == [0, 1]
    assert_allclose(outputs(marked, X), outputs(plain, X), atol=1e-6)


@every_table_estimator
@pytest.mark.parametrize("argument", ["X", "y", "sample_weight"])
def test_a_mask_is_refused(Estimator, argument):
    X, y = problem(Estimator)
    given = {"X": X, "y": y, "sample_weight": np.ones(len(y))}
    given[argument] = np.ma.array(given[argument])
    given[argument][3] = np.ma.masked
    with pytest.raises(ValueError, match=r"mask|NaN"):
        Estimator().fit(**given)


@pytest.mark.parametrize("Estimator", OF_CLASSES)
def test_an_id_column_is_no_target(Estimator):
    X, _ = imbalanced()
    with pytest.raises(ValueError, match="id column"):
        Estimator().fit(X, np.arange(len(X)))


def test_a_sparse_tensor_reaches_a_forest():
    X, y = imbalanced()
    classifier = METROClassifier(RandomForestClassifier(5), search="threshold", cv=2)
    expected = classifier.fit(sparse.csr_array(X), y).decision_function(X)
    classifier.fit(torch.tensor(X).to_sparse(), y)
    assert_allclose(classifier.decision_function(X), expected)


def bag_of_tokens(n_features, n_outputs):
    return nn.Sequential(nn.EmbeddingBag(5000, 4), nn.Linear(4, n_outputs))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("container", [np.ndarray.tolist, pd.DataFrame])
def test_token_ids_stay_integers_and_are_no_strays(container):
    ids = np.random.default_rng(0).integers(1, 30, (64, 8))
    ids[0, 0], y = 4999, ids[:, 1] > 20
    classifier = SurrogateClassifier(TorchModel(bag_of_tokens, max_epochs=1), cv=0.25)
    expected = classifier.fit(ids, y).decision_function(ids)
    assert_allclose(
        classifier.fit(container(ids), y).decision_function(container(ids)), expected
    )


def test_token_ids_have_no_cosine():
    ids = np.random.default_rng(0).integers(1, 30, (64, 2, 8))
    with pytest.raises(ValueError, match="token ids"):
        PreferenceRanker(TorchModel(bag_of_tokens)).fit(ids, np.arange(64) % 2)
