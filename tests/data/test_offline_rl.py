import numpy as np
import pytest
import torch

from prefworld.data import Trajectories, make_offline_transitions
from prefworld.data.offline_rl import link_steps


@pytest.fixture
def data(tmp_path):
    """Two episodes of two steps each, with a padding row after the first."""
    observations = np.float32([0, 1, 9, 2, 3]).reshape(-1, 1)
    arrays = {"is_last": [0, 1, 1, 0, 1], "valids": [1, 1, 0, 1, 1]}
    np.savez(tmp_path / "log.npz", observations=observations, actions=observations + 0.5, **arrays)
    return Trajectories(tmp_path / "log.npz")


def test_transitions_match_hand_computed_values(data):
    rewards = 7 + 3 * torch.tensor([1.0, -1, 100, 1, -1])
    high, low = 0.1 * (2 + 0.75**0.5), 0.1 * (2 - 0.75**0.5)  # the sample variance is 4 / 3
    one_step = make_offline_transitions(data, rewards, n_step=1)
    assert one_step["observation"].flatten().tolist() == [0, 1, 2, 3]
    assert one_step["next", "observation"][::2].flatten().tolist() == [1, 3]
    assert one_step["next", "terminated"].flatten().tolist() == [False, True] * 2
    three_steps = make_offline_transitions(data, rewards, n_step=3, gamma=0.5)
    expected = [high + 0.5 * low, low] * 2
    assert three_steps["next", "reward"].flatten().tolist() == pytest.approx(expected)
    assert three_steps["next", "terminated"].all() and (three_steps["steps_to_next_obs"] == 3).all()


@pytest.mark.parametrize(("final_reward", "expected_mean"), [(-1.0, 0.2), (0.0, 0.2), (1.0, -0.2)])
def test_offset_is_negative_only_if_ends_have_high_rewards(data, final_reward, expected_mean):
    transitions = make_offline_transitions(data, final_reward * data.done, n_step=1)
    assert transitions["next", "reward"].mean() == pytest.approx(expected_mean)


def test_overlapping_clips_are_joined(tmp_path):
    first, second = np.float32([[[0], [1], [2]]]), np.float32([[[1], [2], [3]]])
    actions = {"action_1": first / 10, "action_2": second / 10}
    np.savez(tmp_path / "pairs.npz", obs_1=first, obs_2=second, label=[1], **actions)
    rows, successors = link_steps(Trajectories(tmp_path / "pairs.npz"))
    assert (rows.tolist(), successors.tolist()) == ([0, 1, 2, 5], [1, 2, 5, 4, 5, -1])


@pytest.mark.parametrize("rewards", [torch.zeros(4), torch.full((5,), torch.nan)])
def test_invalid_rewards_are_rejected(data, rewards):
    with pytest.raises(ValueError, match="rewards must be 5 finite numbers"):
        make_offline_transitions(data, rewards)
