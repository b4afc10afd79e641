"""Peer implementations: TorchRL's TD-MPC2 and ``EnsembleModule``, and unwrapped simulators."""

from types import SimpleNamespace

import torch
from hydra.utils import instantiate
from tensordict.nn import EnsembleModule, TensorDictModule
from torchrl.modules import MLP
from torchrl.modules.planners import TdMpc2Planner
from torchrl.objectives import TdMpc2Loss
from torchrl.trainers.algorithms.configs import modules as configs
from torchrl.trainers.algorithms.tdmpc2 import TdMpc2OptimizationStepper

from prefworld.envs import MetaWorldTask
from prefworld.envs.grids.jumanji_bridge import import_jumanji


def make_tdmpc2_networks(device, observation_dim=39, action_dim=4, latent_dim=512, mlp_dim=512):
    sizes = {"action_dim": action_dim, "latent_dim": latent_dim, "mlp_dim": mlp_dim}
    network_configs = (
        configs.TdMpc2WorldModelConfig(observation_dim=observation_dim, **sizes),
        configs.TdMpc2PolicyPriorConfig(**sizes),
        configs.TdMpc2QEnsembleConfig(**sizes),
    )
    return [instantiate(config, device=str(device)) for config in network_configs]


def make_tdmpc2_plan_call(inputs):
    planner = TdMpc2Planner(*make_tdmpc2_networks(inputs.device), horizon=3).eval()
    return lambda: planner(inputs.copy())


def make_tdmpc2_update_call(windows):
    world_model, policy, value = make_tdmpc2_networks(windows.device)
    loss = TdMpc2Loss(world_model, policy, value, horizon=3)
    model_parameters = [*world_model.parameters(), *value.q_params.parameters()]
    optimizers = [
        torch.optim.Adam(group, 3e-4, fused=True)
        for group in (model_parameters, policy.parameters())
    ]
    stepper = TdMpc2OptimizationStepper(loss, *optimizers)
    trainer = SimpleNamespace(loss_module=loss, clip_norm=20.0, clip_grad_norm=True)
    return lambda: stepper.step(trainer, windows)


def make_ensemble_call(batch):
    network = MLP(43, 1, num_cells=[256, 256], activation_class=torch.nn.SiLU, device=batch.device)
    model = EnsembleModule(TensorDictModule(network, ["observation", "action"], ["reward"]), 5)
    return torch.no_grad()(lambda: model(batch.copy()))


def make_meta_world_call(actions):
    """An episode of ``actions``, ``[T, envs, 4]``, each taken twice, with its reset."""
    envs = [MetaWorldTask("door-close").simulator for _ in actions[0]]

    def run_episodes():
        for env in envs:
            env.reset()
        for step_actions in actions.numpy():
            for env, action in zip(envs, step_actions, strict=True):
                env.step(action)
                env.step(action)

    return run_episodes


def make_jumanji_call(device, *, count):
    """Jumanji's Sokoban step, compiled over a batch, on the CPU."""
    sokoban = import_jumanji("routing.sokoban")
    import jax

    game = sokoban.Sokoban(import_jumanji("routing.sokoban.generator").ToyGenerator())
    states, _ = jax.vmap(game.reset)(jax.random.split(jax.random.PRNGKey(0), count))
    step, actions = jax.jit(jax.vmap(game.step)), jax.numpy.arange(count) % 4
    return lambda: jax.block_until_ready(step(states, actions))
