import gymnasium
import numpy as np
import pytest
import torch
from torchrl.envs.utils import check_env_specs
from toys import Reach

from prefworld.envs import LABEL_BUDGETS, META_WORLD_TASKS, GymnasiumBatch, MetaWorldTask, make_task


@pytest.mark.parametrize("task", LABEL_BUDGETS)
def test_goals_are_observable_and_determined_by_the_seed(task):
    env = MetaWorldTask(task)
    first, second, repeated = (env.reset(seed=seed)[0] for seed in (1, 2, 1))
    assert first[-3:].any() and not np.allclose(first, second)
    assert np.array_equal(first, repeated)


def test_catalog_lists_every_meta_world_task():
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS

    assert {f"{task}-v3" for task in META_WORLD_TASKS} == set(ALL_V3_ENVIRONMENTS)


def test_episode_is_truncated_after_100_actions():
    env = make_task("door-close", num_envs=2)
    check_env_specs(env)
    rollout = env.rollout(150)
    assert rollout.shape == (2, 100) and env.episode_length == 100
    assert rollout["next", "truncated"][:, -1].all() and not rollout["next", "terminated"].any()
    assert not rollout["observation"][0, 0].equal(rollout["observation"][1, 0])


@pytest.mark.parametrize("workers", [False, True])
def test_batch_matches_the_unwrapped_env_across_episode_boundaries(workers):
    env = GymnasiumBatch("toys:ReachAndStop-v0", num_envs=3, action_repeat=2, workers=workers)
    rollout, reference = (
        env.rollout(60, break_when_any_done=False).reshape(-1),
        Reach(ends_on_goal=True),
    )
    env.close()
    assert rollout["next", "terminated"].any() and rollout["next", "truncated"].any()
    for step in rollout:
        reference.state, reference.time, total_reward = step["observation"].numpy().copy(), 0, 0
        for _ in range(2):
            observation, reward, terminated, *_ = reference.step(step["action"].numpy())
            total_reward += reward
            if terminated:
                break
        assert step["next", "observation"].numpy() == pytest.approx(observation)
        assert step["next", "reward"].item() == pytest.approx(total_reward)


def test_load_state_dict_reproduces_the_next_step():
    env, restored = (make_task("window-close", num_envs=2, seed=seed) for seed in (1, 2))
    last_step = env.rollout(130, break_when_any_done=False)[:, -1].exclude("next")
    restored.load_state_dict(env.state_dict())
    expected = env.step(last_step.clone())["next", "observation"]
    assert restored.step(last_step.clone())["next", "observation"].equal(expected)


def test_unbounded_actions_are_rejected():
    class UnboundedActionEnv(Reach):
        action_space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))

    with pytest.raises(ValueError, match="unbounded"):
        GymnasiumBatch(UnboundedActionEnv)


@pytest.mark.parametrize("task", ["toys:ReachAndStop-v0", "door-close"])
def test_workers_match_a_single_process_across_resets_and_a_resume(task, monkeypatch):
    # Four envs on three cores use two workers.
    monkeypatch.setattr("prefworld.envs.gymnasium.workers.get_usable_cores", lambda: [0, 1, 2])
    actions, rollouts = torch.rand(105, 4, 4), []
    for workers in (False, True):
        env = make_task(task, num_envs=4, workers=workers)
        low, high = env.action_spec.low, env.action_spec.high
        current, steps = env.reset(), []
        for step_index, action in enumerate(actions[..., : low.shape[1]]):
            if workers and step_index == 33:
                state = env.state_dict()
                env.close()
                env = make_task(task, num_envs=4, workers=True)
                env.load_state_dict(state)
            step, current = env.step_and_maybe_reset(current.set("action", low.lerp(high, action)))
            steps.append(step.clone())
        rollouts.append(torch.stack(steps))
        env.close()
    assert rollouts[0]["next", "done"].any() and (rollouts[0] == rollouts[1]).all()
