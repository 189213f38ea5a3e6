"""How experts reach TwoStageDeferral, and what it refuses."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_validate
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_metro import TwoStageDeferral
from sklearn_metro.decoding import route
from sklearn_metro.losses import CompSumLoss, GeneralizedCrossEntropy
from sklearn_metro.metrics import deferral_scorer
from tests.deferral_data import noisy, specialists, tickets

X, Y, ANSWERS = specialists(missing=0.2)
WIDE = np.column_stack([ANSWERS[:, 0], X, ANSWERS[:, 1]])
SMALL = {"cv": 2, "consultation_cost": 0.05}


@pytest.fixture(scope="module")
def system():
    return TwoStageDeferral(**SMALL).fit(X, Y, expert_predictions=ANSWERS)


@pytest.mark.parametrize(
    ("table", "experts"),
    [
        (WIDE, [0, -1]),
        (WIDE.tolist(), np.array([0, 4])),
        (torch.tensor(WIDE), (0, 4)),
        (sparse.coo_array(WIDE), [0, 4]),
        (pd.DataFrame(WIDE, columns=list("abcde")).convert_dtypes(), ["a", 4]),
        (pl.DataFrame(WIDE, list("abcde"), nan_to_null=True), ["a", "e"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_columns_equal_passed_answers(system, table, experts):
    other = TwoStageDeferral(experts=experts, **SMALL).fit(table, Y)
    assert (other.n_features_in_, other.estimators_[0].n_features_in_) == (5, 3)
    assert_array_equal(
        other.predict(table), system.predict(X, expert_predictions=ANSWERS)
    )


@pytest.mark.parametrize(
    ("labels", "missing", "container"),
    [
        (["no", "yes"], None, list),
        (["no", "yes"], np.nan, list),
        (["no", "yes"], pd.NA, pd.DataFrame),
        (["no", "yes"], None, lambda rows: pd.DataFrame(rows, dtype="category")),
        (["no", "yes"], None, lambda rows: pl.DataFrame(rows, orient="row")),
        ([False, True], None, lambda rows: pd.DataFrame(rows, dtype="boolean")),
        ([-1, 1], pd.NA, lambda rows: pd.DataFrame(rows, dtype="Int8")),
    ],
)
def test_labels_and_gaps_of_every_kind(system, labels, missing, container):
    answers = container(
        [[missing if np.isnan(a) else labels[int(a)] for a in row] for row in ANSWERS]
    )
    y = np.array(labels)[Y]
    other = TwoStageDeferral(**SMALL).fit(X, y, expert_predictions=answers)
    predicted = other.predict(X, expert_predictions=answers)
    assert predicted.dtype == y.dtype
    assert_array_equal(
        predicted == labels[1], system.predict(X, expert_predictions=ANSWERS)
    )


def test_route_never_looks_at_an_answer(system):
    frame = pd.DataFrame(WIDE, columns=list("abcde"))
    named = TwoStageDeferral(experts=["a", "e"], **SMALL).fit(frame, Y)
    indexed = TwoStageDeferral(experts=[0, 4], **SMALL).fit(WIDE, Y)
    for actions in (
        named.route(frame.assign(a="?", e=None)),
        named.route(frame[["b", "c", "d"]]),
        indexed.route(X),
    ):
        assert_array_equal(actions, system.route(X))
    for call, columns in ((named.predict, "bcd"), (named.route, "cbd")):
        with pytest.raises(ValueError, match="feature names should match"):
            call(frame[list(columns)])


def encoded_logistic():
    columns = make_column_transformer(
        (OneHotEncoder(), ["language"]), ("passthrough", ["signal"])
    )
    return make_pipeline(columns, LogisticRegression())


@pytest.mark.parametrize(
    "model", [encoded_logistic(), HistGradientBoostingClassifier(max_iter=5)]
)
def test_the_linear_router_reads_a_frame_with_strings(model):
    frame, y = tickets()
    system = TwoStageDeferral(model, experts=["anna", "luc"], cv=2).fit(frame, y)
    assert system.actions_.tolist() == ["model", "anna", "luc"]
    assert system.score(frame, y) > 0.97


def test_raw_text():
    texts = [
        f"{'good' if x > 0 else 'bad'} {'north' if z > 0 else 'south'}" for x, z, _ in X
    ]
    model = make_pipeline(CountVectorizer(), MultinomialNB())
    system = TwoStageDeferral(model, **SMALL).fit(texts, Y, expert_predictions=ANSWERS)
    assert system.route(["good north", "good south"]).tolist() == [1, 2]
    system.set_params(router=HistGradientBoostingClassifier(), router_input="all")
    with pytest.raises(ValueError, match="needs dense input"):
        system.fit(texts, Y, expert_predictions=ANSWERS)


def test_stock_tools_work_on_columns_with_routing_off():
    frame, y = tickets()
    system = TwoStageDeferral(encoded_logistic(), experts=["anna", "luc"], cv=2)
    scoring = {"stock": "accuracy", "ours": deferral_scorer("accuracy")}
    grid = {"router__alpha": [1e-3]}
    search = GridSearchCV(system, grid, scoring=scoring, refit="ours", cv=2).fit(
        frame, y
    )
    assert search.cv_results_["mean_test_stock"] == search.best_score_ > 0.95
    assert search.best_estimator_.routers_["confidence"][0].alpha == 1e-3
    assert (search.predict(frame) == y).mean() > 0.95
    assert (cross_val_predict(system, frame, y, cv=2) == y).mean() > 0.95


def piped():
    pipeline = make_pipeline(StandardScaler(), TwoStageDeferral(cv=2))
    return pipeline, {"twostagedeferral__loss": ["logistic"]}


@pytest.mark.parametrize("scoring", [None, deferral_scorer()])
def test_a_perfect_free_expert_scores_one_under_routing(scoring):
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(*piped(), scoring=scoring, cv=2, error_score="raise")
        search.fit(X, Y, expert_predictions=Y)
        assert search.best_score_ == search.score(X, Y, expert_predictions=Y) == 1
        assert_array_equal(search.best_estimator_.predict(X, expert_predictions=Y), Y)


@pytest.mark.parametrize("scoring", [None, "accuracy", deferral_scorer()])
def test_answers_that_do_not_arrive_name_both_cures(scoring):
    search = GridSearchCV(*piped(), scoring=scoring, cv=2, error_score="raise")
    with pytest.raises(
        ValueError, match=r"enable_metadata_routing.*experts=\[\.\.\.\]"
    ):
        search.fit(X, Y, twostagedeferral__expert_predictions=Y)


def test_scorers_with_weights_and_abstentions():
    X, Y, ANSWERS = specialists(1000, missing=0.2)
    weight, (train, test) = 1.0 + np.arange(1000) % 3, np.split(np.arange(1000), 2)
    system = TwoStageDeferral(abstain_cost=0.3, consultation_cost=0.05)
    scoring = {m: deferral_scorer(m) for m in ("score", "accuracy", "coverage")}
    params = {"sample_weight": weight, "expert_predictions": ANSWERS}
    with config_context(enable_metadata_routing=True):
        result = cross_validate(
            system,
            X,
            Y,
            cv=[(train, test)],
            params=params,
            return_estimator=True,
            scoring=pickle.loads(pickle.dumps(scoring)),
        )
    (system,), weight, answers = result["estimator"], weight[test], ANSWERS[test]
    actions = system.route(X[test], available=~np.isnan(answers))
    wrong = (system.predict(X[test], expert_predictions=answers) != Y[test]) & (
        actions < 3
    )
    costs = wrong + np.array([0, 0.05, 0.05, 0.3])[actions]
    assert set(actions) == {0, 1, 2, 3}
    for name, value in {
        "score": 1 - weight @ costs / weight.sum(),
        "accuracy": 1 - weight @ wrong / weight[actions < 3].sum(),
        "coverage": weight[actions == 0].sum() / weight.sum(),
    }.items():
        assert result[f"test_{name}"] == pytest.approx(value)


def test_route_reaches_through_nested_wrappers():
    inner = make_pipeline("passthrough", TwoStageDeferral(abstain_cost=0.2, cv=2))
    search = GridSearchCV(make_pipeline(StandardScaler(), inner), {}, cv=2).fit(
        9 * X, Y
    )
    assert_array_equal(
        route(FrozenEstimator(search), 9 * X), search.predict(9 * X) == -1
    )
    with pytest.raises(TypeError, match="not a TwoStageDeferral"):
        route(LogisticRegression().fit(X, Y), X)


def test_route_passes_its_options_on(system):
    actions = route(make_pipeline(system), X, capacity=5, available=[False, True])
    assert np.bincount(actions).tolist() == [295, 0, 5]


class Oracle(BaseEstimator):
    """Looks the answer up, declines where X[:, 2] exceeds a limit, and counts rows."""

    def __init__(self, limit=np.inf):
        self.limit = limit

    def fit(self, X, y):
        self.table_, self.asked_ = dict(zip(X[:, 0], y, strict=True)), []
        return self

    def predict(self, X):
        self.asked_.append(len(X))
        return np.where(X[:, 2] > self.limit, np.nan, [self.table_[x] for x in X[:, 0]])


def test_a_model_expert_sees_only_its_rows_and_may_decline():
    cheap, dear = Oracle(limit=0).fit(X, Y), Oracle().fit(X, Y)
    experts = [FrozenEstimator(cheap), FrozenEstimator(dear), 3]
    wide = np.column_stack([X, 1 - Y])
    system = TwoStageDeferral(experts=experts, consultation_cost=[0.05, 0.1, 0], cv=2)
    system = clone(system).fit(wide, Y)
    cheap.asked_, dear.asked_ = [], []
    first = system.route(wide)
    final = system.route(
        wide, available=np.column_stack([X[:, 2] <= 0, Y >= 0, Y >= 0])
    )
    assert not cheap.asked_ + dear.asked_
    predicted = system.predict(wide)
    assert sum(cheap.asked_) == (first == 1).sum() > (final == 1).sum() > 0
    assert sum(dear.asked_) == (final == 2).sum() > 0
    assert_array_equal(predicted[final > 0], Y[final > 0])


@pytest.mark.parametrize(
    ("labels", "label", "mark"),
    [
        (["a", "b"], None, "abstain"),
        (["a", "b"], -1, -1),
        (np.array([0, 1], dtype="u1"), None, -1),
        ([0, 1], "unsure", "unsure"),
    ],
)
def test_the_mark_of_an_abstention(labels, label, mark):
    system = TwoStageDeferral(abstain_cost=0.2, abstain_label=label, cv=2)
    predicted = system.fit(X, np.array(labels)[Y]).predict(X)
    assert set(predicted.tolist()) == {*np.array(labels).tolist(), mark}


def test_without_experts_it_warns_and_never_defers():
    with pytest.warns(UserWarning, match="never defer"):
        system = TwoStageDeferral(LogisticRegression(), budget=0.5).fit(X, Y)
    assert_array_equal(system.predict(X), LogisticRegression().fit(X, Y).predict(X))
    assert not system.assign(X, 5).any()
    with pytest.raises(ValueError, match="fitted without it"):
        system.predict(X, expert_predictions=ANSWERS)


@pytest.mark.parametrize(
    ("params", "answers", "cause"),
    [
        ({}, np.nan_to_num(ANSWERS, nan=-1), r"answers \[-1.0\].*NaN or None"),
        ({}, Y.astype(str), "in the labels of y"),
        ({}, ANSWERS * np.nan, r"an answer from \['expert 1', 'expert 2'\]"),
        ({}, ANSWERS[:116], "116 entries for 300 rows"),
        ({}, ANSWERS[..., None], "a column for each expert"),
        ({}, sparse.csr_array(ANSWERS), "looks like the class 0"),
        ({"experts": [0]}, ANSWERS, "Both experts and"),
        ({"experts": [LogisticRegression().fit(X, Y)]}, None, "FrozenEstimator"),
        ({"experts": [FrozenEstimator(LogisticRegression())]}, None, "not fitted"),
        (
            {"experts": [FrozenEstimator(LogisticRegression().fit(X, Y + 1))]},
            None,
            r"answers \[2\]",
        ),
        ({"experts": ["anna"]}, None, "no column names"),
        ({"experts": [3]}, None, "not one of the 3 columns"),
        ({"experts": [2, -1]}, None, "twice"),
        ({"experts": [0, 1, 2]}, None, "no features"),
        ({"experts": ANSWERS}, None, "as expert_predictions"),
        ({"consultation_cost": [0.1] * 3}, ANSWERS, "there are 2 experts"),
        ({"consultation_cost": [0.1, -1]}, ANSWERS, "not negative"),
        ({"error_cost": 1 - np.eye(3)}, ANSWERS, "each of the classes"),
        ({"error_cost": np.eye(2)}, ANSWERS, "costs, not gains"),
        ({"error_cost": pd.DataFrame(1 - np.eye(2), [1, 0], [1, 0])}, ANSWERS, "order"),
        ({"abstain_cost": 0.1, "abstain_label": 1}, None, "which is a class"),
        ({"router": KNeighborsClassifier()}, ANSWERS, "takes no sample_weight"),
        ({"router": FrozenEstimator(LogisticRegression())}, ANSWERS, "already fitted"),
        ({"router": LogisticRegression(), "loss": "gce"}, ANSWERS, "loss of its own"),
        (
            {"router": LogisticRegression(), "setting": "score_based"},
            ANSWERS,
            "leave setting",
        ),
        ({"router": "linear"}, ANSWERS, "router must be"),
    ],
)
def test_bad_fits_name_their_cause(params, answers, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        TwoStageDeferral(cv=2, **params).fit(X, Y, expert_predictions=answers)


def test_bad_questions_name_their_cause(system):
    answers = pd.DataFrame(ANSWERS, columns=["anna", "luc"])
    named = TwoStageDeferral(**SMALL).fit(X, Y, expert_predictions=answers)
    for call, cause in [
        (
            lambda: named.predict(X, expert_predictions=answers[["luc", "anna"]]),
            "same order",
        ),
        (lambda: system.predict(X, expert_predictions=Y), "same experts"),
        (lambda: system.score(X, Y + 1, expert_predictions=ANSWERS), r"labels \[2\]"),
        (lambda: system.route(X, available=ANSWERS), "booleans"),
        (lambda: system.assign(X, 0.1), "use budget"),
        (lambda: system.assign(X, [1, 2, 3]), "2 experts"),
        (lambda: deferral_scorer("loss"), "'score', 'accuracy', 'coverage'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_a_class_with_one_row():
    y = np.where(np.arange(len(Y)) == 0, 2, Y)
    for estimator in (None, LogisticRegression()):
        system = TwoStageDeferral(estimator, **SMALL).fit(
            X, y, expert_predictions=ANSWERS
        )
        assert system.classes_.tolist() == [0, 1, 2]
        assert system.score(X, y, expert_predictions=ANSWERS) > 0.8


def test_labelled_fees_capacities_and_duties_go_by_name():
    answers = pd.DataFrame(ANSWERS, columns=["anna", "luc"])
    fees = pd.Series({"luc": 1.0, "anna": 0.0})
    system = TwoStageDeferral(cv=2, consultation_cost=fees)
    assert set(system.fit(X, Y, expert_predictions=answers).route(X)) == {0, 1}
    system = TwoStageDeferral(**SMALL).fit(X, Y, expert_predictions=answers)
    duty, expected = (
        {"luc": False, "anna": True},
        system.route(X, available=[True, False]),
    )
    for available in (
        pd.Series(duty),
        pd.DataFrame([duty] * len(X)),
        pl.DataFrame([duty] * len(X)),
        pd.Series([True, False]),
    ):
        assert_array_equal(system.route(X, available=available), expected)
    actions = system.assign(X, pd.Series({"luc": 3, "anna": 7}))
    assert np.bincount(actions)[1:].tolist() == [7, 3]
    with pytest.raises(ValueError, match="capacity has the labels"):
        system.assign(X, pd.Series({"luc": 3, "ana": 7}))


@pytest.mark.parametrize("columns", [[101, 205], [0, 1], [1, 0]])
def test_reordered_answers_with_integer_names_are_refused(columns):
    answers = pd.DataFrame(ANSWERS, columns=columns)
    system = TwoStageDeferral(**SMALL).fit(X, Y, expert_predictions=answers)
    assert_array_equal(
        system.predict(X, expert_predictions=answers),
        system.predict(X, expert_predictions=ANSWERS),
    )
    with pytest.raises(ValueError, match="same order"):
        system.predict(X, expert_predictions=answers[columns[::-1]])


def test_mixed_column_names_get_a_cure():
    frame = pd.DataFrame(X).assign(anna=ANSWERS[:, 0])
    with pytest.raises(ValueError, match=r"X\.columns\.astype\(str\)"):
        TwoStageDeferral(experts=["anna"]).fit(frame, Y)


def test_indices_in_the_estimator_skip_the_experts():
    first = make_column_transformer((StandardScaler(), [0]))
    model = make_pipeline(first, LogisticRegression())
    system = TwoStageDeferral(model, experts=[0, 4], **SMALL).fit(WIDE, Y)
    scaler = system.estimators_[0][0].transformers_[0][1]
    assert scaler.mean_[0] == pytest.approx(WIDE[:, 1].mean())


def test_dicts_are_matched_to_the_experts_by_name():
    def system(fees):
        return TwoStageDeferral(consultation_cost=fees).fit(
            X, Y, expert_predictions=ANSWERS
        )

    named, listed = system({"expert 2": 0.3, "expert 1": 0.0}), system([0.0, 0.3])
    assert_array_equal(
        named.assign(X, {"expert 2": 1, "expert 1": 9}), listed.assign(X, [9, 1])
    )
    assert 1 not in named.route(X, available={"expert 2": True, "expert 1": False})
    with pytest.raises(ValueError, match="but the experts are"):
        system({"anna": 0.1})


def test_boolean_classes_need_a_chosen_mark_for_abstentions():
    with pytest.raises(ValueError, match="would read as True"):
        TwoStageDeferral(abstain_cost=0.1).fit(X, Y == 1)


def test_an_instance_sets_the_exponent_of_gce():
    def gains(loss):
        system = TwoStageDeferral(loss=loss).fit(X, Y, expert_predictions=ANSWERS)
        return system._open_gains(X, None)

    mild = gains(GeneralizedCrossEntropy(q=0.3))
    assert_array_equal(mild, gains(CompSumLoss("gce", q=0.3)))
    assert not np.allclose(mild, gains("gce"))


def regional_log(n_samples, border):
    """Return rows, an expert who is good on one side of a border, and that side."""
    X, y, _ = noisy(n_samples)
    at_home = X @ border > 0
    is_right = np.random.default_rng(1).random(n_samples) < np.where(
        at_home, 0.97, 0.55
    )
    return X, y, np.where(is_right, y, 1 - y)[:, None].astype(float), at_home


@pytest.mark.filterwarnings("ignore:This system sends")
@pytest.mark.parametrize("border", [[0, 1, 0], [0, 1, 1]])
def test_an_expert_is_not_trusted_where_never_asked(border):
    X, y, answers, at_home = regional_log(8000, border)
    logged = np.where(at_home[:, None], answers, np.nan)
    system = TwoStageDeferral(consultation_cost=0.05)
    system.fit(X[:2000], y[:2000], expert_predictions=logged[:2000])
    reached = system.score(X[2000:], y[2000:], expert_predictions=answers[2000:])
    assert reached == pytest.approx(1 - system.report_["cost"][-1], abs=0.025)


def test_a_router_that_cannot_keep_to_the_logged_region_warns():
    X, y, answers, at_home = regional_log(2000, [0, 1, 0])
    logged = np.where(at_home[:, None], answers, np.nan)
    with pytest.warns(UserWarning, match="never logged on such rows"):
        TwoStageDeferral().fit(X, y, expert_predictions=logged)


def test_random_gaps_are_no_region():
    X, y, answers, _ = regional_log(2000, [0, 1, 0])
    answers[np.random.default_rng(2).random(2000) < 0.7] = np.nan
    system = TwoStageDeferral().fit(X, y, expert_predictions=answers)
    assert system.report_["cost"][-1] < 0.2


def test_a_masked_answer_is_missing():
    X, y, answers = specialists(missing=0.3)
    masked = np.ma.array(np.nan_to_num(answers), mask=np.isnan(answers))
    costs = [
        TwoStageDeferral().fit(X, y, expert_predictions=each).report_["cost"]
        for each in (answers, masked)
    ]
    np.testing.assert_allclose(*costs)
