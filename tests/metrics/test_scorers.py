import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn import metrics as sk
from sklearn.calibration import CalibratedClassifierCV
from sklearn.dummy import DummyClassifier
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    TunedThresholdClassifierCV,
    cross_validate,
)
from sklearn.pipeline import make_pipeline

from sklearn_metro import METROClassifier, TwoStageDeferral
from sklearn_metro.metrics import fbeta_scorer, jaccard_scorer, metric_scorer
from tests.data import imbalanced

X, y = imbalanced()
NAMES = np.where(y, "fraud", "legit")
WEIGHT = np.random.default_rng(0).exponential(size=len(y))


def scorers():
    return {
        "f2": fbeta_scorer(beta=2),
        "jaccard": jaccard_scorer(),
        "am": metric_scorer("balanced_accuracy"),
    }


def stock_scorers():
    return {
        "f2": sk.make_scorer(sk.fbeta_score, beta=2),
        "jaccard": sk.make_scorer(sk.jaccard_score),
        "am": sk.make_scorer(sk.balanced_accuracy_score),
    }


def test_a_pickled_scoring_dict_equals_the_stock_one():
    ours = cross_validate(
        LogisticRegression(), X, y, scoring=pickle.loads(pickle.dumps(scorers()))
    )
    theirs = cross_validate(LogisticRegression(), X, y, scoring=stock_scorers())
    for name in scorers():
        assert_allclose(ours[f"test_{name}"], theirs[f"test_{name}"])


@pytest.mark.parametrize("routing", [False, True])
def test_weights_reach_the_scorers_of_a_search(routing):
    def search(scoring, model):
        grid = GridSearchCV(model, {"C": [1]}, scoring=scoring, refit=False)
        return grid.fit(X, y, sample_weight=WEIGHT).cv_results_

    theirs, model = search(stock_scorers(), LogisticRegression()), LogisticRegression()
    with config_context(enable_metadata_routing=routing):
        ours = search(
            scorers(), model.set_fit_request(sample_weight=True) if routing else model
        )
    for name in scorers():
        assert_allclose(ours[f"mean_test_{name}"], theirs[f"mean_test_{name}"])


def test_the_positive_class_is_found_through_searches_and_pipelines():
    pipeline = make_pipeline(METROClassifier(pos_label="fraud"))
    search = GridSearchCV(pipeline, {}, cv=2).fit(X, NAMES)
    predicted = search.predict(X)
    for estimator in (search, FrozenEstimator(search)):
        assert fbeta_scorer()(estimator, X, NAMES) == sk.f1_score(
            NAMES, predicted, pos_label="fraud"
        )
    own = fbeta_scorer(pos_label="legit")(search, X, NAMES)
    assert own == sk.f1_score(NAMES, predicted, pos_label="legit")


@pytest.mark.parametrize("Wrapper", [RFE, CalibratedClassifierCV])
def test_the_positive_class_is_found_through_other_wrappers(Wrapper):
    wrapper = Wrapper(METROClassifier(pos_label=0, cv=2)).fit(X, 1 - y)
    expected = sk.f1_score(1 - y, wrapper.predict(X), pos_label=0)
    assert fbeta_scorer()(wrapper, X, 1 - y) == expected


def test_an_unclear_positive_class_is_refused():
    with pytest.raises(ValueError, match="pos_label"):
        fbeta_scorer()(LogisticRegression().fit(X, NAMES), X, NAMES)
    with pytest.raises(ValueError, match=r"\[1, 2\]"):
        fbeta_scorer()(DummyClassifier().fit(X, y + 1), X[:3], [1, 1, 1])


def test_a_scorer_can_tune_a_threshold():
    def threshold(scoring):
        tuned = TunedThresholdClassifierCV(
            LogisticRegression(), scoring=scoring, thresholds=10
        )
        return tuned.fit(X, y).best_threshold_

    assert threshold(fbeta_scorer(2)) == threshold(stock_scorers()["f2"])


def test_a_bad_metric_is_refused_when_the_scorer_is_made():
    with pytest.raises(ValueError, match="Unknown metric"):
        metric_scorer("roc_auc")
    with pytest.raises(TypeError, match="LinearFractional"):
        metric_scorer(sk.f1_score)


def test_a_first_stage_that_was_fitted_on_codes_does_not_name_the_positive_class():
    system = TwoStageDeferral(METROClassifier(pos_label=2), cv=2).fit(X, y + 1)
    expected = sk.f1_score(y + 1, system.predict(X), pos_label=2)
    assert fbeta_scorer()(system, X, y + 1) == pytest.approx(expected)


def test_a_saved_scorer_keeps_its_requests_and_nothing_of_scikit_learn():
    with config_context(enable_metadata_routing=True):
        saved = pickle.dumps(metric_scorer("mcc").set_score_request(sample_weight="w"))
        requests = pickle.loads(saved).get_metadata_routing().score.requests
    assert requests == {"sample_weight": "w"}
    assert b"sklearn." not in saved
