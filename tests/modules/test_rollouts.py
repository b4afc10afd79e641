"""Rollouts of small models whose trajectories can be computed by hand."""

import pytest
import torch
from tensordict import TensorDict
from tensordict.nn import TensorDictModule, TensorDictModuleBase
from toys import Members, grid_steps

from prefworld.modules import TileCopyModel, rollout
from prefworld.modules.keys import Keys
from prefworld.modules.rollouts import run_sequence

NEXT_OBSERVATION = ("next", "observation")
ACTIONS = torch.tensor([[1.0, 2.0, 3.0]])


def make_start(key="observation"):
    return TensorDict({key: torch.zeros(1)}, [1])


def make_ensemble(observation_key="observation"):
    """Two members that predict observation + action ∓ 1."""

    def predict(observation, action):
        return (observation + action).unsqueeze(-1) + torch.tensor([-1.0, 1.0])

    return Members(predict, observation=observation_key)


class MomentumModel(TensorDictModuleBase):
    """A recurrent model: the action adds to a hidden velocity, which moves the observation."""

    def __init__(self):
        super().__init__()
        self.in_keys = ["observation", "action", "velocity", "is_init"]
        self.out_keys = [NEXT_OBSERVATION, ("next", "velocity")]

    def forward(self, step):
        velocity = step.get("velocity", 0) * ~step["is_init"].squeeze(-1) + step["action"]
        step["next", "velocity"] = velocity
        return step.set(NEXT_OBSERVATION, step["observation"] + velocity)


def test_rollout_feeds_back_the_ensemble_mean_and_leaves_start_unchanged():
    start = make_start()
    steps = rollout(make_ensemble(), start, ACTIONS)
    assert steps.shape == (1, 3)
    assert steps["action"].equal(ACTIONS)
    assert steps["observation"].tolist() == [[0, 1, 3]]
    assert steps[NEXT_OBSERVATION].tolist() == [[1, 3, 6]]
    assert steps["members", "loc"].tolist() == [[[0, 2], [2, 4], [5, 7]]]
    assert start.sorted_keys == ["observation"]
    assert start["observation"].item() == 0


def test_next_state_fn_gets_the_predictions_and_the_time_and_sets_the_next_observation():
    def get_next_observation(step, time):
        return step["members", "loc"][..., 1] + 10 * time

    steps = rollout(make_ensemble(), make_start(), ACTIONS, get_next_observation)
    assert steps[NEXT_OBSERVATION].tolist() == [[2, 15, 39]]


def test_policy_acts_on_predicted_observations_for_horizon_steps():
    policy = TensorDictModule(lambda observation: observation + 1, ["observation"], ["action"])
    steps = rollout(make_ensemble(), make_start(), policy, horizon=3)
    assert steps["action"].tolist() == [[1, 2, 4]]
    assert steps[NEXT_OBSERVATION].tolist() == [[1, 3, 7]]


def test_rollout_uses_nested_keys():
    key = ("robot", "state")
    steps = rollout(make_ensemble(key), make_start(key), ACTIONS, keys=Keys(observation=key))
    assert steps["next", key].tolist() == [[1, 3, 6]]


def test_grid_rollout_preserves_batch_dimensions_and_dtype():
    start = grid_steps(2, 3).select("observation").to(torch.uint8)
    steps = rollout(TileCopyModel(4, 4), start, torch.randint(4, (2, 3, 5)))
    assert steps.shape == (2, 3, 5)
    assert steps[NEXT_OBSERVATION].dtype == torch.uint8
    assert steps[NEXT_OBSERVATION][:, :, -1].equal(
        start["observation"]
    )  # an untrained model copies


def test_recurrent_model_passes_its_hidden_state_between_steps():
    steps = rollout(MomentumModel(), make_start(), ACTIONS)
    assert steps[NEXT_OBSERVATION].tolist() == [[1, 4, 10]]


def test_history_sets_the_hidden_state_and_its_padding_is_ignored():
    history = {
        "observation": torch.zeros(2, 2),
        "action": torch.tensor([[100.0, 10.0], [100.0, 10.0]]),
        "mask": torch.tensor([[True, True], [False, True]]),
    }
    start = TensorDict(observation=torch.zeros(2), history=history, batch_size=[2])
    steps = rollout(MomentumModel(), start, torch.zeros(2, 2))
    assert steps[NEXT_OBSERVATION].tolist() == [[110, 220], [10, 20]]


def test_run_sequence_uses_the_given_observations_and_the_predicted_hidden_state():
    steps = TensorDict(observation=torch.full((1, 3), 100.0), action=ACTIONS, batch_size=[1, 3])
    outputs = run_sequence(MomentumModel(), steps, Keys())
    assert outputs[NEXT_OBSERVATION].tolist() == [[101, 103, 106]]


def test_implicit_model_needs_draw_and_scores_its_own_samples():
    model = TensorDictModule(torch.neg, [NEXT_OBSERVATION], ["log_prob"])
    with pytest.raises(ValueError, match="needs a method draw"):
        rollout(model, make_start(), ACTIONS)
    model.draw = lambda step: step.set(NEXT_OBSERVATION, step["observation"] + step["action"])
    steps = rollout(model, make_start(), ACTIONS)
    assert steps[NEXT_OBSERVATION].tolist() == [[1, 3, 6]]
    assert steps["log_prob"].tolist() == [[-1, -3, -6]]


def test_model_that_writes_no_prediction_is_rejected():
    with pytest.raises(ValueError, match='neither "members" nor a next observation'):
        rollout(lambda step: step, make_start(), ACTIONS)
