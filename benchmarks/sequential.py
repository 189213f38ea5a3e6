"""SequentialDeferral on people (DATA/deferral) and on language models (DATA/routing)."""

import gzip
import json
from functools import partial
from itertools import combinations, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.utils.parallel import Parallel, delayed

from benchmarks import common
from benchmarks.deferral import SEEDS, quiet, read, show_losses, splits
from benchmarks.deferral_peers import Peers, best_answers
from sklearn_metro import SequentialDeferral
from sklearn_metro.datasets import make_expert_predictions

OURS = "sequential"
# In the other sets, the truth is the majority of the very experts who would be asked.
INDEPENDENT_TRUTH = ("cifar10h", "music_genre")
FEES = (0.01, 0.05, 0.2)
# Dollars for a million queries: the range that is scored, and a million errors' worth.
COST_RANGE = (19.243, 404.634)
ERROR_PRICES = np.geomspace(50, 100_000, 32)


def score_people(name: str, data: dict[str, Any], seed: int) -> list[dict[str, Any]]:
    """Return each method's cost of errors and fees on each test part, at each fee."""
    quiet()
    records = []
    for train, test in splits(data, seed):
        cv = StratifiedKFold(5, shuffle=True, random_state=seed)
        peers = Peers(train, test, cv)
        for fee in FEES:
            system = SequentialDeferral(
                peers.model, consultation_cost=fee, cv=cv, device=common.device()
            ).fit(train.X, train.y, expert_predictions=train.answers)
            losses = peers.losses(fee) | {
                "majority": peers.majority_loss(fee),
                OURS: 1 - system.score(test.X, test.y, expert_predictions=test.answers),
            }
            records.append({"set": name, "fee": fee, "seed": seed, **losses})
    return records


def people(folder: Path) -> None:
    """Compare the methods on the answers of people."""
    results = Parallel(n_jobs=-1)(
        delayed(score_people)(
            name, read(folder / "deferral" / f"{name}.npz", seed), seed
        )
        for name in INDEPENDENT_TRUTH
        for seed in SEEDS
    )
    table = show_losses("Errors plus fees", results, ["threshold", "compare"], OURS)
    print(
        f"At the two lower fees: {table['ratio'].drop(FEES[-1], level='fee').mean():.3f}"
    )


def questions(path: Path) -> pd.DataFrame:
    """Read a file with one question on each line."""
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return pd.DataFrame([json.loads(line) for line in lines])


def as_numbers(letters: pd.DataFrame, n_options: int) -> Any:
    """Return the position of each answer among the options; NaN if it is none of them."""
    position = {chr(ord("A") + i): float(i) for i in range(n_options)}
    return letters.map(lambda letter: position.get(letter, np.nan)).to_numpy()


class Queries(NamedTuple):
    """The right options, and each model's answer, confidence and cost for a million."""

    y: Any
    answers: Any
    confidences: Any
    costs: Any

    @classmethod
    def of(cls, frame: pd.DataFrame, models: slice = slice(5)) -> "Queries":
        """Read some models' columns; the first five are the Llamas."""
        answers, confidences, costs = (
            pd.DataFrame(frame[key].tolist()).iloc[:, models]
            for key in ("answers", "log_confidence", "cost")
        )
        y = as_numbers(frame[["answer"]], 4)[:, 0].astype(int)
        numbers = confidences.to_numpy(float), 1e6 * costs.to_numpy(float)
        return cls(y, as_numbers(answers, 4), *numbers)


def run_live(system: SequentialDeferral, test: Queries) -> tuple[float, float]:
    """Return the mean cost and error. A call is paid for even if it gives no option."""
    X, asked = np.zeros((len(test.y), 1)), np.zeros(test.answers.shape, dtype=bool)
    while True:
        known = {
            "expert_predictions": np.where(asked, test.answers, np.nan),
            "expert_confidences": np.where(asked, test.confidences, np.nan),
        }
        actions = system.route(X, **known, available=~asked)
        if not actions.any():
            error = np.mean(system.predict(X, **known) != test.y)
            return (test.costs * asked).sum(axis=1).mean(), error
        asked[actions > 0, actions[actions > 0] - 1] = True


def run_chain(chain: Any, cuts: Any, queries: Queries) -> tuple[float, float]:
    """Return the mean cost and error of going on while the confidence is below a cut."""
    wrong = queries.answers != queries.y[:, None]
    cost, error = queries.costs[:, chain[-1]], wrong[:, chain[-1]]
    for model, cut in zip(chain[-2::-1], cuts[::-1], strict=True):
        stops = queries.confidences[:, model] > cut
        cost = queries.costs[:, model] + cost * ~stops
        error = np.where(stops, wrong[:, model], error)
    return cost.mean(), error.mean()


def tuned_chains(train: Queries, test: Queries) -> list[tuple[float, float]]:
    """Choose a chain of up to three models and its cuts for each price of an error."""
    by_cost = np.argsort(train.costs.mean(axis=0), kind="stable")
    cuts = np.nanquantile(train.confidences, np.linspace(0.05, 0.95, 19), axis=0).T
    rules = [
        (chain, chosen)
        for length in (1, 2, 3)
        for chain in combinations(by_cost, length)
        for chosen in product(*(cuts[model] for model in chain[:-1]))
    ]
    cost, error = np.transpose([run_chain(*rule, train) for rule in rules])
    return [run_chain(*rules[(cost + p * error).argmin()], test) for p in ERROR_PRICES]


def our_curve(train: Queries, test: Queries, seed: int) -> list[tuple[float, float]]:
    """Fit a pure cascade for each price of an error."""
    fits = (
        SequentialDeferral(
            consultation_cost=train.costs.mean(axis=0) / price, random_state=seed
        ).fit(
            np.zeros((len(train.y), 1)),
            train.y,
            expert_predictions=train.answers,
            expert_confidences=train.confidences,
        )
        for price in ERROR_PRICES
    )
    return [run_live(system, test) for system in fits]


def summary(points: list[tuple[float, float]]) -> dict[str, float]:
    """Interpolate the error between the points: its mean, and its value at some costs."""
    cost, error = np.transpose(sorted(points))
    mean = np.interp(np.linspace(*COST_RANGE, 1000), cost, error).mean()
    return {"mean": mean} | {
        f"${c}": np.interp(c, cost, error) for c in (50, 100, 200, 400)
    }


def score_cascade(frame: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Return each method's errors on the test part."""
    train, test = (Queries.of(frame[frame["split"] == s]) for s in ("train", "test"))
    curves = {
        "one model": [run_chain([j], [], test) for j in range(1, 5)],
        "tuned chain": tuned_chains(train, test),
        OURS: our_curve(train, test, seed),
    }
    return pd.DataFrame({name: summary(curve) for name, curve in curves.items()}).T


def cascade(folder: Path) -> None:
    """Trace error against cost for five Llamas on MMLU, on several splits."""
    frame = questions(folder / "routing" / "cascade_mmlu.jsonl.gz")
    drawn = (np.random.default_rng(seed).permutation(frame["split"]) for seed in SEEDS)
    frames = [frame, *(frame.assign(split=split) for split in drawn)]
    own, *others = Parallel(n_jobs=-1)(
        delayed(score_cascade)(each, seed) for seed, each in enumerate(frames)
    )
    common.show("Test error, by dollars for a million queries", own, 4)
    common.show("The mean over five random splits", sum(others) / len(others), 4)
    leads = pd.Series([t["mean"]["tuned chain"] - t["mean"][OURS] for t in others])
    print(f"Our lead over the tuned chain: {leads.mean():.4f} ± {leads.sem():.4f}")


def score_panel(X: Any, y: Any, answers: Any, seed: int) -> dict[str, float]:
    """Return each method's accuracy on a third of the questions."""
    X, X_test, y, y_test, answers, test = train_test_split(
        X, y, answers, test_size=1 / 3, stratify=y, random_state=seed
    )
    right = answers == y[:, None]
    by_subject = (X.T @ right / X.sum(axis=0)[:, None])[X_test.argmax(axis=1)]
    accuracies = {}
    for name, accuracy in {"": right.mean(axis=0), ", by subject": by_subject}.items():
        first, second, third = best_answers(test, accuracy, 3).T
        accuracies[f"best model{name}"] = np.mean(first == y_test)
        vote = np.where(second == third, second, first)
        accuracies[f"vote of three{name}"] = np.mean(vote == y_test)
    system = SequentialDeferral(random_state=seed, device=common.device())
    system.fit(X, y, expert_predictions=answers)
    return accuracies | {OURS: system.score(X_test, y_test, expert_predictions=test)}


def panel(folder: Path) -> None:
    """Ask at most three of 28 models on MMLU-Pro, with the subject as the feature."""
    frame = questions(folder / "routing" / "mmlu_pro.jsonl.gz")
    X = pd.get_dummies(frame["group"]).to_numpy(float)
    y = as_numbers(frame[["answer"]], 10)[:, 0].astype(int)
    answers = as_numbers(pd.DataFrame(frame["answers"].tolist()), 10)
    results = pd.DataFrame(
        Parallel(n_jobs=-1)(delayed(score_panel)(X, y, answers, seed) for seed in SEEDS)
    )
    leads = results.rsub(results[OURS], axis=0)
    table = {
        "accuracy": results.mean(),
        "our lead": leads.mean(),
        "its s.e.": leads.sem(),
    }
    common.show("Accuracy on MMLU-Pro", pd.DataFrame(table), 4)


def speed(folder: Path) -> None:
    """Time a default fit with 44 experts, on a real log and on ever more rows."""
    quiet()
    music = read(folder / "deferral" / "music_genre.npz", 0)
    logs = {"music_genre": (music["X"], music["y"], music["answers"])}
    for n_rows in (1000, 10_000, 30_000):
        X, y = make_classification(n_rows, n_informative=8, n_classes=4, random_state=0)
        answers = make_expert_predictions(
            X, y, 44, accuracy_elsewhere=0.8, random_state=0
        )
        logs[f"simulated, {n_rows:,} rows"] = X, y, answers
    times = {}
    for name, (X, y, answers) in logs.items():
        system = SequentialDeferral(consultation_cost=0.01, device=common.device())
        fit, predict = (
            partial(method, expert_predictions=answers)
            for method in (system.fit, system.predict)
        )
        times[name] = {
            "fit": common.seconds(fit, X, y),
            "predict": common.seconds(predict, X),
        }
    common.show("Seconds", pd.DataFrame(times).T, 2)


if __name__ == "__main__":
    common.main(
        __doc__, {"people": people, "cascade": cascade, "panel": panel, "speed": speed}
    )
