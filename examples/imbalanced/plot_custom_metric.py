"""
Training for a metric of your own
=================================

A screening test is paid for the cases that it finds, less a charge that grows with the
square of the share of people whom it refers. No scorer has that name. How much is lost by
training for F1 in its place?
"""

# %%
# The metric
# ----------
# It is a function of the four confusion counts, and higher is better.


def net_benefit(tp, fp, fn, tn):
    """Return the recall, less a charge for the queue."""
    referred = (tp + fp) / (tp + fp + fn + tn)
    return tp / (tp + fn) - 2 * referred**2


# %%
# Three classifiers
# -----------------
# The same function trains METRO, and as a scorer it tunes the threshold of the baseline.
# The cases are the fifth of scikit-learn's diabetes patients whose disease advanced most.
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    RepeatedStratifiedKFold,
    TunedThresholdClassifierCV,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_metro import METROClassifier
from sklearn_metro.metrics import metric_scorer

X, progression = load_diabetes(return_X_y=True)
y = progression > np.quantile(progression, 0.8)
scorer = metric_scorer(net_benefit)
logistic = make_pipeline(StandardScaler(), LogisticRegression())
models = {
    "Logistic regression": logistic,
    "with a tuned threshold": TunedThresholdClassifierCV(logistic, scoring=scorer),
    "METRO for F1": METROClassifier(metric="f1"),
    "METRO for net benefit": METROClassifier(metric=net_benefit),
}
folds = RepeatedStratifiedKFold(n_splits=4, n_repeats=3, random_state=0)
scores = [cross_val_score(m, X, y, scoring=scorer, cv=folds) for m in models.values()]

# %%
# The result
# ----------
# Aiming at the right metric matters more than how: a line suits these patients, so METRO
# and the tuned threshold are within noise of each other.
import matplotlib.pyplot as plt

_, ax = plt.subplots(figsize=(7, 3.2), layout="constrained")
bars = ax.barh(list(models), np.mean(scores, 1), 0.6, xerr=np.std(scores, 1))
ax.bar_label(bars, fmt="%.2f", label_type="center", color="white")
ax.set_xlabel("Net benefit on test folds (mean and standard deviation)")
ax.invert_yaxis()
plt.show()
