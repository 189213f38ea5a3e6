"""Sparse text whose labels come in topics."""

import numpy as np
from scipy import sparse


def topics(n_samples=300, n_topics=4, n_words=1500, seed=0):
    """Return counts of words, and labels; label j belongs to the topic ``j // 8``."""
    rng, n_labels = np.random.default_rng(seed), 8 * n_topics
    topic = rng.integers(n_topics, size=(n_samples, 1))
    labels = 8 * topic + rng.integers(8, size=(n_samples, 2))
    words = np.hstack(
        [
            rng.integers(n_words, size=(n_samples, 12)),
            3 * n_labels + 10 * topic + rng.integers(10, size=(n_samples, 6)),
            3 * labels + rng.integers(3, size=(n_samples, 2)),
        ]
    )

    def counts(columns, width):
        rows = np.arange(n_samples).repeat(columns.shape[1])
        cells = np.ones(columns.size), (rows, columns.ravel())
        return sparse.csr_array(cells, shape=(n_samples, width))

    return counts(words, n_words), (counts(labels, n_labels) > 0).astype(int)
