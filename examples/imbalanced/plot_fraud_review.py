"""
Fraud review with a certified precision floor
=============================================

A review team wants at least 80% of its alerts to be real fraud, on next month's payments
and not only on last month's. How much fraud can be caught under that promise, and what
changes if the aim is money instead? The payments here are simulated.
"""

# %%
# The raw frame
# -------------
# Strings, missing values, unscaled amounts, and a label in words.
import numpy as np
import pandas as pd


def payments(n_rows, seed):
    """Return a frame of payments, and their labels."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "amount": rng.lognormal(4, 1.2, n_rows).round(2),
            "channel": rng.choice(["store", "web", "phone"], n_rows, p=[0.5, 0.4, 0.1]),
            "account_days": rng.exponential(700, n_rows).round(),
            "device_risk": rng.normal(size=n_rows),
            "tries_today": rng.poisson(0.7, n_rows),
        }
    )
    logit = (
        frame["channel"].map({"store": -12, "web": -9.5, "phone": -8.5})
        + 5 * frame["device_risk"]
        + 2 * frame["tries_today"]
        - frame["account_days"] / 400
    )
    frame.loc[rng.random(n_rows) < 0.05, "account_days"] = np.nan
    return frame, np.where(logit + rng.logistic(size=n_rows) > 0, "fraud", "legit")


X, y = payments(20_000, seed=0)
X_new, y_new = payments(200_000, seed=1)
X.assign(label=y).head()

# %%
# Fit for the floor
# -----------------
# The metric is the promise. After the fit, ``constraint_met_`` says whether the held-out
# rows could certify it, and the report says what to expect.
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sklearn_metro import METROClassifier
from sklearn_metro.metrics import RecallAtPrecision


def pipeline(metric):
    """Return the preprocessing, and a classifier for the metric."""
    encoder = make_column_transformer(
        (OneHotEncoder(), ["channel"]), remainder=SimpleImputer(add_indicator=True)
    )
    return make_pipeline(encoder, METROClassifier(metric=metric, pos_label="fraud"))


review = pipeline(RecallAtPrecision(0.8, confidence=0.9)).fit(X, y)
fitted = review[-1]
low, high = fitted.held_out_interval_
print(f"certified: {fitted.constraint_met_}")
print(f"recall to expect: {fitted.held_out_score_:.2f} ({low:.2f} to {high:.2f})")
print(f"recall on new payments, with the floor kept: {review.score(X_new, y_new):.2f}")
pd.DataFrame(
    fitted.held_out_confusion_.round().astype(int),
    index=fitted.classes_,
    columns=["alert", "no alert"],
)

# %%
# What the confidence buys
# ------------------------
# Each dot is a fit on another sample of 10,000 payments. A threshold that just meets the
# floor on held-out rows misses it about half of the time on new ones. With a
# confidence of 0.9, about one fit in ten does.
import matplotlib.pyplot as plt

_, ax = plt.subplots(figsize=(6.5, 4.5), layout="constrained")
X_check, is_fraud = X_new[:100_000], y_new[:100_000] == "fraud"
for confidence, marker in [(None, "x"), (0.9, "o")]:
    points = []
    for seed in range(2, 12):
        model = pipeline(RecallAtPrecision(0.8, confidence=confidence))
        alert = model.fit(*payments(10_000, seed)).predict(X_check) == "fraud"
        points.append((alert[is_fraud].mean(), is_fraud[alert].mean()))
    ax.scatter(*np.transpose(points), marker=marker, label=f"confidence={confidence}")
ax.axhline(0.8, color="gray", linestyle="--", label="the floor")
ax.set(xlabel="recall on new payments", ylabel="precision on new payments")
ax.set_title("A little recall buys a margin over the floor")
ax.legend()
plt.show()

# %%
# If the aim is money
# -------------------
# A review costs 8, and a missed fraud costs its amount. Told each new payment's costs, the
# classifier reviews a large payment on slighter suspicion, and lets small ones go.
from sklearn_metro.metrics import metric_score

costs, costs_new = (
    pd.DataFrame({"tp": 8.0, "fp": 8.0, "fn": frame["amount"]}) for frame in (X, X_new)
)
thrifty = pipeline("savings").fit(X, y, metroclassifier__costs=costs)
decisions = {
    "the precision floor": review.predict(X_new),
    "trained on costs": thrifty.predict(X_new),
    "told the new costs too": thrifty.predict(X_new, costs=costs_new),
}
for name, predicted in decisions.items():
    saved = metric_score(
        y_new, predicted, "savings", pos_label="fraud", costs=costs_new
    )
    print(f"{name}: saves {saved:.0%}")
