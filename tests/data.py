"""Small problems that several test modules share."""

import numpy as np
from scipy.special import expit, softmax
from sklearn.model_selection import KFold


def imbalanced(n_samples=240, n_features=5, seed=0):
    """Return noisy rows, a fifth of them positive; float16 holds X exactly."""
    rng = np.random.default_rng(seed)
    X = np.round(4 * rng.normal(size=(n_samples, n_features))) / 4
    logit = 2 * X[:, 0] - X[:, 1] + rng.logistic(size=n_samples)
    return X, (logit > 2.4).astype(int)


def multilabel(n_samples=240, n_labels=4, seed=0):
    """Return rows whose labels are related, and ever rarer."""
    X, _ = imbalanced(n_samples, seed=seed)
    slopes = np.random.default_rng(0).normal(size=(X.shape[1], n_labels))
    noise = np.random.default_rng(seed + 1).logistic(size=(n_samples, n_labels))
    return X, (2 * X @ slopes + noise > np.linspace(0, 4, n_labels)).astype(int)


def rings(n_samples=300, seed=0):
    """Return a disc of positives inside a ring, which no line separates."""
    rng = np.random.default_rng(seed)
    y = (np.arange(n_samples) % 5 == 0).astype(int)
    angle = rng.uniform(0, 2 * np.pi, n_samples)
    radius = np.where(y, 0.3, 2.0) + 0.15 * rng.normal(size=n_samples)
    return np.column_stack([np.cos(angle), np.sin(angle)]) * radius[:, None], y


def four_points():
    """Return the rows on which the best line for F1, 12/19, is no logistic line."""
    points = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], dtype=float)
    counts = [10, 10, 3, 5, 1, 40, 10, 0]
    X = np.repeat(np.vstack([points, points]), counts, axis=0)
    return X, np.repeat([1, 1, 1, 1, 0, 0, 0, 0], counts)


def in_sample(y):
    """Return a ``cv`` that trains and judges on all rows."""
    return [(np.arange(len(y)), np.arange(len(y)))]


def matching_folds(repeats):
    """Return folds of weighted rows, and the same folds once the rows are repeated."""
    origin = np.repeat(np.arange(len(repeats)), repeats)
    folds = list(KFold(3, shuffle=True, random_state=0).split(repeats))
    repeated = [
        tuple(np.flatnonzero(np.isin(origin, rows)) for rows in fold) for fold in folds
    ]
    return folds, repeated


def known_classes(n_samples, n_classes=2, seed=0):
    """Return rows, ever rarer classes, and the true probabilities, which are a softmax."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, 4))
    truth = softmax(1.5 * X[:, :n_classes] - 3 * np.linspace(0, 1, n_classes), axis=1)
    y = (rng.random((n_samples, 1)) > truth.cumsum(axis=1)).sum(axis=1)
    return X, y, truth


def known_labels(n_samples, seed=0):
    """Return rows, ever rarer labels, and their true marginals."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, 4))
    truth = expit(2 * X - np.array([0.5, 2, 3, 4.5]))
    return X, (rng.random(truth.shape) < truth).astype(int), truth
