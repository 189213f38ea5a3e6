"""A blend of cross-fits: its held-out scores, and the models that it exports."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.svm import LinearSVC

from sklearn_metro._fitting.cross_fit import CrossFitter
from sklearn_metro._fitting.out_of_fold import OutOfFold
from sklearn_metro._inputs.cv import make_folds
from sklearn_metro._tensors import CPU
from sklearn_metro.models._base import Capabilities
from sklearn_metro.models._blends import blend_scores
from sklearn_metro.models._objectives import MarginObjective, Task
from sklearn_metro.models._resolve import resolve_model
from tests.data import imbalanced


def test_fits_of_different_models_blend():
    X, y = imbalanced()
    task, peers = (
        Task(X, np.ones(len(y)), labels=y == 1),
        (LogisticRegression(), LinearSVC()),
    )
    folds = make_folds(3, X, y, task.weight, groups=None, seed=0)
    fitters = [CrossFitter(resolve_model(p), task, folds, 0, refit=True) for p in peers]
    objective = MarginObjective.plain(np.arange(1))
    fits = [fitter.fit([objective], [None])[0] for fitter in fitters]
    blend = OutOfFold(fits, np.array([2.0, -1.0]), np.array([0.5]))

    first, second = (
        cross_val_predict(peer, X, y, cv=folds, method="decision_function")
        for peer in peers
    )
    expected = (2 * first - second + 0.5)[fitters[0].held_out_rows]
    assert_allclose(blend.scores()[:, 0], expected, atol=1e-4)
    first, second = (peer.fit(X, y).decision_function(X) for peer in peers)
    found = blend_scores(blend.export(), X, "binary", CPU)[:, 0]
    assert_allclose(found, 2 * first - second + 0.5, atol=1e-4)


def test_a_model_claims_nothing_by_omission():
    assert not any(vars(Capabilities()).values())
