"""
LightGBM inside METRO
=====================

Boosted trees that flag a row at a probability of one half miss most of a rare class.
What does METRO make of the same trees, when recall counts twice as much as precision?
"""

# %%
# The data
# --------
# Three simulated rows in a hundred are positive, in several clusters.
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split

X, y = make_classification(
    40_000,
    12,
    n_informative=8,
    n_clusters_per_class=4,
    weights=[0.97],
    flip_y=0.002,
    random_state=0,
)
X_train, X_test, y_train, y_test = train_test_split(
    X, y, train_size=8000, stratify=y, random_state=0
)

# %%
# Three uses of the same trees
# ----------------------------
# METRO hands the metric's costs to LightGBM as sample weights, and averages the models
# of its folds. The fair baseline is scikit-learn's tuned threshold.
from lightgbm import LGBMClassifier
from sklearn.model_selection import TunedThresholdClassifierCV

from sklearn_metro import METROClassifier
from sklearn_metro.metrics import fbeta_scorer

trees, f2 = LGBMClassifier(n_jobs=1, verbose=-1), fbeta_scorer(beta=2)
models = {
    "LightGBM": trees,
    "Tuned threshold": TunedThresholdClassifierCV(trees, scoring=f2, thresholds=1000),
    "METRO": METROClassifier(trees, metric="f2"),
}
for model in models.values():
    model.fit(X_train, y_train)

# %%
# Where each one works
# --------------------
# The first two share a curve: a threshold only slides the dot along it. Most of the gain
# comes from that slide.
import matplotlib.pyplot as plt

from sklearn_metro.plot import OperatingPointDisplay

_, ax = plt.subplots(figsize=(6.5, 4.5), layout="constrained")
for name, model in models.items():
    label = f"{name}: test F2 = {f2(model, X_test, y_test):.2f}"
    style = {"linewidth": 4, "alpha": 0.5} if model is trees else {}
    OperatingPointDisplay.from_estimator(
        model, X_test, y_test, name=label, ax=ax, curve_kwargs=style
    )
plt.show()
