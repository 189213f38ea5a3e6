"""The label tree, against scikit-learn's logistic regression and an exhaustive search."""

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler, normalize

from sklearn_metro import (
    ExampleFClassifier,
    MacroAtKClassifier,
    METROClassifier,
    MMOClassifier,
    SurrogateClassifier,
)
from sklearn_metro._inputs import memory
from sklearn_metro._tensors import CPU
from sklearn_metro.models import AutoModel, LabelTreeModel
from sklearn_metro.models._auto import _families
from sklearn_metro.models._tree._clusters import cluster_labels
from sklearn_metro.models._tree._row_space import solve_in_row_space
from tests.data import in_sample, multilabel
from tests.production.fake_device import DEVICE, PROFILES, fake_device
from tests.production.test_cluster import client, tasks_run  # noqa: F401
from tests.production.test_saving import through_pickle, through_skops
from tests.tree_data import topics

X, Y = topics()
NEW, TRUTH = topics(200, seed=1)
ALL_ROWS = in_sample(range(300))
ESTIMATORS = [MacroAtKClassifier, MMOClassifier, ExampleFClassifier]


def grown(X=X, Y=Y, sample_weight=None, cv=ALL_ROWS, estimator=(), **params):
    """Return a fitted model; by default one tree of all rows, with a leaf for a topic."""
    model = LabelTreeModel(**{"max_leaf_size": 8} | params)
    classifier = MacroAtKClassifier(model, metric="recall", cv=cv, **dict(estimator))
    return classifier.fit(X, Y, sample_weight).estimator_


def probabilities(model, X=NEW):
    return expit(model.decision_function(X))


def regression(X, y, C=10, weight=None):
    return LogisticRegression(C=C, tol=1e-8, max_iter=1000).fit(X, y, weight)


@pytest.mark.parametrize(
    ("n_rows", "container"),
    [(20, sparse.csr_array), (200, sparse.csr_array), (20, sparse.csr_array.toarray)],
    ids=["gram", "products", "dense"],
)
def test_solving_among_the_rows_is_logistic_regression(n_rows, container):
    rng, rows = np.random.default_rng(0), normalize(X[:n_rows]).astype(np.float32)
    positive, weight = rng.random((n_rows, 3)) < 0.3, rng.uniform(1, 9, n_rows)
    limits = {"max_iter": 200, "tol": 0}
    coef, intercept, converged = solve_in_row_space(
        container(rows), positive, weight, CPU, limits
    )
    assert converged
    for j, column in enumerate(positive.T):
        expected = regression(rows.astype(float), column, 1, weight)
        assert_allclose(coef[:, j], expected.coef_[0], atol=0.02)
        assert intercept[j] == pytest.approx(expected.intercept_[0], abs=0.02)


@pytest.mark.parametrize("is_text", [True, False])
def test_a_probability_is_the_product_of_regressions_along_the_path(is_text):
    if is_text:
        rows, labels, new = X, Y.toarray(), NEW
        scaled, scaled_new = normalize(X), normalize(NEW * (X.sum(0) > 0))
    else:
        (rows, labels), (new, _) = multilabel(300, 12), multilabel(50, 12, seed=1)
        rows, new = (100 + values * [1, 10, 100, 1, 1] for values in (rows, new))
        scaler = StandardScaler().fit(rows)
        scaled, scaled_new = (scaler.transform(a) / 5**0.5 for a in (rows, new))
    model = grown(
        rows, labels, max_leaf_size=8 if is_text else 3, prune_threshold=0, tol=1e-7
    )
    (leaves,), found = model.leaves_, probabilities(model, new)
    assert leaves.max() == 3
    for j in range(0, labels.shape[1], 3):
        within = labels[:, leaves == leaves[j]].any(axis=1)
        steps = (
            regression(scaled, within),
            regression(scaled[within], labels[within, j]),
        )
        expected = np.prod([s.predict_proba(scaled_new)[:, 1] for s in steps], axis=0)
        assert_allclose(found[:, j], expected, atol=0.01)


def test_the_folds_trees_are_averaged():
    halves = np.arange(150), np.arange(150, 300)
    both = probabilities(grown(cv=[halves, halves[::-1]], max_leaf_size=32))
    each = [
        probabilities(grown(cv=[(rows, np.arange(300))], max_leaf_size=32))
        for rows in halves
    ]
    # A single fold that slights some rows is refitted on all of them.
    assert_array_equal(*each)
    singles = [
        MMOClassifier(LabelTreeModel(), cv=[fold], refit=False).fit(X, Y).estimator_
        for fold in (halves, halves[::-1])
    ]
    assert_allclose(both, np.mean(list(map(probabilities, singles)), axis=0), atol=1e-6)


def test_the_leaves_are_the_topics():
    shuffled = np.random.default_rng(0).permutation(32)
    (leaves,) = grown(Y=Y[:, shuffled]).leaves_
    assert len(set(zip(leaves, shuffled // 8, strict=True))) == 4


@pytest.mark.parametrize("n_labels", [1, 2, 5, 6, 26, 125, 126, 400])
@pytest.mark.parametrize(("max_leaf_size", "max_children"), [(2, 2), (5, 5), (64, 3)])
def test_a_tree_is_balanced_and_as_shallow_as_allowed(
    n_labels, max_leaf_size, max_children
):
    rng = np.random.default_rng(0)
    labels = sparse.csc_array(rng.random((30, n_labels)) < 0.05)
    rows = rng.normal(size=(30, 4)).astype(np.float32)
    *inner, leaves = cluster_labels(
        rows, labels, np.ones(30), max_leaf_size, max_children, 0
    )
    assert_array_equal(np.sort(np.concatenate(leaves)), np.arange(n_labels))
    sizes = list(map(len, leaves))
    assert max(sizes) <= min(max_leaf_size, min(sizes) + 1)
    assert all(len(node) <= max_children for level in inner for node in level)
    assert not inner or max_leaf_size * max_children ** (len(inner) - 1) < n_labels


def test_the_beam_finds_the_most_probable_labels():
    model = grown(max_leaf_size=4, max_children=3, beam_width=100)
    exact = model.decision_function(NEW)
    best = np.sort(np.argsort(-exact, axis=1, kind="stable")[:, :3])
    scores, labels = model._best_scores(NEW, 3)
    assert_array_equal(labels, best)
    assert_allclose(scores, np.take_along_axis(exact, best, 1))
    scores, labels = model.set_params(beam_width=1)._best_scores(NEW, 3)
    assert_allclose(scores, np.take_along_axis(exact, labels, 1))
    assert 0.3 < (labels == best).mean() < 1
    # One leaf does not hold so many.
    assert (np.diff(model._best_scores(NEW, 13)[1]) > 0).all()


def test_held_out_labels_have_no_say_in_their_tree():
    cv, other = [(np.arange(200), np.arange(200, 300))], Y.toarray()
    other[200:] = np.roll(other[200:], 11, axis=1)
    first, second = (
        MMOClassifier(LabelTreeModel(max_leaf_size=4), cv=cv, refit=False).fit(
            X, labels
        )
        for labels in (Y, other)
    )
    assert_array_equal(
        probabilities(first.estimator_), probabilities(second.estimator_)
    )


def test_pruning_keeps_few_weights_and_the_mean_score():
    whole, pruned = (
        grown(max_leaf_size=32, prune_threshold=least) for least in (0, 0.3)
    )
    assert pruned.n_nonzero_coefs_ < whole.n_nonzero_coefs_ / 3
    means = [model.decision_function(X).mean(axis=0) for model in (whole, pruned)]
    assert_allclose(*means, atol=1e-3)


def test_the_form_and_the_scale_of_text_do_not_matter():
    expected = probabilities(grown())
    assert_allclose(
        probabilities(grown(X.toarray()), NEW.toarray()), expected, atol=1e-4
    )
    wide, new = (
        sparse.csr_array((1e6 * M.data, 600 * M.indices, M.indptr), (M.shape[0], 2**20))
        for M in (X, NEW)
    )
    assert_allclose(probabilities(grown(wide), new), expected, atol=1e-4)


def test_weights_count_as_repeated_rows():
    repeats = np.arange(300) % 3
    rows = np.arange(300).repeat(repeats)
    exact = {"max_leaf_size": 8, "tol": 1e-7, "prune_threshold": 0}
    weighted = grown(sample_weight=repeats, **exact)
    repeated = grown(X[rows], Y[rows], cv=in_sample(rows), **exact)
    assert_allclose(probabilities(weighted), probabilities(repeated), atol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("Estimator", ESTIMATORS)
def test_it_is_as_good_as_one_model_for_each_label(Estimator):
    tree = Estimator(LabelTreeModel(max_leaf_size=8)).fit(X, Y)
    assert tree.score(NEW, TRUTH) > Estimator().fit(X, Y).score(NEW, TRUTH) - 0.03


@pytest.mark.parametrize("Estimator", ESTIMATORS)
def test_a_prediction_depends_on_the_row_alone(Estimator, monkeypatch):
    rows, labels = topics(400, n_topics=16)
    fitted = Estimator(LabelTreeModel(max_leaf_size=32), cv=2).fit(rows, labels)
    expected = fitted.predict_marginals(rows[:30]).toarray()
    for saved in (through_pickle(fitted), through_skops(fitted)):
        assert_array_equal(saved.predict_marginals(rows[:30]).toarray(), expected)
    assert_array_equal(fitted.predict_marginals(rows[[7]]).toarray(), expected[[7]])
    monkeypatch.setattr("sklearn_metro.models._tree._beam._BLOCK_VALUES", 1000)
    assert_array_equal(fitted.predict_marginals(rows[:30]).toarray(), expected)


@pytest.mark.parametrize("Estimator", ESTIMATORS)
@pytest.mark.parametrize("features", ["text", "empty rows", "constant"])
def test_labels_and_rows_that_say_nothing(Estimator, features):
    labels = np.hstack([Y.toarray(), np.zeros((300, 120), int), np.ones((300, 1), int)])
    rows = {
        "text": X,
        "empty rows": sparse.csr_array(X * (Y[:, :8].sum(1) == 0)[:, None]),
        "constant": np.ones((300, 3)),
    }[features]
    fitted = Estimator(LabelTreeModel(max_leaf_size=8), cv=2).fit(rows, labels)
    marginals = fitted.predict_marginals(rows)
    assert_array_equal(marginals[:, 32:], labels[:, 32:])
    assert_array_equal(fitted.predict(rows)[:, 32:-1], 0)
    assert marginals[:, :32].sum() == pytest.approx(Y.sum(), rel=0.25)


def test_one_class_for_each_row():
    y = np.array(list("abcd"))[Y.toarray().argmax(axis=1) // 8]
    fitted = MacroAtKClassifier(LabelTreeModel(max_leaf_size=2)).fit(X, y)
    assert (fitted.predict(X) == y).mean() > 0.95


def test_a_search_reaches_its_parameters():
    search = GridSearchCV(
        MMOClassifier(LabelTreeModel(), cv=2),
        {"estimator__prune_threshold": [99, 0.1]},
        cv=2,
    )
    assert search.fit(X, Y.toarray()).best_params_ == {
        "estimator__prune_threshold": 0.1
    }


@pytest.mark.parametrize(
    "wrap", [lambda m: make_pipeline(Normalizer(), m), lambda m: AutoModel([m])]
)
def test_inside_another_model_it_scores_all_labels(wrap):
    rows, labels = topics(400, n_topics=16)
    alone, inside = (
        ExampleFClassifier(model, cv=2).fit(rows[:300], labels[:300])
        for model in (LabelTreeModel(), wrap(LabelTreeModel()))
    )
    assert (inside.predict_marginals(rows) > 0).sum(axis=1).min() > 120
    scores = [fitted.score(rows[300:], labels[300:]) for fitted in (alone, inside)]
    assert scores[1] == pytest.approx(scores[0], abs=0.05)


@pytest.mark.parametrize(
    "backend", ["threading", pytest.param("dask", marks=pytest.mark.slow)]
)
def test_workers_grow_the_same_trees(backend, request):
    cluster = request.getfixturevalue("client") if backend == "dask" else None
    with joblib.parallel_config(backend=backend):
        spread = grown(cv=3, estimator={"n_jobs": 2})
    assert cluster is None or tasks_run(cluster) > 0
    assert_allclose(probabilities(spread), probabilities(grown(cv=3)), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("Estimator", ESTIMATORS)
def test_a_device_decides_nearly_as_the_cpu(Estimator, profile):
    rows, labels = topics(150, n_topics=2)
    estimator = Estimator(LabelTreeModel(max_leaf_size=8), cv=2)
    with fake_device(profile) as traffic:
        found = (
            clone(estimator).set_params(device=DEVICE).fit(rows, labels).predict(rows)
        )
    assert traffic["longest bag"] > 0
    assert (found != estimator.fit(rows, labels).predict(rows)).mean() < 0.01


def test_running_out_of_iterations_is_reported():
    with pytest.warns(ConvergenceWarning, match="LabelTreeModel.*max_iter=1 "):
        grown(max_iter=1)


TREE, CLASSES = LabelTreeModel(), Y.toarray().argmax(axis=1) // 8


@pytest.mark.parametrize(
    ("estimator", "y", "cause"),
    [
        (METROClassifier(TREE, search="threshold"), CLASSES == 0, "matrix of labels"),
        (SurrogateClassifier(TREE), CLASSES, "LabelTreeModel"),
        (MMOClassifier(TREE, loss="hinge"), Y, "leaves the costs to the decision"),
        (MMOClassifier(TREE, search="grid"), Y, "leaves the costs to the decision"),
        (MMOClassifier(TREE, tune_threshold=False), Y, "tunes the threshold"),
        (ExampleFClassifier(TREE, method="surrogate"), Y, "each row's best labels"),
        (MacroAtKClassifier(LabelTreeModel(max_leaf_size=1)), Y, "max_leaf_size"),
    ],
)
def test_what_it_cannot_do_is_refused(estimator, y, cause):
    with pytest.raises(ValueError, match=cause):
        estimator.fit(X, y)


@pytest.mark.parametrize("Estimator", ESTIMATORS)
def test_auto_is_the_tree_where_labels_are_many(Estimator):
    labels = sparse.hstack([Y, sparse.csr_array((300, 1969), dtype=int)])
    fitted = Estimator("auto", cv=2).fit(X, labels)
    assert isinstance(fitted.estimator_, LabelTreeModel)
    assert fitted.predict(NEW).shape == (200, 2001)


def test_auto_keeps_the_stack_that_is_named_or_needed():
    def picks_tree(X, n_labels=2001, families="auto"):
        model = _families.stack_or_tree(AutoModel(families), X, n_labels)
        return isinstance(model, LabelTreeModel)

    numbers = pd.DataFrame({"a": [1.0, 2.0], "b": [3, 4]})
    assert picks_tree(numbers)
    assert picks_tree(numbers.to_numpy().tolist())
    assert not picks_tree(numbers, 2000)
    assert not picks_tree(numbers, families=["linear"])
    assert not picks_tree(numbers.assign(a=[1, np.nan]))
    assert not picks_tree(sparse.lil_array([[1, np.nan]]))
    assert not picks_tree(numbers.astype({"b": "category"}))


@pytest.mark.parametrize("Estimator", ESTIMATORS)
@pytest.mark.parametrize("model", [None, "auto"])
def test_a_memory_refusal_names_the_tree(Estimator, model, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 10**4)
    with pytest.raises(ValueError, match=r"GiB.*estimator=LabelTreeModel\(\)"):
        Estimator(model).fit(X, Y)


@pytest.mark.parametrize(
    "settings", [{"C": 0.1}, {"sample_weight": np.r_[1000, np.ones(X.shape[0] - 1)]}]
)
def test_a_strong_penalty_or_a_heavy_row_does_not_stop_the_nodes_early(settings):
    def precision(model):
        return TRUTH[np.arange(200), probabilities(model).argmax(axis=1)].mean()

    exact = grown(**settings, tol=1e-5, prune_threshold=0)
    assert precision(grown(**settings)) > precision(exact) - 0.05


def test_a_row_of_weight_zero_is_absent():
    rows, labels = (sparse.vstack([part[:1], part], "csr") for part in (X, Y))
    weight = np.r_[0, np.ones(X.shape[0])]
    padded = grown(rows, labels, weight, cv=2, max_leaf_size=3)
    assert_array_equal(
        probabilities(padded), probabilities(grown(cv=2, max_leaf_size=3))
    )
