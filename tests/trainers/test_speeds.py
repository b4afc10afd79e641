from unittest.mock import Mock

import pytest
import torch
from omegaconf import OmegaConf
from torch._inductor.exc import InvalidCxxCompiler
from torchrl.envs import ExplorationType
from toys import run, vector_steps

from prefworld.envs import GymnasiumBatch
from prefworld.modules import Agent, Bonuses, QEnsemble
from prefworld.modules.layers import pad_for_tensor_cores
from prefworld.planners import OptimisticScore, UBP2Planner
from prefworld.trainers import hardware
from prefworld.trainers.tasks.actor import Actor, add_planner_transforms


@pytest.fixture
def disable_compilation(monkeypatch):
    """Skips code generation, which takes a minute. Each component's tests cover its tracing."""
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)


@pytest.mark.parametrize(
    ("long_run", "has_compiler", "bfloat16", "expected"),
    [
        (9, True, True, "fast"),
        (8, True, True, "bfloat16"),
        (8, True, False, "compile"),
        (8, False, True, "fast"),
    ],
)
def test_long_run_selects_fastest_supported_speed(
    tmp_path, monkeypatch, disable_compilation, long_run, has_compiler, bfloat16, expected
):
    if not has_compiler:
        monkeypatch.setattr(torch, "compile", Mock(side_effect=InvalidCxxCompiler()))
    monkeypatch.setattr(hardware, "cpu_has_bfloat16", lambda: bfloat16)
    run("ubp2", tmp_path, f"steps=8 long_run={long_run}")
    assert OmegaConf.load(tmp_path / "config.yaml").updates.speed == expected


def test_bfloat16_planner_tracks_weights_without_modifying_them(disable_compilation):
    env = GymnasiumBatch("toys:Reach-v0", num_envs=8)
    agent = Agent(env)
    score = OptimisticScore(agent.reward, bonuses=Bonuses())
    planner = UBP2Planner(agent.dynamics, score, env.action_spec, horizon=1, relative=True)
    state = add_planner_transforms(env, planner).reset()
    weight = agent.reward.network.layers[0].weight
    actors = [
        Actor(planner, ExplorationType.DETERMINISTIC, speed) for speed in ("bfloat16", "eager")
    ]
    bfloat16_actions = []
    for _ in range(2):
        actions = []
        for actor in actors:
            torch.manual_seed(0)
            actions.append(actor(state.clone())["action"])
        assert (actions[0] - actions[1]).abs().mean() < 0.3  # the action range is 10
        bfloat16_actions.append(actions[0])
        weight.data.normal_(std=0.4)
    assert (bfloat16_actions[0] - bfloat16_actions[1]).abs().mean() > 1
    assert agent.reward.network.layers[0].weight is weight and weight.dtype == torch.float32


def test_large_values_keep_their_small_differences_in_bfloat16():
    value, steps = QEnsemble(3, 2), vector_steps(64)
    value.network.layers[-1].bias.data += 300  # bfloat16 has a resolution of 2 here
    expected = value(steps.copy())["members", "loc"]
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(value(steps)["members", "loc"], expected, atol=0.01, rtol=0)


@pytest.mark.parametrize(("features", "padded"), [(43, 43), (512, 512), (516, 520)])
def test_padding_for_tensor_cores_changes_no_product(features, padded):
    x, weight = torch.randn(4, features), torch.randn(3, features, 5)
    padded_x, padded_weight = pad_for_tensor_cores(x, weight)
    assert padded_x.shape[-1] == padded and torch.allclose(
        padded_x @ padded_weight, x @ weight, atol=1e-4
    )
