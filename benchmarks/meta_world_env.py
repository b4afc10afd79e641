"""A Meta-World task as a ``MarkovEnv``, for the experiments on adapters."""

import warnings

import mujoco
import numpy as np
import torch
from metaworld.policies import ENV_POLICY_MAP
from planar_envs import draw_points
from tensordict import TensorDict
from torchrl.data import Bounded, Unbounded

from prefworld.envs import MarkovEnv
from prefworld.envs.markov import make_transitions
from prefworld.envs.meta_world.task import MetaWorldTask
from prefworld.modules import rollout
from prefworld.teachers.person import PERCEPTUAL_THRESHOLD

ACTION_REPEAT, EPISODE_LENGTH = 2, 50
IMAGE_WIDTH = 1.42  # metres that the page's camera spans at the table
DEMONSTRATION_NOISE = 0.5
CLIP_COUNT, CLIP_LENGTH = 300, 8
DETOUR_LENGTH = 10  # steps under one random action


class MetaWorldDynamics(MarkovEnv):
    """All 39 features. It can step from any observation that it has returned."""

    action_spec = Bounded(-1, 1, (4,))

    def __init__(self, task, *, seed=0):
        super().__init__(Unbounded(39), seed=seed)
        self.task, self.policy = MetaWorldTask(task), ENV_POLICY_MAP[f"{task}-v3"]()
        self.snapshots = {}
        self.task.reset(seed=seed)

    def store_snapshot(self, observation):
        simulator, observation = self.task.simulator, torch.from_numpy(observation).float()
        data = simulator.data
        arrays = data.qpos, data.qvel, data.mocap_pos, simulator.model.body_pos
        self.snapshots[observation.numpy().tobytes()] = (
            [array.copy() for array in arrays],
            {name: getattr(simulator, name).copy() for name in ("_target_pos", "_prev_obs")},
        )
        return observation

    def step_once(self, observation, action):
        simulator, data = self.task.simulator, self.task.simulator.data
        arrays, attributes = self.snapshots[observation.numpy().tobytes()]
        data.qpos, data.qvel, data.mocap_pos, simulator.model.body_pos = arrays
        vars(simulator).update(attributes, curr_path_length=0)
        mujoco.mj_forward(simulator.model, data)
        for _ in range(ACTION_REPEAT):
            outcome = simulator.step(action.numpy())[0]
        return self.store_snapshot(outcome)

    def initial_states(self, count):
        seeds = torch.randint(2**31, (count,), generator=self.generator).tolist()
        return torch.stack([self.store_snapshot(self.task.reset(seed=seed)[0]) for seed in seeds])

    def transition(self, observation, action):
        rows = map(self.step_once, observation.reshape(-1, 39), action.reshape(-1, 4), strict=True)
        return torch.stack(list(rows)).view_as(observation)

    def run_episodes(self, count, detour_prob=0.0):
        """``count`` steps of the scripted policy, which at times holds a random action instead."""
        states, steps = self.initial_states(-(-count // EPISODE_LENGTH)), []
        for time in range(EPISODE_LENGTH):
            if time % DETOUR_LENGTH == 0:
                held = self.random_actions(len(states))
                is_detour = torch.rand(len(states), 1, generator=self.generator) < detour_prob
            with warnings.catch_warnings(action="ignore"):  # about actions beyond the bounds
                scripted = np.stack([self.policy.get_action(x) for x in states.double().numpy()])
            noise = DEMONSTRATION_NOISE * torch.randn(held.shape, generator=self.generator)
            action = held.where(is_detour, torch.from_numpy(scripted).float().clamp(-1, 1) + noise)
            action = action.clamp(-1, 1)
            steps.append(make_transitions(states, action, self.transition(states, action)))
            states = steps[-1]["next", "observation"]
        return TensorDict.stack(steps, 1).flatten()[:count]

    def sample_typical_states(self, count):
        return self.run_episodes(count, detour_prob=0.4)["observation"], count

    def sample_held_out_steps(self, count):
        return self.sample_random_step(self.sample_typical_states(5 * count)[0][::5])

    @torch.no_grad()
    def score_untouched_objects(self, models, simulator):
        """Each model's fraction of wrong clips, where "pretrained" moves an untouched object."""
        starts = self.sample_held_out_steps(CLIP_COUNT).select("observation")
        actions = self.random_actions(len(starts), 1).expand(-1, CLIP_LENGTH, -1)
        points = {
            name: self.landmarks(rollout(model, starts, actions)["next", "observation"])
            for name, model in (models | {"true": simulator}).items()
        }
        initial = self.landmarks(starts["observation"])[:, None, 1]
        travel = {name: (x[:, :, 1] - initial).norm(dim=-1).amax(1) for name, x in points.items()}
        is_selected = (travel["true"] < 0.005) & (travel["pretrained"] > PERCEPTUAL_THRESHOLD)
        scores = {"clips": int(is_selected.sum())}
        for name in models:
            errors = (points[name] - points["true"])[is_selected].norm(dim=-1).amax(1)
            is_wrong = ~(errors <= PERCEPTUAL_THRESHOLD)
            scores[name] = is_wrong.any(1).float().mean().item()
            scores[f"{name}, object"] = is_wrong[:, 1].float().mean().item()
        return scores

    def landmarks(self, observation):
        return torch.stack([observation[..., :3], observation[..., 4:7]], -2) / IMAGE_WIDTH

    def draw(self, observation):
        return draw_points(self.landmarks(observation)[:, :2] + torch.tensor([0.5, 0]), 0.03)
