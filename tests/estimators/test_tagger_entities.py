"""SequenceTagger on entities: valid chains, tuned decisions, and marginals."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from seqeval.metrics import f1_score
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit

from sklearn_metro import SequenceTagger
from sklearn_metro._inputs.token_features import vectorize
from sklearn_metro.metrics import entity_f1_scorer
from sklearn_metro.models import LinearModel, MLPModel
from tests.production.fake_device import DEVICE, fake_device
from tests.release.saving import FOLDER, load
from tests.tagging_data import every_chain, is_valid, named_entities, tagging

every_scheme = pytest.mark.parametrize("scheme", ["BIO", "BIOES"])
MLP = MLPModel(8, batch_size=32, learning_rate=0.03, n_iter_no_change=3)
WORD = {"word": "a"}


def scrambled(scheme, scale=1.0):
    """Return a tagger with random weights, which favour no valid chain, and rows for it."""
    rng = np.random.default_rng(0)
    y = named_entities(20, scheme=scheme or "BIO")[1] if scheme else tagging(20)[1]
    tagger = SequenceTagger().fit([rng.normal(size=(len(tags), 3)) for tags in y], y)
    for array in tagger.estimator_.coef_, tagger.transitions_:
        array[:] = scale * rng.normal(size=array.shape)
    return tagger, [rng.normal(size=(n, 3)) for n in (3, 1, 2, 2, 3, 1)]


def valid_chains(tagger, rows, scheme):
    """Return the score of each valid chain of tags' indices."""
    chains = every_chain(tagger.estimator_.decision_function(rows), tagger.transitions_)
    return {
        chain: score
        for chain, score in chains.items()
        if scheme is None or is_valid(tagger.classes_[list(chain)], scheme)
    }


def marginals_of(chains, tagger):
    odds = np.exp(np.array(list(chains.values())) - max(chains.values()))
    hot = np.eye(len(tagger.classes_))[np.array(list(chains))]
    return np.average(hot, axis=0, weights=odds)


@every_scheme
@pytest.mark.parametrize("bonus", [0.0, 3.0, -3.0])
def test_the_prediction_is_the_best_valid_chain_with_a_bonus_for_each_entity(
    scheme, bonus
):
    tagger, X = scrambled(scheme)
    assert (tagger.scheme_, tagger.entity_bonus_) == (scheme, 0)
    tagger.entity_bonus_ = bonus
    for rows, predicted in zip(X, tagger.predict(X), strict=True):
        scores = {
            tuple(tags): score + bonus * sum(tag[0] in "BS" for tag in tags)
            for chain, score in valid_chains(tagger, rows, scheme).items()
            for tags in [tagger.classes_[list(chain)]]
        }
        assert tuple(predicted) == max(scores, key=scores.get)


@every_scheme
def test_chains_stay_valid_under_huge_scores(scheme):
    tagger, _ = scrambled(scheme)
    tagger.estimator_.coef_ *= 1e40
    X = list(np.random.default_rng(1).normal(size=(30, 40, 3)))
    assert all(is_valid(tags, scheme) for tags in tagger.predict(X))


@pytest.mark.parametrize("scheme", ["BIO", "BIOES", None])
@pytest.mark.parametrize("scale", [1, 30])
def test_marginals_are_those_of_all_valid_chains(scheme, scale):
    tagger, X = scrambled(scheme, scale)
    tagger.entity_bonus_ = 2.0
    with torch.inference_mode():
        *found, empty = tagger.predict_marginals([*X, []])
    assert (
        empty.shape
        == tagger.predict_marginals([[]])[0].shape
        == (0, len(tagger.classes_))
    )
    for rows, shares in zip(X, found, strict=True):
        chains = valid_chains(tagger, rows, scheme)
        assert_allclose(shares, marginals_of(chains, tagger), atol=1e-5)


def test_only_a_fitted_crf_has_marginals():
    X, y = tagging(10)
    with pytest.raises(NotFittedError):
        SequenceTagger().predict_marginals(X)
    tagger = SequenceTagger(loss="hinge")
    assert not hasattr(tagger, "predict_marginals")
    assert not hasattr(tagger.fit(X, y).set_params(loss="crf"), "predict_marginals")


@pytest.mark.parametrize(
    ("scheme", "params"),
    [
        ("BIOES", {}),
        pytest.param(
            "BIO", {"estimator": MLP, "cv": TimeSeriesSplit(2)}, marks=pytest.mark.slow
        ),
    ],
)
def test_tuning_finds_entities_that_are_less_likely_than_not(scheme, params):
    # F1 is about 0.33 without the hidden entities, and 0.69 with them.
    train, (X, y) = (
        named_entities(300, scheme=scheme, hidden=0.9, seed=seed) for seed in (0, 1)
    )
    tagger = SequenceTagger(**{"metric": "entity_f1", "cv": 0.3} | params).fit(*train)
    assert tagger.score(X, y) == pytest.approx(f1_score(y, tagger.predict(X).tolist()))
    assert tagger.score(X, y) > 0.55
    assert tagger.entity_bonus_ > 0
    tagger.entity_bonus_ = 0.0
    assert tagger.score(X, y) < 0.5


def test_the_held_out_score_is_of_a_model_that_has_not_seen_those_sequences():
    X, y = named_entities(40, hidden=0.5)
    for i, tokens in enumerate(X):
        for t, token in enumerate(tokens):
            token["id"] = f"{i}-{t}"
    weight = 1 + np.arange(40) % 3
    model = LinearModel(alpha=1e-3)
    tagger = SequenceTagger(model, metric="entity_f1", cv=[(range(25), range(25, 40))])
    tagger.fit(X, y, weight)
    fold = SequenceTagger(model).fit(X[:25], y[:25], weight[:25])
    fold.entity_bonus_ = tagger.entity_bonus_
    expected = entity_f1_scorer()(fold, X[25:], y[25:], sample_weight=weight[25:])
    assert tagger.held_out_score_ == pytest.approx(expected)
    assert expected < tagger.score(X, y)
    assert_array_equal(
        tagger.transitions_, SequenceTagger(model).fit(X, y, weight).transitions_
    )


def test_a_search_by_the_scorer_agrees_with_score_and_can_be_saved():
    X, y = named_entities(30, hidden=0.3)
    tagger, grid = (
        SequenceTagger(metric="entity_f1", cv=0.3),
        {"estimator__alpha": [0.01]},
    )
    by_scorer, by_score = (
        GridSearchCV(tagger, grid, scoring=scoring, cv=2, error_score="raise").fit(X, y)
        for scoring in (entity_f1_scorer(), None)
    )
    assert by_scorer.best_score_ == by_score.best_score_ > 0.5
    assert pickle.loads(pickle.dumps(by_scorer)).score(X, y) == by_score.score(X, y)


def test_held_out_sequences_without_entities_tune_nothing():
    X, y = named_entities(10)
    tagger = SequenceTagger(metric="entity_f1", cv=[(range(10), [10])])
    with pytest.warns(UserWarning, match="not tuned.*cv=5"):
        tagger.fit([*X, [WORD]], [*y, ["O"]])
    assert tagger.entity_bonus_ == 0


@pytest.mark.parametrize(
    ("tags", "cause"),
    [
        (["NOUN", "B-PER"], r"BIO or the BIOES.*\['NOUN'\]"),
        ([0, 1], "with strings"),
        (["O", "U-PER"], "U-PER"),
        (["O", "I-PER"], r"not valid in BIO\. The first is \['I-PER'\], in sequence 1"),
        (["B-PER", "S-PER"], r"not valid in BIOES.*\['B-PER'\]"),
        (["B-PER", "E-PER"], "no valid chain"),
    ],
)
def test_tags_of_no_scheme_are_refused_for_entities_and_free_otherwise(tags, cause):
    X, y = [[], [WORD, {"word": "b"}]], [[], tags]
    with pytest.raises(ValueError, match=cause):
        SequenceTagger(metric="entity_f1").fit(X, y)
    tagger = SequenceTagger().fit(X, y)
    assert tagger.scheme_ is None
    assert tagger.predict(X).tolist() == y


def test_a_few_slips_in_training_are_not_repeated():
    X, y = named_entities(30)
    X, y = [*X, [WORD]], [*y, ["I-PER"]]
    with pytest.warns(UserWarning, match=r"1 of the \d+ entities.*in sequence 30"):
        tagger = SequenceTagger(metric="entity_f1", cv=0.3).fit(X, y)
    assert is_valid(tagger.predict(X)[-1], "BIO")
    assert tagger.alpha_ == pytest.approx(0.3 / sum(map(len, y)))


@pytest.mark.parametrize("rare", ["B", "I", "E"])
def test_a_rare_tag_that_only_looks_like_part_of_a_scheme_is_predicted(rare):
    y = [["S"] * 30 + [rare] + ["S"] * 10]
    X = [[{"word": tag} for tag in y[0]]]
    tagger = SequenceTagger().fit(X, y)
    assert tagger.scheme_ is None
    assert tagger.predict(X).tolist() == y


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_a_tagger_of_format_1_has_marginals(model):
    saved = load(FOLDER / "format_1" / f"SequenceTagger-{model}.pkl")
    tagger, tokens = saved["estimator"], saved["data"]["X"][0][:3]
    rows = vectorize([tokens], tagger.vocabulary_, grow=False)
    chains = valid_chains(tagger, rows, None)
    assert_allclose(
        tagger.predict_marginals([tokens])[0], marginals_of(chains, tagger), atol=1e-5
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model", [LinearModel(max_iter=3), clone(MLP).set_params(max_epochs=3)]
)
def test_a_device_tunes_and_gives_marginals_as_the_cpu_does(model):
    X, y = named_entities(30, scheme="BIOES")
    on_cpu = SequenceTagger(model, metric="entity_f1", cv=0.3).fit(X, y)
    with fake_device():
        tagger = clone(on_cpu).set_params(device=DEVICE).fit(X, y)
        shares = tagger.predict_marginals(X)
    assert tagger.entity_bonus_ == on_cpu.entity_bonus_
    assert_allclose(
        np.vstack(shares), np.vstack(on_cpu.predict_marginals(X)), atol=0.01
    )
