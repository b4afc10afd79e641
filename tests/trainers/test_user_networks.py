import json

import pytest
import torch
from planar_envs import SPEED, Pusher
from tensordict import TensorDict
from torch import nn
from toys import as_pairs, run, vector_steps

from prefworld.modules import GridAdapter, NetworkDynamics, load_world_model
from prefworld.trainers import RepairRecipe, Run, renew_command
from prefworld.trainers.repair.diagnosis import diagnose_labels, diagnose_model

SMALL_RUN = (
    f"model=call:{__name__}.make_network teacher=person labels=24 repair.guard=0 validation=64 "
    "adapter.proxy_fit.steps=5 adapter.distillation.steps=5 adapter.distillation.samples=64"
)


class CellClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.logits = nn.Embedding(9, 9)

    def forward(self, grid, action):
        return self.logits(grid)


def make_network():
    return CellClassifier()


def make_nothing():
    return None


class AlwaysTowing(nn.Module):
    """Moves the block with the hand, however far apart they are."""

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor(SPEED))

    def forward(self, observation, action):
        return observation + self.gain * action.repeat(1, 2)


def test_command_saves_the_adapter_and_a_plain_state_dict(tmp_path):
    metrics = run("renew", tmp_path, SMALL_RUN)
    adapter = load_world_model(tmp_path, network=CellClassifier())
    torch.manual_seed(0)
    original = make_network()
    assert isinstance(adapter, GridAdapter) and "exact_match" in metrics["distilled"]
    torch.testing.assert_close(adapter.base.networks[0].state_dict(), original.state_dict())
    distilled = CellClassifier()
    distilled.load_state_dict(torch.load(tmp_path / "network.pt"))
    assert not distilled.logits.weight.equal(original.logits.weight)
    assert run("renew", tmp_path, f"{SMALL_RUN} labels=32")["labels"] == 32


def test_changed_weights_never_resume_an_old_run(tmp_path):
    env, network = Pusher(), AlwaysTowing()
    recipe = RepairRecipe.for_env(env, model=network, teacher="person", root=tmp_path)
    directory = Run(recipe, env).folder
    assert Run(recipe, env).folder == directory
    network.gain.data += 1
    assert Run(recipe, env).folder != directory


def test_stored_config_cannot_name_a_model_function(tmp_path):
    run("renew", tmp_path, "labels=32")
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace("model: tile_copy", "model: call:mine.make"))
    with pytest.raises(SystemExit, match="a file cannot choose code"):
        run("renew", tmp_path, "labels=64")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (f"model=call:{__name__}.make_nothing", "must give an nn.Module.*got NoneType"),
        ("adapt=true", "adapt=true needs .* feasibility labels"),
    ],
)
def test_invalid_model_setting_is_named(tmp_path, overrides, message):
    with pytest.raises(SystemExit, match=message):
        run("renew", tmp_path, overrides)


def test_vector_adapter_blocks_motion_that_should_not_happen(tmp_path):
    env = Pusher()
    settings = {"labels": 160, "pool": 1000, "validation": 256, "evaluations": 0, "device": "cpu"}
    settings |= {"repair.updates_per_label": 1, "adapter.distillation.steps": 0}
    recipe = RepairRecipe.for_env(
        env, model=AlwaysTowing(), teacher="person", output_dir=tmp_path, **settings
    )
    with Run(recipe, env) as directory:
        renew_command.repair(recipe, directory)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    before, after = (metrics[x]["wrong_short_clips"] for x in ("pretrained", "final"))
    assert after < 0.5 * before


@pytest.mark.parametrize(("gain", "is_reported"), [(SPEED, False), (-SPEED, True)])
def test_model_no_better_than_no_change_is_reported(gain, is_reported):
    network, observation, action = AlwaysTowing(), torch.rand(50, 4), torch.randn(50, 2)
    steps = TensorDict(observation=observation, action=action, batch_size=[50])
    steps["next", "observation"] = network(observation, action).detach()
    network.gain.data.fill_(gain)
    assert bool(diagnose_model(NetworkDynamics(network), steps)) == is_reported


def test_mostly_negative_labels_are_reported():
    pairs = as_pairs(vector_steps(54, 2, 4)).set("verdict", -torch.ones(54, 2))
    pairs["verdict"][-6:, 0] = 1
    assert '80% of the last 30 labels are "neither". The model\'s smooth' in diagnose_labels(pairs)
    assert diagnose_labels(pairs[:40]) is None  # too few after the first 24
    pairs["verdict"][-15:, 0] = 1
    assert diagnose_labels(pairs) is None
