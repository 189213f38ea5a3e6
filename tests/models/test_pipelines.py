"""A Pipeline that ends in one of the library's own models."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, TargetEncoder

import sklearn_metro as sm
from sklearn_metro.models import LinearModel, MLPModel
from tests.cases import brief, outputs, problem, with_experts
from tests.data import imbalanced
from tests.deferral_data import specialists

X, y = imbalanced(400)


@pytest.mark.parametrize("cv", [3, TimeSeriesSplit(2)], ids=["folds", "refit"])
@pytest.mark.parametrize(
    "Estimator",
    [
        sm.METROClassifier,
        sm.MMOClassifier,
        sm.ExampleFClassifier,
        sm.MacroAtKClassifier,
        with_experts(sm.TwoStageDeferral),
        sm.SurrogateClassifier,
    ],
)
def test_a_step_that_loses_nothing_changes_hardly_any_decision(Estimator, cv):
    rows, target = problem(Estimator)
    inside = make_pipeline(FunctionTransformer(np.negative), LinearModel(alpha=0.01))
    piped, bare = (
        Estimator(model, cv=cv).fit(rows, target)
        for model in (inside, LinearModel(alpha=0.01))
    )
    assert np.mean(piped.predict(rows) == bare.predict(rows)) > 0.93
    assert_allclose(
        outputs(pickle.loads(pickle.dumps(piped)), rows), outputs(piped, rows)
    )


@brief
@pytest.mark.parametrize("model", [LinearModel(), MLPModel(8, max_epochs=5)])
def test_deferral_on_a_raw_frame_with_the_experts_in_columns(model):
    rows, truth, answers = specialists(900)
    log = (
        pd.DataFrame(rows).add_prefix("x").assign(anna=answers[:, 0], luc=answers[:, 1])
    )
    log["shop"] = np.where(rows[:, 0] > 0, "north", "south")
    steps = make_column_transformer(
        (OneHotEncoder(), ["shop"]), remainder="passthrough"
    )
    system = sm.TwoStageDeferral(
        make_pipeline(steps, model), experts=["anna", "luc"], cv=2
    )
    bare = sm.TwoStageDeferral(model, cv=2).fit(rows, truth, expert_predictions=answers)
    expected = bare.score(rows, truth, expert_predictions=answers)
    assert system.fit(log, truth).score(log, truth) > expected - 0.03


@pytest.mark.parametrize("step", [SelectKBest(k=5), TargetEncoder()], ids=repr)
def test_steps_that_see_y_do_not_see_the_held_out_rows(step):
    rng = np.random.default_rng(0)
    noise, coin = rng.integers(0, 60, (120, 300)), np.arange(120) % 2
    classifier = sm.METROClassifier(make_pipeline(step, LinearModel(alpha=0.1)), cv=2)
    classifier.set_params(metric="accuracy", search="threshold")
    assert classifier.fit(noise, coin).held_out_score_ < 0.62


def test_text_and_a_named_loss():
    texts = ["win cash now", "see you at noon", "lunch at one", "notes attached"] * 10
    model = make_pipeline(TfidfVectorizer(), LinearModel())
    classifier = sm.METROClassifier(model, loss="sigmoid", cv=2, refit=True, max_iter=2)
    classifier.fit(texts, [1, 0, 0, 0] * 10)
    assert_array_equal(classifier.predict(["win cash", "lunch at noon"]), [1, 0])
    assert classifier.estimator_[-1].coef_.shape == (1, 11)


def test_what_needs_the_features_themselves_refuses_a_pipeline():
    model = make_pipeline(FunctionTransformer(), LinearModel())
    with pytest.raises(ValueError, match="must stand outside"):
        sm.RobustClassifier(model).fit(X, y)
