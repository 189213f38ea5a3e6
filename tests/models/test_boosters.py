"""One contract for the classifiers of other libraries, in each estimator that takes one."""

import os
from functools import cache

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from joblib import parallel_config
from lightgbm import LGBMClassifier, early_stopping
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from scipy.stats import spearmanr
from sklearn import config_context
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier

from sklearn_metro import (
    ExampleFClassifier,
    MacroAtKClassifier,
    METROClassifier,
    MMOClassifier,
    TwoStageDeferral,
)
from sklearn_metro.metrics import metric_score
from sklearn_metro.models._wrapped._clones import unfitted_copy
from tests.data import matching_folds
from tests.grids import diagonal

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*resamples its rows",
    "ignore:Cannot compute class probabilities",
)


def lightgbm(**more):
    params = {"n_estimators": 12, "learning_rate": 0.3, "num_leaves": 6, "n_jobs": 1}
    return LGBMClassifier(**params | {"verbose": -1, "min_child_samples": 5} | more)


def xgboost(**more):
    return XGBClassifier(**{"n_estimators": 10, "max_depth": 3, "n_jobs": 1} | more)


def catboost(**more):
    params = {"iterations": 15, "depth": 3, "learning_rate": 0.4, "thread_count": 1}
    return CatBoostClassifier(**params | more, verbose=0, allow_writing_files=False)


def log_loss(truth, raw, weight):
    # The usual objective as a user's own, under which LightGBM gives raw scores.
    weight = np.ones(len(truth)) if weight is None else weight
    if raw.ndim == 1:
        return weight * (expit(raw) - truth), weight * expit(raw) * expit(-raw)
    p, hits = softmax(raw, axis=1), np.eye(raw.shape[1])[truth.astype(int)]
    return weight[:, None] * (p - hits), weight[:, None] * 2 * p * (1 - p)


BOOSTERS = {"lightgbm": lightgbm, "xgboost": xgboost, "catboost": catboost}
MODELS = {name: make() for name, make in BOOSTERS.items()} | {
    "histogram": HistGradientBoostingClassifier(
        max_iter=10, learning_rate=0.3, max_depth=3
    ),
    "forest": RandomForestClassifier(12, min_samples_leaf=3),
    "svm": SVC(),
    "resampling": make_sampling_pipeline(RandomOverSampler(), LogisticRegression()),
    "own objective": lightgbm(objective=log_loss),
    "stops early": xgboost(n_estimators=30, early_stopping_rounds=2),
}

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1800, 4))
LOGITS = 6 * X[:, :3] + RNG.logistic(size=(1800, 3))
TRAIN, TUNE, TEST = slice(0, 450), slice(450, 900), slice(900, None)
NAMES = np.array(["ok", "fraud", "abuse"])  # In no order, and the last is the rarest.
TARGETS = {
    "two": NAMES[(LOGITS[:, 0] > 4).astype(int)],
    "many": NAMES[(LOGITS - [0, 2, 5]).argmax(axis=1)],
    "labels": (LOGITS > [0, 3, 5]).astype(int),
}
USES = {
    "METRO": (METROClassifier(pos_label="fraud"), "two"),
    "METRO many": (METROClassifier(), "many"),
    "MMO": (MMOClassifier(), "labels"),
    "MMO macro": (MMOClassifier(average="macro"), "labels"),
    "ExampleF": (ExampleFClassifier(), "labels"),
    "MacroAtK": (MacroAtKClassifier(), "labels"),
    "MacroAtK many": (MacroAtKClassifier(), "many"),
    "deferral": (TwoStageDeferral(abstain_cost=0.4), "many"),
}
# Every classifier in every use takes long, so the everyday run has one use of each y.
EVERY_USE = [
    pytest.param(
        use, marks=[] if use in ("METRO", "MMO macro", "deferral") else pytest.mark.slow
    )
    for use in USES
]


def fitted(use, model, rows=TRAIN, *args, y=None, X=X, **params):
    estimator, kind = USES[use]
    estimator = unfitted_copy(estimator).set_params(estimator=model, cv=2)
    return estimator.fit(
        X[rows], (TARGETS[kind] if y is None else y)[rows], *args, **params
    )


def score(use, model, *args, **params):
    return fitted(use, model, *args, **params).score(
        X[TEST], TARGETS[USES[use][1]][TEST]
    )


@cache
def near_the_best(use):
    # The linear model is the true one here; small trees come within this of it.
    return score(use, None) - 0.09


@pytest.mark.parametrize("use", EVERY_USE)
@pytest.mark.parametrize("name", MODELS)
def test_a_fresh_classifier(name, use):
    assert score(use, MODELS[name]) > near_the_best(use)


@pytest.mark.parametrize("name", [*BOOSTERS, "histogram", "svm", "own objective"])
def test_a_refit_without_costs_ranks_as_the_bare_classifier(name):
    bare, y = unfitted_copy(MODELS[name]).set_params(random_state=0), LOGITS[:, 0] > 4
    ours = METROClassifier(bare, search="threshold", refit=True, cv=2)
    scores = ours.fit(X[TRAIN], y[TRAIN]).decision_function(X[TEST])
    bare.fit(X[TRAIN], y[TRAIN])
    method = "predict_proba" if hasattr(bare, "predict_proba") else "decision_function"
    own = getattr(bare, method)(X[TEST]).reshape(len(scores), -1)[:, -1]
    assert spearmanr(scores, own).statistic > 0.9999


@pytest.mark.parametrize("use", USES)
def test_weights_equal_repeated_rows(use):
    estimator, kind = USES[use]
    model = LogisticRegression(solver="newton-cholesky", tol=1e-10)
    repeats = np.random.default_rng(0).integers(0, 4, 300)
    weighted, repeated = (
        unfitted_copy(estimator).set_params(estimator=model, cv=folds)
        for folds in matching_folds(repeats)
    )
    rows = np.arange(300).repeat(repeats)
    weighted.fit(X[:300], TARGETS[kind][:300], sample_weight=repeats)
    repeated.fit(X[rows], TARGETS[kind][rows])
    assert_array_equal(weighted.predict(X), repeated.predict(X))


@pytest.mark.parametrize("use", EVERY_USE)
@pytest.mark.parametrize("name", list(MODELS)[:-1])
def test_a_frozen_classifier(name, use):
    model, y = unfitted_copy(MODELS[name]), TARGETS[USES[use][1]]
    estimator = unfitted_copy(USES[use][0])
    if y.ndim == 2 and name not in ("xgboost", "forest"):
        if name in ("own objective", "catboost"):
            pytest.skip("It has no multi-label form in these settings.")
        model = OneVsRestClassifier(model)
    elif y.ndim == 1 and name == "xgboost":
        y = np.unique(y, return_inverse=True)[1]
        if use == "METRO":
            estimator.set_params(pos_label=0)
    estimator.set_params(estimator=FrozenEstimator(model.fit(X[TRAIN], y[TRAIN])))
    assert estimator.fit(X[TUNE], y[TUNE]).score(X[TEST], y[TEST]) > near_the_best(use)


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("setting", ["class_weights", "class_names"])
@pytest.mark.parametrize("use", ["METRO", "METRO many", "MacroAtK many", "deferral"])
def test_a_classifiers_own_order_of_classes(use, setting, is_frozen):
    y = TARGETS[USES[use][1]]
    order = sorted(set(y.tolist()), reverse=True)
    model = catboost(
        **{setting: order if "names" in setting else dict.fromkeys(order, 1)}
    )
    if is_frozen:
        model = FrozenEstimator(model.fit(X[TUNE], y[TUNE]))
        assert model.classes_.tolist() == order
    assert score(use, model) > near_the_best(use)


@pytest.mark.parametrize("use", ["MMO", "ExampleF", "MacroAtK"])
@pytest.mark.parametrize(
    "model",
    [catboost(class_weights={1: 2, 0: 1}), xgboost(objective="binary:logitraw")],
    ids=["reversed", "raw"],
)
def test_marginals_of_labels_whatever_the_conventions(model, use):
    found = fitted(use, model).predict_marginals(X[TEST])
    assert np.abs(found - expit(6 * X[TEST, :3] - [0, 3, 5])).mean() < 0.07


@diagonal(name=[*BOOSTERS, "svm"], use=["METRO", "MMO", "deferral"])
def test_weights_that_sum_to_one_are_weights_of_one(use, name):
    small, ones = (
        fitted(use, MODELS[name], TRAIN, np.full(450, w)) for w in (2**-9, 1)
    )
    assert_array_equal(small.predict(X), ones.predict(X))


@pytest.mark.filterwarnings("ignore:.*unique classes")
@pytest.mark.parametrize("use", ["METRO many", "MacroAtK many", "deferral"])
@pytest.mark.parametrize(
    "model",
    [
        xgboost(),
        lightgbm(class_weight={"abuse": 2, "b": 9, "ok": 1}),
        LogisticRegression(class_weight={"b": 9}),
        catboost(class_weights={"ok": 1, "fraud": 1, "b": 9, "abuse": 1}),
    ],
    ids=["xgboost", "lightgbm", "logistic", "catboost"],
)
def test_a_fold_that_lacks_a_class(model, use):
    y = TARGETS["many"].copy()
    y[7] = "b"
    predicted = fitted(use, model, y=y).predict(X[TEST])
    answered = predicted != "abstain"
    assert np.mean(predicted[answered] == y[TEST][answered]) > 0.7


@pytest.mark.parametrize("use", ["METRO many", "MacroAtK many", "deferral"])
@pytest.mark.parametrize("is_searched", [False, True])
def test_class_weights_reach_the_classes_that_they_name(use, is_searched):
    weights = {"ok": 1, "fraud": 2, "abuse": 30}
    model = LogisticRegression(class_weight=weights)
    if is_searched:
        model = GridSearchCV(LogisticRegression(), {"class_weight": [weights]}, cv=2)
    member = fitted(use, model).estimators_[0]
    assert getattr(member, "best_estimator_", member).class_weight == {
        0: 30,
        1: 2,
        2: 1,
    }
    with pytest.raises(ValueError, match="'spam', which is not among the classes"):
        fitted(use, LogisticRegression(class_weight={"spam": 2}))


class Subclass(XGBClassifier):
    def fit(self, X, y, **kwargs):
        return super().fit(X, y, **kwargs)


def test_a_subclass_behaves_as_its_parent():
    child = Subclass(n_estimators=10, max_depth=3, n_jobs=1)
    assert_array_equal(
        *(fitted("METRO", m).decision_function(X) for m in (child, xgboost()))
    )


def test_categorical_columns_by_a_list_and_by_an_argument_of_fit():
    frame = pd.DataFrame(
        {"kind": np.where(X[:, 0] > 0.7, "new", "old"), "noise": X[:, 3]}
    )
    listed = fitted("METRO", catboost(cat_features=["kind"]), X=frame)
    passed = fitted("METRO", catboost(), X=frame, cat_features=["kind"])
    assert_array_equal(listed.predict(frame), passed.predict(frame))
    assert listed.retune("f2").score(frame, TARGETS["two"]) > 0.75


@pytest.mark.parametrize("name", BOOSTERS)
def test_the_seed_reaches_a_booster_that_has_none(name):
    def scores(seed, **more):
        sampled = {"subsample": 0.5} | (
            {"subsample_freq": 1} if name == "lightgbm" else {}
        )
        model = BOOSTERS[name](**sampled, **more)
        folds = [(np.arange(450), np.arange(450, 900))]
        classifier = METROClassifier(model, cv=folds, refit=False, random_state=seed)
        return classifier.fit(X, TARGETS["two"] == "fraud").decision_function(X)

    assert not np.allclose(scores(1), scores(2))
    assert_array_equal(scores(1, random_state=5), scores(2, random_state=5))


class Watched(LGBMClassifier):
    def fit(self, X, y, **kwargs):
        self.seen_ = {"X": X, "y": y, "n_jobs": self.n_jobs, **kwargs}
        return super().fit(X, y, **kwargs)


def watched(**more):
    return Watched(**{"n_estimators": 5, "verbose": -1, "n_jobs": 1} | more)


@diagonal(is_piped=[False, True], use=["METRO", "METRO many", "MMO", "deferral"])
@pytest.mark.parametrize("name", BOOSTERS)
def test_a_booster_stops_early_by_itself(name, use, is_piped, capfd):
    size = {"iterations" if name == "catboost" else "n_estimators": 400}
    model = BOOSTERS[name](early_stopping_rounds=3, **size)
    if is_piped:  # Rows that missed the first step would stop it at once.
        model = make_pipeline(FunctionTransformer(np.negative), make_pipeline(model))
    estimator = fitted(use, model)
    assert estimator.score(X[TEST], TARGETS[USES[use][1]][TEST]) > near_the_best(use)
    member = estimator.estimators_[0]
    member = member[0] if isinstance(member, list) else member
    member = member[-1][-1] if is_piped else member
    best = member.best_iteration if name == "xgboost" else member.best_iteration_
    assert 1 < best < 100
    assert not capfd.readouterr().out


def test_the_rows_to_stop_on_neither_train_nor_set_the_threshold():
    folds, weight = [(np.arange(700), np.arange(700, 900))], 1.0 + np.arange(1800) % 3
    classifier = METROClassifier(watched(), cv=folds, refit=False, search="threshold")
    rows, y = np.column_stack([np.arange(1800), X]), TARGETS["two"] == "fraud"
    classifier.fit(rows, y, weight, callbacks=[early_stopping(2, verbose=False)])
    seen = classifier.estimator_.seen_
    trained, aside = (seen[key][:, 0].astype(int) for key in ("X", "eval_X"))
    assert sorted([*trained, *aside]) == list(range(700))
    assert len(aside) == pytest.approx(100, abs=2)
    assert y[aside].mean() == pytest.approx(y[:700].mean(), abs=0.015)
    assert_array_equal(seen["eval_y"], y[aside])
    assert_array_equal(seen["eval_sample_weight"], [weight[aside]])


@pytest.mark.parametrize("use", ["METRO", "MMO", "ExampleF", "MacroAtK", "deferral"])
def test_arguments_of_fit_are_cut_to_each_folds_rows(use):
    y = TARGETS["two"] if use == "deferral" else None
    params = {"init_score": X[TRAIN, 0] / 8, "eval_names": ["a", "b"]}
    member = fitted(use, watched(), y=y, **params).estimators_[0]
    seen = (member[0] if isinstance(member, list) else member).seen_
    assert_array_equal(seen["init_score"], seen["X"][:, 0] / 8)
    assert seen["eval_names"] == ["a", "b"]


def test_metadata_is_routed_through_a_search_and_pipelines():
    y, weight = TARGETS["two"] == "fraud", 1 + np.arange(1800) % 2
    with config_context(enable_metadata_routing=True):
        booster = lightgbm().set_fit_request(init_score="margin")
        inner = make_pipeline(StandardScaler(), booster)
        search = GridSearchCV(METROClassifier(inner, cv=2), {}, cv=2)
        routed = search.fit(X, y, margin=-3 * X[:, 0], sample_weight=weight)
        with pytest.raises(TypeError, match=r"\['init_score'\].*must request"):
            METROClassifier(inner).fit(X, y, init_score=X[:, 0])
    direct, without = (
        METROClassifier(inner, cv=2).fit(X, y, weight, **params).decision_function(X)
        for params in ({"lgbmclassifier__init_score": -3 * X[:, 0]}, {})
    )
    assert_allclose(routed.decision_function(X), direct)
    assert not np.allclose(direct, without)


@pytest.mark.parametrize(
    ("model", "params", "error", "cause"),
    [
        (None, {"sample_wieght": 1}, TypeError, "unexpected keyword.*sample_wieght"),
        (xgboost(), {"nonsense": 1}, TypeError, "nonsense"),
        (xgboost(), {"eval_set": [(X, X)]}, ValueError, "early_stopping_rounds"),
        (
            make_pipeline(SVC()),
            {"svc__sample_weight": 1},
            ValueError,
            "sample_weight itself",
        ),
        (MODELS["resampling"], {"sample_weight": 1}, ValueError, "resamples its rows"),
    ],
)
def test_arguments_that_cannot_be_passed_on(model, params, error, cause):
    with pytest.raises(error, match=cause):
        fitted("METRO", model, **params)


def test_a_pipeline_that_resamples_has_only_its_threshold_tuned():
    with pytest.warns(UserWarning, match="resamples its rows.*only its threshold"):
        classifier = fitted("METRO", MODELS["resampling"])
    assert classifier.n_iter_ == 1
    truth, bare = TARGETS["two"][TEST], classifier.estimators_[0].predict(X[TEST])
    assert classifier.score(X[TEST], truth) > metric_score(
        truth, bare, pos_label="fraud"
    )


@pytest.mark.parametrize(("asked", "given"), [(None, 1), (-1, 1), (3, 3)])
def test_workers_share_the_cores(asked, given):
    classifier = METROClassifier(watched(n_jobs=asked), cv=2, n_jobs=os.cpu_count() + 1)
    with parallel_config("threading"):
        member = classifier.fit(X[TRAIN], X[TRAIN, 0] > 1).estimators_[0]
    assert (member.seen_["n_jobs"], member.n_jobs) == (given, asked)


@pytest.mark.parametrize("use", ["METRO many", "MacroAtK many", "deferral"])
def test_a_frozen_classifier_keeps_a_class_that_the_tuning_rows_lack(use):
    y = TARGETS["many"]
    model = FrozenEstimator(LogisticRegression().fit(X[TRAIN], y[TRAIN]))
    estimator = fitted(use, model, 450 + np.flatnonzero(y[TUNE] != "abuse"))
    assert estimator.classes_.tolist() == sorted(NAMES)
    predicted = estimator.predict(X[TEST])[y[TEST] == "abuse"]
    assert np.mean(predicted[predicted != "abstain"] == "abuse") > 0.5


@pytest.mark.parametrize("rows", [slice(450, 520), TUNE], ids=["few", "many"])
@pytest.mark.parametrize("use", ["MMO", "ExampleF", "MacroAtK"])
def test_frozen_probabilities_are_recalibrated_only_if_they_are_poor(use, rows):
    Y, model = TARGETS["labels"], OneVsRestClassifier(LogisticRegression(C=100))
    model.fit(X[TEST], Y[TEST])
    found = fitted(use, FrozenEstimator(model), rows).predict_marginals(X)
    assert_allclose(found, model.predict_proba(X), atol=1e-5)
    for part in model.estimators_:
        part.intercept_ += 5
    found = fitted(use, FrozenEstimator(model), rows).predict_marginals(X)
    assert found.mean() == pytest.approx(Y.mean(), abs=0.04)
