"""
Where no threshold can do what METRO does
=========================================

A threshold slides a boundary; it cannot turn it. When the true boundary is not a line,
the line that fits the probabilities best can point away from the line with the best F1.
"""

# %%
# The data
# --------
# Most positives lie above the negatives. A fifth of them lie far below, where no line
# can reach them without flagging everything, and they pull a convex loss towards them.
import numpy as np


def sample(n, seed):
    """Draw n rows, of which 10% are positive."""
    rng = np.random.default_rng(seed)
    group = rng.choice(3, size=n, p=[0.9, 0.08, 0.02])
    centers = np.array([[0, 0], [0, 2.8], [3, -8]])
    scales = np.array([[2, 1], [2, 0.6], [0.7, 0.7]])
    return centers[group] + scales[group] * rng.normal(size=(n, 2)), group > 0


X, y = sample(4000, seed=0)
X_test, y_test = sample(20_000, seed=1)

# %%
# Two linear classifiers
# ----------------------
# To be generous, logistic regression gets the best threshold for the test rows
# themselves. METRO sees only the training rows.
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_curve

from sklearn_metro import METROClassifier

logistic = LogisticRegression().fit(X, y)
precision, recall, thresholds = precision_recall_curve(
    y_test, logistic.decision_function(X_test)
)
f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
metro = METROClassifier(metric="f1").fit(X, y)

# %%
# The boundaries
# --------------
# METRO's bounded losses charge a far-off row no more than any other error, so its line
# is free to give those rows up.
import matplotlib.pyplot as plt
from sklearn.inspection import DecisionBoundaryDisplay

_, axes = plt.subplots(1, 2, figsize=(9, 4.5), sharey=True, layout="constrained")
panels = [
    (
        "Logistic regression, best threshold",
        logistic,
        thresholds[f1.argmax()],
        f1.max(),
    ),
    ("METRO", metro, 0, metro.score(X_test, y_test)),
]
for ax, (name, model, threshold, score) in zip(axes, panels, strict=True):
    ax.scatter(*X[~y].T, s=4, color="silver", label="negative")
    ax.scatter(*X[y].T, s=6, color="tab:red", label="positive")
    DecisionBoundaryDisplay.from_estimator(
        model, X, ax=ax, levels=[threshold, np.inf], colors="tab:blue", alpha=0.2
    )
    ax.set_title(f"{name}\ntest F1 = {score:.2f} (shaded: flagged)")
axes[0].legend(loc="lower left", markerscale=3)
plt.show()
