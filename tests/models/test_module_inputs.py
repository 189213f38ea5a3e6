"""Named inputs and Datasets, which a user's module reads batch by batch."""

import pickle
import warnings
from collections import UserDict, UserList
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from skorch import NeuralNet, NeuralNetBinaryClassifier, NeuralNetClassifier
from skorch.callbacks import EpochScoring
from skorch.helper import SliceDataset, SliceDict
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    TensorDataset,
    default_collate,
)

from sklearn_metro import (
    ExampleFClassifier,
    MacroAtKClassifier,
    METROClassifier,
    MMOClassifier,
    PreferenceRanker,
    RobustClassifier,
    SurrogateClassifier,
    TwoStageDeferral,
)
from sklearn_metro.models import MLPModel, TorchModel, _torch
from tests.production.fake_device import DEVICE, fake_device
from tests.production.test_memory import peak_bytes

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
y = np.arange(90) % 2
Y = np.column_stack([y, 1 - y, np.arange(90) % 3 == 0])
# The tokens under the mask tell the class, and the padding says the opposite.
MASK = np.arange(6) < rng.integers(1, 4, (90, 1))
IDS = rng.integers(0, 5, (90, 6)) + 5 * (y[:, None] == MASK)
NAMED = {"ids": IDS, "mask": MASK}
PACKED = np.stack([IDS, MASK], axis=1)
RAGGED = [ids[mask].tolist() for ids, mask in zip(IDS, MASK, strict=True)]
TABLE = rng.normal(size=(90, 4)) + y[:, None]
SIDES = {"left": TABLE[:, :1], "right": TABLE[:, 1:]}


class Bag(nn.Module):
    def __init__(self, n_features=None, n_outputs=1):
        super().__init__()
        self.embedding = nn.Embedding(10, n_outputs)

    def forward(self, ids, mask):
        return SimpleNamespace(logits=(self.embedding(ids) * mask[..., None]).sum(1))


class PackedBag(Bag):
    def forward(self, X):
        return super().forward(X[:, 0], X[:, 1]).logits


class Plain:
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, row):
        return self.items[row]


class Items(Plain, Dataset):
    pass


DICTS = [{"ids": ids, "mask": mask} for ids, mask in zip(IDS, MASK, strict=True)]
PAIRS = Items(list(zip(DICTS, y, strict=True)))


def pad(rows):
    ids = pad_sequence([torch.tensor(row) for row in rows], True, padding_value=-1)
    return {"ids": ids.clamp(min=0), "mask": ids >= 0}


def pad_named(items):
    return pad([item["ids"] for item in items])


def pad_pairs(items):
    return pad([row for row, _ in items]), torch.tensor([label for _, label in items])


def model(factory=Bag, **params):
    return TorchModel(factory, learning_rate=0.3, max_epochs=4, **params)


def metro(estimator, **params):
    return METROClassifier(estimator, **{"cv": 0.3, "search": "threshold", **params})


def scores(estimator, X):
    return metro(estimator).fit(X, y).decision_function(X)


@pytest.mark.parametrize(
    ("X", "collate"),
    [
        (NAMED, None),
        (SliceDict(ids=torch.tensor(IDS), mask=torch.tensor(MASK)), None),
        (UserDict(ids=IDS.tolist(), mask=sparse.coo_array(MASK), labels=y), None),
        (Items([item | {"label": 0} for item in DICTS]), None),
        (DICTS, None),
        (PAIRS, None),
        (PAIRS.items, None),
        (SliceDataset(PAIRS), default_collate),
        (RAGGED, pad),
        ({"ids": RAGGED}, pad_named),
        ({"ids": UserList(RAGGED)}, pad_named),
        ({"ids": IDS.astype(np.uint16), "mask": MASK}, None),
        ([(item,) for item in DICTS], None),
        (Plain(DICTS), None),
        (Plain(RAGGED), pad),
        (Items(list(zip(RAGGED, y, strict=True))), pad_pairs),
    ],
)
def test_every_form_trains_the_network_that_an_array_does(X, collate):
    fitted = metro(model(collate_fn=collate)).fit(X, y)
    assert fitted.score(X, y) == 1
    loaded = pickle.loads(pickle.dumps(fitted))
    expected = scores(model(PackedBag), PACKED)
    assert_allclose(loaded.decision_function(X), expected, atol=1e-5)
    assert loaded.estimator_.decision_function(X).shape == (90,)


def test_a_dataset_of_tensors_and_an_array_can_stand_for_each_other():
    dataset = TensorDataset(torch.tensor(TABLE), torch.tensor(y))
    expected = scores(model(nn.Linear), TABLE)
    for train, test in ((dataset, TABLE), (TABLE, dataset)):
        fitted = metro(model(nn.Linear)).fit(train, y)
        assert_array_equal(fitted.decision_function(test), expected)
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        fitted.predict(TensorDataset(torch.zeros(5, 3)))


class Wide(nn.Linear):
    def __init__(self, n_features, n_outputs):
        super().__init__(4, n_outputs)

    def forward(self, left, right):
        return {"logits": super().forward(torch.cat([left, right], 1))}


@pytest.mark.parametrize("mixed", [False, True])
def test_named_floats_take_the_type_of_the_module(mixed):
    assert_array_equal(
        scores(model(Wide, mixed_precision=mixed), SIDES),
        scores(model(nn.Linear, mixed_precision=mixed), TABLE),
    )


# Each estimator with the settings that the guide gives for a single network.
@pytest.mark.parametrize(
    ("Estimator", "params", "target"),
    [
        (METROClassifier, {"search": "threshold"}, y),
        (METROClassifier, {"search": "threshold"}, np.arange(90) % 3),
        (MMOClassifier, {}, Y),
        (MMOClassifier, {"metric": "mcc", "search": "threshold"}, Y),
        (ExampleFClassifier, {"method": "independent"}, Y),
        (MacroAtKClassifier, {"k": 1}, Y),
        (SurrogateClassifier, {}, y),
        (TwoStageDeferral, {}, y),
    ],
)
def test_one_network_is_trained_and_kept(Estimator, params, target, monkeypatch):
    monkeypatch.setattr(_torch, "_LARGE", 1)  # A second training would warn.
    built = []

    def factory(*sizes):
        built.append(sizes)
        return Bag(*sizes)

    extra = {"expert_predictions": y} if Estimator is TwoStageDeferral else {}
    named, packed = (
        Estimator(model(each), cv=0.2, **params).fit(X, target, **extra)
        for each, X in ((factory, NAMED), (PackedBag, PACKED))
    )
    assert [n_features for n_features, _ in built] == [None]
    assert len(named.estimators_) == 1
    assert_array_equal(named.predict(PAIRS, **extra), packed.predict(PACKED, **extra))


class Large(Bag):
    steps = 0

    def __init__(self, n_features, n_outputs):
        super().__init__(n_features, n_outputs)
        self.frozen = nn.Parameter(torch.zeros(10_000_000), requires_grad=False)

    def forward(self, ids, mask):
        Large.steps += self.training
        return super().forward(ids, mask)


@pytest.mark.parametrize("inside", [False, True])
def test_a_warning_comes_before_a_large_module_is_trained_many_times(inside):
    estimator, X = model(Large), NAMED
    if inside:
        estimator, X = make_pipeline(FunctionTransformer(pad), estimator), RAGGED
    with pytest.raises(UserWarning, match=r"10 million weights.*cv=0\.2"):
        METROClassifier(estimator).fit(X, y)
    assert Large.steps == 0


def test_the_warning_comes_once_and_points_at_the_caller(monkeypatch):
    monkeypatch.setattr(_torch, "_LARGE", 1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        METROClassifier(model(), cv=0.3).fit(NAMED, y)
    assert [w.filename for w in caught if w.category is UserWarning] == [__file__]


def test_a_skorch_net_keeps_each_collate_function_and_its_callbacks():
    seen = {"train": 0, "valid": 0}

    def counting(part):
        def collate(items):
            seen[part] += len(items) * (len(items) > 2)  # Not the probes.
            return pad_pairs(items)

        return collate

    net = NeuralNetBinaryClassifier(
        Bag,
        max_epochs=2,
        lr=5,
        verbose=0,
        iterator_train__collate_fn=counting("train"),
        iterator_valid__collate_fn=counting("valid"),
    )
    X = Items(list(zip(RAGGED, y, strict=True)))
    fitted = metro(net, cv=[(np.arange(60), np.arange(60, 90))], refit=False).fit(X, y)
    assert seen["train"] == 2 * 60
    assert fitted.score(X, y) > 0.9
    assert seen["train"] == 2 * 60 < seen["valid"]

    found = []

    def accuracy(net, X, y):
        found.append((net.predict(X) == y).mean())
        return (net.predict(NAMED) == np.arange(90) % 2).mean()

    callbacks = [EpochScoring(accuracy, use_caching=False), EpochScoring("f1")]
    net = NeuralNetClassifier(Bag, max_epochs=3, lr=5, verbose=0, callbacks=callbacks)
    metro(net).fit(NAMED, y)
    assert found[-1] > 0.9


@pytest.mark.parametrize("X", [SliceDict(**NAMED), PAIRS, SliceDataset(PAIRS)])
def test_in_a_search_and_with_a_splitter(X):
    estimator = metro(model(), cv=StratifiedKFold(2))
    search = GridSearchCV(estimator, {"metric": ["f2"]}, cv=2, error_score="raise")
    assert search.fit(X, y).best_score_ > 0.9


def test_a_tokenizer_may_stand_outside_or_inside():
    outside = make_pipeline(FunctionTransformer(pad), metro(model())).fit(RAGGED, y)
    inside = metro(make_pipeline(FunctionTransformer(pad), model())).fit(RAGGED, y)
    assert outside.score(RAGGED, y) == 1
    assert_allclose(
        inside.decision_function(RAGGED), outside.decision_function(RAGGED), atol=1e-5
    )


def test_many_labels_are_scored_in_blocks(monkeypatch):
    fitted = MMOClassifier(model(), cv=0.3).fit(PAIRS, Y)
    expected = fitted.decision_function(NAMED)
    monkeypatch.setattr("sklearn_metro.estimators._label_base.BLOCK_SCORES", 60)
    assert_allclose(fitted.decision_function(PAIRS), expected, atol=1e-6)


class Drawn(Dataset):
    """Rows of 16 KiB that exist only while they are read."""

    def __len__(self):
        return 1280

    def __getitem__(self, row):
        return np.full(4096, row % 2 - 0.5, np.float32), row % 2


def test_a_dataset_of_ten_times_the_working_memory_is_never_held():
    labels = np.arange(1280) % 2
    estimator = metro(TorchModel(nn.Linear, batch_size=16, max_epochs=1))
    estimator.fit(TABLE, y)  # The first fit imports skorch and the optimiser.
    with config_context(working_memory=2):
        peak = peak_bytes(lambda: estimator.fit(Drawn(), labels).predict(Drawn()))
    assert peak < 2 * 2**20
    assert estimator.score(Drawn(), labels) == 1


@pytest.mark.slow
def test_named_inputs_reach_a_device():
    with fake_device():
        fitted = metro(model(Wide), device=DEVICE).fit(SIDES, y)
        found = fitted.decision_function(SIDES)
    assert_allclose(found, scores(model(Wide), SIDES), atol=1e-4)


class Noisy(Items):
    def __getitem__(self, row):
        return torch.tensor(self.items[row]) + torch.randn(4) / 10


def test_random_items_are_seeded_and_leave_the_generator_alone():
    before = torch.get_rng_state()
    first, second = (metro(model(nn.Linear)).fit(Noisy(TABLE), y) for _ in range(2))
    assert torch.equal(torch.get_rng_state(), before)
    assert_array_equal(first.decision_function(TABLE), second.decision_function(TABLE))


class Stream(IterableDataset):
    def __iter__(self):
        return iter(TABLE)


def longest_first(rows):
    return pad(sorted(rows, key=len, reverse=True))


@pytest.mark.parametrize(
    ("estimator", "X", "cause"),
    [
        (model(), DataLoader(PAIRS), "Pass its dataset"),
        (None, DataLoader(PAIRS), "Pass its dataset"),
        (model(), Stream(), "map-style Dataset"),
        (model(), iter(DICTS), "map-style Dataset"),
        (None, NAMED, "only by a TorchModel"),
        (MLPModel(), PAIRS, "only by a TorchModel"),
        (model(), {"ids": IDS, "mask": MASK[1:]}, "'ids': 90, 'mask': 89"),
        (model(), {}, "at least one input"),
        (model(), Items([]), "0 sample"),
        (model(), Items(DICTS[1:]), "inconsistent numbers"),
        (model(), {"ids": IDS, 1: MASK}, "must be strings"),
        (model(), NAMED | {"scale": 2}, "single value"),
        (model(), NAMED | {"text": ["a"] * 90}, "'text' of X does not hold numbers"),
        (model(), {"ids": RAGGED, "mask": RAGGED}, "'ids' of X has rows of different"),
        (model(), {"ids": IDS, "mask": np.where(MASK, 1, np.nan)}, "'mask'.*NaN"),
        (model(), [*DICTS[1:], {"ids": IDS[0]}], "same inputs"),
        (model(), TensorDataset(*map(torch.tensor, (IDS, MASK))), "such as a mask"),
        (model(), TensorDataset(*map(torch.tensor, (IDS, MASK, y))), "3 parts"),
        (model(collate_fn=longest_first), RAGGED, "order of the rows"),
        (model(collate_fn=pad), IDS, "Leave collate_fn out"),
        (
            NeuralNet(
                Bag,
                nn.Identity,
                iterator_train__collate_fn=longest_first,
                iterator_valid__collate_fn=pad,
            ),
            RAGGED,
            "order of the rows",
        ),
    ],
)
def test_bad_rows_are_refused_with_the_cure(estimator, X, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        metro(estimator).fit(X, y)


def test_prediction_needs_the_inputs_of_training():
    named, packed = metro(model()).fit(NAMED, y), metro(model(PackedBag)).fit(PACKED, y)
    for fitted, X in ((named, {"ids": IDS}), (named, IDS), (packed, NAMED)):
        with pytest.raises(ValueError, match="the module was trained on"):
            fitted.predict(X)


@pytest.mark.parametrize("X", [NAMED, PAIRS])
def test_an_adversary_needs_an_array(X):
    with pytest.raises(TypeError, match="an array is needed"):
        RobustClassifier(model()).fit(X, y)


@pytest.mark.parametrize("Estimator", [RobustClassifier, PreferenceRanker])
def test_a_collate_function_is_never_ignored(Estimator):
    with pytest.raises(ValueError, match="collate_fn would be ignored"):
        Estimator(model(nn.Linear, collate_fn=pad)).fit(TABLE, y)


def test_sorting_is_found_when_the_first_rows_are_equally_long():
    def sorting(rows):
        return pad(sorted(rows, key=len, reverse=True))

    with pytest.raises(ValueError, match="changes the order"):
        metro(model(collate_fn=sorting)).fit(sorted(RAGGED, key=len), y)


def test_an_infinite_input_is_refused():
    with pytest.raises(ValueError, match="'mask' of X contains infinity"):
        metro(model()).fit({"ids": IDS, "mask": np.where(MASK, np.inf, 0)}, y)


def test_a_dict_is_refused_for_a_wrapped_classifier():
    with pytest.raises(TypeError, match="SliceDict"):
        metro(DummyClassifier()).fit(NAMED, y)
