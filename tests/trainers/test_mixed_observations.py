import math

import numpy as np
import pytest
import torch
from tensordict import TensorDict
from toys import Kiln, run

from prefworld.collectors import UncertaintyWeightedCollector, sample_disagreement_queries
from prefworld.envs import GymnasiumWorld, start_states
from prefworld.modules import (
    EnsembleDistribution,
    EnsembleVariance,
    MixedDynamics,
    VectorDynamics,
    load_world_model,
)
from prefworld.teachers import Outcomes, PersonTeacher


@pytest.fixture(scope="module")
def env():
    return GymnasiumWorld(Kiln, survey=600)


def test_vector_and_grid_components_use_their_own_distributions():
    vector = {"loc": torch.tensor([[1.0], [3.0]]), "scale": torch.ones(2, 1)}
    probs = torch.tensor([[0.4, 0.0, 0.6], [0.2, 0.0, 0.8]]).view(2, 1, 1, 3)
    members = TensorDict(vector=vector, grid={"logits": probs.log()}, batch_size=[2])
    distribution = EnsembleDistribution.from_members(members)
    assert distribution.mode().tolist() == [2, 2]
    log_normalizer = -math.log(2 * math.pi) / 2
    expected = [log_normalizer + math.log(0.4), log_normalizer - 2 + math.log(0.2)]
    assert distribution.log_prob(torch.tensor([1.0, 0])).tolist() == pytest.approx(expected)
    samples = EnsembleDistribution.from_members(members.expand(200, 2)).sample()
    assert set(samples[:, 1].tolist()) == {0, 2}
    assert EnsembleVariance()(TensorDict(members=members)).item() == pytest.approx((1 + 0.02) / 2)


def test_transitions_match_the_gymnasium_env(env):
    gymnasium_env = Kiln()
    observation, _ = gymnasium_env.reset(seed=0)
    for action in torch.randint(3, (20,)):
        before, observation = env.encode(observation), gymnasium_env.step(int(action))[0]
        after = env.decode(env.transition(before, action))
        assert after["heat"] == observation["heat"] and after["heater"] == observation["heater"]


def test_a_change_of_an_integer_feature_is_always_visible(env):
    on, off = (env.encode({"heat": np.float32([0.5]), "heater": n}) for n in (1, 0))
    assert (env.landmarks(on) - env.landmarks(off)).flatten().tolist() == [0, 1]
    assert env.draw(on).tobytes() != env.draw(off).tobytes()
    assert env.between(
        torch.tensor([0, 1.0]), torch.tensor([1, 3.0]), torch.tensor(0.5)
    ).tolist() == [0.5, 1]


@pytest.mark.parametrize(("candidates", "horizon"), [("mixed", 1), ("switching", 3)])
def test_queries_hold_only_valid_tiles_and_can_be_rendered(env, candidates, horizon):
    models = [MixedDynamics.for_env(env, hidden=[8]) for _ in range(2)]
    collector = UncertaintyWeightedCollector(
        models[0],
        start_states(env, 64),
        env.action_spec,
        candidates=candidates,
        horizon=horizon,
    )
    models[1].grid.write_bias.data[:, 2] += 50  # predicts that the heater is always on
    for queries in collector.propose(), sample_disagreement_queries(collector, models[1], 8):
        heat, heater = queries["segments", "next", "observation"].unbind(-1)
        assert set(heater.flatten().tolist()) <= {1, 2, 3}
        assert all((component[:, 0] != component[:, 1]).any() for component in (heat, heater))
        labels = PersonTeacher(env.matching_outcome, env.landmarks)(queries)
        assert labels["verdict"].abs().all()
    single_step = collector.propose()["segments"][0]
    assert "held" not in Outcomes.for_env(env)(single_step).caption


def test_command_repairs_integer_features_and_saves_the_model(tmp_path):
    overrides = "env=call:toys.Kiln env.survey=2000 validation=256 labels=320 evaluations=1 "
    overrides += "pretrain.transitions=10 pretrain.fit.steps=50 repair.batch_size=64"
    metrics = run("renew", tmp_path, f"{overrides} models.mixed.hidden=[32]", quick=False)
    before, after = metrics["pretrained"], metrics["final"]
    assert after["exact_match"] > before["exact_match"] + 0.05 and after["mse"] < before["mse"]
    step = TensorDict(observation=torch.tensor([0.3, 1]), action=torch.tensor(0))
    heat, heater = load_world_model(tmp_path).predict(step)["next", "observation"].tolist()
    assert heater == 2 and heat == pytest.approx(0.27, abs=0.03)


@pytest.mark.parametrize("candidates", ["mixed", "switching"])
def test_mixed_generators_reject_a_vector_model(env, candidates):
    model, pool = VectorDynamics.for_env(env), start_states(env, 64)
    collector = UncertaintyWeightedCollector(model, pool, env.action_spec, candidates=candidates)
    with pytest.raises(ValueError, match="a model of a vector and a grid"):
        collector.propose()
