"""Fine-tune a causal language model on preferences, with SA-DPO.

    pip install ".[llm]"
    python -m examples.language_model.sa_dpo pairs.jsonl --output tuned

Each line of the file is {"prompt": ..., "chosen": ..., "rejected": ...}. A fifth of the
prompts are held out, or of the values of "group" where the lines have one. The models
are downloaded from huggingface.co, unless their names are folders.
"""

import argparse
from collections import defaultdict
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from sklearn.model_selection import GroupShuffleSplit

from sklearn_metro.losses import preference_loss

from .policy import MODEL, Text, load_policy, log_probabilities, tokenize
from .texts import ENCODER, cosine_distances, embed_pairs, read_pairs


class Pair(NamedTuple):
    """The preferred text, the other one, and how far apart they are."""

    chosen: Text
    rejected: Text
    distance: float


def make_pairs(records, tokenizer, encoder=ENCODER, max_tokens=128):
    """Tokenise the records, and measure the distance between their responses."""
    distances = cosine_distances(embed_pairs(records, encoder)).tolist()
    return [
        Pair(
            tokenize(tokenizer, record["prompt"], record["chosen"], max_tokens),
            tokenize(tokenizer, record["prompt"], record["rejected"], max_tokens),
            distance,
        )
        for record, distance in zip(records, distances, strict=True)
    ]


def batches(pairs, max_texts, seed):
    """Yield one epoch of pairs; those of a prompt stay together, and share their texts."""
    by_prompt = defaultdict(list)
    for i in np.random.default_rng(seed).permutation(len(pairs)):
        by_prompt[pairs[i].chosen.prompt].append(pairs[i])
    batch = []
    for group in by_prompt.values():
        # A prompt is only cut in two if it has more texts than a whole batch holds.
        for part in [group] if len(texts_of(group)) <= max_texts else zip(group):
            if batch and len(texts_of([*batch, *part])) > max_texts:
                yield batch
                batch = []
            batch += part
    yield batch


def texts_of(pairs):
    """Return the distinct texts of some pairs."""
    return list(
        dict.fromkeys(t for pair in pairs for t in (pair.chosen, pair.rejected))
    )


def score_texts(model, pairs):
    """Return the log-probability of each text; one in many pairs is read once."""
    texts = texts_of(pairs)
    return dict(zip(texts, log_probabilities(model, texts), strict=True))


def sides(scores, pairs):
    """Return the scores of the chosen texts, and those of the rejected ones."""
    return (
        torch.stack([scores[pair.chosen] for pair in pairs]),
        torch.stack([scores[pair.rejected] for pair in pairs]),
    )


def fine_tune(model, reference, steps, *, margin=1.0, beta=0.1, learning_rate=5e-5):
    """Take a step on each batch, and yield its loss. Without a margin this is DPO."""
    # One scale for all batches, which makes `margin` the mean margin.
    scale = np.mean([pair.distance for batch in steps for pair in batch]) or 1.0
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.Adam(weights, lr=learning_rate)
    for batch in steps:
        distance = torch.tensor([pair.distance for pair in batch], device=model.device)
        loss = preference_loss(
            *sides(score_texts(model, batch), batch),
            *sides(reference, batch),
            beta=beta,
            margin=margin,
            pair_distance=distance / scale,
        )
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0, error_if_nonfinite=True)
        optimizer.step()
        yield loss.item()


@torch.no_grad()
def credits(model, reference, pairs):
    """Return 1 where the chosen text has gained more than the other; a tie is half."""
    gains = {text: s - reference[text] for text, s in score_texts(model, pairs).items()}
    chosen, rejected = sides(gains, pairs)
    return ((1 + (chosen - rejected).sign()) / 2).numpy(force=True)


def parse_arguments(argv):
    """Read the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", help="JSON Lines, gzipped or not")
    parser.add_argument("--output", help="a folder for the tuned model")
    for name, default, meaning in [
        ("--model", MODEL, "the causal language model"),
        ("--encoder", ENCODER, "the model that measures distances"),
        ("--device", "cpu", "where the language model runs"),
        ("--margin", 1.0, "the mean margin; 0 is plain DPO"),
        ("--beta", 0.1, "the factor on log-probabilities"),
        ("--learning-rate", 5e-5, "that of Adam"),
        ("--max-steps", 30, "training stops here, or after one epoch"),
        ("--batch-texts", 8, "the most responses in a step"),
        ("--max-tokens", 128, "the most tokens of a prompt, and of a response"),
        ("--trained-blocks", 2, "how many of the last blocks learn; 0 is everything"),
        ("--test-pairs", 100, "the most held-out pairs to judge on"),
        ("--seed", 0, "seeds the split and the batches"),
    ]:
        kind, meaning = type(default), f"{meaning} (default: {default})"
        parser.add_argument(name, type=kind, default=default, help=meaning)
    options = parser.parse_args(argv)
    for name in ("max_steps", "batch_texts", "max_tokens", "test_pairs"):
        if getattr(options, name) < 1:
            parser.error(f"--{name.replace('_', '-')} must be 1 or more")
    if options.trained_blocks < 0:
        parser.error("--trained-blocks must be 0 or more")
    return options


def split(records, n_prompts, n_test, seed):
    """Return the records of some training prompts, and some of held-out groups."""
    groups = [str(record.get("group", record["prompt"])) for record in records]
    if len(set(groups)) < 2:
        raise ValueError("The file needs two prompts or groups: one is held out.")
    splitter = GroupShuffleSplit(1, test_size=0.2, random_state=seed)
    train, test = (
        [records[i] for i in np.random.default_rng(seed).permutation(rows)]
        for rows in next(splitter.split(records, groups=groups))
    )
    prompts = set(islice(dict.fromkeys(r["prompt"] for r in train), n_prompts))
    return [record for record in train if record["prompt"] in prompts], test[:n_test]


def main(argv=None):
    """Train, and report the accuracy on held-out prompts."""
    options = parse_arguments(argv)
    # No more of a large file is embedded than the steps can use.
    n_prompts = options.max_steps * max(options.batch_texts // 2, 1)
    records = read_pairs(options.file)
    train, test = split(records, n_prompts, options.test_pairs, options.seed)

    model, tokenizer = load_policy(options.model, options.trained_blocks)
    model.to(options.device)
    pairs = make_pairs(train + test, tokenizer, options.encoder, options.max_tokens)
    steps = list(batches(pairs[: len(train)], options.batch_texts, options.seed))
    np.random.default_rng(options.seed).shuffle(steps)
    steps, held_out = steps[: options.max_steps], pairs[len(train) :]
    # The model is its own reference until the first step, so no copy of it is needed.
    with torch.no_grad():
        reference = score_texts(model, [p for part in (*steps, held_out) for p in part])

    losses = fine_tune(
        model,
        reference,
        steps,
        margin=options.margin,
        beta=options.beta,
        learning_rate=options.learning_rate,
    )
    for step, loss in enumerate(losses, 1):
        print(f"step {step} of {len(steps)}: loss {loss:.3f}", flush=True)
    if options.output:
        model.save_pretrained(options.output)
        tokenizer.save_pretrained(options.output)
    accuracy = credits(model, reference, held_out).mean()
    print(f"accuracy on {len(held_out)} held-out pairs: {accuracy:.3f}")


if __name__ == "__main__":
    main()
