"""How answers and confidences reach SequentialDeferral, and what it refuses."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_metro import SequentialDeferral, TwoStageDeferral
from sklearn_metro.decoding import predict_through, route
from sklearn_metro.metrics import deferral_scorer
from sklearn_metro.models import AutoModel
from tests.deferral_data import cascade, crowd, run_live, tickets

X, Y, LOG = cascade(300)
ANSWERS, SURE = LOG.values()
NAMES = ["small", "large"]


@pytest.fixture(scope="module")
def system():
    return SequentialDeferral(consultation_cost=[0.02, 0.2], cv=2).fit(X, Y, **LOG)


@pytest.mark.parametrize(
    "confidences",
    [
        [[sure, None] for sure in SURE[:, 0]],
        torch.tensor(SURE),
        np.ma.array(np.nan_to_num(SURE), mask=np.isnan(SURE)),
        pd.DataFrame(SURE, columns=NAMES).astype("Float64")[NAMES[::-1]],
        pl.DataFrame(SURE, NAMES, nan_to_null=True),
    ],
    ids=lambda value: type(value).__name__,
)
def test_names_labels_and_containers(system, confidences):
    letters = np.array(list("ABCD"))
    log = {
        "expert_predictions": pd.DataFrame(letters[ANSWERS.astype(int)], columns=NAMES),
        "expert_confidences": confidences,
    }
    named = SequentialDeferral(consultation_cost={"large": 0.2, "small": 0.02}, cv=2)
    named.fit(X, letters[Y], **log)
    assert named.actions_.tolist() == ["model", *NAMES]
    assert_array_equal(named.predict(X, **log), letters[system.predict(X, **LOG)])
    assert (named.route(X, available={"large": True, "small": False}) == 2).all()


def test_columns_hold_the_answers_so_far():
    X, y, answers = crowd(300)
    settings = {"consultation_cost": 0.02, "cv": 2}
    passed = SequentialDeferral(**settings).fit(X, y, expert_predictions=answers)
    system = SequentialDeferral(experts=[3, 4, 5, 6], **settings)
    system.fit(np.hstack([X, answers]), y)
    first = np.where(passed.route(X)[:, None] == np.arange(1, 5), answers, np.nan)
    expected = passed.route(X, expert_predictions=first)
    assert expected.any()
    assert_array_equal(system.route(X), passed.route(X))
    assert_array_equal(system.route(np.hstack([X, first])), expected)
    assert_array_equal(system.route(X, expert_predictions=first), expected)
    assert system.score(np.hstack([X, answers]), y) == passed.score(
        X, y, expert_predictions=answers
    )


def test_a_raw_frame_in_a_stock_search():
    frame, y = tickets()
    system = SequentialDeferral(AutoModel(["linear"]), experts=["anna", "luc"], cv=2)
    grid = {"max_consultations": [1, 2]}
    search = GridSearchCV(system, grid, scoring="accuracy", cv=2).fit(frame, y)
    assert search.best_score_ > 0.93


@pytest.mark.parametrize("scoring", [None, deferral_scorer()])
def test_answers_and_confidences_are_routed_through_a_search(system, scoring):
    pipeline = make_pipeline(StandardScaler(), clone(system))
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, {}, scoring=scoring, cv=2, error_score="raise")
        assert search.fit(X, Y, **LOG).score(X, Y, **LOG) == system.score(X, Y, **LOG)
    assert search.best_score_ > 0.75
    first = {key: values * [1, np.nan] for key, values in LOG.items()}
    assert set(predict_through(search, X, "route", **first)) == {0, 2}


def test_the_scorer_counts_rows_on_which_nobody_is_asked():
    X, y, answers = crowd(300)
    log = {"expert_predictions": answers}
    system = SequentialDeferral(consultation_cost=0.1, cv=2).fit(X, y, **log)
    _, asked = run_live(system, X, log)
    with config_context(enable_metadata_routing=True):
        coverage, accuracy = (
            deferral_scorer(name)(system, X, y, **log)
            for name in ("coverage", "accuracy")
        )
    assert 0 < coverage == pytest.approx(1 - asked.any(axis=1).mean())
    assert accuracy == pytest.approx(np.mean(system.predict(X, **log) == y))


@pytest.mark.parametrize("Estimator", [SequentialDeferral, TwoStageDeferral])
def test_a_new_reviewer_starts_from_the_rate_of_the_others(Estimator):
    X, y, answers = crowd(1000, accuracies=(0.95, 0.7, 0.5))
    answers[:, 2] = np.nan
    with pytest.warns(UserWarning, match=r"\['expert 3'\].*others are on average"):
        system = Estimator(cv=2).fit(X, y, expert_predictions=answers)
    assert np.mean(system.route(X) == 1) > 0.9
    assert np.mean(system.route(X, available=[False, True, True]) == 3) > 0.8


def test_without_experts_it_warns_and_never_asks():
    X, y, _ = crowd(300)
    with pytest.warns(UserWarning, match="never defer"):
        system = SequentialDeferral(LogisticRegression(), budget=1).fit(X, y)
    assert not system.route(X).any()
    assert np.mean(system.predict(X) == LogisticRegression().fit(X, y).predict(X)) > 0.9


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"expert_confidences": SURE[:100]}, "300 rows and 2 experts"),
        ({"expert_confidences": SURE[:, 0]}, "one number for each answer"),
        ({"expert_confidences": np.full((300, 2), "high")}, "numbers"),
        ({"expert_confidences": sparse.csr_array(SURE)}, "sparse"),
        ({"expert_predictions": ANSWERS * np.nan}, "No training row has an answer"),
        ({"y": np.arange(300) % 101, "expert_predictions": ANSWERS}, "at most 100"),
    ],
)
@pytest.mark.filterwarnings("ignore:One class has", "ignore:The number of unique")
def test_bad_fits_name_their_cause(change, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        SequentialDeferral(cv=2).fit(**{"X": X, "y": Y} | LOG | change)


def test_bad_questions_name_their_cause(system):
    plain = SequentialDeferral(cv=2).fit(X, Y, expert_predictions=ANSWERS)
    for call, cause in [
        (lambda: system.predict(X), "expert_predictions, but none arrived"),
        (
            lambda: system.predict(X, expert_predictions=ANSWERS),
            "confidences, but none",
        ),
        (lambda: system.route(X, expert_predictions=ANSWERS), "confidences, but none"),
        (lambda: plain.predict(X, **LOG), "fit saw none"),
        (lambda: plain.route(X, expert_predictions=ANSWERS - 1), "NaN or None"),
        (
            lambda: route(system, X, capacity=3),
            "SequentialDeferral.route takes no capacity",
        ),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            call()


def test_a_frozen_models_answers_must_come_with_its_confidences():
    X, y, _ = crowd(300)
    expert = LogisticRegression().fit(X, y)
    system = SequentialDeferral(experts=[FrozenEstimator(expert)], cv=2).fit(X, y)
    said = {"expert_predictions": expert.predict(X)}
    with pytest.raises(ValueError, match="largest probability"):
        system.predict(X, **said)
    sure = expert.predict_proba(X).max(axis=1)
    assert_array_equal(
        system.predict(X, **said, expert_confidences=sure), system.predict(X)
    )


@pytest.mark.parametrize(
    ("rows", "changed"), [(slice(1), -SURE), (slice(None), 1000 * SURE)]
)
def test_confidences_on_another_scale_are_warned_of(system, rows, changed):
    log = {"expert_predictions": ANSWERS[rows], "expert_confidences": changed[rows]}
    with pytest.warns(UserWarning, match="on the scale that fit saw"):
        system.predict(X[rows], **log)


def test_labels_that_match_no_name_are_warned_of():
    fees = pd.Series({"large": 0.2, "small": 0.02})
    with pytest.warns(UserWarning, match="consultation_cost.*read by position"):
        SequentialDeferral(consultation_cost=fees, cv=2).fit(X, Y, **LOG)


def test_a_small_budget_that_buys_nothing_is_warned_of():
    with pytest.warns(UserWarning, match="only 0.00 are made"):
        SequentialDeferral(budget=0.04, cv=2).fit(X, Y, **LOG)


def test_experts_may_be_named_by_numbers():
    system = SequentialDeferral(consultation_cost={8: 9, 7: 0.02}, cv=2)
    system.fit(X, Y, expert_predictions=pd.DataFrame(ANSWERS, columns=[7, 8]))
    nullable = pd.DataFrame({8: [True] * 2, 7: [True, False]}, dtype="boolean")
    for available in nullable, {7: [True, False], 8: True}:
        assert system.route(X[:2], available=available).tolist() == [1, 0]
