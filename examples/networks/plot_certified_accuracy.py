"""
Certified accuracy against radius
=================================

How far can the pixels of a digit move before a linear classifier changes its mind, and
what does it cost to train for that?
"""

# %%
# The data
# --------
# Pixels run from 0 to 1. An adversary may change every one of them by up to the radius,
# but cannot leave that range.
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(
    X / 16, y, test_size=0.3, stratify=y, random_state=0
)

# %%
# A baseline, and two radii to train for
# --------------------------------------
# With ``epsilon=0`` the logistic loss gives ordinary logistic regression. The baseline's
# penalty is searched for its certified accuracy at 0.1, since a strong penalty alone buys
# some robustness.
import numpy as np
from sklearn.model_selection import GridSearchCV

from sklearn_metro import RobustClassifier


def certified_at_a_tenth(classifier, X, y):
    """Return the share of rows that are right everywhere within a radius of 0.1."""
    return np.mean(classifier.certified_radius(X, y) > 0.1)


pixels = {"feature_limits": (0, 1), "loss": "logistic"}
baseline = GridSearchCV(
    RobustClassifier(epsilon=0, **pixels),
    {"estimator__standardize": [False], "estimator__alpha": np.logspace(-4, 0, 5)},
    scoring=certified_at_a_tenth,
    cv=3,
)
classifiers = {
    "logistic regression": baseline.fit(X_train, y_train).best_estimator_,
    "trained for 0.1": RobustClassifier(epsilon=0.1, **pixels).fit(X_train, y_train),
    "trained for 0.2": RobustClassifier(epsilon=0.2, **pixels).fit(X_train, y_train),
}

# %%
# The curves
# ----------
# At the radius 0 a curve is the ordinary accuracy. Everywhere else it is a proof, not the
# result of an attack. Training for a larger radius gives up some accuracy on unchanged
# digits, and keeps more of it against large changes.
import matplotlib.pyplot as plt

from sklearn_metro.plot import RobustnessDisplay

_, ax = plt.subplots(layout="constrained")
for name, classifier in classifiers.items():
    RobustnessDisplay.from_estimator(
        classifier, X_test, y_test, radii=np.linspace(0, 0.35, 141), name=name, ax=ax
    )
ax.set(xlabel="Radius: the largest change of each pixel", xlim=(0, 0.35))
ax.grid(alpha=0.3)
plt.show()

# %%
# What the robust model looks at
# ------------------------------
# Each pixel that a model reads is one more that the adversary can use. So the robust
# weights rest on a few pixels that differ much between the digits.
_, axes = plt.subplots(3, 10, figsize=(8, 3.2), layout="constrained")
for row, (name, classifier) in zip(axes, classifiers.items(), strict=True):
    weights = classifier.coef_ - np.median(classifier.coef_, axis=0)
    largest = np.abs(weights).max()
    for digit, ax in enumerate(row):
        ax.imshow(
            weights[digit].reshape(8, 8), cmap="RdBu", vmin=-largest, vmax=largest
        )
        ax.set(xticks=[], yticks=[])
    row[0].set_ylabel(name.replace(" ", "\n", 1), rotation=0, ha="right", va="center")
for digit, ax in enumerate(axes[0]):
    ax.set_title(digit)
plt.show()
