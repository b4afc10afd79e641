import torch
from torchrl.data import Categorical, LazyTensorStorage, ReplayBuffer
from torchrl.envs import GymEnv, PendulumEnv, StepCounter
from torchrl.envs.utils import check_env_specs
from toys import grid_steps, vector_steps

from prefworld.envs import GymnasiumBatch, LearnedReward, WorldModelEnv
from prefworld.modules import RewardEnsemble, TileCopyModel


def compute_mean_reward(model, steps):
    return model(steps.copy())["members", "loc"].mean(-2)


def test_transformed_env_returns_the_ensemble_mean_reward():
    model = RewardEnsemble(3, 1)
    env = GymEnv("Pendulum-v1").append_transform(LearnedReward(model))
    check_env_specs(env)
    rollout = env.rollout(5)
    torch.testing.assert_close(rollout["next", "reward"], compute_mean_reward(model, rollout))


def test_replay_buffer_relabels_with_the_current_model_after_wraparound():
    model = RewardEnsemble(3, 2)
    buffer = ReplayBuffer(storage=LazyTensorStorage(8), transform=LearnedReward(model))
    for _ in range(3):
        buffer.extend(vector_steps(5))
        model.offset += 1
        batch = buffer.sample(16)
        torch.testing.assert_close(batch["next", "reward"], compute_mean_reward(model, batch))


def test_world_model_env_steps_with_the_model_prediction():
    model = TileCopyModel(4, 4)
    model.write_bias.data[:, 2] += 100  # predicts tile 2 in every cell
    env = WorldModelEnv(model, grid_steps(10), Categorical(4))
    check_env_specs(env)
    rollout = env.append_transform(StepCounter(3)).rollout(10)
    assert len(rollout) == 3 and (rollout["next", "observation"] == 2).all()


def test_torchrl_env_is_batched_and_flattened_without_changing_the_global_rng():
    env = GymnasiumBatch(lambda: PendulumEnv().append_transform(StepCounter(4)), num_envs=2)
    actions, rng_state = env.action_spec.rand(), torch.get_rng_state()
    rollout = env.rollout(10, lambda td: td.set("action", actions))
    assert torch.get_rng_state().equal(rng_state)
    assert rollout.shape == (2, 4) and rollout["next", "truncated"][:, -1].all()
    angle, speed = rollout["observation"][..., -2:].unbind(-1)
    cost = angle**2 + 0.1 * speed**2 + 0.001 * actions**2
    torch.testing.assert_close(rollout["next", "reward"].squeeze(-1), -cost, atol=1e-4, rtol=0)
