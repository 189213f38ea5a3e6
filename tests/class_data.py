"""Multi-class data that several test files share."""

import numpy as np
from sklearn.datasets import load_iris


def class_in_one_fold():
    """Return iris with a fourth, distant class, and folds whose first holds all of it."""
    X, y = load_iris(return_X_y=True)
    part = np.arange(len(y)) % 3
    y[:50:6] = 3
    X[y == 3, 1] += 3
    folds = [(np.flatnonzero(part != k), np.flatnonzero(part == k)) for k in range(3)]
    return X, y, folds
