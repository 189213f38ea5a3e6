"""Fine-tune an encoder for multi-label F1, through MMOClassifier.

    pip install ".[llm]"
    python -m examples.text_labels.with_mmo texts.jsonl

Each line of the file is {"text": ..., "labels": [...]}. The model is downloaded from
huggingface.co, unless its name is a folder.
"""

from functools import partial

import torch
from skorch import NeuralNet
from transformers import AutoTokenizer

from sklearn_metro import MMOClassifier

from .common import load_encoder, parse_arguments, read_split


def main(argv=None):
    """Train, report F1 on the test texts, and return the classifier."""
    options = parse_arguments(__doc__, argv)
    texts, test_texts, Y, Y_test = read_split(options.file)

    # X stays a list of texts. Each batch is tokenised, and padded to its longest text.
    tokenize = partial(
        AutoTokenizer.from_pretrained(options.model),
        padding=True,
        truncation=True,
        max_length=options.max_tokens,
        return_tensors="pt",
    )
    net = NeuralNet(
        partial(load_encoder, options.model, Y.shape[1]),
        criterion=torch.nn.Identity,  # MMOClassifier puts its own in its place.
        optimizer=torch.optim.AdamW,
        lr=options.learning_rate,
        max_epochs=options.epochs,
        batch_size=options.batch_size,
        iterator_train__collate_fn=tokenize,
    )
    # cv=0.2 trains one network. The held-out fifth chooses its epoch and thresholds.
    classifier = MMOClassifier(net, average=options.average, cv=0.2, device="auto")
    classifier.fit(texts, Y)
    print(
        f"{options.average}-F1 on test texts: {classifier.score(test_texts, Y_test):.3f}"
    )
    return classifier


if __name__ == "__main__":
    main()
