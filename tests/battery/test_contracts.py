"""What every estimator promises."""

import pickle
import random
from copy import deepcopy

import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils.validation import check_is_fitted

from sklearn_metro import _saving
from sklearn_metro.models import LinearModel
from tests.cases import every_table_estimator, fitted, named_in_pickle, outputs, problem
from tests.data import matching_folds

pytestmark = every_table_estimator


def test_grid_search_reaches_the_default_model_through_a_pipeline(Estimator):
    X, y = problem(Estimator)
    pipeline = make_pipeline(StandardScaler(), Estimator())
    key = f"{pipeline.steps[-1][0]}__estimator__alpha"
    search = GridSearchCV(pipeline, {key: [1e-3, 0.1]}, cv=2, error_score="raise")
    search.fit(X, y)
    assert search.best_estimator_[-1].estimator.alpha == search.best_params_[key]
    assert pipeline[-1].estimator is None
    assert search.score(X, y) == search.best_estimator_.score(X, y) > 0.5


def test_weights_arrive_through_a_pipeline(Estimator):
    X, y = problem(Estimator)
    weight = np.random.default_rng(0).exponential(size=len(X))
    pipeline = make_pipeline(FunctionTransformer(), Estimator())
    direct = Estimator().fit(X, y, sample_weight=weight)
    for routing in False, True:
        key = "sample_weight" if routing else f"{pipeline.steps[-1][0]}__sample_weight"
        with config_context(enable_metadata_routing=routing):
            score = pipeline.fit(X, y, **{key: weight}).score(
                X, y, sample_weight=weight
            )
        assert_array_equal(outputs(pipeline, X), outputs(direct, X))
        assert score == direct.score(X, y, sample_weight=weight) != direct.score(X, y)


def test_routed_weights_reach_fit_and_score_in_cross_validation(Estimator):
    X, y = problem(Estimator)
    weight = np.random.default_rng(0).exponential(size=len(X))
    train, test = next(KFold(2).split(X))
    with config_context(enable_metadata_routing=True):
        result = cross_validate(
            Estimator(), X, y, cv=[(train, test)], params={"sample_weight": weight}
        )
    direct = Estimator().fit(X[train], y[train], sample_weight=weight[train])
    expected = direct.score(X[test], y[test], sample_weight=weight[test])
    assert result["test_score"] == [expected]


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_weights_equal_repeated_and_dropped_rows(Estimator, seed):
    X, y = problem(Estimator)
    repeats = np.random.default_rng(seed).integers(0, 4, len(X))
    folds, repeated_folds = matching_folds(repeats)
    weighted = Estimator(cv=folds).fit(X, y, sample_weight=repeats)
    repeated = Estimator(cv=repeated_folds).fit(
        X.repeat(repeats, 0), y.repeat(repeats, 0)
    )
    assert_allclose(outputs(weighted, X), outputs(repeated, X), atol=1e-6)


def test_prediction_depends_on_the_row_alone(Estimator):
    estimator, X = fitted(Estimator)
    expected, order = estimator.predict(X), np.random.default_rng(0).permutation(len(X))
    assert_array_equal(estimator.predict(X[order]), expected[order])
    one_by_one = np.concatenate([estimator.predict(row[None]) for row in X[:60]])
    assert_array_equal(one_by_one, expected[:60])


def test_clones_and_saved_copies_predict_the_same(Estimator, tmp_path):
    (estimator, X), (_, y) = fitted(Estimator), problem(Estimator)
    joblib.dump(estimator, tmp_path / "model")
    for copy in (
        clone(estimator).fit(X, y),
        joblib.load(tmp_path / "model", mmap_mode="r"),
    ):
        assert_array_equal(outputs(copy, X), outputs(estimator, X))


def test_a_newer_format_is_refused(Estimator, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(_saving, "FORMAT", _saving.FORMAT + 1)
        saved = pickle.dumps(fitted(Estimator)[0])
    with pytest.raises(ValueError, match="Upgrade sklearn_metro"):
        pickle.loads(saved)


def test_fitted_state_is_arrays_and_public_classes(Estimator):
    found = named_in_pickle(fitted(Estimator)[0])
    others = {name for package, name in found if package != "numpy"}
    assert others - {"FrozenEstimator", "Insider"} == {
        Estimator.__name__,
        "LinearModel",
    }


@pytest.mark.slow
def test_fitted_state_holds_no_value_for_each_row(Estimator):
    X, y = problem(Estimator)
    sizes = []
    for repeats in (25, 250):
        rows = X.repeat(repeats, 0)
        rows += np.random.default_rng(0).normal(size=rows.shape) / 10
        estimator = Estimator(LinearModel(alpha=0.01), cv=2).fit(
            rows, y.repeat(repeats, 0)
        )
        sizes.append(len(pickle.dumps(estimator)))
    assert (
        sizes[1] - sizes[0] < (250 - 25) * len(X) / 2
    )  # Half a byte for a further row.


def test_a_model_from_a_gpu_predicts_on_the_cpu(Estimator):
    estimator, X = fitted(Estimator)
    moved = pickle.loads(pickle.dumps(estimator)).set_params(device="cuda:63")
    assert_array_equal(moved.predict(X), estimator.predict(X))


@pytest.mark.parametrize(
    ("device", "cause"), [("cuda:63", "not available"), ("gpu", "not a")]
)
def test_an_absent_device_is_refused(Estimator, device, cause):
    with pytest.raises(ValueError, match=cause):
        Estimator(device=device).fit(*problem(Estimator))


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu(Estimator):
    X, y = problem(Estimator)
    on_gpu, on_cpu = Estimator(device="cuda").fit(X, y), Estimator().fit(X, y)
    assert_allclose(outputs(on_gpu, X), outputs(on_cpu, X), atol=1e-5)


def global_state():
    numpy_state = pickle.dumps(np.random.get_state())
    torch_state = torch.get_rng_state().tolist(), torch.get_num_threads()
    return numpy_state, torch_state, random.getstate()


def test_fit_changes_no_argument_and_no_global_state(Estimator):
    X, y = problem(Estimator)
    data = X, y, np.arange(len(X), dtype=float)
    params = {
        "estimator": LinearModel(),
        "cv": KFold(3, shuffle=True),
        "random_state": np.random.RandomState(0),
    }
    before = pickle.dumps((data, params)), global_state()
    Estimator(**params).fit(X, y, sample_weight=data[2])
    assert (pickle.dumps((data, params)), global_state()) == before


class Interrupted(KFold):
    def split(self, *args):
        raise KeyboardInterrupt


def test_an_interrupted_fit_leaves_the_estimator_as_it_was(Estimator):
    X, y = problem(Estimator)
    fresh, used = Estimator(), fitted(Estimator)[0]
    before = deepcopy(used)
    for estimator in (fresh, used):
        with pytest.raises(KeyboardInterrupt):
            estimator.set_params(cv=Interrupted()).fit(X[:, :2], y)
    with pytest.raises(NotFittedError):
        check_is_fitted(fresh)
    assert_array_equal(outputs(used, X), outputs(before, X))


def test_fit_works_where_gradients_are_off(Estimator):
    X, y = problem(Estimator)
    with torch.inference_mode():
        estimator = Estimator().fit(X, y)
    assert_array_equal(outputs(estimator, X), outputs(*fitted(Estimator)))
