"""METRO beside its peers, on scikit-learn's handwritten digits; `make demo` runs this."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    StratifiedKFold,
    TunedThresholdClassifierCV,
    cross_validate,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_metro import METROClassifier

classifiers = {
    "LogisticRegression": LogisticRegression(),
    "  class_weight='balanced'": LogisticRegression(class_weight="balanced"),
    "  tuned threshold": TunedThresholdClassifierCV(LogisticRegression(), scoring="f1"),
    "METROClassifier": METROClassifier(metric="f1"),
}
X, digits = load_digits(return_X_y=True)
print("Finding each digit among the other nine in 1,797 images, over three folds.")
print(f"\n{'':26}{'mean test F1':>14}{'seconds per fit':>18}")

folds = StratifiedKFold(3, shuffle=True, random_state=0)
for name, classifier in classifiers.items():
    pipeline = make_pipeline(StandardScaler(), classifier)
    runs = [
        cross_validate(pipeline, X, digits == digit, scoring="f1", cv=folds)
        for digit in range(10)
    ]
    score = np.mean([run["test_score"] for run in runs])
    seconds = np.mean([run["fit_time"] for run in runs])
    print(f"{name:26}{score:14.3f}{seconds:18.2f}", flush=True)

print(
    "\nA line suits these images, so expect a tie in F1. METRO gains where a line fits"
    "\npoorly: see docs/benchmarks/index.rst."
)
