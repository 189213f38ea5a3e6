"""
A review queue with two specialists
===================================

A model moderates posts, and two reviewers can be asked for a fee. Who should see which
post, and how much accuracy does a given amount of reviewing buy? The posts and the
reviewers here are simulated.
"""

# %%
# The log
# -------
# Anna reads German well and French poorly; with Luc it is the other way round. Nobody
# recorded that: the log holds only their answers, and half of those are missing.
import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split

rng = np.random.default_rng(0)
signals, codes = make_classification(
    8000, 6, n_informative=4, class_sep=1.8, random_state=0
)
labels = np.array(["keep", "remove"])
y = labels[codes]
posts = pd.DataFrame(signals).add_prefix("signal_")
posts["language"] = rng.choice(["de", "fr"], len(y))
for name, language in {"anna": "de", "luc": "fr"}.items():
    right = rng.random(len(y)) < np.where(posts["language"] == language, 0.97, 0.65)
    posts[name] = labels[np.where(right, codes, 1 - codes)]

log, new, y_log, y_new = train_test_split(posts, y, test_size=0.5, random_state=0)
reviewers = ["anna", "luc"]
log[reviewers] = log[reviewers].mask(rng.random((len(log), 2)) < 0.5)

# %%
# Fit
# ---
# The reviewers are columns of the frame, so the preprocessing goes inside the estimator.
# The report sets each reviewer beside what the model would do on the same posts.
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from sklearn_metro import TwoStageDeferral

model = make_pipeline(
    make_column_transformer(
        (OneHotEncoder(), ["language"]), remainder=StandardScaler()
    ),
    LogisticRegression(),
)
system = TwoStageDeferral(model, experts=reviewers, consultation_cost=0.05)
pd.DataFrame(system.fit(log, y_log).report_).round(2)

# %%
# Today's queue
# -------------
# New posts have no answers yet. Anna has time for 200 of them, and Luc for 50.
queue = system.assign(new.drop(columns=reviewers), capacity=[200, 50])
pd.crosstab(
    system.actions_[queue],
    new["language"].to_numpy(),
    rownames=["goes to"],
    colnames=["language"],
)

# %%
# Accuracy against coverage
# -------------------------
# Coverage is the share of posts that the model decides itself. The dot is where the fee
# makes the system stop; a ``budget`` would stop it earlier. The usual rule sends the
# model's least confident posts to the better reviewer.
import matplotlib.pyplot as plt

from sklearn_metro.plot import DeferralDisplay

features = posts.columns.drop(reviewers)
model.fit(log[features], y_log)
doubt = 1 - model.predict_proba(new[features]).max(axis=1)
better = max(reviewers, key=lambda name: (log[name] == y_log)[log[name].notna()].mean())

display = DeferralDisplay.from_estimator(system, new, y_new)
DeferralDisplay.from_predictions(
    y_new,
    model.predict(new[features]),
    new[better],
    doubt,
    name="confidence threshold",
    ax=display.ax_[0],
    curve_kwargs={"linestyle": "--"},
)
display.figure_.suptitle("The same reviewing time, spent on the right posts")
plt.show()
