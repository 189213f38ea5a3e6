"""
A cascade from a cheap model to dear ones
=========================================

Experts can be models. A small one reads every digit, and a router decides when a dearer
one is worth its price. Only the rows sent to a model ever reach it.
"""

# %%
# Three models
# ------------
# The router has to see the models err as they will on new rows, so they are fitted on
# one third of the data and the router on another.
import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

X, y = load_digits(return_X_y=True)
X = X / 16
first, second, test = np.split(np.random.default_rng(0).permutation(len(y)), 3)
models = {
    "small": make_pipeline(PCA(5), LogisticRegression(max_iter=500)),
    "medium": make_pipeline(PCA(12), LogisticRegression(max_iter=500)),
    "large": SVC(C=10),
}
for model in models.values():
    model.fit(X[first], y[first])

# %%
# The cascade
# -----------
# ``FrozenEstimator`` keeps a model fitted when the system is cloned. Say that the large
# model costs ten times as much to run as the medium one, and a tenth as much as an error.
import pandas as pd
from sklearn.frozen import FrozenEstimator

from sklearn_metro import TwoStageDeferral

small, medium, large = map(FrozenEstimator, models.values())
prices = np.array([0.1, 1])
cascade = TwoStageDeferral(
    small, experts=[medium, large], consultation_cost=0.1 * prices
)
pd.DataFrame(cascade.fit(X[second], y[second]).report_).round(2)

# %%
# What the money buys
# -------------------
# Lower fees buy more calls. The usual cascade sends the small model's least confident
# rows to the large one. That is hard to beat for the same coverage, since the large model
# is the best everywhere; the router saves money by knowing when the medium one will do.
import matplotlib.pyplot as plt

routed = []
for fee in [3, 2, 1, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02]:
    cascade.set_params(consultation_cost=fee * prices).fit(X[second], y[second])
    actions = cascade.route(X[test])
    accuracy = np.mean(cascade.predict(X[test]) == y[test])
    routed.append(
        [np.mean(actions == 0), np.append(0, prices)[actions].mean(), accuracy]
    )

doubt = 1 - small.predict_proba(X[test]).max(axis=1)
answers = {name: model.predict(X[test]) for name, model in models.items()}
usual = []
for coverage in np.linspace(0.2, 1, 33):
    sent = doubt > np.quantile(doubt, coverage)
    accuracy = np.mean(np.where(sent, answers["large"], answers["small"]) == y[test])
    usual.append([coverage, sent.mean(), accuracy])

_, axes = plt.subplots(1, 2, figsize=(9, 4), sharey=True, layout="constrained")
names = ["coverage (share answered by the small model)", "mean price (large model = 1)"]
for column, (ax, name) in enumerate(zip(axes, names, strict=True)):
    ax.plot(*np.array(routed)[:, [column, 2]].T, "o-", label="TwoStageDeferral, by fee")
    ax.plot(*np.array(usual)[:, [column, 2]].T, "--", label="confidence threshold")
    ax.axhline(
        np.mean(answers["large"] == y[test]), c="grey", lw=1, label="large model"
    )
    ax.set_xlabel(name)
axes[0].set_ylabel("accuracy on test rows")
axes[1].legend(loc="lower right")
plt.show()
