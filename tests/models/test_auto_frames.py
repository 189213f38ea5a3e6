"""Raw frames as ``AutoModel`` reads them."""

import datetime
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.model_selection import TimeSeriesSplit
from sklearn.preprocessing import OneHotEncoder, TargetEncoder

from sklearn_metro import METROClassifier
from sklearn_metro._fitting import stack_weights
from sklearn_metro.models import AutoModel
from sklearn_metro.models._auto import _table, _trees
from sklearn_metro.models._auto._table import TableEncoder
from tests.cases import named_in_pickle


def columns(n_rows=300):
    """Return plain columns of every kind, with None in the gaps."""
    rng = np.random.default_rng(0)
    start = datetime.datetime(2024, 1, 1)
    found = {
        "amount": rng.normal(size=n_rows).tolist(),
        "count": rng.integers(5, size=n_rows).tolist(),
        "is_new": (rng.random(n_rows) < 0.5).tolist(),
        "shop": rng.choice(list("abcdef"), n_rows).tolist(),
        "opened": [
            start + datetime.timedelta(hours=h)
            for h in rng.integers(9000, size=n_rows).tolist()
        ],
        "wait": [
            datetime.timedelta(hours=h) for h in rng.integers(99, size=n_rows).tolist()
        ],
    }
    return {
        name: [None if rng.random() < 0.1 else v for v in values]
        for name, values in found.items()
    }


FRAME = pd.DataFrame(columns())
RULES = {
    "a number": FRAME["amount"] > 0.5,
    "a gap": FRAME["amount"].isna(),
    "a boolean": FRAME["is_new"].eq(True),
    "levels": FRAME["shop"].isin(["b", "e"]),
    "a missing level": FRAME["shop"].isna(),
    "a weekday": FRAME["opened"].dt.day_of_week > 4,
    "an hour": FRAME["opened"].dt.hour > 17,
    "a duration": FRAME["wait"] > pd.Timedelta(days=3),
}
Y = (RULES["a number"] | RULES["levels"]).to_numpy()


def classifier(*families):
    return METROClassifier(AutoModel(families or ["linear", "extra_trees"]), cv=2)


@cache
def fitted():
    return classifier().fit(FRAME, Y)


@pytest.mark.parametrize("family", ["linear", "boosting"])
@pytest.mark.parametrize("rule", RULES)
def test_each_kind_of_column_is_learnt_from(rule, family):
    y = RULES[rule]
    assert (
        classifier(family).fit(FRAME[:200], y[:200]).score(FRAME[200:], y[200:]) > 0.8
    )


FORMS = {
    "polars": lambda: pl.DataFrame(columns()),
    "polars categories": lambda: pl.DataFrame(columns()).cast({"shop": pl.Categorical}),
    "nullable": FRAME.convert_dtypes,
    "categories": lambda: FRAME.astype({"shop": pd.CategoricalDtype(list("zfedcba"))}),
    "objects": lambda: pd.DataFrame(columns(), dtype=object),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_frame_gives_the_same_scores(form):
    X, expected = FORMS[form](), fitted().decision_function(FRAME)
    assert_allclose(fitted().decision_function(X), expected, atol=1e-6)
    assert_allclose(classifier().fit(X, Y).decision_function(X), expected, atol=1e-6)


def test_single_rows_whose_gaps_have_lost_their_types():
    rows = [
        dict(zip(columns(), row, strict=True))
        for row in zip(*columns().values(), strict=True)
    ]
    alone = [fitted().decision_function(pd.DataFrame([row]))[0] for row in rows[:25]]
    assert_allclose(alone, fitted().decision_function(FRAME[:25]), atol=1e-9)


def test_unseen_levels_are_alike_and_the_other_columns_decide():
    with pytest.warns(UserWarning, match="'shop'.*no level that training saw"):
        first, second = (fitted().decision_function(FRAME.assign(shop=s)) for s in "xy")
    assert_allclose(fitted().decision_function(FRAME[:5].assign(shop="x")), first[:5])
    assert_allclose(first, second)
    assert (first[FRAME["amount"] > 1] > 0).mean() > 0.9


def test_hundreds_of_levels():
    rng = np.random.default_rng(0)
    codes = rng.integers(400, size=4000)
    X, y = (
        pd.DataFrame({"postcode": pd.Categorical(codes)}),
        (rng.random(400) < 0.3)[codes],
    )
    found = classifier("boosting").fit(X[:3000], y[:3000])
    assert found.score(X[3000:], y[3000:]) > 0.9
    assert_allclose(
        found.decision_function(X.astype(float)), found.decision_function(X)
    )


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([[1, 2]] * 300, "'odd'.*list"),
        (["a", 1.5] * 150, "'odd'.*float and str"),
        ([1.0, np.inf] * 150, "'odd'.*infinity"),
    ],
)
def test_a_column_that_cannot_be_used_is_named(values, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        classifier().fit(FRAME.assign(odd=values), Y)


@pytest.mark.parametrize(
    "change", [{"amount": "1.5"}, {"shop": 3}, {"opened": "2024-01-01"}, {"wait": 3600}]
)
def test_a_column_that_has_changed_its_kind_is_named(change):
    with pytest.raises(ValueError, match=f"{next(iter(change))}.*in training"):
        fitted().predict(FRAME.assign(**change))


def small(*families, **settings):
    model = AutoModel(list(families or ["boosting", "extra_trees"]))
    return METROClassifier(model, **{"cv": 2} | settings)


def test_the_order_of_ids_does_not_flatter_the_held_out_rows():
    def draw(seed):
        rng = np.random.default_rng(seed)
        ids, x = rng.choice(10**6, 600, replace=False), rng.normal(size=600)
        y = rng.random(600) < np.where(ids > 700_000, 0.95, np.where(x > 1, 0.5, 0.02))
        return pd.DataFrame({"x": x, "id": [f"C{v:06d}" for v in ids]}), y

    classifier = small().fit(*draw(0))
    assert classifier.score(*draw(1)) == pytest.approx(
        classifier.held_out_score_, abs=0.08
    )


@pytest.mark.parametrize("n_values", [0, 1])
def test_a_column_may_be_empty_in_a_fold(n_values):
    X, y = FRAME[["amount"]], FRAME["amount"] > 0.5
    X = X.assign(late=np.where(X.index < n_values, 1.0, np.nan))
    assert small().fit(X, y).score(X.assign(late=2.0), y) > 0.95


def test_a_fold_may_lack_the_third_class():
    y = (FRAME["shop"] == "a") + 2 * ((FRAME["shop"] == "b") & (FRAME.index > 150))
    classifier = small(cv=TimeSeriesSplit(2)).fit(FRAME, y)
    assert (classifier.predict(FRAME) == y)[y == 1].all()


def test_dummies_beside_numbers_are_a_table_and_counts_are_text():
    rng = np.random.default_rng(0)
    age, codes = rng.uniform(18, 80, 300), np.eye(220)[rng.integers(220, size=300)]
    counts = rng.poisson(8 / np.arange(1, 301), (300, 300))
    for X, is_text in (
        (np.column_stack([age, codes]), False),
        (codes, True),
        (counts, True),
    ):
        for container in np.asarray, sparse.csr_array:
            assert TableEncoder(container(X), np.ones(300)).is_text == is_text


def test_the_same_instants_in_another_zone_get_the_same_scores():
    when = pd.date_range("2024-01-01", periods=300, freq="7h", tz="America/New_York")
    X = pd.DataFrame({"when": when})
    classifier = small("boosting").fit(X, when.hour > 17)
    moved = pd.DataFrame({"when": when.tz_convert("UTC")})
    assert_allclose(
        classifier.decision_function(moved), classifier.decision_function(X)
    )
    with pytest.raises(ValueError, match=r"'when'.*held dates with a time zone"):
        classifier.predict(pd.DataFrame({"when": when.tz_localize(None)}))
    with pytest.raises(TypeError, match=r"'when'.*as objects"):
        classifier.predict(X.astype(object))


def test_levels_do_not_change_between_numbers_and_strings():
    codes = np.arange(60) % 6
    both = [
        pd.DataFrame({"zip": z}) for z in (pd.Categorical(codes), codes.astype(str))
    ]
    for train, test in both, both[::-1]:
        with pytest.raises(ValueError, match=r"'zip'.*not strings"):
            small("linear").fit(train, codes < 2).predict(test)


def test_a_late_number_among_strings_and_a_lazy_frame_are_named():
    y = np.arange(300) % 2
    with pytest.raises(TypeError, match=r"'shop'.*int and str"):
        small().fit(pd.DataFrame({"shop": ["a"] * 299 + [3]}), y)
    with pytest.raises(TypeError, match="LazyFrame"):
        small().fit(pl.LazyFrame({"x": y}), y)


def test_a_column_that_alternates_survives_the_sampling_of_rows(monkeypatch):
    monkeypatch.setattr(_table, "_ROWS_TO_LEARN_ON", 200)
    monkeypatch.setattr(stack_weights, "_AMPLE_SCORES", 200)
    X = pd.DataFrame({"side": np.arange(300) % 2})
    assert small("linear").fit(X, X["side"]).score(X, X["side"]) == 1


def test_neighbors_learn_from_rows_that_repeat():
    X = np.random.default_rng(0).integers(2, size=(600, 3))
    assert small("neighbors").fit(X, X[:, 0]).score(X, X[:, 0]) == 1


def test_levels_are_one_hot_as_in_scikit_learn():
    rng = np.random.default_rng(0)
    codes = {"many": rng.zipf(1.3, 9000) % 200, "few": rng.integers(3, size=9000)}
    codes["many"][codes["many"] > 40] = 0
    codes["many"][:6] = 300, 300, 301, 302, 302, 302
    X = pd.DataFrame(codes).astype(str)
    new = pd.concat([X, pd.DataFrame({"many": ["?"], "few": ["?"]})])
    peer = OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=5).fit(X)
    encoder = TableEncoder(X, np.ones(9000))
    assert_allclose(encoder.numbers(encoder.cells(new)), peer.transform(new).toarray())


@pytest.mark.parametrize("n_classes", [2, 3])
def test_trees_read_the_mean_targets_of_scikit_learn(n_classes):
    rng = np.random.default_rng(0)
    codes, y = (
        2 * rng.integers((4, 9), size=(200, 2)),
        rng.integers(n_classes, size=200),
    )
    peer, trees = TargetEncoder().fit(codes, y), _trees.Boosting(2)
    trees.levels_ = _trees._with_means(list(map(_trees._common_codes, codes.T)), peer)
    new = rng.integers(-1, 25, size=(200, 2))
    assert_allclose(trees._features(new)[:, 2:], peer.transform(new), rtol=1e-6)


def test_frames_as_the_output_of_transformers_change_nothing():
    with config_context(transform_output="pandas"):
        found = classifier().fit(FRAME, Y).decision_function(FRAME)
    assert_allclose(found, fitted().decision_function(FRAME))


def test_a_saved_stack_holds_no_model_of_scikit_learn():
    families = "auto", "kernel_ridge", "neighbors"
    named = named_in_pickle(small(*families).fit(FRAME, Y))
    assert {package for package, _ in named} <= {"numpy", "scipy", "sklearn_metro"}


def test_levels_of_any_type_survive_skops():
    io = pytest.importorskip("skops.io")
    X = FRAME[["shop"]].assign(is_low=pd.Categorical(~RULES["a number"]))
    model = small("linear", "boosting").fit(X, Y)
    saved = io.dumps(model)
    loaded = io.loads(saved, trusted=io.get_untrusted_types(data=saved))
    assert_allclose(loaded.decision_function(X), model.decision_function(X))


def test_decimals_are_numbers():
    amounts = [None if np.isnan(value) else Decimal(value) for value in FRAME["amount"]]
    found = fitted().decision_function(FRAME.assign(amount=amounts))
    assert_allclose(found, fitted().decision_function(FRAME))
