"""Fit every estimator on the CPU and on a device, and print one table for the docs.

The data is generated, and only the library's own dependencies are needed.
"""

import argparse
import math
import multiprocessing
import platform
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from sklearn.base import clone

import sklearn_metro as metro
from sklearn_metro._tensors import resolve_device
from sklearn_metro.datasets import make_expert_predictions, make_long_tail
from sklearn_metro.models import LinearModel, MLPModel

# A process that is forked from these starts at once. The library is not among them,
# since it keeps to one thread in a process that was forked after its import.
_PRELOADED = ["torch", "torch._dynamo", "skorch", "sklearn.linear_model"]
_FEWEST_ROWS, _LEAST_WIDTH, _MOST_TEST_ROWS = 300, 10, 5000

#: X, y and any further arguments of the methods, each with an entry for a row.
Data = dict[str, Any]


def _features(n_rows: int, n_features: int, n_scores: int) -> tuple[Any, Any]:
    """Return normal features, and noisy linear scores of them."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_features), dtype=np.float32)
    weights = rng.standard_normal((n_features, n_scores), dtype=np.float32)
    noise = rng.standard_normal((n_rows, n_scores), dtype=np.float32)
    return X, X @ weights * (3 / math.sqrt(n_features)) + noise


def rare_class(n_rows: int, n_features: int) -> Data:
    """Return rows of which a tenth are positive."""
    X, scores = _features(n_rows, n_features, 1)
    return {"X": X, "y": scores[:, 0] > np.quantile(scores, 0.9)}


def classes(n_rows: int, n_features: int, n_classes: int) -> Data:
    """Return rows of several classes."""
    X, scores = _features(n_rows, n_features, n_classes)
    return {"X": X, "y": scores.argmax(1)}


def labels(n_rows: int, n_features: int, n_labels: int) -> Data:
    """Return rows with a long tail of labels."""
    X, Y = make_long_tail(
        n_rows,
        n_features,
        n_labels=n_labels,
        cardinality=min(3, n_labels / 5),
        random_state=0,
    )
    return {"X": X.astype(np.float32), "y": Y}


def words(n_rows: int, n_features: int, n_labels: int) -> Data:
    """Return sparse rows: 50 common features that tell the labels, and rare ones."""
    data, rng = labels(n_rows, 50, n_labels), np.random.default_rng(0)
    rows = np.arange(n_rows).repeat(20)
    places = rows, rng.integers(n_features, size=len(rows))
    rare = sparse.csr_array((np.ones(len(rows)), places), (n_rows, n_features))
    common = sparse.csr_array(data["X"] > 1)
    return data | {"X": sparse.hstack([common, rare], format="csr", dtype=np.float32)}


def experts(n_rows: int, n_features: int, n_classes: int) -> Data:
    """Return rows with the answers of three specialists."""
    data = classes(n_rows, n_features, n_classes)
    answers = make_expert_predictions(data["X"], data["y"], 3, random_state=0)
    return data | {"expert_predictions": answers}


def pairs(n_rows: int, n_features: int) -> Data:
    """Return choices between two items."""
    X, scores = _features(2 * n_rows, n_features, 1)
    return {"X": X.reshape(n_rows, 2, -1), "y": scores.reshape(n_rows, 2).argmax(1)}


def sequences(n_rows: int, n_features: int, n_tags: int) -> Data:
    """Return sequences of 20 tokens."""
    X, scores = _features(20 * n_rows, n_features, n_tags)
    tags = scores.argmax(1).reshape(n_rows, 20)
    return {"X": list(X.reshape(n_rows, 20, -1)), "y": tags.tolist()}


class Case(NamedTuple):
    """An estimator, and the sizes of its data: rows, features and any outputs."""

    name: str
    estimator: Any
    make: Callable[..., Data]
    sizes: tuple[int, ...]


def cases(scale: float) -> list[Case]:
    """Return the rows of the table; ``scale`` multiplies the work of each, roughly."""

    def case(name: str, estimator: Any, make: Any, n_rows: int, *others: int) -> Case:
        n_rows = max(round(n_rows * scale), _FEWEST_ROWS)
        return Case(name, estimator, make, (n_rows, *map(narrowed, others)))

    def narrowed(width: int) -> int:
        return max(round(width * min(scale, 1) ** 0.5), _LEAST_WIDTH)

    # Every network runs all its epochs, so that both devices do the same work.
    widths = [narrowed(1024)] * 2
    network = MLPModel(widths, learning_rate=0.001, batch_size=1024, max_epochs=3)
    linear = LinearModel(alpha=0.001)
    chain = LinearModel(max_iter=5)
    METRO, MMO = metro.METROClassifier, partial(metro.MMOClassifier, cv=0.2)
    at_k = metro.MacroAtKClassifier(linear, k=3, cv=0.2)
    example_f = metro.ExampleFClassifier(linear, method="independent", cv=0.2)
    deferral = metro.TwoStageDeferral(linear, cv=3)
    sequential = metro.SequentialDeferral(linear, consultation_cost=0.05, cv=3)
    surrogate = partial(metro.SurrogateClassifier, cv=0.2)
    robust = partial(metro.RobustClassifier, epsilon=0.02, cv=0.2)
    ranker = metro.PreferenceRanker(network, cv=0.2)
    tagger = metro.SequenceTagger(chain, loss="crf")
    one_net = {"search": "threshold", "cv": 0.2}
    return [
        case("many labels", MMO(linear), labels, 20_000, 256, 1000),
        case("many labels", at_k, labels, 40_000, 256, 2000),
        case("many labels and words", at_k, words, 20_000, 10_000, 1000),
        case("many labels", example_f, labels, 20_000, 256, 1000),
        case("network", METRO(network, **one_net), rare_class, 100_000, 256),
        case("network", MMO(network, **one_net), labels, 50_000, 256, 500),
        case("network", surrogate(network), classes, 100_000, 256, 100),
        case("network", robust(network), classes, 10_000, 256, 10),
        case("network", ranker, pairs, 50_000, 256),
        case("many rows", METRO(), rare_class, 1_000_000, 100),
        case("many classes", surrogate(linear), classes, 100_000, 256, 100),
        case("many rows", robust(linear), classes, 100_000, 256, 10),
        case("many rows", deferral, experts, 200_000, 100, 10),
        case("many rows", sequential, experts, 200_000, 100, 10),
        case("many tags", tagger, sequences, 5000, 256, 300),
    ]


class Result(NamedTuple):
    """What one fit gave; the peak is in bytes."""

    seconds: float
    peak: float
    score: float
    decisions: Any


def _fit(case: Case, device: str) -> Result:
    n_rows, *others = case.sizes
    data = case.make(n_rows + min(n_rows, _MOST_TEST_ROWS), *others)
    train = {name: values[:n_rows] for name, values in data.items()}
    test = {name: values[n_rows:] for name, values in data.items()}
    X, y = test.pop("X"), test.pop("y")
    estimator = clone(case.estimator).set_params(device=device)
    start = time.perf_counter()
    estimator.fit(train.pop("X"), train.pop("y"), **train)
    decisions = estimator.predict(X, **test)  # An array, so the device has finished.
    seconds = time.perf_counter() - start
    score = estimator.score(X, y, **test)
    return Result(seconds, _peak_bytes(torch.device(device)), score, decisions)


def _peak_bytes(device: torch.device) -> float:
    """Return the most that tensors held on a device, or this process on the CPU."""
    if device.type == "mps":  # It keeps no peak, but its cache holds on to the most.
        return torch.mps.driver_allocated_memory()
    if device.type != "cpu":
        return torch.accelerator.max_memory_allocated(device)
    if sys.platform == "win32":
        return math.nan
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _work(case: Case, small: Case | None, device: str, pipe: Connection) -> None:
    warnings.simplefilter("ignore")  # The fits are short on purpose.
    try:
        if small:  # A device loads each kernel at its first use.
            _fit(small, device)
        pipe.send(_fit(case, device))
    except Exception as error:
        traceback.print_exc()
        pipe.send(type(error).__name__)


def measure(case: Case, small: Case, device: str, limit: float) -> Result | str:
    """Return a fit's result, or why there is none.

    It has a process of its own, so that a crash or a broken device spoils no other.
    """
    context: Any = multiprocessing.get_context(
        "forkserver" if sys.platform == "linux" else "spawn"
    )
    context.set_forkserver_preload(_PRELOADED)
    ours, theirs = context.Pipe(duplex=False)
    warm_up = None if device == "cpu" else small
    process = context.Process(target=_work, args=(case, warm_up, device, theirs))
    process.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(limit) else f"over {limit:.0f} s"
    except EOFError:
        return "crashed"
    finally:
        process.kill()
        process.join()
        ours.close()


def agreement(first: Any, second: Any) -> float:
    """Return the share of equal decisions; of labels, among those that either gives."""
    if first.ndim == 2:
        first, second = sparse.csr_array(first), sparse.csr_array(second)
        return 1 - (first != second).nnz / max((first + second).nnz, 1)
    if first.dtype == object:
        first, second = np.concatenate(first), np.concatenate(second)
    return float(np.mean(first == second))


def cells(case: Case, on_cpu: Result | str, on_device: Result | str) -> list[str]:
    """Return one row of the table."""

    def each(text: Callable[[Result], str]) -> list[str]:
        return [text(r) if isinstance(r, Result) else "" for r in (on_cpu, on_device)]

    compared = ["", ""]
    if isinstance(on_cpu, Result) and isinstance(on_device, Result):
        same = agreement(on_cpu.decisions, on_device.decisions)
        compared = [f"{on_cpu.seconds / on_device.seconds:.1f}", f"{same:.1%}"]
    return [
        type(case.estimator).__name__,
        case.name,
        " x ".join(map(str, case.sizes)),
        *(r if isinstance(r, str) else f"{r.seconds:.1f}" for r in (on_cpu, on_device)),
        *compared,
        *each(lambda r: f"{r.score:.3f}"),
        *each(lambda r: f"{r.peak / 2**20:.0f}"),
    ]


def _header(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    return (
        f".. csv-table:: {name} beside {torch.get_num_threads()} thread(s) of "
        f"{platform.machine()} {platform.system()}, torch {torch.__version__}\n"
        "   :header: Estimator, Problem, Size, CPU (s), Device (s), Speed-up, "
        "Same decisions, CPU score, Device score, CPU peak (MiB), Device peak (MiB)\n"
    )


def main() -> int:
    """Print the table row by row, and return the number of rows that are not whole."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", help="cuda, mps, cpu or auto")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows")
    parser.add_argument(
        "--minutes", type=float, default=10.0, help="fits are stopped to keep to this"
    )
    options = parser.parse_args()
    try:
        device = resolve_device(options.device)
    except ValueError as error:
        parser.error(str(error))
    if options.device == "auto" and device.type == "cpu":
        parser.error("torch sees no accelerator. --device cpu runs without one.")

    print(_header(device), flush=True)
    end, n_failed = time.monotonic() + 60 * options.minutes, 0
    todo = list(zip(cases(options.scale), cases(0), strict=True))
    for i, (case, small) in enumerate(todo):
        results = []
        for where in str(device), "cpu":
            # Twice a row's even share of the time that is left, since most need less.
            left = max(end - time.monotonic(), 0)
            limit = left * min(2 / (len(todo) - i), 1)
            results.append(measure(case, small, where, limit))
        print("   " + ", ".join(cells(case, *reversed(results))), flush=True)
        n_failed += any(isinstance(result, str) for result in results)
    return n_failed


if __name__ == "__main__":
    sys.exit(main())
