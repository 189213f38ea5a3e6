"""Problems for the tests of the deferral estimators."""

import numpy as np
import pandas as pd
from scipy.special import expit

from sklearn_metro.datasets import make_expert_predictions


def noisy(n_samples=300, seed=0):
    """Return rows on which logistic regression is the true model, and its chances."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, 3))
    chance = expit(2 * X[:, 0])
    return X, (rng.random(n_samples) < chance).astype(int), chance


def specialists(n_samples=300, seed=0, missing=0.0):
    """Return rows and two experts: 98% right where X[:, 1] is above or below 0."""
    X, y, _ = noisy(n_samples, seed)
    rng = np.random.default_rng(seed + 100)
    at_home = np.column_stack([X[:, 1] > 0, X[:, 1] <= 0])
    right = rng.random(at_home.shape) < np.where(at_home, 0.98, 0.5)
    answers = np.where(right, y[:, None], 1 - y[:, None]).astype(float)
    answers[rng.random(answers.shape) < missing] = np.nan
    return X, y, answers


def tickets(n_samples=300):
    """Return a frame with strings, gaps and two reviewers, and labels that are strings."""
    X, y, _ = noisy(n_samples)
    labels = np.array(["keep", "remove"])[y]
    rng = np.random.default_rng(0)
    language = rng.choice(["de", "fr"], n_samples)
    guess = make_expert_predictions(X, labels, 1, accuracy=0.5, random_state=0)[:, 0]
    frame = pd.DataFrame(
        {
            "anna": np.where(language == "de", labels, guess),
            "signal": X[:, 0],
            "language": pd.Categorical(language),
            "age": np.where(X[:, 1] > 1, np.nan, X[:, 2]),
            "luc": np.where(language == "fr", labels, guess),
        }
    )
    return frame, labels


def crowd(n_samples=1000, seed=0, accuracies=(0.85,) * 4, n_classes=3):
    """Return rows that tell something of the class, and experts who err independently."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_samples)
    X = rng.normal(size=(n_samples, n_classes)) + np.eye(n_classes)[y]
    shape = n_samples, len(accuracies)
    slip = rng.integers(1, n_classes, shape) * (rng.random(shape) > accuracies)
    return X, y, ((y[:, None] + slip) % n_classes).astype(float)


def cascade(n_samples=1000, seed=0):
    """Return no features, a small model that knows when it is right, and a large one."""
    rng = np.random.default_rng(seed)
    y = rng.integers(4, size=n_samples)
    sure = rng.choice([0.3, 0.97], n_samples) + rng.uniform(0, 0.02, n_samples)
    chances = np.column_stack([sure, np.full(n_samples, 0.95)])
    slip = rng.integers(1, 4, chances.shape) * (rng.random(chances.shape) > chances)
    log = {
        "expert_predictions": ((y[:, None] + slip) % 4).astype(float),
        "expert_confidences": np.column_stack([sure, np.full(n_samples, np.nan)]),
    }
    return np.zeros((n_samples, 1)), y, log


def run_live(system, X, log, available=True):
    """Ask as ``route`` says; return what was heard, and whom it cost a fee."""
    asked = np.zeros(log["expert_predictions"].shape, dtype=bool)
    while True:
        heard = {key: np.where(asked, values, np.nan) for key, values in log.items()}
        actions = system.route(X, **heard, available=available)
        if not actions.any():
            return heard, asked
        asked[actions > 0, actions[actions > 0] - 1] = True
