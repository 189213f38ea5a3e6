"""
A set for each row, not a threshold for each label
==================================================

Judged row by row, how much does choosing each row's best set gain over the best
threshold?
"""

# %%
# The data
# --------
# Each image is one to three handwritten digits printed over each other, and its labels
# are those digits. Training and test images are made from different originals.
import numpy as np
from sklearn.datasets import load_digits

images, digits = load_digits(return_X_y=True)
rng = np.random.default_rng(0)


def overprint(originals, n):
    """Return n images and their sets of digits."""
    picks = rng.choice(originals, size=(n, 3))
    used = np.arange(3) < rng.integers(1, 4, size=(n, 1))
    X = (images[picks] * used[:, :, None]).max(axis=1) / 16
    return X, (np.eye(10, dtype=bool)[digits[picks]] & used[:, :, None]).any(axis=1)


X, Y = overprint(np.arange(1000), 4000)
X_test, Y_test = overprint(np.arange(1000, 1797), 4000)

# %%
# Thresholds against decoding
# ---------------------------
# The baseline is scored at every threshold, on the test rows themselves. So are the
# probabilities that ``ExampleFClassifier`` decodes, which separates what its better
# probabilities gain from what its decoder gains.
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from sklearn_metro import ExampleFClassifier
from sklearn_metro.metrics import metric_score

classifier = ExampleFClassifier().fit(X, Y)
peer = OneVsRestClassifier(LogisticRegression(max_iter=1000)).fit(X, Y)
probabilities = {
    "one-vs-rest, thresholded": peer.predict_proba(X_test),
    "our probabilities, thresholded": classifier.predict_marginals(X_test),
}

# %%
# The result
# ----------
# Here the gain over one-vs-rest comes from the recalibrated probabilities. The decoder
# matches the best threshold on them, without one to tune or any sight of the test rows.
import matplotlib.pyplot as plt

thresholds = np.linspace(0.1, 0.6, 26)
_, ax = plt.subplots(layout="constrained")
for name, P in probabilities.items():
    curve = [metric_score(Y_test, t < P, average="samples") for t in thresholds]
    ax.plot(thresholds, curve, label=name)
ax.axhline(classifier.score(X_test, Y_test), color="black", label="ExampleFClassifier")
ax.set(xlabel="threshold", ylabel="test F1, averaged over the rows")
ax.legend()
plt.show()
