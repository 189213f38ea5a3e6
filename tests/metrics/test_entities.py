"""The entity scorer, against seqeval."""

import pickle

import numpy as np
import pytest
from seqeval.metrics import f1_score
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.model_selection import cross_validate

from sklearn_metro.metrics import entity_f1_scorer


class Echo(BaseEstimator):
    """Predicts X."""

    def fit(self, X, y):
        return self

    def predict(self, X):
        return X


def score(y_true, y_pred, **params):
    return entity_f1_scorer()(Echo(), y_pred, y_true, **params)


def noisy_tags(letters, types, seed):
    """Return any true tags, valid or not, and a copy with a third of them drawn anew."""
    rng = np.random.default_rng(seed)
    tags = ["O", *(letter + kind for letter in letters for kind in types)]
    true = [rng.choice(tags, length) for length in rng.integers(0, 9, 40)]
    drawn = [
        np.where(rng.random(len(t)) < 0.3, rng.choice(tags, len(t)), t) for t in true
    ]
    return [t.tolist() for t in true], [t.tolist() for t in drawn]


@pytest.mark.parametrize("letters", ["BI", "BIES", "I", "IE"])
@pytest.mark.parametrize("types", [[""], ["", "-X"], ["-PER", "-art-work", "-art-O"]])
def test_the_value_is_that_of_seqeval(letters, types):
    for seed in range(5):
        true, predicted = noisy_tags(letters, types, seed)
        assert score(true, predicted) == pytest.approx(f1_score(true, predicted))


@pytest.mark.parametrize("tags", [[["O", "O"]], [[]]])
def test_no_entities_score_zero(tags):
    assert score(tags, tags) == 0


def test_weights_equal_repeated_and_dropped_sequences():
    true, predicted = noisy_tags("BI", ["-A", "-B"], 0)
    repeats = np.arange(40) % 3
    true[0], predicted[0] = ["NOUN"], ["O"]
    repeated = (
        [y[i] for i in np.arange(40).repeat(repeats)] for y in (true, predicted)
    )
    expected = f1_score(*repeated)
    assert score(true, predicted, sample_weight=repeats) == pytest.approx(expected)


def test_a_saved_scorer_gets_routed_weights_in_a_dict():
    true, predicted = noisy_tags("BI", ["-A"], 0)
    scorer = pickle.loads(pickle.dumps(entity_f1_scorer()))
    assert repr(scorer) == "entity_f1_scorer()"
    params = {"sample_weight": np.arange(40) % 2}
    with config_context(enable_metadata_routing=True):
        result = cross_validate(
            Echo(), predicted, true, scoring={"f1": scorer}, cv=2, params=params
        )
    expected = f1_score(true[1:20:2], predicted[1:20:2])
    assert result["test_f1"][0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("true", "predicted", "error", "cause"),
    [
        ([["NOUN"]], [["O"]], ValueError, r"BIO or the BIOES.*\['NOUN'\]"),
        ([["O"]], [["U-PER"]], ValueError, "U-PER"),
        ([[0, 1]], [[0, 1]], ValueError, "with strings"),
        ([["O", "O"]], [["O"]], ValueError, "Sequence 0 has 1 tokens"),
        (["O", "O"], [["O"], ["O"]], TypeError, "list of sequences"),
    ],
)
def test_other_tags_are_refused(true, predicted, error, cause):
    with pytest.raises(error, match=cause):
        score(true, predicted)
