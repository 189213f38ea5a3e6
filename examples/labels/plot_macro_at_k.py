"""
What serving the long tail costs
================================

Each row gets three labels out of 200. The three most probable have the best precision,
but leave the rare labels unused. How much precision must go for a better macro-F1?
"""

# %%
# The data
# --------
# The commonest label is 200 times as frequent as the rarest.
from sklearn_metro.datasets import make_long_tail

X, Y = make_long_tail(14_000, n_labels=200, cardinality=4, signal=3, random_state=0)
train, tune, test = slice(4000), slice(4000, 8000), slice(8000, None)

# %%
# One model of the marginals
# --------------------------
# Every rule below decodes the same probabilities, so the model is fitted only once.
from sklearn_metro import MacroAtKClassifier

model = MacroAtKClassifier(k=3).fit(X[train], Y[train])
tuning, marginals = model.predict_marginals(X[tune]), model.predict_marginals(X[test])

# %%
# Two ways to trade
# -----------------
# The usual remedy divides each probability by a power of the label's prior.
# ``MacroAtKClassifier`` is told the mixture of the two metrics that is wanted.
import numpy as np

from sklearn_metro.decoding import weighted_top_k
from sklearn_metro.metrics import at_k_score


def measure(predicted):
    """Return the instance precision and the macro-F1 on the test rows."""
    return [
        at_k_score(Y[test], predicted, m, k=3) for m in ("instance_precision", "f1")
    ]


priors = model.label_priors_ + 0.5 / 4000
by_prior = {
    power: measure(weighted_top_k(marginals, 3, slopes=priors**-power))
    for power in (0, 0.125, 0.25, 0.375, 0.5, 0.625, 0.75)
}
by_mixture = {}
for share in (0, 0.15, 0.3, 0.5, 0.7, 0.85, 1):
    metric = {"f1": share, "instance_precision": 1 - share}
    rule = MacroAtKClassifier("precomputed", k=3, metric=metric).fit(tuning, Y[tune])
    by_mixture[share] = measure(rule.predict(marginals))

# %%
# The trade-off
# -------------
# Both curves start from plain top-k, on the right. The first gains in macro-F1 cost
# hardly any precision. A stronger prior weighting soon loses on both metrics, while the
# mixture stops near the best macro-F1.
import matplotlib.pyplot as plt

_, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
curves = [
    (by_prior, "tab:gray", "Prior weighting (the power)", (-36, -12)),
    (by_mixture, "tab:blue", "MacroAtKClassifier (the weight of F1)", (5, 4)),
]
for points, color, name, shift in curves:
    ax.plot(*np.transpose(list(points.values())), "o-", color=color, label=name)
    for value, point in points.items():
        ax.annotate(f"{value:g}", point, shift, textcoords="offset points", color=color)
ax.set(xlabel="Test instance precision at 3", ylabel="Test macro-F1 at 3")
ax.margins(0.1)
ax.legend(loc="lower left")
plt.show()

# %%
# Where the gain comes from
# -------------------------
# Frank-Wolfe starts from the best prior weighting. Against plain top-k, the rare labels
# gain and the common ones give up little.
from sklearn_metro.plot import FrankWolfeDisplay, LabelScoreDisplay

_, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
FrankWolfeDisplay.from_estimator(model, ax=left)
LabelScoreDisplay.from_estimator(model, X[test], Y[test], ax=right)
LabelScoreDisplay.from_predictions(
    Y[test], weighted_top_k(marginals, 3), name="plain top-k", ax=right
)
right.set_ylabel("Test F1, mean of 20 labels")
plt.show()
