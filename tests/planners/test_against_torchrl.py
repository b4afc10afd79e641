from copy import deepcopy

import pytest
import torch
from hydra.core.config_store import ConfigStore
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.data import Bounded
from torchrl.modules.models.tdmpc2 import symlog_two_hot_decode
from torchrl.modules.planners import TdMpc2Planner
from toys import Members

from prefworld.planners import OptimisticScore, UBP2Planner


@pytest.mark.parametrize("policy_samples", [0, 8])
def test_plan_matches_tdmpc2_with_the_same_networks_and_noise(monkeypatch, policy_samples):
    # Importing TorchRL's configs registers Hydra groups, such as "model", for the whole process.
    monkeypatch.setattr(ConfigStore.instance(), "repo", deepcopy(ConfigStore.instance().repo))
    from peers import make_tdmpc2_networks

    world_model, prior, q_ensemble = make_tdmpc2_networks(
        "cpu", observation_dim=5, action_dim=2, latent_dim=16, mlp_dim=32
    )
    for parameter in [*world_model.parameters(), *q_ensemble.q_params.parameters()]:
        parameter.data.normal_(std=0.3)
    for parameter in q_ensemble.q_params.parameters():  # TD-MPC2 averages two members, not all
        parameter.data[1:] = parameter.data[:1]
    q_ensemble.eval()
    sizes = {"horizon": 3, "iterations": 4}
    reference = TdMpc2Planner(
        world_model,
        prior,
        q_ensemble,
        discount=0.9,
        num_samples=64,
        num_elites=8,
        num_pi_trajs=policy_samples,
        **sizes,
    )

    def predict_reward(latent, action):
        return symlog_two_hot_decode(reference._step(latent, action)[1], -10, 10, 101)

    in_keys = ["observation", "action"]
    planner = UBP2Planner(
        Members(lambda *step: reference._next_latent(*step).unsqueeze(-2)),
        OptimisticScore(
            TensorDictModule(predict_reward, in_keys, ["reward"]),
            Members(lambda *step: reference._q_value(*step).unsqueeze(-2)),
            discount=0.9,
        ),
        Bounded(-1, 1, [2]),
        policy=TensorDictModule(reference._policy_action, ["observation"], ["action"]),
        encoder=lambda x: world_model.encode(TensorDict(observation=x, batch_size=[1]))["latent"],
        samples=64,
        elites=8,
        policy_samples=policy_samples,
        **sizes,
    )

    noise, warm_start = torch.randn(4, 3, 64 - policy_samples, 2), torch.rand(1, 3, 2)
    td = TensorDict(
        observation=torch.randn(1, 5),
        _plan=warm_start,
        _tdmpc2_prev_mean=warm_start,
        batch_size=[1],
    )
    td["is_init"] = torch.tensor([[False]])
    noise_samples = iter([*noise, *noise.transpose(1, 2).unsqueeze(1)])
    monkeypatch.setattr(torch, "randn", lambda *_, **__: next(noise_samples))
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)  # the policy acts at its mode
    expected = reference.eval()(td.copy())["next", "_tdmpc2_prev_mean"]
    torch.testing.assert_close(planner(td)["next", "_plan"], expected, atol=1e-3, rtol=0)
