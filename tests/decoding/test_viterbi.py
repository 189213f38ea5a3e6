"""Batched Viterbi."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_metro.decoding import viterbi
from tests.tagging_data import every_chain, random_chains


@pytest.mark.parametrize("forbid", [False, True])
def test_matches_enumeration(forbid):
    scores, transitions, _, lengths = random_chains()
    if forbid:
        transitions[:, 0], transitions[1], scores[3, 2, 1] = -np.inf, -np.inf, -np.inf
    found = viterbi(scores, transitions, lengths=lengths)
    for own, tags, n in zip(
        scores.numpy(), found.tolist(), lengths.tolist(), strict=True
    ):
        h = every_chain(own[:n], transitions.numpy().clip(min=-1e9))
        assert tags == [*max(h, key=h.get), *[-1] * (4 - n)]


def test_blocks_of_many_tags_equal_single_sequences():
    rng = np.random.default_rng(0)
    scores, transitions = rng.normal(size=(7, 5, 300)), rng.normal(size=(300, 300))
    before = scores.copy()
    alone = [viterbi(one[None], transitions)[0] for one in scores]
    assert_array_equal(viterbi(scores, transitions), alone)
    assert_array_equal(scores, before)


def test_a_long_sequence_keeps_its_precision():
    scores = np.full((1, 3000, 2), 1e4, dtype=np.float32)
    scores[..., 1] += 0.01
    assert viterbi(scores, np.zeros((2, 2))).all()


def test_ties_go_to_the_lowest_tag():
    assert not viterbi(np.zeros((2, 3, 4)), np.zeros((4, 4))).any()


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_no_tokens(shape):
    assert viterbi(np.zeros((*shape, 2)), np.eye(2)).shape == shape


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"scores": np.zeros((3, 2))}, "must have shape"),
        ({"scores": np.full((1, 3, 2), np.nan)}, "scores contains NaN"),
        ({"transitions": np.full((2, 2), np.inf)}, "transitions contains NaN or"),
        (
            {"transitions": np.full((2, 2), -np.inf)},
            "Every chain of tags of sequence 0",
        ),
        ({"lengths": [1.5]}, "whole number"),
        ({"lengths": [1, 1]}, "each of the 1 sequences"),
    ],
)
def test_bad_input_is_refused(change, cause):
    with pytest.raises(ValueError, match=cause):
        viterbi(**{"scores": np.zeros((1, 3, 2)), "transitions": np.eye(2), **change})
