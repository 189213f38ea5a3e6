"""
Ranking from pairwise choices
=============================

Shown only which of two things is better, can a model rank things that it has never
seen, and say how sure it is?
"""

# %%
# The data
# --------
# The items are handwritten digits. A simulated judge sees two of them and prefers the
# larger, but often errs when they are close. The digits' values are never shown to the
# model, and the test pairs are made from other images.
import numpy as np
from sklearn.datasets import load_digits

images, digits = load_digits(return_X_y=True)
rng = np.random.default_rng(0)
seen, unseen = np.split(rng.permutation(len(images)), [1200])


def judge(items, n_pairs):
    """Return pairs of images, and the position of each pair's winner."""
    pairs = rng.choice(items, size=(n_pairs, 2))
    return images[pairs], (digits[pairs] + rng.gumbel(size=pairs.shape)).argmax(axis=1)


X, y = judge(seen, 4000)
X_test, y_test = judge(unseen, 20_000)

# %%
# Three rankers
# -------------
# Without a margin, the linear ranker is the Bradley-Terry model. The margin changes
# little here; a scorer that can bend changes much.
from sklearn_metro import PreferenceRanker
from sklearn_metro.models import MLPModel

rankers = {
    "Bradley-Terry": PreferenceRanker(margin=0),
    "linear, with margins": PreferenceRanker(),
    "network, with margins": PreferenceRanker(MLPModel(), cv=0.2),
}
for name, ranker in rankers.items():
    print(f"{name}: {ranker.fit(X, y).score(X_test, y_test):.3f} of the test choices")

# %%
# The result
# ----------
# The network's scores put unseen images in order. Margins stretch the scores, so the
# sigmoid of their difference is too sure; ``predict_proba`` allows for each pair's
# margin, and comes closer.
import matplotlib.pyplot as plt
from scipy.special import expit
from sklearn.calibration import calibration_curve

network = rankers["network, with margins"]
scores = network.score_items(images[unseen])
_, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
left.boxplot([scores[digits[unseen] == d] for d in range(10)], positions=range(10))
left.set(xlabel="digit", ylabel="score of an unseen image")

right.plot([0, 1], [0, 1], color="lightgray")
for name, p in {
    "predict_proba": network.predict_proba(X_test)[:, 1],
    "sigmoid of the lead": expit(network.decision_function(X_test)),
}.items():
    won, predicted = calibration_curve(y_test, p, n_bins=10)
    right.plot(predicted, won, marker="o", label=name)
right.set(xlabel="predicted chance that the second wins", ylabel="share that it won")
right.legend()
plt.show()
