"""Read pairs of texts, and measure how far apart they are."""

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from .json_lines import read_records

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def read_pairs(path):
    """Return the records of a JSON Lines file, which may be gzipped."""
    return read_records(path, prompt=str, chosen=str, rejected=str)


@torch.no_grad()
def embed(texts, encoder=ENCODER, batch_size=16):
    """Return unit vectors: the mean of the encoder's states over each text's tokens."""
    tokenizer = AutoTokenizer.from_pretrained(encoder)
    model = AutoModel.from_pretrained(encoder, dtype=torch.float32).eval()
    # Each text is read once, beside others of its length, so that little is padding.
    distinct = sorted(set(texts), key=lambda text: (len(text), text))
    vectors = {}
    for start in range(0, len(distinct), batch_size):
        batch = distinct[start : start + batch_size]
        inputs = tokenizer(
            batch, padding=True, truncation=True, max_length=256, return_tensors="pt"
        )
        states = model(**inputs).last_hidden_state * inputs.attention_mask[..., None]
        units = torch.nn.functional.normalize(states.sum(1))
        vectors.update(zip(batch, units.numpy(), strict=True))
    return np.stack([vectors[text] for text in texts])


def embed_pairs(records, encoder=ENCODER):
    """Return the chosen and the rejected texts' vectors, of shape (n_pairs, 2, width)."""
    texts = [record[side] for record in records for side in ("chosen", "rejected")]
    return embed(texts, encoder).reshape(len(records), 2, -1)


def cosine_distances(vectors):
    """Return 1 minus the cosine of each pair of unit vectors."""
    return np.square(vectors[:, 0] - vectors[:, 1]).sum(1) / 2
