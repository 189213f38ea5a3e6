"""DPO beside SA-DPO, in a short fine-tuning of distilgpt2."""

from collections import defaultdict
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from examples.language_model import sa_dpo
from examples.language_model.texts import cosine_distances, embed_pairs

TRAIN_TEXTS, TEST_TEXTS = 3, 10
BATCH_SIZE, MAX_TOKENS = 2, 96


def thinned(records: list[Any], n_texts: int) -> list[Any]:
    """Return the pairs among a random few of each prompt's texts."""
    rng, texts = np.random.default_rng(0), defaultdict(set)
    for record in records:
        texts[record["prompt"]] |= {record["chosen"], record["rejected"]}
    kept = {
        prompt: set(rng.permutation(np.array(sorted(all_), object))[:n_texts])
        for prompt, all_ in texts.items()
    }
    return [r for r in records if {r["chosen"], r["rejected"]} <= kept[r["prompt"]]]


def each_text_once(records: list[Any]) -> list[Any]:
    """Return few pairs that hold every text, since one is in many of the records."""
    texts = defaultdict(set)
    for record in records:
        texts[record["prompt"]] |= {record["chosen"], record["rejected"]}
    return [
        {"prompt": prompt, "chosen": own[i], "rejected": own[i - 1]}
        for prompt, own in ((prompt, sorted(all_)) for prompt, all_ in texts.items())
        for i in range(0, len(own), 2)
    ]


def gains(trainer: Any, records: list[Any]) -> dict[tuple[str, str], float]:
    """Return how much log-probability each text of the evaluation set has gained."""
    found = {}
    for record, row in zip(records, trainer.eval_dataset, strict=True):
        batch = trainer.data_collator([row])
        del batch["pair_distance"]
        batch = {name: part.to(trainer.model.device) for name, part in batch.items()}
        now = trainer.compute_ref_log_probs(trainer.model.eval(), batch)
        for side, value in zip(("chosen", "rejected"), now, strict=True):
            found[record["prompt"], record[side]] = (
                value.item() - row[f"ref_{side}_logps"]
            )
    return found


def fine_tuned_credits(train: list[Any], test: list[Any]) -> pd.DataFrame:
    """Return each method's credit on each test pair, after the same batches."""
    covering, credits = each_text_once(test), {}
    train_set, test_set = sa_dpo.make_datasets(train, covering)
    print(f"\n{len(train)} training pairs; {len(test)} test pairs")
    for name, margin in {"DPO": 0.0, "SA-DPO": 1.0}.items():
        model, tokenizer = sa_dpo.load_policy()
        with TemporaryDirectory() as folder:
            settings = {"learning_rate": 5e-5, "max_length": MAX_TOKENS}
            trainer = sa_dpo.SADPOTrainer(
                model,
                sa_dpo.make_config(folder, BATCH_SIZE, num_train_epochs=1, **settings),
                margin=margin,
                train_dataset=train_set,
                eval_dataset=test_set,
                processing_class=tokenizer,
            )
            trainer.train()
        gained = gains(trainer, covering)
        leads = [
            gained[r["prompt"], r["chosen"]] - gained[r["prompt"], r["rejected"]]
            for r in test
        ]
        credits[name] = (1 + np.sign(leads)) / 2
    return pd.DataFrame(credits).assign(distance=cosine_distances(embed_pairs(test)))
