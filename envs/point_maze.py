"""Gymnasium-Robotics' PointMaze (de Lazcano et al., 2024), which can step from any state."""

from contextlib import redirect_stderr
from io import StringIO
from typing import Any

import gymnasium
import numpy as np
import torch
from PIL import Image, ImageDraw
from scipy.sparse.csgraph import shortest_path
from tensordict import TensorDict, TensorDictBase
from torch import Tensor
from torchrl.data import Bounded

from prefworld.envs.markov import MarkovEnv, make_transitions
from prefworld.modules.extras import import_extra

ACTION_REPEAT = 10  # one simulator step, 0.01 s, is too short for a labeller to see
IMAGE_WIDTH = 320  # pixels
SCRIPTED_BATCH_SIZE = 16  # parallel rollouts in scripted_runs
# PointMaze's own constants
MAX_SPEED = 5.0
GOAL_RADIUS = 0.45
START_NOISE = 0.25


class PointMazeEnv(MarkovEnv):
    """A ball in a maze. An observation is ``(x, y, vx, vy)``, and an action is a 2D force.

    Needs the ``maze`` extra.

    Args:
        maze: ``"UMaze"``, ``"Medium"``, ``"Large"`` or ``"Open"``.
        seed: seeds the sampling of states and actions.

    Attributes:
        cells: the centres of the free cells, ``[cells, 2]``.
        time_limit: PointMaze's episode length, in steps of this env.
    """

    about = "A ball rolls through a maze, seen from above. It cannot enter the grey walls."
    action_spec = Bounded(-1, 1, (2,))

    def __init__(self, maze: str = "UMaze", *, seed: int = 0) -> None:
        with redirect_stderr(StringIO()):  # the import prints a notice about other envs
            import_extra("gymnasium_robotics", "maze")
        env_id = f"PointMaze_{maze}-v3"
        if env_id not in gymnasium.registry:
            raise ValueError(f"maze must be UMaze, Medium, Large or Open; got {maze!r}")
        gymnasium_env: Any = gymnasium.make(env_id)
        walls = torch.tensor(gymnasium_env.unwrapped.maze.maze_map) == 1
        rows, cols = walls.shape
        # The position bounds exclude the outer walls.
        high = torch.tensor([cols / 2 - 1, rows / 2 - 1, MAX_SPEED, MAX_SPEED])
        super().__init__(Bounded(-high, high), seed=seed)
        self.walls = walls
        self.corner = high[:2] + 1
        self.cells = ((~walls).nonzero().flip(1) + 0.5 - self.corner) * torch.tensor([1, -1])
        self.physics = gymnasium_env.unwrapped.point_env
        self.time_limit = gymnasium_env.spec.max_episode_steps // ACTION_REPEAT

    def places(self, count: int, cells: Tensor | None = None) -> Tensor:
        """Sample positions, ``[count, 2]``, as PointMaze samples its starts and goals.

        Args:
            count: the number of positions.
            cells: the cell centres to sample around, ``[N, 2]``. By default all free cells.
        """
        cells = self.cells if cells is None else cells
        noise = START_NOISE * (2 * torch.rand(count, 2, generator=self.generator) - 1)
        return cells[torch.randint(len(cells), (count,), generator=self.generator)] + noise

    def initial_states(self, count: int) -> Tensor:
        return torch.cat([self.places(count), torch.zeros(count, 2)], 1)

    def transition(self, observation: Tensor, action: Tensor) -> Tensor:
        rollout = import_extra("mujoco.rollout", "maze").rollout
        # The first entry of a MuJoCo state is the time.
        state = np.pad(observation.reshape(-1, 4).double().numpy(), ((0, 0), (1, 0)))
        force = action.reshape(-1, 1, 2).clamp(-1, 1).double().numpy()
        for _ in range(ACTION_REPEAT):
            state[:, 3:] = state[:, 3:].clip(-MAX_SPEED, MAX_SPEED)
            state = rollout(self.physics.model, self.physics.data, state, force)[0][:, 0]
        return torch.from_numpy(state[:, 1:]).float().view(observation.shape)

    def nearest_outcome(self, observation: Tensor, action: Tensor, imagined: Tensor) -> Tensor:
        """Project the position onto a free cell first: MuJoCo lets a ball move inside a wall."""
        position = observation[..., :2].unsqueeze(-2)
        nearest = position.clamp(self.cells - 0.5, self.cells + 0.5)
        cell = (nearest - position).norm(dim=-1, keepdim=True).argmin(-2, keepdim=True)
        position = nearest.take_along_dim(cell, -2).squeeze(-2)
        return self.transition(torch.cat([position, observation[..., 2:]], -1), action)

    def arrived(self, observation: Tensor, goal: Tensor) -> Tensor:
        """Return PointMaze's success flag, ``[*batch]``.

        Args:
            observation: ``[*batch, 4]``.
            goal: positions that broadcast to ``[*batch, 2]``.
        """
        return (observation[..., :2] - goal).norm(dim=-1) <= GOAL_RADIUS

    def landmarks(self, observation: Tensor) -> Tensor:
        return (observation[..., :2] / (2 * self.corner[0])).unsqueeze(-2)

    def draw(self, observation: Tensor, goal: Tensor | None = None) -> Image.Image:
        """Render ``observation``, ``[4]``, and optionally the position ``goal``, ``[2]``."""
        scale = IMAGE_WIDTH // self.walls.shape[1]
        shades = np.where(self.walls.numpy(), 110, 245).astype(np.uint8)
        image = Image.fromarray(shades.repeat(scale, 0).repeat(scale, 1)).convert("RGB")
        canvas = ImageDraw.Draw(image)

        def draw_circle(position: Tensor, radius: float, colour: str) -> None:
            centre = scale * (position[:2] * torch.tensor([1, -1]) + self.corner)
            canvas.circle(centre.tolist(), scale * radius + 1, colour)

        if goal is not None:
            draw_circle(goal, GOAL_RADIUS, "#9fd8a3")
        draw_circle(observation, 0.1, "#c0262d")
        return image

    def scripted_runs(self, count: int, *, cell_fraction: float = 0.5) -> TensorDictBase:
        """Collect collision-free transitions, ``[count]``, with a noisy waypoint controller.

        Args:
            count: the number of transitions.
            cell_fraction: the fraction of the free cells to cover: those nearest to a random one.
        """
        is_adjacent = torch.cdist(self.cells, self.cells) < 1.1
        path_lengths = torch.from_numpy(shortest_path(is_adjacent.numpy(), unweighted=True))
        centre_cell = torch.randint(len(self.cells), (), generator=self.generator)
        region_size = round(cell_fraction * len(self.cells))
        region = path_lengths[centre_cell].argsort(stable=True)[:region_size]
        batches: list[TensorDictBase] = []
        while sum(map(len, batches)) < count:
            position = self.places(SCRIPTED_BATCH_SIZE, self.cells[region])
            state = torch.cat([position, torch.zeros_like(position)], 1)
            goal_cell = region[torch.randint(len(region), (len(state),), generator=self.generator)]
            for _ in range(self.time_limit // 2):
                cell = torch.cdist(state[:, :2], self.cells).argmin(1)
                distances = path_lengths[goal_cell].masked_fill(~is_adjacent[cell], torch.inf)
                target_velocity = 3 * (self.cells[distances.argmin(1)] - state[:, :2])
                noise = self.random_actions(len(state))
                action = (0.3 * (target_velocity - state[:, 2:]) + 0.7 * noise).clamp(-1, 1)
                outcome = self.transition(state, action)
                is_free = self._is_collision_free(state, action, outcome)
                batches.append(make_transitions(state, action, outcome)[is_free])
                state, goal_cell = outcome[is_free], goal_cell[is_free]
                if not len(state):
                    break
        return TensorDict.cat(batches)[:count]

    def _is_collision_free(self, state: Tensor, action: Tensor, outcome: Tensor) -> Tensor:
        """Return whether each step equals the same step outside the maze, and ends off a wall."""
        offset = torch.tensor([2 * float(self.corner.max()), 0, 0, 0])
        free_outcome = self.transition(state + offset, action) - offset
        at_rest = outcome * torch.tensor([1, 1, 0, 0])
        contact_response = self.transition(at_rest, torch.zeros_like(action)) - at_rest
        return torch.cat([outcome - free_outcome, contact_response], 1).norm(dim=1) < 1e-4
