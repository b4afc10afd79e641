from copy import deepcopy

import pytest
import torch
from tensordict import TensorDict
from torch import nn
from torchrl.data import Bounded
from toys import grid_steps, vector_steps

from prefworld.modules import (
    EnsembleDistribution,
    GridAdapter,
    NetworkDynamics,
    TileCopyModel,
    VectorAdapter,
    load_world_model,
)
from prefworld.modules.dynamics.gate_terms import MAP_EXTENT, find_point_pairs, find_unvisited_cells
from prefworld.modules.feature_groups import find_feature_groups

OUTCOME = ("next", "observation")


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, observation, action):
        return self.function(observation, action)


class Noisy(nn.Module):
    """Has dropout and batch statistics, and returns a mean and a standard deviation."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(5, 3), nn.BatchNorm1d(3), nn.Dropout())

    def forward(self, observation, action):
        change = self.layers(torch.cat([observation, action], -1))
        return observation + change, torch.ones_like(change)


def make_vector_adapter(model, steps):
    return VectorAdapter.for_steps(model, model.predict(steps.copy()), Bounded(-1, 1, [2]))


def test_each_network_is_one_member():
    model = NetworkDynamics(*(Function(lambda x, _, gain=gain: gain * x) for gain in (1, 3)))
    steps = vector_steps(2, 5)
    assert model(steps.copy())["members"].shape == (2, 5, 2)
    assert torch.allclose(model.predict(steps.copy())[OUTCOME], 2 * steps["observation"])


@pytest.mark.parametrize(
    ("steps", "function", "message"),
    [
        (vector_steps(6), lambda x, _: x[:, :2], r"next observation, \[6, 3\].*got \[\[6, 2\]\]"),
        (vector_steps(6), lambda x, _: {"mean": x}, r"got \['dict'\]"),
        (
            grid_steps(6),
            lambda x, _: torch.zeros(6, 7, 4, 4),
            r"tiles last; got \[\[6, 7, 4, 4\]\]",
        ),
    ],
)
def test_wrong_output_shape_is_named(steps, function, message):
    with pytest.raises(ValueError, match=message):
        NetworkDynamics(Function(function))(steps)


def test_adapter_never_changes_the_network_and_starts_from_its_predictions():
    network, steps = Noisy(), vector_steps(64)
    weights = deepcopy(network.state_dict())
    adapter = make_vector_adapter(NetworkDynamics(network), steps)
    expected = deepcopy(network).eval()(steps["observation"], steps["action"])[0]
    assert torch.allclose(adapter.predict(steps.copy())[OUTCOME], expected)

    optimizer = torch.optim.SGD(adapter.parameters(), lr=1)
    adapter.train()(steps)["members", "gate"].sum().backward()
    optimizer.step()
    torch.testing.assert_close(network.state_dict(), weights)
    torch.testing.assert_close(adapter.base.networks[0].state_dict(), weights)
    assert network.training and all(x.requires_grad for x in network.parameters())


@pytest.mark.parametrize("count", [1, 3])
def test_file_loads_with_one_instance_of_the_architecture(tmp_path, count):
    steps = vector_steps(64)
    adapter = make_vector_adapter(NetworkDynamics(*(Noisy() for _ in range(count))), steps)
    adapter.save(tmp_path / "model.pt")
    loaded = load_world_model(tmp_path / "model.pt", network=Noisy())
    assert (loaded(steps.copy())["members"] == adapter(steps.copy())["members"]).all()
    with pytest.raises(ValueError, match="load it with network="):
        load_world_model(tmp_path / "model.pt")


def test_grid_adapter_keeps_what_its_proxy_cannot_represent():
    def mirror(grid, action):  # no local model predicts this
        return 20.0 * nn.functional.one_hot(grid.flip(-1), 4)

    adapter, steps = (
        GridAdapter(NetworkDynamics(Function(mirror)), TileCopyModel(4, 4)),
        grid_steps(9),
    )
    assert adapter.predict(steps)[OUTCOME].equal(steps["observation"].flip(-1))
    adapter.deferral.data.fill_(-5)
    assert adapter.predict(steps)[OUTCOME].equal(steps["observation"])  # the untrained proxy's


def test_rate_joins_its_position_and_gets_its_rest_value():
    observation = torch.randn(500, 4)
    outcome = observation + 0.01 * torch.randn(500, 4)
    outcome[:, 2] += 0.5 * (observation[:, 1] - 3)  # feature 1 is a velocity, with an offset of 3
    found = find_feature_groups(observation, outcome, groups=[[0, 3]])
    assert found.group_index.tolist() == [0, 1, 1, 0]
    assert found.is_rate.tolist() == [False, True, False, False]
    assert found.rest_value[1].item() == pytest.approx(3, abs=0.02)
    with pytest.raises(ValueError, match="from 0 to 3 at most once"):
        find_feature_groups(observation, outcome, groups=[[0, 4]])


def test_gated_distribution_matches_hand_computed_values():
    entries = {
        "gate": torch.tensor([0.7, 0.25]).logit(),
        "stop": torch.tensor([0.4, 0.9]).logit(),
        "travel": torch.tensor([0.06, 0.015]),  # the second group counts half
        "group": torch.tensor([0, 0, 1]),  # the second feature is a rate
        "free": torch.tensor([1.0, 2, 3]),
        "stopped": torch.zeros(3),
        "held": torch.tensor([0.0, 2, 0]),
        "scale": torch.ones(3),
        "loc": torch.tensor([0.0, 2, 3]),
    }
    distribution = EnsembleDistribution.from_members(TensorDict(entries).unsqueeze(0))
    assert distribution.mode().tolist() == [0, 2, 3]
    for value, expected in [
        ([0.9, 2.1, 0.1], 0.3 * 0.25**0.5),
        ([0.0, 0, 3], 0.7 * 0.4 * 0.75**0.5),
        ([0.0, 2, 3], 0.7 * 0.6 * 0.75**0.5),
    ]:
        assert distribution.log_prob(torch.tensor(value)).exp().item() == pytest.approx(expected)


def test_unvisited_cells_are_the_obstacle_and_not_the_sampling_gaps():
    states = 2 * torch.rand(8000, 2) - 1
    states = states[(states[:, 0] < 0.2) | (states[:, 0] > 0.6)]
    is_unvisited = find_unvisited_cells(states, torch.tensor([[0, 1]]))[0]
    x = torch.linspace(-MAP_EXTENT, MAP_EXTENT, len(is_unvisited))
    inner_rows = is_unvisited[x.abs() < 0.9]
    assert inner_rows[:, (x > 0.25) & (x < 0.55)].all() and is_unvisited[:, x.abs() > 1.05].all()
    assert not inner_rows[:, (x > -0.9) & (x < 0.1)].any()


def test_point_pair_is_found_between_two_objects_and_not_their_rates():
    observation = torch.rand(500, 6)
    points, _ = find_point_pairs(observation, torch.tensor([0, 0, 1, 1, 0, 0]).bool())
    assert points[:, :2].tolist() == [[[0], [1]], [[4], [5]]]


@pytest.mark.parametrize("feature_count", [1, 2, 5])
def test_adapter_of_any_width_holds_a_constant_feature(feature_count):
    steps = TensorDict(observation=torch.rand(64, feature_count), action=torch.rand(64, 2))
    steps.batch_size = [64]
    steps["observation"][:, -1] = 7
    adapter = make_vector_adapter(NetworkDynamics(Function(lambda x, _: x + 0.01)), steps)
    assert (adapter.predict(steps)[OUTCOME][:, -1] == 7).all()
    assert adapter(steps)["members", "gate"].isfinite().all()
