"""Fine-tune an encoder for multi-label F1 in Hugging Face's Trainer, and tune its logits.

    pip install ".[llm]"
    python -m examples.text_labels.with_trainer texts.jsonl

Each line of the file is {"text": ..., "labels": [...]}. The model is downloaded from
huggingface.co, unless its name is a folder.
"""

from tempfile import TemporaryDirectory

import torch
from sklearn.model_selection import train_test_split
from transformers import AutoTokenizer, Trainer, TrainingArguments, set_seed

from sklearn_metro import MMOClassifier
from sklearn_metro.losses import MultilabelMetricLoss
from sklearn_metro.metrics import FBeta

from .common import load_encoder, parse_arguments, read_split


class MetricTrainer(Trainer):
    """A Trainer that minimises a criterion of the logits and the labels."""

    # The criterion is a mean over one batch, so the Trainer must scale it to accumulate.
    loss_is_scaled_for_ga = False

    def __init__(self, *args, criterion, **kwargs):
        super().__init__(*args, **kwargs)
        self.criterion = criterion

    def compute_loss(
        self, model, inputs, return_outputs=False, num_items_in_batch=None
    ):
        """Return the loss; in evaluation, which has no gradients, nothing is counted."""
        outputs = model(**{name: inputs[name] for name in inputs if name != "labels"})
        loss = self.criterion(outputs.logits, inputs["labels"])
        return (loss, outputs) if return_outputs else loss


def main(argv=None):
    """Train, report F1 on the test texts, and return the Trainer and the tuned rule."""
    options = parse_arguments(__doc__, argv)
    texts, test_texts, Y, Y_test = read_split(options.file)
    texts, tuning_texts, Y, Y_tuning = train_test_split(
        texts, Y, test_size=0.2, random_state=0
    )
    tokenizer = AutoTokenizer.from_pretrained(options.model)

    def dataset(texts, Y):
        return [
            {
                **tokenizer(text, truncation=True, max_length=options.max_tokens),
                "labels": y,
            }
            for text, y in zip(texts, Y.tolist(), strict=True)
        ]

    set_seed(0)
    with TemporaryDirectory() as folder:
        settings = TrainingArguments(
            folder,
            learning_rate=options.learning_rate,
            num_train_epochs=options.epochs,
            per_device_train_batch_size=options.batch_size,
            dataloader_pin_memory=torch.cuda.is_available(),
            save_strategy="no",
        )
        # The counts are summed over the processes, if there are several.
        criterion = MultilabelMetricLoss(
            FBeta(), average=options.average, sync_counts=True
        )
        trainer = MetricTrainer(
            load_encoder(options.model, Y.shape[1]),
            settings,
            train_dataset=dataset(texts, Y),
            processing_class=tokenizer,
            criterion=criterion,
        )
        trainer.train()

        # The logits of texts that were not trained on set the thresholds.
        logits = trainer.predict(dataset(tuning_texts, Y_tuning)).predictions
        rule = MMOClassifier("precomputed_scores", average=options.average)
        rule.fit(logits, Y_tuning)

        logits = trainer.predict(dataset(test_texts, Y_test)).predictions
    print(f"{options.average}-F1 on test texts: {rule.score(logits, Y_test):.3f}")
    return trainer, rule


if __name__ == "__main__":
    main()
