"""The forms that pairs, winners, distances and groups come in."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import paired_cosine_distances
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.fixes import parse_version

from sklearn_metro import PreferenceRanker
from sklearn_metro._inputs import memory
from sklearn_metro._inputs import pairs as pair_inputs
from sklearn_metro._inputs.cv import make_folds
from sklearn_metro._inputs.pairs import Pairs, measure_pairs
from sklearn_metro.models import LinearModel
from tests.preference_data import choices, side_by_side

X, y = choices()
COSINE = paired_cosine_distances(X[:, 0], X[:, 1])


@pytest.fixture(scope="module")
def fitted():
    return PreferenceRanker().fit(X, y)


@pytest.mark.parametrize(
    "layout",
    [
        side_by_side,
        np.ndarray.tolist,
        np.asfortranarray,
        torch.tensor,
        lambda X: sparse.csc_matrix(side_by_side(X)),
        pytest.param(
            sparse.coo_array,
            marks=pytest.mark.skipif(
                parse_version(scipy.__version__) < parse_version("1.15"),
                reason="needs sparse arrays of three dimensions",
            ),
        ),
    ],
)
def test_every_layout_gives_the_same_ranker(fitted, layout, monkeypatch):
    monkeypatch.setattr(pair_inputs, "_BLOCK_VALUES", 600)
    ranker = PreferenceRanker().fit(layout(X), y)
    assert_allclose(ranker.predict_proba(X), fitted.predict_proba(layout(X)), atol=1e-6)


def test_single_items_after_a_frame_of_pairs(fitted):
    frame = pd.DataFrame(side_by_side(X), columns=list("abcABC"))
    scores = PreferenceRanker().fit(frame, y).score_items(frame[list("abc")])
    assert_allclose(scores, fitted.score_items(sparse.csr_array(X[:, 0])))


@pytest.mark.parametrize("labels", [["a", "b"], [-1, 1], [1, 2], [False, True]])
def test_other_labels_are_kept_and_their_meaning_is_announced(fitted, labels):
    winners = np.array(labels)[y]
    with pytest.warns(
        UserWarning, match=f"Taking {labels[0]!r} for a win by the first"
    ):
        ranker = PreferenceRanker().fit(X, winners)
    assert_array_equal(ranker.predict(X), np.array(labels)[fitted.predict(X)])
    assert ranker.score(X, winners) == fitted.score(X, y)


def test_the_second_item_may_always_win(fitted):
    winner_last = np.where(y[:, None, None], X, X[:, ::-1])
    ranker = PreferenceRanker().fit(winner_last, np.ones(len(X)))
    assert_array_equal(ranker.decision_function(X), fitted.decision_function(X))


def test_a_callable_and_given_distances(fitted):
    expected = fitted.predict_proba(X)
    called = PreferenceRanker(distance=paired_cosine_distances).fit(X, y)
    assert_allclose(called.predict_proba(X), expected, atol=1e-6)
    given = PreferenceRanker(distance="precomputed").fit(X, y, pair_distance=7 * COSINE)
    assert_allclose(
        given.predict_proba(X, pair_distance=7 * COSINE), expected, atol=1e-6
    )
    with pytest.raises(ValueError, match="needs pair_distance"):
        given.predict_proba(X)


def test_a_one_sided_distance_cannot_give_the_winner_away():
    pairs = Pairs(np.array([[1.0], [5.0], [5.0], [1.0]]))
    assert_array_equal(measure_pairs(pairs, lambda a, b: (a - b).clip(0)[:, 0]), [2, 2])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_cosine_of_zero_parallel_and_opposite_vectors(container):
    items = [[0, 0], [0, 0], [0, 0], [1, 2], [0.1, 0.7], [0.3, 2.1], [1, 2], [-1, -2]]
    assert_allclose(measure_pairs(Pairs(container(items)), "cosine"), [0, 1, 0, 2])


@pytest.mark.parametrize("routing", [False, True])
def test_distances_and_groups_in_a_search(routing):
    groups, cv = np.arange(len(X)) // 10, GroupKFold(3)
    ranker = PreferenceRanker(distance="precomputed")
    with config_context(enable_metadata_routing=routing):
        search = GridSearchCV(ranker, {"margin": [0, 2]}, cv=cv, error_score="raise")
        search.fit(X, y, pair_distance=COSINE, groups=groups)
    direct = GridSearchCV(PreferenceRanker(), {"margin": [0, 2]}, cv=cv)
    scores = direct.fit(X, y, groups=groups).cv_results_["mean_test_score"]
    assert_array_equal(search.cv_results_["mean_test_score"], scores)


def pair_up(items):
    return items.reshape(items.shape[0] // 2, -1)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_the_guides_text_pipeline_in_a_search_with_routed_groups(frame):
    topics = np.arange(60) // 3
    words = np.array([["facts", "rant"], ["rant", "facts"]])[y[:60]]
    texts = [
        [f"{w} topic{t}" for w in pair] for pair, t in zip(words, topics, strict=True)
    ]
    texts = frame(dict(zip("ab", zip(*texts, strict=True), strict=True)))
    with config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(
            FunctionTransformer(np.ravel),
            TfidfVectorizer(),
            FunctionTransformer(pair_up),
            PreferenceRanker(cv=GroupKFold(2)).set_fit_request(groups=True),
        )
        search = GridSearchCV(pipeline, {}, cv=GroupKFold(2), error_score="raise")
        assert search.fit(texts, y[:60], groups=topics).best_score_ == 1


def round_robins(n_sets, size):
    """Return all pairs within each of some sets of items, and the set of each pair."""
    items = np.random.default_rng(0).normal(size=(n_sets, size, 4))
    pairs = items[:, np.column_stack(np.triu_indices(size, 1))]
    return pairs.reshape(-1, 4), np.arange(n_sets).repeat(pairs.shape[1])


@pytest.mark.parametrize("cv", [5, 0.2])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("merged", [False, True])
def test_folds_keep_groups_or_else_shared_items_together(cv, container, merged):
    items, sets = round_robins(20, 4)
    sets, groups = (sets // 2, sets // 2) if merged else (sets, None)
    folds = make_folds(
        cv, Pairs(container(items)), None, np.ones(120), groups=groups, seed=0
    )
    for train, test in folds:
        assert (len(train), len(test)) == (96, 24)
        assert set(sets[train]).isdisjoint(sets[test])


def test_a_league_is_split_by_pairs():
    folds = make_folds(
        5, Pairs(round_robins(1, 10)[0]), None, np.ones(45), groups=None, seed=0
    )
    assert [len(fold.test) for fold in folds] == [9] * 5


def test_few_groups_and_few_pairs():
    with pytest.warns(UserWarning, match="using 2 folds"):
        PreferenceRanker().fit(X, y, groups=np.arange(len(X)) % 2)
    with pytest.raises(ValueError, match="need two pairs"):
        PreferenceRanker().fit(X[:1], y[:1])
    assert (
        PreferenceRanker(LinearModel(alpha=1)).fit(X[:1], y[:1]).score(X[:1], y[:1])
        == 1
    )


@pytest.mark.parametrize(
    ("options", "data", "cause"),
    [
        ({}, {"X": X[:, 0]}, "cannot share equally"),
        ({}, {"X": X.transpose(0, 2, 1)}, "not of pairs"),
        ({}, {"X": [["good", "bad"]] * 240}, "same encoder"),
        ({}, {"y": np.arange(240) % 3}, "Drop ties"),
        ({}, {"y": np.full(240, 0.7)}, "continuous"),
        ({}, {"y": ["left"] * 240}, "0 for the first"),
        ({}, {"groups": np.zeros(240)}, "only one group"),
        ({}, {"groups": np.arange(7)}, "7 entries"),
        ({}, {"pair_distance": COSINE}, "would be ignored"),
        ({"distance": "precomputed"}, {}, "needs pair_distance"),
        ({"distance": "precomputed"}, {"pair_distance": COSINE - 1}, "similarity"),
        ({"distance": "precomputed"}, {"pair_distance": COSINE * np.nan}, "NaN"),
        ({"distance": "precomputed"}, {"pair_distance": COSINE[:9]}, "9 entries"),
        ({"distance": lambda a, b: a @ b.T}, {}, "one value for each pair"),
        ({"distance": "manhattan"}, {}, "'euclidean'"),
        ({"loss": "sigmoid"}, {}, "not convex"),
        ({"loss": "dpo"}, {}, "'logistic'"),
        ({"estimator": LogisticRegression()}, {}, "both items at once"),
        ({"cv": [(np.arange(240), [])]}, {}, "hold out"),
    ],
)
def test_bad_input(options, data, cause):
    with pytest.raises(ValueError, match=cause):
        PreferenceRanker(**options).fit(**{"X": X, "y": y, **data})


def test_items_and_pairs_are_not_taken_for_each_other(fitted):
    for pairs in (X, side_by_side(X)):
        with pytest.raises(ValueError, match="one item in a row"):
            fitted.score_items(pairs)
    with pytest.raises(ValueError, match="expecting 6 features"):
        fitted.predict(X[:, 0])


def test_differences_beyond_the_memory_are_refused(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 1000)
    with pytest.raises(ValueError, match="differences of the pairs"):
        PreferenceRanker().fit(X, y)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    "names",
    [
        "price_a price_b size_a size_b age_a age_b",
        "left_price left_size left_age right_size right_price right_age",
    ],
)
def test_columns_whose_names_do_not_line_up_are_refused(frame, names):
    columns = dict(zip(names.split(), side_by_side(X).T, strict=True))
    with pytest.raises(ValueError, match="would be matched with"):
        PreferenceRanker().fit(frame(columns), y)


@pytest.mark.parametrize("pattern", ["{}", "{}_a", "{}_b", "item_{}"])
def test_a_frame_of_items_must_have_the_order_of_training(fitted, pattern):
    features = ["price", "size", "age"]
    names = [f"{feature}_{side}" for side in "ab" for feature in features]
    ranker = PreferenceRanker().fit(pd.DataFrame(side_by_side(X), columns=names), y)
    items = pd.DataFrame(X[:, 0], columns=[pattern.format(name) for name in features])
    assert_allclose(ranker.score_items(items), fitted.score_items(X[:, 0]))
    with pytest.raises(ValueError, match="not in the order of training"):
        ranker.score_items(items.iloc[:, ::-1])


@pytest.mark.parametrize("width", [2, 4, 6, 20, 200])
def test_numbered_columns_are_taken_as_they_come(width):
    values = np.random.default_rng(0).normal(size=(len(y), width))
    ranker = PreferenceRanker(LinearModel(alpha=1.0))
    named = ranker.fit(pd.DataFrame(values).add_prefix("x"), y).estimator_.coef_
    assert_allclose(named, ranker.fit(values, y).estimator_.coef_, atol=1e-9)
