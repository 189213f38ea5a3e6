"""One model trained on all rows, on request or where the folds would slight some."""

import numpy as np
import pytest
import torch
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, TimeSeriesSplit
from sklearn.tree import DecisionTreeClassifier
from skorch import NeuralNetClassifier
from skorch.callbacks import EarlyStopping

import sklearn_metro as sm
from sklearn_metro import METROClassifier, MMOClassifier
from sklearn_metro.metrics import RecallAtFPR
from sklearn_metro.models import LinearModel, MLPModel
from tests.cases import brief
from tests.data import imbalanced, multilabel
from tests.grids import diagonal

X, y = imbalanced(600)
TREE = DecisionTreeClassifier(min_samples_leaf=10)
BOOSTER = LGBMClassifier(n_estimators=10, importance_type="gain", n_jobs=1, verbose=-1)
MODELS = {
    "linear": None,
    "network": MLPModel(16, learning_rate=0.05, batch_size=100, max_epochs=10),
    "tree": TREE,
}


def drifting(n_rows=600):
    """Return rows whose last sixth has a new cause of the class, and fresh such rows."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(n_rows + 300, 3))
    is_new = np.arange(len(rows)) >= 5 * n_rows // 6
    rows[:, 2] = is_new & (rng.random(len(rows)) < 0.5)
    labels = ((rows[:, 0] > 0.8) | (rows[:, 2] > 0)).astype(int)
    only_new = (rows[:, 0] < 0) & (rows[:, 2] > 0) & (np.arange(len(rows)) >= n_rows)
    return rows[:n_rows], labels[:n_rows], rows[only_new]


def share_found(Estimator, model, **params):
    """Return the share of the new kind of positives that a fit in time order finds."""
    rows, labels, new = drifting()
    estimator = Estimator(MODELS[model], cv=TimeSeriesSplit(2, test_size=100), **params)
    if Estimator is sm.RobustClassifier:
        estimator.set_params(epsilon=0.01)
    if Estimator is sm.SequenceTagger:
        estimator.fit(list(rows[:, None]), labels[:, None].tolist())
        return np.concatenate(estimator.predict(list(new[:, None]))).mean()
    if Estimator is sm.PreferenceRanker:
        rows, new = (
            np.stack([0 * part + [0.8, 0, 0], part], 1) for part in (rows, new)
        )
    if Estimator in (MMOClassifier, sm.ExampleFClassifier, sm.MacroAtKClassifier):
        return estimator.fit(rows, np.eye(2)[labels]).predict(new)[:, 1].mean()
    return estimator.fit(rows, labels).predict(new).mean()


@brief
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", sm.__all__)
def test_in_time_order_every_estimator_learns_from_the_newest_rows(name, model):
    own_loss = "Surrogate", "Robust", "Sequence", "Preference"
    if model == "tree" and name.startswith(own_loss):
        pytest.skip("It takes no wrapped classifier.")
    assert share_found(getattr(sm, name), model) > 0.5


@brief
@diagonal(model=MODELS, Estimator=[METROClassifier, MMOClassifier])
def test_without_a_refit_the_newest_rows_are_not_learnt(Estimator, model):
    assert share_found(Estimator, model, refit=False) < 0.2


@brief
@pytest.mark.parametrize("model", [BOOSTER, MLPModel(4, max_epochs=1)])
@pytest.mark.parametrize(
    ("Estimator", "params", "target"),
    [
        (METROClassifier, {}, y),
        (METROClassifier, {}, y + (X[:, 2] > 1)),
        (MMOClassifier, {}, multilabel(600)[1]),
        (MMOClassifier, {"average": "samples"}, multilabel(600)[1]),
    ],
)
def test_a_refit_ships_one_model(Estimator, params, target, model):
    kept = Estimator(model, cv=2, refit=True, **params).fit(X, target).estimators_
    assert len(kept) == 1
    assert len(Estimator(model, cv=2, **params).fit(X, target).estimators_) >= 2


def test_the_refit_is_the_bare_model_of_all_rows():
    weight = np.random.default_rng(0).integers(1, 4, len(y))
    peer = LogisticRegression(C=1 / (0.01 * weight.sum()), tol=1e-10).fit(X, y, weight)
    for model in (peer, LinearModel(alpha=0.01, standardize=False)):
        classifier = METROClassifier(model, search="threshold", refit=True)
        assert_allclose(
            classifier.fit(X, y, weight).estimator_.coef_, peer.coef_, atol=1e-3
        )


@brief
@pytest.mark.parametrize(
    ("model", "cv", "refits"),
    [
        (TREE, KFold(3), False),
        (TREE, 0.3, True),
        (MLPModel(4, max_epochs=2), 0.3, False),
        (MLPModel(4, max_epochs=2), [(range(400), range(400, 600))], True),
    ],
)
def test_when_auto_refits(model, cv, refits):
    auto, chosen, other = (
        METROClassifier(model, cv=cv, refit=refit).fit(X, y).decision_function(X)
        for refit in ("auto", refits, not refits)
    )
    assert_allclose(auto, chosen)
    assert not np.allclose(auto, other)


def test_a_users_net_that_watches_its_validation_loss_is_refitted():
    module = torch.nn.Linear(5, 2)
    net = NeuralNetClassifier(module, lr=0.3, callbacks=[EarlyStopping()], verbose=0)
    classifier = METROClassifier(net, cv=2, refit=True).fit(X, y)
    assert len(classifier.estimators_) == 1
    assert classifier.score(X, y) > 0.65


def test_a_certificate_forbids_a_refit_and_says_so():
    params = {"metric": RecallAtFPR(0.2, confidence=0.8), "cv": TimeSeriesSplit(3)}
    with pytest.raises(
        ValueError, match="another model than the one that is certified"
    ):
        METROClassifier(refit=True, **params).fit(X, y)
    with pytest.warns(UserWarning, match="newest rows.*not refitted"):
        warned = METROClassifier(**params).fit(X, y)
    assert_allclose(
        warned.coef_, METROClassifier(refit=False, **params).fit(X, y).coef_
    )


def test_importances_are_the_weighted_mean_of_the_members():
    classifier = METROClassifier(TREE, pos_label=0).fit(X, 1 - y)
    each = [tree.feature_importances_ for tree in classifier.estimators_]
    weights = np.abs(classifier.estimator_weights_)
    assert_allclose(classifier.feature_importances_, weights @ each / weights.sum())
    for without in (None, LogisticRegression()):
        assert not hasattr(METROClassifier(without).fit(X, y), "feature_importances_")
    assert not hasattr(METROClassifier(TREE), "feature_importances_")


@pytest.mark.parametrize("model", [TREE, BOOSTER])
@pytest.mark.parametrize(
    "Estimator",
    [METROClassifier, MMOClassifier, sm.ExampleFClassifier, sm.MacroAtKClassifier],
)
def test_feature_selection_finds_the_features_that_matter(Estimator, model):
    labels = np.column_stack([X[:, 1] > 0, X[:, 3] > 0.5, 0 * y]).astype(int)
    target = labels[:, 0] & labels[:, 1] if Estimator is METROClassifier else labels
    estimator = Estimator(model, cv=2)
    for selector in (
        RFE(estimator, n_features_to_select=2, step=3),
        SelectFromModel(estimator, max_features=2, threshold=-np.inf),
    ):
        assert selector.fit(X, target).get_support(indices=True).tolist() == [1, 3]
