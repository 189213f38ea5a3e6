"""Write the saved models of the current format: ``python -m tests.release.saving``.

A file holds an object, some calls with their results, and an estimator's training data.
One that exists is never written again, since it stands for what users have on disk.
"""

import inspect
import pickle
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator

import sklearn_metro as sm
from sklearn_metro import _saving, losses, metrics
from sklearn_metro.datasets import make_expert_predictions, make_long_tail
from sklearn_metro.model_selection import MultilabelStratifiedKFold
from sklearn_metro.models import AutoModel, LabelTreeModel, MLPModel, TorchModel
from tests.tagging_data import named_entities, tagging

FOLDER = Path(__file__).parent
METHODS = [
    "certified_radius",
    "decision_function",
    "predict",
    "predict_inclusion",
    "predict_marginals",
    "predict_proba",
    "predict_ranked",
    "route",
    "score",
]
# What to retune each estimator for, which reads its summary of the held-out rows back.
RETUNINGS = {
    sm.METROClassifier: {"metric": "f2"},
    sm.MMOClassifier: {"metric": "f2"},
    sm.TwoStageDeferral: {"budget": 0.2},
}


class Centroids(ClassifierMixin, BaseEstimator):
    """A third party's classifier that loads under any version of scikit-learn."""

    def fit(self, X, y, sample_weight=None):
        weight = np.ones(len(y)) if sample_weight is None else sample_weight
        self.classes_ = np.unique(y)
        shares = weight * (np.asarray(y) == self.classes_[:, None]) + 1e-9
        self.means_ = shares @ X / shares.sum(1, keepdims=True)
        self.priors_ = shares.sum(1) / shares.sum()
        return self

    def predict_proba(self, X):
        X = np.asarray(X, dtype=float)
        odds = self.priors_ * np.exp(X @ self.means_.T - (self.means_**2).sum(1) / 2)
        return odds / odds.sum(1, keepdims=True)

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(1)]


class Reversed(Centroids):
    """One that lists its classes in an order of its own."""

    def fit(self, X, y, sample_weight=None):
        super().fit(X, y, sample_weight)
        for name in "classes_", "means_", "priors_":
            setattr(self, name, getattr(self, name)[::-1])
        return self


def raw_table(X):
    """Return numbers with gaps, strings, dates and durations, without any frame library."""
    days = (10 * X[:, 0]).astype("timedelta64[D]")
    columns = [
        np.where(X[:, 0] > 1, np.nan, X[:, 1]),
        np.where(X[:, 0] < -1, None, np.array(list("abc"))[X.argmax(1)]),
        np.datetime64("2024-06-01") + days,
        days,
    ]
    return np.column_stack([X.astype(object), *(c.astype(object) for c in columns)])


def estimators():
    """Yield a name, an estimator and the arguments of fit, for each form of state."""
    X, Y, P = make_long_tail(
        120, 3, n_labels=4, cardinality=1.5, return_marginals=True, random_state=0
    )
    X, Y = X.astype(np.float32), sparse.csr_array(Y).toarray()
    y, kinds = Y[:, 1], np.array(["a", "b", "c"])[Y[:, :2].sum(1)]
    answers = make_expert_predictions(X, kinds, random_state=0)
    costs = np.outer(1 + X[:, 0] ** 2, [0, 0, 1, 0]) + np.array([1, 1, 0, 0]) / 2
    binary, classes, labels = ({"X": X, "y": target} for target in (y, kinds, Y))
    log = classes | {"expert_predictions": answers}
    tags = dict(zip("Xy", (part[:12] for part in tagging(dicts=True)), strict=True))
    pairs = {"X": X.reshape(60, 2, 3), "y": X[:, 0].reshape(60, 2).argmax(1)}
    given = {"X": P, "y": Y}

    plain = {
        sm.METROClassifier: binary,
        sm.MMOClassifier: labels,
        sm.ExampleFClassifier: labels,
        sm.MacroAtKClassifier: labels,
        sm.TwoStageDeferral: log,
        sm.SequentialDeferral: log,
        sm.SurrogateClassifier: classes,
        sm.RobustClassifier: classes,
        sm.SequenceTagger: tags,
        sm.PreferenceRanker: pairs,
    }
    for Estimator, data in plain.items():
        yield "linear", Estimator(), data
        yield "mlp", Estimator(MLPModel(3, max_epochs=5), cv=0.3), data
    for Estimator in list(plain)[:6]:
        yield "wrapped", Estimator(Centroids(), cv=2), plain[Estimator]

    METRO = sm.METROClassifier
    yield "torch", METRO(TorchModel(torch.nn.Linear, max_epochs=5), cv=0.3), binary
    yield "frozen", METRO(FrozenEstimator(Centroids().fit(X, y))), binary
    yield "floor", METRO(metric=metrics.RecallAtFPR(0.2, confidence=0.8)), binary
    yield "savings", METRO(metric="savings"), binary | {"costs": costs}
    yield "classes", METRO(), classes
    yield "cost_matrix", METRO(metric=metrics.CostMatrix(1 - np.eye(3))), classes
    folds = MultilabelStratifiedKFold(2)
    yield "macro", sm.MMOClassifier(average="macro", cv=folds), labels
    yield "samples", sm.MMOClassifier(average="samples"), labels
    for method in ("surrogate", "multinomial", "powerset"):
        yield method, sm.ExampleFClassifier(method=method), labels
    yield "precomputed", sm.ExampleFClassifier("precomputed"), given
    yield "precomputed", sm.MacroAtKClassifier("precomputed", k=2), given
    yield "classes", sm.MacroAtKClassifier(), classes
    system = sm.TwoStageDeferral(
        experts=[3, FrozenEstimator(Centroids().fit(X, kinds))],
        router_input="all",
        consultation_cost=0.05,
        budget=0.5,
        abstain_cost=0.3,
    )
    table = np.column_stack([X.astype(object), answers[:, 0]])
    yield "columns", system, {"X": table, "y": kinds}
    yield "logistic", sm.SurrogateClassifier(loss="logistic"), binary
    yield "limits", sm.RobustClassifier(norm=2, feature_limits=(-9, 9)), binary

    raw, words = {"X": raw_table(X)}, np.zeros((120, 300), np.float32)
    words[np.arange(120)[:, None], (12 * X + [50, 150, 250]).astype(int)] = 1
    text = labels | {"X": sparse.csr_array(words)}
    yield "auto", METRO("auto", cv=2, probability=True), binary | raw
    # A family that stands alone is sure to be kept.
    for family in "boosting", "extra_trees", "kernel_ridge", "neighbors", "network":
        yield family, METRO(AutoModel([family]), cv=0.5), classes | raw
    yield "auto", sm.MMOClassifier("auto", cv=2), labels
    yield "auto_text", sm.MacroAtKClassifier("auto", k=2, cv=2), text
    yield (
        "auto",
        sm.ExampleFClassifier(AutoModel([Centroids(), "linear"]), cv=2),
        labels,
    )
    yield "auto", sm.TwoStageDeferral(AutoModel(["linear"]), cv=2), log | raw
    for Estimator in sm.MMOClassifier, sm.ExampleFClassifier, sm.MacroAtKClassifier:
        yield "tree", Estimator(LabelTreeModel(max_leaf_size=2), cv=2), labels
    yield "tree_text", sm.MacroAtKClassifier(LabelTreeModel(), k=2, cv=2), text

    yield "probability", METRO(probability=True), classes
    yield "refit", METRO(Centroids(), refit=True, cv=2), binary
    yield "adapted", METRO(Reversed(), cv=2), classes
    yield "periodic", METRO(MLPModel(3, n_frequencies=2, cycle_epochs=2), cv=2), binary
    sampled = METRO(
        metric=metrics.RecallAtFPR(0.2, confidence=0.8), weight_type="sampling"
    )
    yield "sampling", sampled, binary | {"sample_weight": 3 - 2 * y}
    yield "precomputed", METRO("precomputed"), binary | {"X": P[:, 1]}
    yield "precomputed", sm.MMOClassifier("precomputed"), given
    yield "scores", sm.MMOClassifier("precomputed_scores"), given | {"X": 3 * P - 2}
    stored = given | {"X": sparse.csr_array(P * (P > 0.2))}
    yield "stored", sm.MMOClassifier("precomputed", average="macro"), stored
    yield "named_loss", sm.MMOClassifier(loss="hinge"), labels
    yield "auto_loss", sm.SurrogateClassifier(loss="auto"), classes
    system = sm.TwoStageDeferral(consultation_cost=0.1, abstain_cost=0.6)
    yield "costs", system, log | {"costs": 1 + X[:, 0] ** 2}
    sure = {
        "expert_confidences": 0.4 + 0.3 * (answers == kinds[:, None]) + P[:, :1] / 4
    }
    yield (
        "cascade",
        sm.SequentialDeferral(consultation_cost=0.05, budget=0.8),
        log | sure,
    )
    entities = dict(zip("Xy", named_entities(20), strict=True))
    yield "entities", sm.SequenceTagger(metric="entity_f1", cv=0.3), entities


def decisions(estimator, data):
    if hasattr(estimator, "route"):
        return estimator.route(data["X"], costs=data.get("costs"))
    return getattr(estimator, "decision_function", estimator.predict)(data["X"])


def fitted_estimators():
    """Yield what :func:`estimators` does, fitted, and some that were retuned since."""
    for name, estimator, data in estimators():
        yield name, estimator.fit(**data), data
        if (type(estimator), name) == (sm.METROClassifier, "linear"):
            yield "retuned", estimator.retune("mcc", prior=0.1), data
            costs = np.outer(1 + data["X"][:, 0] ** 2, [0, 0.5, 1, 0])
            yield (
                "retuned_for_costs",
                estimator.retune("savings"),
                data | {"costs": costs},
            )


def calls(estimator, data):
    """Yield each method of a fitted estimator, with the arguments that it takes."""
    for name in METHODS:
        if hasattr(estimator, name):
            taken = inspect.signature(getattr(estimator, name)).parameters
            yield name, {key: value for key, value in data.items() if key in taken}


def parts():
    """Yield each loss and metric that an estimator can hold, with a call that uses it."""
    scores, y = np.array([[1.0, -0.5, 0.2], [0.0, 2.0, -1.0]]), np.array([2, 1])
    for name in losses.__all__:
        Loss = getattr(losses, name)
        if inspect.isclass(Loss) and not inspect.isabstract(Loss):
            if issubclass(Loss, losses.MarginLoss):
                yield Loss(), (scores,)
            elif issubclass(Loss, losses.MulticlassLoss):
                yield Loss(), (scores, y)
    yield losses.SmoothAdversarialLoss(nu=2.0), None
    counts = ([1, 1, 1, 0, 0, 0, 0], [1, 1, 0, 1, 0, 0, 0])
    for metric in (
        metrics.BalancedAccuracy(),
        metrics.CostMatrix([[0, 1], [3, 0]]),
        metrics.FBeta(2),
        metrics.Jaccard(),
        metrics.LinearFractional((1, 0, 0, 0), (1, 0.25, 0.75, 0)),
        metrics.PrecisionAtBudget(0.5),
        metrics.PrecisionAtRecall(0.5),
        metrics.RecallAtFPR(0.5),
        metrics.RecallAtPrecision(0.5),
        metrics.WeightedAccuracy(tp=2),
    ):
        yield metric, counts
    yield metrics.PropensityPrecision([0.5, 0.2, 1.0]), (np.eye(3)[y], scores)
    normalized = metrics.PropensityPrecision([0.5, 0.2, 1.0], normalize=True)
    yield normalized, (np.eye(3)[y], scores)


def training_parts():
    """Yield what a user's own training loop holds, in the form of :func:`parts`."""
    scores, Y = [[1.0, -0.5, 0.2], [0.0, 2.0, -1.0]], [[1, 1, 0], [0, 1, 1]]
    yield losses.Ball(0.5), (scores,)
    yield losses.Ball(0.5, 2, [1, 0, 2], (-1, [2, 2, 0.5])), (scores,)
    yield losses.CostSensitiveLoss(), (scores[0], Y[0])
    costs = metrics.FBeta(2).costs(0.6)
    literal = losses.CostSensitiveLoss(losses.Hinge(), costs=costs, form="literal")
    yield literal, (scores[0], Y[0])
    for average in ("micro", "macro"):
        criterion = losses.MultilabelMetricLoss(metrics.FBeta(), average=average)
        criterion(torch.tensor(scores), torch.tensor(Y))  # It now has running counts.
        yield criterion, (scores, Y)


def value_of(part, arguments):
    """Return what a loss, a ball or a metric makes of some arguments."""
    if arguments is None:
        return repr(part)
    if isinstance(part, torch.nn.Module):  # A call would move its counts.
        return deepcopy(part)(*map(torch.tensor, arguments)).tolist()
    if isinstance(part, losses.Ball):
        X, loss = torch.tensor(*arguments), losses.SmoothAdversarialLoss()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return loss(torch.nn.Identity(), X, X.argmax(1), part).tolist()
    if isinstance(part, losses.MarginLoss | losses.MulticlassLoss):
        return part(*map(torch.tensor, arguments)).numpy()
    if isinstance(part, metrics.PropensityPrecision):
        return metrics.at_k_score(*arguments, part, k=1)
    return metrics.metric_score(*arguments, part)


def scorers():
    """Yield the scorers that a saved search can hold, each with the model to score."""
    yield metrics.fbeta_scorer(beta=2), "METROClassifier-linear"
    yield metrics.metric_scorer("mcc"), "METROClassifier-linear"
    yield metrics.metric_scorer("cohen_kappa"), "METROClassifier-linear"
    yield metrics.metric_scorer("g_mean"), "METROClassifier-linear"
    yield metrics.at_k_scorer("recall", k=1), "MacroAtKClassifier-linear"
    yield metrics.entity_f1_scorer(), "SequenceTagger-entities"
    yield metrics.at_k_scorer("ndcg", k=2), "MacroAtKClassifier-precomputed"
    yield metrics.deferral_scorer("coverage"), "TwoStageDeferral-columns"


def load(path):
    return pickle.loads(path.read_bytes())


def score_of(scorer, path):
    saved = load(path)
    return scorer(saved["estimator"], saved["data"]["X"], saved["data"]["y"])


def write(path, content):
    if not path.exists():
        path.write_bytes(pickle.dumps(content, protocol=4))


def main():
    folder = FOLDER / f"format_{_saving.FORMAT}"
    folder.mkdir(exist_ok=True)
    for name, estimator, data in fitted_estimators():
        results = {
            method: (arguments, getattr(estimator, method)(**arguments))
            for method, arguments in calls(estimator, data)
        }
        attributes = [name for name in vars(estimator) if not name.startswith("_")]
        retuned = None
        if change := RETUNINGS.get(type(estimator)):
            retuned = change, decisions(estimator.retune(**change), data)
        write(
            folder / f"{type(estimator).__name__}-{name}.pkl",
            {
                "estimator": estimator,
                "data": data,
                "results": results,
                "has": attributes,
                "retuned": retuned,
            },
        )
    for cases in (parts, training_parts):
        values = [(*case, value_of(*case)) for case in cases()]
        write(folder / f"{cases.__name__}.pkl", values)
    write(
        folder / "scorers.pkl",
        [(s, name, score_of(s, folder / f"{name}.pkl")) for s, name in scorers()],
    )


if __name__ == "__main__":
    # Run under its importable name, which the pickles record.
    from tests.release import saving

    saving.main()
