"""Fine-tune a causal language model on preferences, with SA-DPO inside TRL's DPOTrainer.

    pip install ".[llm]"
    python -m examples.language_model.sa_dpo pairs.jsonl --output tuned

Each line of the file is {"prompt": ..., "chosen": ..., "rejected": ...}. A fifth of the
prompts are held out, or of the values of "group" where the lines have one. The models
are downloaded from huggingface.co, unless their names are folders.
"""

import argparse
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np
import torch
from datasets import Dataset
from sklearn.model_selection import GroupShuffleSplit
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import DPOConfig, DPOTrainer

from sklearn_metro.losses import preference_loss

from .texts import ENCODER, cosine_distances, embed_pairs, read_pairs

MODEL = "distilbert/distilgpt2"
# The reference and the distances must come with the batch. Other values of the rest would
# change TRL's loss, which is replaced.
REQUIRED = {
    "precompute_ref_log_probs": True,
    "remove_unused_columns": False,
    "loss_type": ["sigmoid"],
    "loss_weights": None,
    "f_divergence_type": "reverse_kl",
    "ld_alpha": None,
    "use_weighting": False,
}


class SADPOTrainer(DPOTrainer):
    """A DPOTrainer that asks each pair for a lead of ``margin * pair_distance``.

    The data sets need a column ``pair_distance``. The logged rewards are TRL's own.
    """

    def __init__(self, model, args, *, margin=1.0, **kwargs):
        for name, value in REQUIRED.items():
            if getattr(args, name) != value:
                raise ValueError(f"SADPOTrainer needs DPOConfig({name}={value!r}).")
        super().__init__(model, args=args, **kwargs)
        self.margin = margin
        self.data_collator = partial(with_distances, self.data_collator)

    def compute_loss(
        self, model, inputs, return_outputs=False, num_items_in_batch=None
    ):
        """Let TRL run the model and log, and take our loss of what the model gave it."""
        inputs, seen = dict(inputs), []
        distance = inputs.pop("pair_distance")
        with model.register_forward_hook(lambda *call: seen.append(call[-1])):
            result = super().compute_loss(model, inputs, return_outputs)
        n_tokens = inputs["input_ids"].shape[1] - 1
        chosen, rejected = seen[0].log_probs[:, -n_tokens:].sum(1).chunk(2)
        loss = preference_loss(
            chosen,
            rejected,
            inputs["ref_chosen_logps"],
            inputs["ref_rejected_logps"],
            beta=self.beta,
            margin=self.margin,
            pair_distance=distance,
        )
        if self.aux_loss_enabled:  # It balances a mixture of experts.
            loss = loss + self.router_aux_loss_coef * seen[0].aux_loss
        return (loss, result[1]) if return_outputs else loss


def with_distances(collate, rows):
    """Add the distances to a batch, unless it is only for computing the reference."""
    batch = collate(rows)
    if "ref_chosen_logps" in batch:
        batch["pair_distance"] = torch.tensor([row["pair_distance"] for row in rows])
    return batch


def make_datasets(train, test, encoder=ENCODER):
    """Return both parts with their distances, in units of the training pairs' mean."""
    records = train + test
    distances = cosine_distances(embed_pairs(records, encoder))
    whole = Dataset.from_dict(
        {
            # The new line keeps a token from straddling the prompt and the response.
            "prompt": [record["prompt"] + "\n" for record in records],
            "chosen": [record["chosen"] for record in records],
            "rejected": [record["rejected"] for record in records],
            "pair_distance": distances / (distances[: len(train)].mean() or 1.0),
        }
    )
    return whole.take(len(train)), whole.skip(len(train))


def load_policy(name=MODEL, trained_blocks=2):
    """Return a model whose last blocks learn (all of it for 0), and its tokenizer."""
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    if trained_blocks:
        blocks = next(m for m in model.modules() if isinstance(m, torch.nn.ModuleList))
        model.requires_grad_(False)
        blocks[-trained_blocks:].requires_grad_(True)
    return model, AutoTokenizer.from_pretrained(name)


def make_config(folder, batch_size, **settings):
    """Return settings that suit a small model, on a CPU as on a GPU."""
    return DPOConfig(
        folder,
        per_device_train_batch_size=batch_size,
        per_device_eval_batch_size=batch_size,
        bf16=False,
        activation_checkpointing=False,
        dataloader_pin_memory=torch.cuda.is_available(),
        save_strategy="no",
        logging_steps=1,
        **REQUIRED | settings,
    )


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
        ("--margin", 1.0, "the mean margin; 0 is plain DPO"),
        ("--beta", 0.1, "the factor on log-probabilities"),
        ("--learning-rate", 5e-5, "that of AdamW"),
        ("--max-steps", 30, "training stops here, or after one epoch"),
        ("--batch-size", 4, "the most pairs in a step"),
        ("--max-tokens", 256, "the most tokens of a prompt and a response together"),
        ("--trained-blocks", 2, "how many of the last blocks learn; 0 is everything"),
        ("--test-pairs", 100, "the most held-out pairs to judge on"),
        ("--seed", 0, "seeds the split and the batches"),
    ]:
        kind, meaning = type(default), f"{meaning} (default: {default})"
        parser.add_argument(name, type=kind, default=default, help=meaning)
    options = parser.parse_args(argv)
    for name in ("max_steps", "batch_size", "max_tokens", "test_pairs"):
        if getattr(options, name) < 1:
            parser.error(f"--{name.replace('_', '-')} must be 1 or more")
    if options.trained_blocks < 0:
        parser.error("--trained-blocks must be 0 or more")
    return options


def split(records, n_train, n_test, seed):
    """Return some training records, and some of held-out groups."""
    groups = [str(record.get("group", record["prompt"])) for record in records]
    if len(set(groups)) < 2:
        raise ValueError("The file needs two prompts or groups: one is held out.")
    splitter = GroupShuffleSplit(1, test_size=0.2, random_state=seed)
    train, test = (
        [records[i] for i in np.random.default_rng(seed).permutation(rows)]
        for rows in next(splitter.split(records, groups=groups))
    )
    return train[:n_train], test[:n_test]


def main(argv=None):
    """Train, and report the accuracy on held-out prompts."""
    options = parse_arguments(argv)
    # No more of a large file is embedded than the steps can use.
    n_train = options.max_steps * options.batch_size
    parts = split(read_pairs(options.file), n_train, options.test_pairs, options.seed)
    train, test = make_datasets(*parts, options.encoder)
    model, tokenizer = load_policy(options.model, options.trained_blocks)
    with TemporaryDirectory() as folder:
        config = make_config(
            folder,
            options.batch_size,
            num_train_epochs=1,
            beta=options.beta,
            learning_rate=options.learning_rate,
            max_length=options.max_tokens,
            seed=options.seed,
        )
        trainer = SADPOTrainer(
            model,
            config,
            margin=options.margin,
            train_dataset=train,
            eval_dataset=test,
            processing_class=tokenizer,
        )
        trainer.train()
        accuracy = trainer.evaluate()["eval_rewards/accuracies"]
        if options.output:
            trainer.save_model(options.output)
    print(f"accuracy on {len(trainer.eval_dataset)} held-out pairs: {accuracy:.3f}")


if __name__ == "__main__":
    main()
