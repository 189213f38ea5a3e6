"""What SequenceTagger learns, and the contracts of every estimator."""

import io
import pickle
import random

import joblib
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    cross_val_predict,
    cross_val_score,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from sklearn_metro import SequenceTagger
from sklearn_metro.estimators import _tagger
from sklearn_metro.losses import LinearCore
from sklearn_metro.models import LinearModel, MLPModel, TorchModel
from sklearn_metro.models._tagging import _objective
from sklearn_metro.models._tagging._linear import LinearChain
from sklearn_metro.models._tagging._objective import chain_loss
from tests.grids import diagonal
from tests.losses.by_row import crf_loss, single_site_loss
from tests.tagging_data import tagging

LOSSES = ["linear_core", "crf", "hinge"]
X, y = tagging()


@pytest.fixture(scope="module")
def fitted():
    return SequenceTagger().fit(X, y)


def quick_mlp(**params):
    return MLPModel(8, batch_size=16, learning_rate=0.03, n_iter_no_change=3, **params)


def assert_same_model(a, b, atol=0):
    assert_allclose(a.transitions_, b.transitions_, atol=atol)
    assert_allclose(a.estimators_[0].coef_, b.estimators_[0].coef_, atol=atol)


@diagonal(loss=[*LOSSES, LinearCore("exponential", 2.0)], dicts=[True, False])
@pytest.mark.parametrize("model", [None, quick_mlp()])
def test_transitions_tag_the_tokens_whose_features_say_nothing(loss, dicts, model):
    # A token by itself is tagged correctly 68% of the time.
    tagger = SequenceTagger(model, loss=loss, n_negatives=3, cv=0.25)
    tagger.fit(*tagging(60, 5, dicts=dicts))
    assert tagger.score(*tagging(200, 5, dicts=dicts, seed=1)) > 0.86
    assert tagger.transitions_.argmax(1).tolist() == [1, 2, 3, 4, 0]
    assert tagger.loss_ == (loss if isinstance(loss, str) else "linear_core")


def test_one_token_sequences_give_logistic_regression():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, 3)) + 1
    tags = (rows + rng.gumbel(size=rows.shape)).argmax(1)
    model = LinearModel(alpha=0.05, standardize=False, tol=0, max_iter=20)
    with pytest.warns(ConvergenceWarning, match="max_iter=20 epochs"):
        tagger = SequenceTagger(model, loss="crf").fit(rows[:, None], tags[:, None])
    peer = LogisticRegression(C=1 / 50).fit(rows, tags)
    scores = tagger.estimators_[0].decision_function(rows)
    assert_allclose(
        torch.tensor(scores).softmax(1), peer.predict_proba(rows), atol=0.05
    )


@pytest.mark.filterwarnings("ignore:LinearModel did not converge")
def test_crf_comes_close_to_the_minimum_of_the_stated_objective():
    X, y = tagging(dicts=False)
    model = LinearModel(alpha=0.02, standardize=False, tol=0, max_iter=60)
    tagger = SequenceTagger(model, loss="crf").fit(X, y)
    rows = pad_sequence([torch.tensor(s) for s in X], batch_first=True)
    tags = pad_sequence([torch.tensor([int(t[1]) for t in s]) for s in y], True)
    lengths, found = torch.tensor([len(s) for s in y]), tagger.estimators_[0]
    params = [
        torch.tensor(np.ascontiguousarray(p), requires_grad=True)
        for p in (found.coef_, found.intercept_, tagger.transitions_)
    ]
    optimiser = torch.optim.LBFGS(params, max_iter=50, line_search_fn="strong_wolfe")

    def objective():
        optimiser.zero_grad()
        coef, intercept, transitions = params
        losses = crf_loss(rows @ coef.T + intercept, transitions, tags, lengths=lengths)
        penalty = 0.01 * (coef.square().sum() + transitions.square().sum())
        (value := losses.sum() / lengths.sum() + penalty).backward()
        return value.detach()

    assert optimiser.step(objective) < 1.01 * objective()


@pytest.mark.parametrize("dicts", [True, False])
def test_a_sampled_step_measures_the_public_loss(dicts, monkeypatch):
    X, y = tagging(dicts=dicts)
    tagger, model = SequenceTagger(), LinearModel()
    corpus = tagger._corpus(X, y, None, model)
    chain = LinearChain(
        model, corpus, seed=0, device=torch.device("cpu"), batch_tokens=60
    )
    generator = torch.Generator().manual_seed(0)
    chain.table.values.normal_(generator=generator)
    chain.transitions.values.normal_(generator=generator)
    features, layout, tags, _ = batch = chain.batches[1]
    expected = single_site_loss(
        layout.pad(features.scores(chain.table)),
        chain.transitions.values,
        layout.pad(tags),
        lengths=layout.mask.sum(1),
    )
    monkeypatch.setattr(_objective, "_MOST_PULL", np.inf)
    value = chain.step(chain_loss("linear_core", 3, corpus), batch)
    assert value.item() == pytest.approx(expected.sum().item(), rel=1e-5)


def test_a_sampled_step_touches_few_weights():
    X, y = tagging(300, 150)
    model = LinearModel(fit_intercept=False)
    corpus = SequenceTagger()._corpus(X, y, None, model)
    chain = LinearChain(
        model, corpus, seed=0, device=torch.device("cpu"), batch_tokens=8
    )
    chain.step(chain_loss("linear_core", 4, corpus), chain.batches[0])
    for table in chain.table, chain.transitions:
        assert 0 < table.values.count_nonzero() <= 8 * 2 * (4 + 1)


@pytest.mark.parametrize(
    ("n_tags", "most_work", "loss"),
    [(200, 0, "crf"), (201, 201**3, "crf"), (201, 201**3 - 1, "linear_core")],
)
def test_auto_keeps_the_crf_while_it_is_affordable(
    n_tags, most_work, loss, monkeypatch
):
    monkeypatch.setattr(_tagger, "_MOST_CRF_WORK", most_work)
    X, y = [[{"word": str(i)} for i in range(n_tags)]], [range(n_tags)]
    tagger = SequenceTagger().fit(X, y)
    assert tagger.loss_ == loss
    assert tagger.score(X, y) == 1
    assert tagger.alpha_ == pytest.approx(0.01 / n_tags)


def test_no_intercept_leaves_a_constant_feature_its_work():
    X, y = [[{"bias": 1.0}] * n for n in (1, 1, 1)], [["b"], ["b"], ["a"]]
    tagger = SequenceTagger(LinearModel(fit_intercept=False)).fit(X, y)
    assert not tagger.estimators_[0].intercept_.any()
    assert tagger.predict(X[:1])[0] == ["b"]


def embedding(n_features, n_tags):
    layers = nn.Embedding(5, 8), nn.Flatten(), nn.Dropout(0.1), nn.Linear(8, n_tags)
    return nn.Sequential(*layers, nn.Softmax(1))


def test_a_module_gets_word_indices_and_may_end_in_a_softmax():
    X, y = tagging(80, dicts=False)
    words = [rows[:, :5].argmax(1)[:, None] for rows in X]
    model = TorchModel(embedding, learning_rate=0.03, batch_size=16, n_iter_no_change=3)
    tagger = SequenceTagger(model).fit(words[:50], y[:50])
    assert tagger.estimators_[0].activation_ == "softmax"
    assert pickle.loads(pickle.dumps(tagger)).score(words[50:], y[50:]) > 0.85


@pytest.mark.slow
def test_networks_of_folds_are_the_same_for_any_n_jobs():
    tagger = SequenceTagger(
        quick_mlp(), loss="linear_core", n_negatives=2, cv=GroupKFold(2)
    )
    groups = np.arange(len(X)) % 4
    serial = clone(tagger).fit(X, y, groups=groups)
    with joblib.parallel_config("threading"):
        tagger.set_params(n_jobs=2).fit(X, y, groups=groups)
    assert len(serial.estimators_) == 2
    assert_array_equal(tagger.transitions_, serial.transitions_)


def test_a_network_that_runs_out_of_epochs_warns():
    with pytest.warns(ConvergenceWarning, match="MLPModel had not stopped"):
        SequenceTagger(quick_mlp(max_epochs=1), cv=2).fit(X, y)


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (LogisticRegression(), "LogisticRegression"),
        (make_pipeline(FunctionTransformer(), LinearModel()), "Pipeline"),
        ("auto", "'auto'"),
        (LinearModel, "<class"),
    ],
)
def test_a_model_that_cannot_train_a_chain_is_refused(model, name):
    with pytest.raises(TypeError, match=f"(?s)estimator={name}.* cannot do.*=None"):
        SequenceTagger(model).fit(X, y)


def test_model_selection_takes_ragged_data():
    tagger = SequenceTagger(loss="linear_core")
    assert not is_classifier(tagger)
    pipeline = make_pipeline(FunctionTransformer(), tagger)
    grid = {"sequencetagger__estimator__alpha": [100, 1e-3]}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(X, y)
    assert search.best_estimator_[-1].alpha_ == 1e-3
    predicted = cross_val_predict(tagger, X, y, cv=2)
    right = np.concatenate(predicted[:20]) == np.concatenate(y[:20])
    assert cross_val_score(tagger, X, y, cv=2)[0] == right.mean() > 0.7


def test_routed_weights_reach_fit_and_score():
    weight = np.random.default_rng(0).exponential(size=len(X))
    tagger = SequenceTagger(loss="linear_core")
    with config_context(enable_metadata_routing=True):
        result = cross_validate(tagger, X, y, cv=2, params={"sample_weight": weight})
    predicted = tagger.fit(X[20:], y[20:], weight[20:]).predict(X[:20])
    right = np.concatenate(predicted) == np.concatenate(y[:20])
    by_token = weight[:20].repeat([len(tags) for tags in y[:20]])
    assert (
        result["test_score"][0] == np.average(right, weights=by_token) != right.mean()
    )


@pytest.mark.parametrize("loss", ["linear_core", "crf"])
@pytest.mark.parametrize("dicts", [True, False])
def test_weights_equal_repeated_and_dropped_sequences(loss, dicts):
    X, y = tagging(20, dicts=dicts)
    repeats = np.random.default_rng(0).integers(0, 4, len(X))
    y[repeats.argmin()][0] = "only here"
    rows = np.arange(len(X)).repeat(repeats)
    tagger = SequenceTagger(loss=loss, n_negatives=2)
    repeated = clone(tagger).fit([X[i] for i in rows], [y[i] for i in rows])
    assert_same_model(tagger.fit(X, y, repeats), repeated, atol=1e-5)


@pytest.mark.parametrize("model", [None, quick_mlp()])
def test_the_heavier_sequences_win(model):
    X, y = [np.eye(2)] * 40, [["a", "b"], ["b", "a"]] * 20
    for i, weight in enumerate(([9, 1], [1, 9])):
        tagger = SequenceTagger(model, cv=0.5).fit(X, y, weight * 20)
        assert tagger.predict(X[:1])[0] == y[i]


def test_prediction_depends_on_the_sequence_alone(fitted):
    before = pickle.dumps(fitted)
    together = fitted.predict(X).tolist()
    assert [fitted.predict([tokens])[0] for tokens in X] == together
    assert fitted.predict(X[::-1]).tolist() == together[::-1]
    assert pickle.dumps(fitted) == before


def test_clones_and_saved_copies_predict_the_same(fitted, tmp_path):
    joblib.dump(fitted, tmp_path / "model")
    with torch.inference_mode():
        assert_same_model(clone(fitted).fit(X, y), fitted)
    from_a_gpu = pickle.loads(pickle.dumps(fitted)).set_params(device="cuda:63")
    for copy in from_a_gpu, joblib.load(tmp_path / "model", mmap_mode="r"):
        assert copy.predict(X).tolist() == fitted.predict(X).tolist()
    with pytest.raises(ValueError, match="not available"):
        from_a_gpu.fit(X, y)


@pytest.mark.parametrize("model", [LinearModel(), quick_mlp()])
def test_fitted_state_is_arrays_and_public_classes(model):
    found = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            found.add((module.partition(".")[0], name))
            return super().find_class(module, name)

    Recorder(io.BytesIO(pickle.dumps(SequenceTagger(model).fit(X, y)))).load()
    others = {name for package, name in found if package != "numpy"}
    assert others == {"SequenceTagger", type(model).__name__}


@pytest.mark.parametrize("model", [LinearModel(), quick_mlp()])
def test_fit_changes_no_argument_and_no_global_state(model):
    rows, tags = tagging(dicts=False)
    data = [sparse.csr_array(r) for r in rows], tags, np.arange(len(X), dtype=float)
    params = {"cv": KFold(2, shuffle=True), "random_state": np.random.RandomState(0)}

    def state():
        generators = (
            np.random.get_state(),
            random.getstate(),
            torch.get_rng_state().tolist(),
        )
        return pickle.dumps((data, model, params, generators))

    before = state()
    SequenceTagger(model, loss="linear_core", n_negatives=2, **params).fit(*data)
    assert state() == before


def test_an_interrupted_fit_leaves_the_tagger_as_it_was(fitted, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(LinearChain, "step", interrupt)
    fresh, before = SequenceTagger(), fitted.predict(X).tolist()
    for tagger in fresh, fitted:
        with pytest.raises(KeyboardInterrupt):
            tagger.fit(*tagging(n_tags=6, seed=1))
    assert fitted.predict(X).tolist() == before
    with pytest.raises(NotFittedError):
        fresh.predict(X)


@pytest.mark.gpu
@pytest.mark.parametrize("loss", LOSSES)
def test_cuda_agrees_with_the_cpu(loss):
    a, b = (SequenceTagger(loss=loss, device=d).fit(X, y) for d in ("cuda", None))
    assert a.score(X, b.predict(X)) > 0.97


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_param_validation,
        estimator_checks.check_set_params,
        estimator_checks.check_valid_tag_types,
    ],
)
def test_common_check_that_needs_no_table(check):
    check("SequenceTagger", SequenceTagger())
