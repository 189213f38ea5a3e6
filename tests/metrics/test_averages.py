from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn import metrics as sk

from sklearn_metro.metrics import (
    jaccard_scorer,
    metric_score,
)
from tests.containers import with_zeros_and_duplicates


@pytest.mark.parametrize(
    ("average", "expected"),
    [("micro", 0.666667), ("macro", 0.488889), ("samples", 0.616667)],
)
def test_worked_values(average, expected):
    true = [[1, 1, 1], [1, 0, 0], [1, 0, 0], [0, 1, 0]]
    predicted = [[1, 1, 0], [1, 0, 0], [0, 1, 0], [1, 1, 0]]
    assert metric_score(true, predicted, average=average) == pytest.approx(expected)
    signs = 2 * np.array(true) - 1
    assert metric_score(signs, -signs, average=average, zero_division=1) == 0


@pytest.mark.parametrize("average", ["micro", "macro", "samples"])
@pytest.mark.parametrize("zero_division", [0, 1])
@pytest.mark.parametrize(
    "container", [np.asarray, sparse.coo_array, with_zeros_and_duplicates]
)
def test_equal_to_scikit_learn(average, zero_division, container):
    rng = np.random.default_rng(0)
    true, predicted = (rng.random((2, 60, 5)) < [0, 0.1, 0.2, 0.3, 0.5]).astype(int)
    options = {
        "average": average,
        "zero_division": zero_division,
        "sample_weight": rng.random(60),
    }
    for ours, theirs in (
        (partial(metric_score, metric="f2"), partial(sk.fbeta_score, beta=2)),
        (partial(metric_score, metric="jaccard"), sk.jaccard_score),
    ):
        expected = theirs(true, predicted, **options)
        assert ours(container(true), container(predicted), **options) == pytest.approx(
            expected
        )
    found = metric_score(container(true), predicted, "accuracy", average=average)
    assert found == pytest.approx(1 - sk.hamming_loss(true, predicted))


@pytest.mark.parametrize("average", ["macro", "samples"])
def test_nan_leaves_empty_labels_and_rows_out(average):
    labels = [[0, 0], [1, 0]]
    assert metric_score(labels, labels, average=average, zero_division=np.nan) == 1


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: metric_score(np.eye(2), np.eye(2)), "choose an average"),
        (
            lambda: metric_score(np.eye(2), np.eye(2, 3), average="micro"),
            "3 labels, but 2",
        ),
        (lambda: metric_score([0, 1], [0, 1], average="samples"), "not a label matrix"),
        (lambda: jaccard_scorer(average="mean"), "'samples'"),
        (lambda: jaccard_scorer(average="micro", pos_label=1), "no meaning"),
    ],
)
def test_bad_input(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
