"""DPO beside SA-DPO, in a short fine-tuning of distilgpt2."""

from collections import defaultdict
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
import torch

from benchmarks.common import cpu_seconds
from examples.language_model import sa_dpo
from examples.language_model.policy import load_policy

TRAIN_TEXTS, TEST_TEXTS = 8, 16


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


def fine_tuned_credits(train: list[Any], test: list[Any]) -> pd.DataFrame:
    """Return each method's credit on each test pair, after the same batches."""
    start, tokenizer = load_policy()
    train_pairs, test_pairs = (sa_dpo.make_pairs(r, tokenizer) for r in (train, test))
    with torch.no_grad():
        reference = sa_dpo.score_texts(start, train_pairs + test_pairs)
    chosen, rejected = sa_dpo.sides(reference, test_pairs)
    credits = {"untuned, likelier text wins": (chosen > rejected).double().numpy()}
    steps = list(sa_dpo.batches(train_pairs, TRAIN_TEXTS, seed=0))
    uniform = [[pair._replace(distance=1.0) for pair in batch] for batch in steps]
    print(f"\n{len(train)} pairs in {len(steps)} steps; {len(test)} test pairs")
    for name, own_steps, margin in [
        ("DPO", steps, 0.0),
        ("DPO, uniform margin", uniform, 1.0),
        ("SA-DPO", steps, 1.0),
    ]:
        model = deepcopy(start)
        seconds, losses = cpu_seconds(
            list, sa_dpo.fine_tune(model, reference, own_steps, margin=margin)
        )
        print(
            f"{name}: {seconds:.0f} CPU seconds, loss from "
            f"{losses[0]:.3f} to {np.mean(losses[-8:]):.3f} in the last 8 steps",
            flush=True,
        )
        credits[name] = sa_dpo.credits(model, reference, test_pairs)
    table = pd.DataFrame(credits)
    return table.assign(distance=[pair.distance for pair in test_pairs])
