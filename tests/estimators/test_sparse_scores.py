"""Thresholds and sets from each row's few stored marginals, against the dense rules."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import logit
from sklearn.metrics import f1_score, multilabel_confusion_matrix

from sklearn_metro import ExampleFClassifier, MMOClassifier
from sklearn_metro.datasets import make_long_tail
from sklearn_metro.decoding._example_f import independent_maximizer
from sklearn_metro.decoding._stored_thresholds import StoredBins
from sklearn_metro.decoding._threshold import all_cuts, best_cut
from sklearn_metro.metrics._names import get_metric
from sklearn_metro.models import LabelTreeModel
from tests.tree_data import topics

_, Y, EXACT = make_long_tail(600, n_labels=30, return_marginals=True)
P = sparse.csr_array(EXACT * (EXACT > 0.08))
WEIGHT = 1.0 + np.arange(600) % 3
averages = pytest.mark.parametrize("average", ["micro", "macro"])


def among_many(matrix, n_labels):
    """Spread the columns out among so many."""
    columns = matrix.indices * (n_labels // matrix.shape[1])
    return sparse.csr_array((matrix.data, columns, matrix.indptr), (600, n_labels))


@pytest.mark.parametrize("macro", [False, True])
@pytest.mark.parametrize("name", ["f1", "jaccard", "mcc"])
def test_the_thresholds_are_those_of_each_curve_alone(name, macro):
    metric, scores = get_metric(name), logit(EXACT)
    bins = StoredBins.of(sparse.csr_array(EXACT), Y, WEIGHT, 2**-18)
    found = bins.thresholds(metric, 0.0, macro=macro, trust=0)
    columns = scores, Y.toarray(), np.tile(WEIGHT[:, None], 30)
    columns = [torch.tensor(c.T if macro else c.reshape(1, -1)) for c in columns]
    cuts = [best_cut(all_cuts(*own), metric) for own in zip(*columns, strict=True)]
    assert_allclose(found, np.resize([c.threshold for c in cuts], 30), atol=1e-4)


def test_a_label_gets_its_threshold_whichever_labels_stand_beside_it():
    def thresholds(columns):
        bins = StoredBins.of(P[:, columns], Y[:, columns], WEIGHT, 2**-10)
        return bins.thresholds(get_metric("f1"), 0.0, macro=True, trust=0.5)

    alone = [thresholds([j])[0] for j in range(30)]
    assert_allclose(thresholds(np.arange(30)), alone)


def test_positives_that_are_not_stored_count_as_missed():
    # Flagging the first 100 rows gives F1 = 0.83, and all 200 gives 0.67. With 700 further
    # positives they give 0.21 and 0.23.
    marginals = sparse.csr_array(np.repeat([0.9, 0.2, 0], [100, 100, 700])[:, None])
    for missed, n_flagged in [(0, 100), (1, 200)]:
        labels = np.repeat([1, 1, 0, missed], [100, 25, 75, 700])[:, None]
        fitted = MMOClassifier("precomputed").fit(marginals, labels, 100.0)
        assert fitted.predict(marginals).sum() == n_flagged


@averages
def test_the_report_is_that_of_the_predictions(average):
    fitted = MMOClassifier("precomputed", average=average).fit(P, Y, WEIGHT)
    other = MMOClassifier("precomputed", metric="f2").fit(P, Y, WEIGHT)
    for each in (fitted, other.retune("f1", average=average)):
        predicted = each.predict(P)
        score = f1_score(Y, predicted, average=average, sample_weight=WEIGHT)
        assert each.held_out_score_ == pytest.approx(score)
        assert each.held_out_score_ == pytest.approx(fitted.held_out_score_, abs=0.01)
        confusion = multilabel_confusion_matrix(Y, predicted, sample_weight=WEIGHT)
        assert_allclose(each.held_out_confusion_, confusion)
    dense = MMOClassifier("precomputed", average=average).fit(P.toarray(), Y, WEIGHT)
    assert fitted.held_out_score_ == pytest.approx(dense.held_out_score_, abs=0.01)
    assert fitted.history_.keys() == dense.history_.keys()


@averages
@pytest.mark.parametrize("model", ["precomputed", LabelTreeModel()])
def test_the_three_outputs_agree(model, average):
    X, labels = (P, Y) if model == "precomputed" else topics(400, n_topics=16)
    fitted = MMOClassifier(model, average=average).fit(X, labels)
    predicted, marginals = fitted.predict(X).toarray(), fitted.predict_marginals(X)
    if model != "precomputed":
        assert_array_equal(np.diff(marginals.indptr), 100)
        marginals = marginals.toarray()
    assert_array_equal(predicted, marginals > fitted.thresholds_)
    assert_array_equal(predicted, fitted.decision_function(X) > 0)
    assert_array_equal(predicted, fitted.predict(X.toarray()).toarray())


@averages
def test_nothing_stored_is_nothing_predicted(average):
    nothing = sparse.csr_array(P.shape)
    fitted = MMOClassifier("precomputed", average=average).fit(nothing, Y)
    assert fitted.held_out_score_ == fitted.predict(nothing).sum() == 0
    assert ExampleFClassifier("precomputed").fit(nothing, Y).predict(nothing).sum() == 0


@pytest.mark.parametrize("zero_division", [0.0, 1.0])
@pytest.mark.parametrize("name", ["f1", "f2", "jaccard"])
def test_stored_marginals_give_the_sets_of_dense_ones(name, zero_division):
    dense = independent_maximizer(
        torch.tensor(P.toarray()), get_metric(name), zero_division
    )
    # Rows times labels would be 400 million scores.
    marginals, labels = among_many(P, 670_000), among_many(Y, 670_000)
    fitted = ExampleFClassifier("precomputed", metric=name, zero_division=zero_division)
    found = fitted.fit(marginals, labels).predict(marginals)
    assert (found != among_many(sparse.csr_array(dense.numpy()), 670_000)).nnz == 0


@pytest.mark.parametrize("Estimator", [MMOClassifier, ExampleFClassifier])
def test_large_sets_get_more_candidates(Estimator):
    X, labels = topics(n_topics=4)
    labels = labels[:, np.arange(32).repeat(60)]
    fitted = Estimator(LabelTreeModel(), cv=2).fit(X, labels)
    assert np.diff(fitted.predict(X).indptr).max() >= 120
