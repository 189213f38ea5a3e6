"""What the two recipes share: the command line, the file of texts, and the encoder."""

import argparse

import torch
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import MultiLabelBinarizer
from transformers import AutoModelForSequenceClassification

from examples.language_model.json_lines import read_records

MODEL = "distilbert/distilbert-base-uncased"


def parse_arguments(description, argv):
    """Read the command line."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", help="JSON Lines, gzipped or not")
    parser.add_argument("--average", choices=["micro", "macro"], default="micro")
    for name, default, meaning in [
        ("--model", MODEL, "the encoder, by name or as a folder"),
        ("--learning-rate", 5e-5, "that of AdamW"),
        ("--epochs", 3, "the passes over the training texts"),
        ("--batch-size", 16, "the most texts in a step"),
        ("--max-tokens", 128, "the most tokens of a text"),
    ]:
        kind, meaning = type(default), f"{meaning} (default: {default})"
        parser.add_argument(name, type=kind, default=default, help=meaning)
    return parser.parse_args(argv)


def read_split(path):
    """Return the training texts, the test texts, and the label matrix of each."""
    records = read_records(path, text=str, labels=list)
    Y = MultiLabelBinarizer().fit_transform(record["labels"] for record in records)
    texts = [record["text"] for record in records]
    return train_test_split(texts, Y, test_size=0.2, random_state=0)


def load_encoder(name, n_labels):
    """Return a pretrained encoder with a new output for each label."""
    # A checkpoint may be stored in half precision, in which small steps are rounded away.
    return AutoModelForSequenceClassification.from_pretrained(
        name, num_labels=n_labels, dtype=torch.float32
    )
