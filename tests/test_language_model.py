"""The SA-DPO example, on the real models; they are downloaded on first use."""

import json
from copy import deepcopy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

pytest.importorskip("transformers", reason='needs pip install ".[llm]"')

from examples.language_model import sa_dpo
from examples.language_model.policy import (
    Text,
    load_policy,
    log_probabilities,
    tokenize,
)
from examples.language_model.texts import read_pairs

RECORDS = [
    {"prompt": "Hello!", "chosen": "Hello, friend.", "rejected": "Hello, my friend."},
    {"prompt": "Can you help?", "chosen": "Yes, gladly.", "rejected": "Go away."},
    {"prompt": "Thanks.", "chosen": "You are welcome.", "rejected": "Whatever."},
]


@pytest.fixture(scope="module")
def policy():
    return load_policy()


def write(path, lines):
    path.write_text("\n".join(map(json.dumps, lines)))
    return str(path)


@torch.no_grad()
def test_only_the_response_is_scored_whatever_the_padding(policy):
    model, tokenizer = policy
    texts = [
        tokenize(tokenizer, "Name a colour, any colour.", "Red, or maybe blue."),
        tokenize(tokenizer, "Say nothing.", ""),
        tokenize(tokenizer, "", "Yes! Yes!"),  # "!" has the number of the padding.
    ]
    expected = []
    for prompt, response in texts:
        labels = torch.tensor([[-100] * len(prompt) + list(response)])
        mean = model(torch.tensor([prompt + response]), labels=labels).loss
        expected.append(-mean * len(response))
    actual = log_probabilities(model, texts, batch_size=3)
    assert_close(actual, torch.stack(expected), atol=1e-3, rtol=0)


def test_long_texts_keep_the_prompts_end_and_the_responses_start(policy):
    tokenizer = policy[1]
    cut, whole = (tokenize(tokenizer, "a b c d", "e f g h", n) for n in (3, 9))
    assert list(map(tokenizer.decode, cut)) == ["<|endoftext|> c d\n", "e f g"]
    assert tokenizer.decode(whole.response) == "e f g h<|endoftext|>"


def test_a_few_steps_teach_the_preferences(policy):
    model, tokenizer = deepcopy(policy[0]), policy[1]
    pairs = sa_dpo.make_pairs(RECORDS[:2], tokenizer)
    distance = np.array([pair.distance for pair in pairs])
    assert distance[0] < 0.2 < 0.5 < distance[1]
    with torch.no_grad():
        reference = sa_dpo.score_texts(model, pairs)
    losses = list(sa_dpo.fine_tune(model, reference, [pairs] * 3, margin=2))
    at_the_start = np.logaddexp(0, 2 * distance / distance.mean()).mean()
    assert losses[0] == pytest.approx(at_the_start, abs=1e-4)
    assert losses[0] > losses[1] > losses[2]
    assert sa_dpo.credits(model, reference, pairs).tolist() == [1, 1]


def test_batches_hold_each_pair_once_and_few_texts():
    pairs = [
        sa_dpo.Pair(Text((size,), (i,)), Text((size,), (j,)), 1.0)
        for size in (2, 3, 4, 9)
        for i in range(size)
        for j in range(i)
    ]
    batches = list(sa_dpo.batches(pairs, 5, seed=0))
    assert sorted(pair for batch in batches for pair in batch) == sorted(pairs)
    assert max(len(sa_dpo.texts_of(batch)) for batch in batches) == 5
    assert sum(any(p.chosen.prompt == (4,) for p in batch) for batch in batches) == 1


def test_no_group_is_on_both_sides_of_the_split():
    records = [{"prompt": str(i // 3), "group": i // 6} for i in range(60)]
    train, test = sa_dpo.split(records, n_prompts=14, n_test=10, seed=0)
    assert (len(train), len(test)) == (14 * 3, 10)
    assert {r["group"] for r in train}.isdisjoint(r["group"] for r in test)


def test_the_command_saves_a_tuned_model(policy, tmp_path, capsys):
    file, folder = write(tmp_path / "pairs.jsonl", RECORDS), str(tmp_path / "tuned")
    sa_dpo.main([file, "--batch-texts", "2", "--output", folder])
    printed = capsys.readouterr().out
    assert "step 2 of 2" in printed
    assert "accuracy on 1 held-out pairs" in printed
    before, after = policy[0].transformer.h, load_policy(folder)[0].transformer.h
    assert torch.equal(before[0].mlp.c_fc.weight, after[0].mlp.c_fc.weight)
    assert not torch.equal(before[-1].mlp.c_fc.weight, after[-1].mlp.c_fc.weight)


@pytest.mark.parametrize("line", [{"prompt": "a", "chosen": "b"}, ["a", "b", "c"]])
def test_a_bad_line_is_named(tmp_path, line):
    with pytest.raises(ValueError, match="Line 2"):
        read_pairs(write(tmp_path / "pairs.jsonl", [RECORDS[0], line]))
