"""Two terminating tasks: termination is a success in one, and a failure in the other."""

import gymnasium
import numpy as np


class Arrive(gymnasium.Env):
    """A car starts at −0.9. Its reward is minus its distance from 1, and it terminates at 0.9."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = np.float32([-0.9])
        return self.position, {}

    def step(self, action):
        self.position = np.clip(self.position + 0.05 * action, -1, 1)
        arrived = bool(self.position[0] >= 0.9)
        return self.position, self.position[0] - 1, arrived, False, {"success": arrived}


class Survive(Arrive):
    """A drifting car has reward 1 per step, and terminates at ±1. Success is to last 100 steps."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-0.2, 0.2, 1).astype(np.float32)
        self.step_count = 0
        return self.position, {}

    def step(self, action):
        self.position = np.clip(self.position + 0.03 + 0.05 * action, -1, 1)
        self.step_count += 1
        terminated = bool(abs(self.position[0]) >= 1)
        success = self.step_count == 100 and not terminated
        return self.position, 1.0, terminated, False, {"success": success}


gymnasium.register("Arrive-v0", Arrive, max_episode_steps=100)
gymnasium.register("Survive-v0", Survive, max_episode_steps=100)
