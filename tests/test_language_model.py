"""The Hugging Face recipes, on real models; they are downloaded on first use."""

import json
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

pytest.importorskip("trl", reason='needs pip install ".[llm]"')

from datasets import Dataset
from transformers import AutoTokenizer, DataCollatorWithPadding
from trl import DPOTrainer

from examples.language_model import sa_dpo
from examples.language_model.texts import read_pairs
from examples.text_labels import with_mmo, with_trainer
from examples.text_labels.common import load_encoder
from sklearn_metro import METROClassifier
from sklearn_metro.models import TorchModel

pytestmark = pytest.mark.slow

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
RECORDS = [
    {"prompt": "Hello!", "chosen": "Hello, friend.", "rejected": "Hello, my friend."},
    {"prompt": "Can you help?", "chosen": "Yes, gladly.", "rejected": "Go away."},
    {"prompt": "Thanks.", "chosen": "You are welcome.", "rejected": "Whatever."},
]
TOPICS = {"food": ["bread", "soup"], "sport": ["tennis", "golf"], "pet": ["cat", "dog"]}


@pytest.fixture(autouse=True)
def no_telemetry(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)


def write(path, lines):
    path.write_text("\n".join(map(json.dumps, lines)))
    return str(path)


def labelled(n_texts):
    rng = np.random.default_rng(0)
    sets = [rng.permutation(list(TOPICS))[: 1 + i % 2].tolist() for i in range(n_texts)]
    return [
        {"text": " and ".join(rng.choice(TOPICS[t]) for t in labels), "labels": labels}
        for labels in sets
    ]


@pytest.fixture
def arguments(tmp_path):
    file = write(tmp_path / "texts.jsonl", labelled(75))
    return [file, "--model", ENCODER, "--learning-rate", "3e-4", "--epochs", "2"]


def printed_score(capsys):
    return float(capsys.readouterr().out.rpartition("F1 on test texts: ")[2])


def test_an_encoder_is_fine_tuned_through_mmo(arguments, capsys):
    classifier = with_mmo.main(arguments)
    assert printed_score(capsys) > 0.9  # Flagging everything scores 0.67.
    assert len(classifier.estimators_) == 1
    loaded = pickle.loads(pickle.dumps(classifier))
    assert loaded.predict(["soup", "golf and dog"]).tolist() == [[1, 0, 0], [0, 1, 1]]


def test_an_encoder_is_fine_tuned_in_the_trainer(arguments, capsys):
    trainer, _ = with_trainer.main(arguments)
    assert printed_score(capsys) > 0.9
    # Six batches of 16 texts were counted, and none of those that were only predicted.
    expected = 16 / 0.01 * 0.99**6 + 16 * sum(0.99**i for i in range(6))
    assert_allclose(trainer.criterion.counts.sum(0), expected, rtol=1e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_tokenizers_output_and_a_dataset_of_hugging_face_are_read_alike():
    tokenizer, records = AutoTokenizer.from_pretrained(ENCODER), labelled(20)
    texts = [record["text"] for record in records]
    y = np.array(["food" in record["labels"] for record in records])
    padded = tokenizer(texts, padding=True, return_tensors="pt")
    dataset = Dataset.from_dict({**tokenizer(texts), "label": y.astype(int)})
    model = TorchModel(
        lambda _, n_outputs: load_encoder(ENCODER, n_outputs),
        learning_rate=1e-4,
        max_epochs=1,
        collate_fn=DataCollatorWithPadding(tokenizer),
    )
    classifier = METROClassifier(model, cv=0.2, search="threshold").fit(dataset, y)
    with torch.no_grad():
        logits = classifier.estimator_.module_(**padded).logits[:, 0]
    for X in (dataset, tokenizer(texts), padded):
        assert_allclose(classifier.estimator_.decision_function(X), logits, atol=1e-5)


@pytest.fixture(scope="module")
def pairs():
    return sa_dpo.make_datasets(RECORDS[:2], RECORDS[2:])[0]


def dpo_logs(Trainer, pairs, folder, **options):
    model, tokenizer = sa_dpo.load_policy(trained_blocks=1)
    config = sa_dpo.make_config(str(folder), 2, max_steps=3, learning_rate=1e-4)
    trainer = Trainer(
        model, args=config, train_dataset=pairs, processing_class=tokenizer, **options
    )
    trainer.train()
    return trainer.state.log_history[:3], model.transformer.h[-1].mlp.c_fc.weight


def test_sa_dpo_is_trl_without_a_margin_and_keeps_its_rewards_with_one(pairs, tmp_path):
    theirs, weights = dpo_logs(DPOTrainer, pairs, tmp_path)
    ours, our_weights = dpo_logs(sa_dpo.SADPOTrainer, pairs, tmp_path, margin=0)
    assert theirs[2]["loss"] < theirs[0]["loss"] - 0.02
    for step, expected in zip(ours, theirs, strict=True):
        assert step == pytest.approx(expected, abs=1e-4)
    assert_close(our_weights, weights, atol=1e-5, rtol=0)

    logs, _ = dpo_logs(sa_dpo.SADPOTrainer, pairs, tmp_path, margin=2)
    distance = np.array(pairs["pair_distance"])
    assert distance[0] < 0.5 < 1.5 < distance[1] == pytest.approx(2 - distance[0])
    assert logs[0]["loss"] == pytest.approx(
        np.logaddexp(0, 2 * distance).mean(), abs=1e-4
    )
    # The model starts as its own reference, and the margin is no part of a reward.
    assert logs[0]["rewards/margins"] == pytest.approx(0, abs=1e-4)
    assert logs[2]["loss"] < logs[1]["loss"] < logs[0]["loss"]
    assert logs[2]["rewards/accuracies"] == 1


def test_a_setting_that_would_be_ignored_is_refused(tmp_path):
    config = sa_dpo.make_config(str(tmp_path), 2, loss_type=["ipo"])
    with pytest.raises(ValueError, match="loss_type"):
        sa_dpo.SADPOTrainer(sa_dpo.MODEL, config)


def test_no_group_is_on_both_sides_of_the_split():
    records = [{"prompt": str(i // 3), "group": i // 6} for i in range(60)]
    train, test = sa_dpo.split(records, n_train=40, n_test=10, seed=0)
    assert (len(train), len(test)) == (40, 10)
    assert {r["group"] for r in train}.isdisjoint(r["group"] for r in test)


def test_the_command_saves_a_tuned_model(tmp_path, capsys):
    file, folder = write(tmp_path / "pairs.jsonl", RECORDS), str(tmp_path / "tuned")
    sa_dpo.main([file, "--batch-size", "1", "--output", folder])
    assert "accuracy on 1 held-out pairs" in capsys.readouterr().out
    before, after = (
        sa_dpo.load_policy(n)[0].transformer.h for n in (sa_dpo.MODEL, folder)
    )
    assert torch.equal(before[0].mlp.c_fc.weight, after[0].mlp.c_fc.weight)
    assert not torch.equal(before[-1].mlp.c_fc.weight, after[-1].mlp.c_fc.weight)


@pytest.mark.parametrize("line", [{"prompt": "a", "chosen": "b"}, ["a", "b", "c"]])
def test_a_bad_line_is_named(tmp_path, line):
    with pytest.raises(ValueError, match="Line 2"):
        read_pairs(write(tmp_path / "pairs.jsonl", [RECORDS[0], line]))
