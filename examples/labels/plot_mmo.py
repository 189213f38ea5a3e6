"""
Macro-F1 when most labels are rare
==================================

Where does training for macro-F1 gain over one logistic regression for each label, and
how much of that would tuned thresholds give anyway?
"""

# %%
# The data
# --------
# Synthetic documents: word counts drawn from the topics that a document has. The 30
# topics run from common to rare.
import numpy as np
from sklearn.preprocessing import normalize

rng = np.random.default_rng(0)
topics = rng.dirichlet(np.full(300, 0.3), size=30)
Y = rng.random((6000, 30)) < 0.4 / np.arange(1, 31)
mixture = normalize(Y @ topics + 2 * topics.mean(axis=0), norm="l1")
X = normalize(rng.multinomial(60, mixture))
X_train, X_test, Y_train, Y_test = X[:2000], X[2000:], Y[:2000], Y[2000:]

# %%
# Three classifiers
# -----------------
# ``OneVsRestClassifier`` ignores a tuned threshold, so the second baseline uses
# ``MultiOutputClassifier``. All three use the same features.
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.multioutput import MultiOutputClassifier

from sklearn_metro import MMOClassifier

logistic = LogisticRegression(C=30, max_iter=1000)
tuned = TunedThresholdClassifierCV(logistic, scoring="f1", cv=3, thresholds=30)
classifiers = {
    "logistic regression": MultiOutputClassifier(logistic),
    "with tuned thresholds": MultiOutputClassifier(tuned),
    "MMO": MMOClassifier(average="macro"),
}
scores = {
    name: f1_score(Y_test, model.fit(X_train, Y_train).predict(X_test), average=None)
    for name, model in classifiers.items()
}

# %%
# From common labels to rare ones
# -------------------------------
import matplotlib.pyplot as plt

_, ax = plt.subplots(layout="constrained")
positives = Y_train.sum(axis=0).reshape(6, 5).mean(axis=1)
for name, values in scores.items():
    label = f"{name} (macro-F1 {values.mean():.3f})"
    ax.plot(values.reshape(6, 5).mean(axis=1), marker="o", label=label)
ax.set_xticks(range(6), positives.round().astype(int))
ax.set(xlabel="training positives of a label (groups of five)", ylabel="test F1")
ax.legend()
plt.show()
