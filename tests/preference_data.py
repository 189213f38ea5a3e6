"""Choices between two items, for the tests of preferences."""

import numpy as np

TASTE = np.array([2.0, -1.0, 0.5])


def choices(n_pairs=240, seed=0):
    """Return pairs and their Bradley-Terry winners; float16 holds X exactly."""
    rng = np.random.default_rng(seed)
    X = np.round(16 * rng.normal(size=(n_pairs, 2, len(TASTE)))) / 16
    return X, (X @ TASTE + rng.gumbel(size=(n_pairs, 2))).argmax(axis=1)


def side_by_side(X):
    return X.reshape(len(X), -1)
