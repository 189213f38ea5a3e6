"""The losses of a chain of tags, against enumeration."""

from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from sklearn_metro._inputs.sequences import Corpus, Sequences
from sklearn_metro.losses import LinearCore, SumLoss
from sklearn_metro.models._tagging._objective import SampledLoss, chain_loss
from tests.losses.by_row import (
    crf_loss,
    single_site_loss,
    structured_hinge_loss,
    structured_linear_core_loss,
)
from tests.tagging_data import every_chain, random_chains

PHI = LinearCore()
SCORES = torch.tensor([[[1, 0, -1], [0, 0.5, 0], [-0.5, 0, 1]]], dtype=torch.float64)
TRANSITIONS = torch.tensor([[0, 1, 0], [0, 0, 1], [-1, 0, 0]], dtype=torch.float64)
TAGS = torch.tensor([[0, 1, 2]])

every_loss = pytest.mark.parametrize(
    "loss",
    [
        crf_loss,
        structured_hinge_loss,
        single_site_loss,
        partial(single_site_loss, n_negatives=1),
        structured_linear_core_loss,
        partial(structured_linear_core_loss, pinned=True),
    ],
)


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def distance(a, b):
    return sum(x != y for x, y in zip(a, b, strict=True))


def crf(h, y):
    return torch.stack(list(h.values())).logsumexp(0) - h[y]


def hinge(h, y):
    return max(h[a] + distance(a, y) for a in h) - h[y]


def single_site(h, y):
    return sum((PHI(h[y] - h[a]) for a in h if distance(a, y) == 1), 0 * h[y])


def published(h, y):
    values = torch.stack(list(h.values()))
    pairs = PHI(values[:, None] - values).fill_diagonal_(0)
    similarity = values.new_tensor([1 - distance(a, y) / len(y) for a in h])
    return similarity @ pairs.sum(1)


@pytest.mark.parametrize("scale", [1.0, 7.0, 500.0])
@pytest.mark.parametrize(
    ("loss", "definition"),
    [(crf_loss, crf), (structured_hinge_loss, hinge), (single_site_loss, single_site)],
)
def test_values_and_gradients_match_enumeration(loss, definition, scale):
    scores, transitions, tags, lengths = random_chains(scale)
    inputs = scores.requires_grad_(), transitions.requires_grad_()
    expected = torch.stack(
        [
            definition(every_chain(s[:n], transitions), tuple(y[:n].tolist()))
            for s, y, n in zip(scores, tags, lengths, strict=True)
        ]
    )
    values = loss(scores, transitions, tags, lengths=lengths)
    assert_close(values, expected)
    weight = torch.arange(1.0, 6.0, dtype=torch.float64)
    assert_close(*(torch.autograd.grad(v @ weight, inputs) for v in (values, expected)))


@pytest.mark.parametrize("spread", [29.9, 60.0, 200.0])
def test_crf_is_exact_in_float32_where_scores_and_transitions_disagree(spread):
    scores = 2 * spread * torch.randn(200, 4, 3)
    transitions, tags = spread * torch.eye(3), torch.randint(3, (200, 4))
    h = every_chain(scores.double().permute(1, 2, 0), transitions.double())
    true = torch.stack([h[tuple(y)][i] for i, y in enumerate(tags.tolist())])
    expected = torch.stack(list(h.values())).logsumexp(0) - true
    assert_close(
        crf_loss(scores, transitions, tags), expected.float(), atol=1e-3, rtol=1e-5
    )


def forbidding(where):
    """Return chains in which the tag 2 may follow only 1, or may not start; or both."""
    scores, transitions, _, lengths = random_chains()
    if where != "scores":
        transitions[[0, 2], 2] = -torch.inf
    if where != "transitions":
        scores[:, 0, 1:] = -torch.inf
    tags = torch.tensor([0, 1, 2, 0]).repeat(5, 1)
    return scores.requires_grad_(), transitions.requires_grad_(), tags, lengths


def allowed_chains(scores, transitions):
    h = every_chain(scores.clamp(min=-1e9), transitions.clamp(min=-1e9))
    return {chain: value for chain, value in h.items() if value > -1e8}


anywhere = pytest.mark.parametrize("where", ["scores", "transitions", "both"])


@anywhere
@pytest.mark.parametrize(
    ("loss", "definition"),
    [(crf_loss, crf), (structured_hinge_loss, hinge), (single_site_loss, single_site)],
)
def test_forbidden_chains_are_left_out(loss, definition, where):
    scores, transitions, tags, lengths = forbidding(where)
    expected = torch.stack(
        [
            definition(allowed_chains(s[:n], transitions), tuple(y[:n].tolist()))
            for s, y, n in zip(scores, tags, lengths, strict=True)
        ]
    )
    values, inputs = (
        loss(scores, transitions, tags, lengths=lengths),
        (scores, transitions),
    )
    assert_close(values, expected)
    assert_close(*(torch.autograd.grad(v.sum(), inputs) for v in (values, expected)))


@anywhere
@pytest.mark.parametrize("pinned", [False, True])
def test_published_sampler_leaves_forbidden_chains_out(pinned, where, monkeypatch):
    scores, transitions, _, _ = forbidding(where)
    pairs = torch.tensor(list(product(range(3), repeat=6))).T.reshape(2, 1, 3, -1)
    monkeypatch.setattr(torch, "randint", lambda *args, **kwargs: pairs)
    mean = structured_linear_core_loss(
        scores[:1, :3], transitions, TAGS, n_draws=3**6, pinned=pinned
    )[0]
    whole = published(allowed_chains(scores[0, :3], transitions), (0, 1, 2)) / 3**5
    assert_close(mean, whole)
    assert_close(
        *(torch.autograd.grad(v, (scores, transitions)) for v in (mean, whole))
    )


@every_loss
@anywhere
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_forbidden_true_tags_cost_infinity_and_spoil_nothing_else(loss, where, dtype):
    scores, transitions, tags, lengths = forbidding(where)
    tags[3, :2] = 2
    batch = scores.to(dtype), transitions.to(dtype), tags
    values = loss(*batch, lengths=lengths)
    assert values[3] == torch.inf
    assert values[[0, 1, 2, 4]].isfinite().all()
    by_score, by_transition = torch.autograd.grad(values.sum(), batch[:2])
    assert by_score.isfinite().all()
    assert by_transition.isfinite().all()
    assert not by_score[3].any()
    weight = torch.tensor([1.0, 1, 1, 0, 1])
    assert loss(*batch, lengths=lengths, sample_weight=weight)[3] == 0


@pytest.mark.parametrize("name", ["logistic", "exponential", "hinge", "sigmoid"])
def test_a_forbidden_rival_costs_nothing_under_any_margin_loss(name):
    scores = torch.tensor([[[0, -torch.inf]]], requires_grad=True)
    value = single_site_loss(scores, torch.zeros(2, 2), TAGS[:, :1], loss=name)
    assert value == 0
    assert not torch.autograd.grad(value, scores)[0].any()


def test_worked_values():
    h = every_chain(SCORES[0], TRANSITIONS)
    assert published(h, (0, 1, 2)) == pytest.approx(418.142, abs=1e-3)
    mean = single_site_loss(SCORES, TRANSITIONS, TAGS) / 6
    assert mean.item() == pytest.approx(0.4526, abs=1e-4)


def test_one_token_gives_the_multiclass_losses():
    scores, tags = torch.randn(6, 1, 3), torch.randint(3, (6, 1))
    rows = scores[:, 0], tags[:, 0]
    entropy = torch.nn.functional.cross_entropy(*rows, reduction="none")
    assert_close(crf_loss(scores, TRANSITIONS, tags), entropy)
    assert_close(single_site_loss(scores, TRANSITIONS, tags), SumLoss(PHI)(*rows))


@pytest.mark.parametrize("proposal", [None, torch.tensor([1.0, 2.0, 3.0, 10.0])])
def test_single_site_sampler_is_unbiased(proposal, monkeypatch):
    scores, transitions = torch.randn(1, 2, 4), torch.randn(4, 4)
    inputs, tags = (scores.requires_grad_(), transitions.requires_grad_()), TAGS[:, 1:]
    mean, chances = 0, []
    for draws in map(torch.tensor, product(range(4), repeat=4)):

        def multinomial(shares, *args, draws=draws, **kwargs):
            chances.append(shares[draws].prod())
            return draws

        monkeypatch.setattr(torch, "multinomial", multinomial)
        value = single_site_loss(*inputs, tags, n_negatives=2, proposal=proposal)
        mean = mean + value * chances[-1]
    exact = single_site_loss(*inputs, tags)
    assert_close(mean, exact)
    assert_close(*(torch.autograd.grad(value, inputs) for value in (mean, exact)))


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("length", [1, 2, 3])
def test_published_sampler_is_unbiased(pinned, length, monkeypatch):
    pairs = torch.tensor(list(product(range(3), repeat=6))).T.reshape(2, 1, 3, -1)
    monkeypatch.setattr(torch, "randint", lambda *args, **kwargs: pairs)
    mean = structured_linear_core_loss(
        SCORES, TRANSITIONS, TAGS, lengths=[length], n_draws=3**6, pinned=pinned
    )
    whole = published(every_chain(SCORES[0, :length], TRANSITIONS), (0, 1, 2)[:length])
    assert_close(mean[0], whole / 3 ** (2 * length - 1))


def test_pinning_lowers_the_variance():
    batch = SCORES.expand(500, 3, 3), TRANSITIONS, TAGS.expand(500, 3)
    plain, pinned = (
        structured_linear_core_loss(*batch, pinned=p) for p in (False, True)
    )
    assert pinned.var() < 0.7 * plain.var()


def test_the_taggers_draws_count_each_wrong_tag_once_on_average():
    tags = np.arange(4).repeat([2, 9, 20, 50])
    corpus = Corpus(Sequences.of(None, np.array([81])), tags, 4, np.ones(1))
    loss = chain_loss(PHI, 2, corpus)
    tried, weights = loss.draw(torch.ones(50_000, dtype=int), np.random.default_rng(0))
    for half in slice(25_000), slice(25_000, None):
        counts = torch.bincount(tried[half, 1:].flatten(), weights[half].flatten())
        assert_close(counts / 25_000, torch.tensor([1.0, 0, 1, 1]), atol=0.05, rtol=0)


def test_the_taggers_slopes_are_those_of_the_loss_until_they_are_capped():
    sites = torch.tensor([[4.0, 1, 0, -1], [0, 1, 2, 3]], requires_grad=True)
    values, slopes = SampledLoss(PHI, 3, None, None).value_and_slopes(
        sites.detach(), 1.0
    )
    exact = SumLoss(PHI)(sites, torch.zeros(2, dtype=int)) * torch.tensor([1, 2 / 3])
    assert_close(values, exact)
    assert_close(slopes, torch.autograd.grad(exact.sum(), sites)[0])


@every_loss
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("scale", [20.0, 1e4])
def test_extreme_scores_give_finite_gradients(loss, dtype, scale):
    scores, transitions, tags, lengths = random_chains(scale)
    scores = scores.to(dtype).requires_grad_()
    for links in transitions, transitions / scale:
        values = loss(scores, links.to(dtype), tags, lengths=lengths)
        (slopes,) = torch.autograd.grad(values.sum(), scores)
        assert values.isfinite().all()
        assert values[1] == 0
        assert slopes.isfinite().all()
        assert slopes.any()


@every_loss
@pytest.mark.parametrize("shape", [(0, 2), (2, 0)])
def test_no_tokens_cost_nothing(loss, shape):
    values = loss(torch.zeros(*shape, 3), TRANSITIONS, torch.zeros(shape, dtype=int))
    assert values.tolist() == [0] * shape[0]


@every_loss
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"scores": SCORES[0]}, "scores must have shape"),
        ({"transitions": TRANSITIONS[:2]}, "scores must have shape"),
        ({"tags": TAGS[:, :2]}, "tags must be integers of shape"),
        ({"tags": TAGS.float()}, "tags must be integers of shape"),
        ({"tags": TAGS - 1}, "pass lengths"),
        ({"lengths": torch.tensor([4])}, "from 0 to 3"),
    ],
)
def test_bad_chains_are_refused(loss, change, cause):
    with pytest.raises(ValueError, match=cause):
        loss(**{"scores": SCORES, "transitions": TRANSITIONS, "tags": TAGS, **change})


@pytest.mark.parametrize(
    ("loss", "option", "value"),
    [
        (single_site_loss, "n_negatives", 0),
        (single_site_loss, "proposal", torch.tensor([1.0, 0, 1])),
        (structured_linear_core_loss, "n_draws", 1.5),
    ],
)
def test_bad_options_are_refused(loss, option, value):
    with pytest.raises(ValueError, match=f"{option} must"):
        loss(SCORES, TRANSITIONS, TAGS, **{option: value})


@pytest.mark.parametrize(
    "loss", [partial(single_site_loss, n_negatives=1), structured_linear_core_loss]
)
def test_a_generator_decides_the_draws(loss):
    batch = SCORES.expand(9, 3, 3), TRANSITIONS, TAGS.expand(9, 3)
    a, b, c = (
        loss(*batch, generator=torch.Generator().manual_seed(s)) for s in (1, 1, 2)
    )
    assert a.tolist() == b.tolist() != c.tolist()
