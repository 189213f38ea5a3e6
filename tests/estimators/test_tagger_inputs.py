"""The forms of X and y that SequenceTagger takes, and those that it refuses."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.model_selection import GroupKFold

from sklearn_metro import SequenceTagger
from sklearn_metro._inputs import memory
from sklearn_metro._inputs.token_features import vectorize
from sklearn_metro.models import MLPModel
from tests.tagging_data import tagging

X, y = tagging(20)
ROWS, _ = tagging(20, dicts=False)
NAMES = list("abcdef")


def fit(X, y, **params):
    return SequenceTagger(loss="linear_core").fit(X, y, **params)


@pytest.fixture(scope="module")
def on_dicts():
    return fit(X, y)


@pytest.fixture(scope="module")
def on_rows():
    return fit(ROWS, y)


@pytest.mark.parametrize(
    ("token", "expected"),
    [
        ({"a": "x", "b": b"y", b"c": ""}, {"a:x": 1, "b:y": 1, "c:": 1}),
        ({"a": 2, "b": -0.5, "c": np.float32(3)}, {"a": 2, "b": -0.5, "c": 3}),
        ({"a": True, "b": False, "c": np.True_}, {"a": 1, "c": 1}),
        ({"a": {"b": "x", "c": {"d": 2}}}, {"a:b:x": 1, "a:c:d": 2}),
        ({"a": ["x", "y", "x"], "b": {"z"}}, {"a:x": 2, "a:y": 1, "b:z": 1}),
        (["a", "b=c"], {"a": 1, "b=c": 1}),
    ],
)
def test_features_mean_what_they_do_in_crfsuite(token, expected):
    vocabulary = {}
    (row,) = vectorize([[token]], vocabulary, grow=True).toarray()
    assert dict(zip(vocabulary, row, strict=True)) == expected


def test_tokens_may_be_lists_of_names():
    names = [[[], [token["word"]]] for token in (X[0][0], X[1][0])]
    tagger = fit(names, [["a", "b"], ["a", "c"]])
    assert tagger.predict(names).tolist() == [["a", "b"], ["a", "c"]]


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        torch.tensor,
        sparse.csr_matrix,
        sparse.coo_array,
        lambda rows: pd.DataFrame(rows, columns=NAMES),
        lambda rows: pl.DataFrame(rows, schema=NAMES, orient="row"),
    ],
)
def test_any_matrix_gives_the_same_tags(on_rows, convert):
    converted = [convert(rows) for rows in ROWS]
    tagger = fit(converted, y)
    assert tagger.predict(converted).tolist() == on_rows.predict(ROWS).tolist()
    assert (tagger.n_features_in_, tagger.vocabulary_) == (6, None)


def test_sequences_and_tags_may_come_in_series(on_dicts):
    index = np.arange(len(X))[::-1]
    tagger = fit(pd.Series(X, index), pd.Series([np.array(tags) for tags in y], index))
    assert_array_equal(tagger.transitions_, on_dicts.transitions_)


def test_integer_tags_come_back_as_integers(on_dicts):
    def number(sequences):
        return [[10 * int(tag[1]) for tag in tags] for tags in sequences]

    tagger = fit(X, number(y))
    assert tagger.predict(X).tolist() == number(on_dicts.predict(X))
    with pytest.raises(ValueError, match="mix strings and numbers"):
        tagger.score(X, y)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_unscaled_and_constant_features_change_nothing(on_rows, convert):
    def rescale(rows):
        return np.column_stack(
            [rows * [1, 1, 1, 1, 1, 1e6] + [0, 0, 0, 0, 0, 1e13], rows[:, 0] * 0 + 7]
        )

    moved = [convert(rescale(rows)) for rows in ROWS]
    assert fit(moved, y).predict(moved).tolist() == on_rows.predict(ROWS).tolist()


def test_empty_sequences_change_nothing(on_dicts, on_rows):
    for tagger, data, empty in (on_dicts, X, []), (on_rows, ROWS, np.empty((0, 6))):
        padded = fit([empty, *data, []], [[], *y, []])
        assert_allclose(padded.transitions_, tagger.transitions_)
        assert tagger.predict([empty, data[0]]).tolist() == [
            [],
            *tagger.predict(data[:1]),
        ]
        assert tagger.predict([empty]).tolist() == [[]]
        assert tagger.predict([]).shape == (0,)


@pytest.mark.parametrize("model", [None, MLPModel(8)])
@pytest.mark.parametrize("loss", ["linear_core", "crf", "hinge"])
def test_one_token_sequences(model, loss):
    X, y = [[{"word": "a"}], [{"word": "b"}], []] * 4, [["A"], ["B"], []] * 4
    assert SequenceTagger(model, loss=loss, cv=0.5).fit(X, y).predict(X).tolist() == y


def test_unseen_features_are_ignored_and_unseen_tags_are_errors(on_dicts):
    more = [[{**token, "new": 9.0, "other": "x"} for token in tokens] for tokens in X]
    assert on_dicts.predict(more).tolist() == on_dicts.predict(X).tolist()
    assert "new" not in on_dicts.vocabulary_
    assert len(on_dicts.predict([[{}, {"word": "new"}]])[0]) == 2
    tokens = [{"word": "w0"}, {"word": "w1"}]
    assert on_dicts.score([tokens], [["t0", "new"]]) == 0.5


def test_unequal_lengths_name_the_sequence(on_dicts):
    longer = [*y[:3], [*y[3], "t0"], *y[4:]]
    cause = f"Sequence 3 has {len(y[3])} tokens in X but {len(y[3]) + 1} tags"
    for method in fit, on_dicts.score:
        with pytest.raises(ValueError, match=cause):
            method(X, longer)


A, TAGS = {"word": "a"}, [["A"], ["B"]]


@pytest.mark.parametrize(
    ("X", "y", "error", "cause"),
    [
        ([A, A], TAGS, TypeError, r"X\[0\] is of type dict"),
        ([[A], [A]], ["A", "B"], TypeError, r"y\[0\] is of type str"),
        ([[A], [A]], [pd.DataFrame({c: ["T"]}) for c in "ab"], TypeError, "DataFrame"),
        ([[A, A]], [pl.DataFrame({"tag": ["A", "B"]})], TypeError, "DataFrame"),
        ([[A, A]], [{"A", "B"}], TypeError, r"y\[0\] is of type set"),
        ([[A], [A]], None, ValueError, "y is None"),
        ([[A], [A]], TAGS[:1], ValueError, "inconsistent numbers"),
        ([[A], [A]], [["A"], ["A"]], ValueError, "only one tag"),
        ([[A], [A]], [["A"], [None]], ValueError, "no missing values"),
        ([[A], [A]], [[0.5], [1.5]], ValueError, "continuous"),
        ([[], []], [[], []], ValueError, "no tokens"),
        ([], [], ValueError, "0 sample"),
        ([[{}], [{}]], TAGS, ValueError, "any feature"),
        ([["the"], ["dog"]], TAGS, TypeError, "'the' is not a dict of features"),
        ([[A], [{"n": np.nan}]], TAGS, ValueError, "Token 0 of sequence 1.*'n' is NaN"),
        ([[A], [{"n": 1e39}]], TAGS, ValueError, "too large"),
        ([[A], [{"n": None}]], TAGS, TypeError, "sequence 1.*'n' is of type NoneType"),
        ([[A], [{"n": [0.1]}]], TAGS, TypeError, "must be a string; got 0.1"),
        ([[A], np.ones((1, 2))], TAGS, TypeError, "sequence 1.*not a dict"),
        ([np.ones((1, 2)), [A]], TAGS, ValueError, "Sequence 1.*a row of features"),
        (np.ones((2, 1)), TAGS, ValueError, "Sequence 0.*a row of features"),
        (sparse.eye(2).tocsr(), TAGS, TypeError, "list of sequences"),
        (pd.DataFrame(np.eye(2)), TAGS, TypeError, "list of sequences"),
        ([np.ones((1, 2)), np.ones((1, 3))], TAGS, ValueError, "Sequence 1.*shape"),
        (np.full((2, 1, 2), np.nan), TAGS, ValueError, "NaN"),
    ],
)
def test_bad_data_is_refused(X, y, error, cause):
    with pytest.raises(error, match=cause):
        fit(X, y)


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"sample_weight": np.ones(21)}, "inconsistent numbers"),
        ({"sample_weight": -np.ones(20)}, "negative"),
        ({"groups": np.arange(20)}, "groups would be ignored"),
    ],
)
def test_bad_metadata_is_refused(params, cause):
    with pytest.raises(ValueError, match=cause):
        fit(X, y, **params)


@pytest.mark.parametrize(
    ("cv", "cause"), [(GroupKFold(2), "needs groups"), ([([0, 1], [])], "Each fold")]
)
def test_bad_folds_are_refused(cv, cause):
    with pytest.raises(ValueError, match=cause):
        SequenceTagger(MLPModel(), cv=cv).fit(X, y)


def test_tokens_unlike_those_of_training_are_refused(on_dicts, on_rows):
    with pytest.raises(ValueError, match="fitted on feature dicts"):
        on_dicts.predict(ROWS)
    with pytest.raises(ValueError, match="fitted on rows of numbers"):
        on_rows.predict(X)
    with pytest.raises(ValueError, match="SequenceTagger is expecting 6 features"):
        on_rows.predict([np.ones((2, 5))])


def test_the_columns_of_every_frame_are_checked():
    frames = [pd.DataFrame(rows, columns=NAMES) for rows in ROWS]
    tagger = fit(frames, y)
    assert tagger.feature_names_in_.tolist() == NAMES
    frames[2] = frames[2][NAMES[::-1]]
    for method in fit, tagger.score:
        with pytest.raises(ValueError, match=r"Sequence 2.*feature names should match"):
            method(frames, y)


def test_a_table_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 100)
    with pytest.raises(ValueError, match="6 features and 4 tags would need"):
        fit(X, y)
