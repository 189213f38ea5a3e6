"""
When a second opinion pays
==========================

A model sorts cases, and five reviewers can be asked for a fee. None of them is always
right. How much accuracy does a given amount of reviewing buy, if one may ask once, or
ask again? The cases and the reviewers here are simulated.
"""

# %%
# The log
# -------
# The reviewers are about 80% right, and some cases are hard for all of them.
import numpy as np
from scipy.special import expit
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split

rng = np.random.default_rng(0)
X, y = make_classification(
    6000, 10, n_informative=6, n_classes=4, class_sep=1.5, flip_y=0, random_state=0
)
ease = rng.normal(size=(len(y), 1))
wrong = rng.random((len(y), 5)) > expit(np.linspace(1.4, 2, 5) + ease)
answers = (y[:, None] + wrong * rng.integers(1, 4, wrong.shape)) % 4
X, X_new, y, y_new, answers, answers_new = train_test_split(
    X, y, answers, test_size=0.5, random_state=0
)

# %%
# The usual rule
# --------------
# Cases below a confidence threshold go to the best reviewer, whose answer is final.
from sklearn.linear_model import LogisticRegression

model = LogisticRegression().fit(X, y)
confidence = model.predict_proba(X_new).max(axis=1)
best = answers_new[:, (answers == y[:, None]).mean(axis=0).argmax()]
usual = []
for share in np.linspace(0, 1, 21):
    sent = confidence < np.quantile(confidence, share)
    usual.append([share, np.mean(np.where(sent, best, model.predict(X_new)) == y_new)])

# %%
# One opinion, or several
# -----------------------
# ``TwoStageDeferral`` asks once and takes the answer as it is. ``SequentialDeferral``
# weighs it against the model's probabilities, and may ask again. Lower fees buy more
# reviews. The score is the accuracy less the fees, which gives the number of reviews.
from sklearn_metro import SequentialDeferral, TwoStageDeferral

systems = {
    "one opinion, final": TwoStageDeferral(model),
    "one opinion, weighed": SequentialDeferral(model, max_consultations=1),
    "up to three opinions": SequentialDeferral(model),
}
curves = {name: [] for name in systems}
for name, system in systems.items():
    for fee in [0.4, 0.25, 0.15, 0.08, 0.03, 0.01]:
        system.set_params(consultation_cost=fee).fit(X, y, expert_predictions=answers)
        accuracy = np.mean(
            system.predict(X_new, expert_predictions=answers_new) == y_new
        )
        fees = accuracy - system.score(X_new, y_new, expert_predictions=answers_new)
        curves[name].append([fees / fee, accuracy])

# %%
# Accuracy against cost
# ---------------------
# A final answer cannot be better than the reviewer who gives it, so the threshold's curve
# turns down. Weighing the answer avoids that, and second opinions go further still.
import matplotlib.pyplot as plt

_, ax = plt.subplots(layout="constrained")
ax.plot(*np.transpose(usual), "--", color="grey", label="confidence threshold")
for name, points in curves.items():
    ax.plot(*np.transpose(points), "o-", label=name)
ax.set(xlabel="cost: reviews for each case", ylabel="accuracy on new cases")
ax.legend()
plt.show()
