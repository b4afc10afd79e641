import math

import pytest
import torch
from tensordict import TensorDict
from toys import Members

from prefworld.collectors import PairSelector
from prefworld.collectors.pair_selection import disagreement, entropy, optimistic
from prefworld.data import Replay
from prefworld.modules import RewardEnsemble


def make_selector(rewards, **options):
    """One-step segments; each observation is the two members' rewards for it."""
    replay = Replay(100)
    for reward in rewards:
        step = TensorDict(
            observation=torch.tensor([reward]).float(), action=torch.zeros(1), batch_size=[1]
        )
        replay.add(step.set(("privileged", "reward"), torch.ones(1, 1)), torch.tensor([True]))

    class UnprivilegedEnsemble(Members):
        def forward(self, td):
            assert "privileged" not in td
            return super().forward(td)

    return PairSelector(
        UnprivilegedEnsemble(lambda x, _: x.unsqueeze(-1)),
        replay,
        length=1,
        oversample=200,
        **options,
    )


def get_observation_pairs(queries):
    return [sorted(pair) for pair in queries["segments", "observation"][:, :, 0].tolist()]


def test_pair_scores_match_known_values():
    returns = torch.tensor([[[0.0, 0.0], [math.log(3), -math.log(3)]]])
    uncertainty = torch.tensor([[1.0, 2.0]])
    assert optimistic(returns + 5, uncertainty).item() == pytest.approx(13)
    assert disagreement(returns, uncertainty).item() == pytest.approx(0.25)
    assert entropy(returns, uncertainty).item() == pytest.approx(math.log(2))


def test_optimistic_score_adds_reward_and_uncertainty():
    queries = make_selector([[0, 0], [3, 3], [-5, 5], [2, 2]])(1)
    assert get_observation_pairs(queries) == [[[-5, 5], [3, 3]]]
    assert "privileged" in queries["segments"]


@pytest.mark.parametrize("score", ["optimistic", "disagreement", "entropy", "uniform"])
def test_no_pair_is_selected_twice(score):
    selector = make_selector([[0, 1], [1, 3], [2, 0], [3, 3]], score=score)
    pairs = get_observation_pairs(selector(4)) + get_observation_pairs(selector(4))
    assert len(pairs) == len({str(pair) for pair in pairs}) == 6
    assert len(selector(1)) == 0


def test_explore_selects_a_fraction_of_pairs_at_random():
    rewards = [[level, level] for level in range(100)]
    means = [
        make_selector(rewards, explore=fraction)(60)["segments", "observation"].mean()
        for fraction in (0, 0.5, 1)
    ]
    assert means == pytest.approx([94, 72, 50], abs=8)


def test_low_motion_quantile_discards_static_pairs():
    replay = Replay(10_000)
    for time in range(100):  # feature 0 is noise; feature 1 drifts slowly in 4 of the 12 envs
        position = 0.01 * time * (torch.arange(12) < 4)
        step = TensorDict(observation=torch.stack([torch.randn(12), position], 1), batch_size=[12])
        replay.add(step.set("action", torch.zeros(12, 1)), torch.zeros(12, dtype=torch.bool))

    def compute_static_pair_rate(**options):
        queries = PairSelector(RewardEnsemble(2, 1), replay, score="uniform", **options)(200)
        return (queries["segments", "observation"][..., 1] == 0).flatten(1).all(1).float().mean()

    assert (
        compute_static_pair_rate() > 0.3
        and compute_static_pair_rate(low_motion_quantile=0.5) < 0.03
    )
