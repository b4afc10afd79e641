"""EnsembleDistribution against torch.distributions and hand-computed values."""

import math

import pytest
import torch
from tensordict import TensorDict
from torch.distributions import Categorical, Independent, MixtureSameFamily, Normal
from torch.testing import assert_close

from prefworld.modules import EnsembleDistribution, best_guess
from prefworld.modules.feasibility import FeasibilityLabels

SAMPLE_COUNT = 20_000


def make_distribution(batch_size, **members):
    return EnsembleDistribution.from_members(TensorDict(members, batch_size))


def make_labels(verdict):
    """The labels of one pair of one-step segments."""
    return FeasibilityLabels(torch.tensor([verdict]), None, torch.ones(1, 2, 1, dtype=torch.bool))


def test_categorical_log_prob_matches_torch():
    logits, tiles = torch.randn(5, 3, 2, 2, 7), torch.randint(7, (5, 2, 2))
    expected = Categorical(logits=logits).log_prob(tiles[:, None]).sum((2, 3))
    assert_close(make_distribution([5, 3], logits=logits).log_prob(tiles), expected)


def test_gaussian_log_prob_matches_torch_and_defaults_to_unit_scale():
    loc, scale, value = torch.randn(5, 3, 4), torch.rand(5, 3, 4) + 0.1, torch.randn(5, 4)
    for members, normal in (({"scale": scale}, Normal(loc, scale)), ({}, Normal(loc, 1))):
        actual = make_distribution([5, 3], loc=loc, **members).log_prob(value)
        assert_close(actual, normal.log_prob(value[:, None]).sum(2))


def test_switching_log_prob_matches_a_two_component_mixture():
    free, stopped = torch.randn(2, 5, 3, 4)
    log_odds, scale, value = torch.randn(5, 3), torch.full((5, 3, 4), 0.7), torch.randn(5, 4)
    distribution = make_distribution(
        [5, 3], loc=free, scale=scale, clear=log_odds, free=free, stopped=stopped
    )
    reference = MixtureSameFamily(
        Categorical(logits=torch.stack([log_odds, torch.zeros(5, 3)], -1)),
        Independent(Normal(torch.stack([free, stopped], -2), 0.7), 1),
    )
    assert_close(distribution.log_prob(value), reference.log_prob(value[:, None]))


def test_product_combines_its_gaussian_and_categorical_factors():
    loc, logits = torch.randn(5, 3, 4), torch.randn(5, 3, 2, 3, 7)
    features, tiles = torch.randn(5, 4), torch.randint(7, (5, 2, 3))
    distribution = make_distribution([5, 3], vector={"loc": loc}, grid={"logits": logits})
    value = torch.cat([features, tiles.flatten(1)], 1)
    vector_log_prob = Normal(loc, 1).log_prob(features[:, None]).sum(2)
    grid_log_prob = Categorical(logits=logits).log_prob(tiles[:, None]).sum((2, 3))
    assert_close(distribution.log_prob(value), vector_log_prob + grid_log_prob)
    modal_tiles = logits.softmax(-1).mean(1).argmax(-1)
    assert_close(distribution.mode(), torch.cat([loc.mean(1), modal_tiles.flatten(1)], 1))
    assert distribution.sample().shape == distribution.mutual_information().shape == (5, 10)


def test_implicit_distribution_has_log_prob_and_uncertainty_but_no_mode_or_sample():
    log_probs = torch.tensor([[-1.0, -3.0]])
    distribution = make_distribution([1, 2], log_prob=log_probs)
    assert_close(distribution.log_prob(torch.zeros(1, 4)), log_probs)
    assert distribution.mutual_information().item() == pytest.approx(math.sqrt(2))
    for method in (distribution.mode, distribution.sample):
        with pytest.raises(ValueError, match="draw"):
            method()


def test_categorical_samples_follow_the_mixture_and_use_one_member_for_all_elements():
    probs = torch.tensor([[0.8, 0.2, 0.0], [0.0, 0.0, 1.0]])
    logits = probs.log()[None, :, None].expand(SAMPLE_COUNT, 2, 2, 3)
    distribution = make_distribution([SAMPLE_COUNT, 2], logits=logits)
    samples = distribution.sample()
    frequencies = samples[:, 0].bincount() / SAMPLE_COUNT
    assert frequencies.tolist() == pytest.approx([0.4, 0.1, 0.5], abs=0.015)
    assert (samples[:, 0] == 2).equal(samples[:, 1] == 2)
    assert best_guess(distribution.members)[0].tolist() == [2, 2]


def test_gaussian_samples_have_the_mixture_moments_and_no_noise_without_a_scale():
    loc = torch.tensor([[-2.0], [4.0]]).expand(SAMPLE_COUNT, 2, 1)
    samples = make_distribution([SAMPLE_COUNT, 2], loc=loc, scale=torch.full_like(loc, 4)).sample()
    assert samples.mean().item() == pytest.approx(1, abs=0.15)
    assert samples.std().item() == pytest.approx(5, abs=0.1)
    assert make_distribution([SAMPLE_COUNT, 2], loc=loc).sample().unique().tolist() == [-2, 4]


def test_select_member_takes_one_index_per_batch_element_or_a_shared_one():
    distribution = make_distribution([2, 3], loc=torch.arange(6.0).view(2, 3, 1))
    assert distribution.select_member(torch.tensor([2, 0])).mode().tolist() == [[2], [3]]
    assert distribution.select_member(torch.tensor(1)).mode().tolist() == [[1], [4]]


@pytest.mark.parametrize(
    ("tiles", "stochastic", "expected"),
    [([1, 0], False, 1), ([2, 1], False, -1), ([2, 1], True, 1)],
    ids=["mode", "no_mode", "most_probable"],
)
def test_categorical_select_segment(tiles, stochastic, expected):
    logits = torch.tensor([0.6, 0.3, 0.1]).log().expand(1, 2, 1, 1, 1, 3)
    outcomes, mask = torch.tensor(tiles).view(1, 2, 1, 1), torch.ones(1, 2, 1, dtype=torch.bool)
    distribution = make_distribution([1, 2, 1, 1], logits=logits)
    assert distribution.select_segment(outcomes, mask, stochastic).item() == expected


def test_gaussian_select_segment_takes_the_nearest_and_ignores_padding():
    distribution = make_distribution([1, 2, 2, 1], loc=torch.zeros(1, 2, 2, 1, 1))
    outcomes = torch.tensor([[2.0, 0.0], [1.0, 9.0]]).view(1, 2, 2, 1)
    mask = torch.ones(1, 2, 2, dtype=torch.bool)
    assert distribution.select_segment(outcomes, mask, False).item() == 0
    mask[:, :, 1] = False
    assert distribution.select_segment(outcomes, mask, False).item() == 1


@pytest.mark.parametrize(
    ("tiles", "verdict", "likelihood"),
    [([0, 1], [1, -1], 0.6), ([0, 1], [1, 1], 0.9), ([0, 1], [-1, -1], 0.1), ([0, 0], [1, 1], 0.6)],
    ids=["first", "both", "neither", "both_identical"],
)
def test_categorical_feasibility_loss_is_the_cauchy_loss_of_the_label(tiles, verdict, likelihood):
    logits = torch.tensor([0.6, 0.3, 0.1]).log().expand(1, 2, 1, 1, 1, 3)
    distribution = make_distribution([1, 2, 1, 1], logits=logits)
    outcomes = torch.tensor(tiles).view(1, 2, 1, 1)
    scores = distribution.score_steps(outcomes)
    loss = distribution.feasibility_loss(outcomes, scores, make_labels(verdict))
    assert loss.item() == pytest.approx(2 * math.log1p(-math.log(likelihood) / 2), abs=1e-4)


@pytest.mark.parametrize(
    ("verdict", "error"),
    [([1, -1], 3), ([1, 1], 1), ([-1, -1], 0)],
    ids=["first", "both", "neither"],
)
def test_gaussian_feasibility_loss_is_pseudo_huber_on_the_nearest_feasible_clip(verdict, error):
    distribution = make_distribution([1, 2, 1, 1], loc=torch.zeros(1, 2, 1, 1, 1))
    outcomes = torch.tensor([3.0, 1.0]).view(1, 2, 1, 1)
    scores = distribution.score_steps(outcomes)
    loss = distribution.feasibility_loss(outcomes, scores, make_labels(verdict))
    assert loss.item() == pytest.approx(math.sqrt(1 + error**2) - 1)


def test_invalid_members_and_values_raise_specific_errors():
    with pytest.raises(ValueError, match=r"""must hold "logits" or "loc", got \['mean'\]"""):
        make_distribution([3], mean=torch.zeros(3, 4))
    with pytest.raises(ValueError, match=r"predicts shape \[4\], got \[5\]"):
        make_distribution([3], loc=torch.zeros(3, 4)).log_prob(torch.zeros(5))
    with pytest.raises(ValueError, match=r"tile codes must lie in \[0, 3\], got 4"):
        make_distribution([3], logits=torch.zeros(3, 1, 4)).log_prob(torch.tensor([4]))
