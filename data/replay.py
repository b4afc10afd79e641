"""A replay buffer that samples trajectory segments."""

from typing import Any, Self

import torch
from tensordict import TensorDict, TensorDictBase
from torch import Tensor


class Replay:
    """A ring buffer of steps from parallel environments, sampled uniformly as segments.

    A segment lies within one episode and never spans the write cursor. Its index is that of its
    last step, counted over all steps ever added. An episode shorter than the segment is sampled
    whole, and padded with zeros where ``"mask"`` is false.

    Args:
        capacity: the maximum number of steps, summed over environments.
        device: the device that stores the steps.

    Attributes:
        added: the number of steps ever added.
        envs: the number of parallel environments.

    >>> replay = Replay(1000)
    >>> for t in range(5):
    ...     step = TensorDict(observation=torch.tensor([t]), batch_size=[1])
    ...     replay.add(step, done=torch.tensor([False]))
    >>> replay.sample(1, length=5)["observation"]
    tensor([[0, 1, 2, 3, 4]])
    """

    def __init__(self, capacity: int, *, device: torch.device | str = "cpu") -> None:
        self.capacity = capacity
        self.device = torch.device(device)
        self.added = 0
        self.envs = 1
        self._steps: TensorDictBase = TensorDict(batch_size=[0])
        # These stay on the CPU, so that sampling never synchronizes with the device.
        self._episode_step = torch.empty(0, dtype=torch.long)  # index within the episode
        self._done = torch.empty(0, dtype=torch.bool)

    @classmethod
    def of(cls, steps: TensorDictBase, done: Tensor) -> Self:
        """Create a full buffer for one environment, which shares ``steps`` without copying them.

        A one-step episode, such as a padding row, is never sampled as a longer segment.

        Args:
            steps: consecutive steps, ``[N]``.
            done: boolean ``[N]``, true at the last step of each episode.
        """
        indices = torch.arange(len(steps))
        episode_start = (indices * done.roll(1)).cummax(0).values
        replay = cls(len(steps))
        replay.added = len(steps)
        replay._steps = steps
        replay._episode_step = indices - episode_start
        replay._done = done & (replay._episode_step > 0)
        return replay

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, steps: TensorDictBase, done: Tensor) -> None:
        """Store one step from each environment.

        Args:
            steps: batch size ``[envs]``.
            done: boolean ``[envs]`` or ``[envs, 1]``, true for the steps that end an episode.
        """
        if not self.added:
            self.envs = len(steps)
            self.capacity = max(self.capacity // self.envs, 1) * self.envs
        if steps.shape != (self.envs,):
            raise ValueError(f"steps must have batch size [{self.envs}], got {list(steps.shape)}")
        if len(self._steps) <= self.added < self.capacity:
            self._grow_storage(steps, 2 * (self.added + self.envs))
        start = self.added % self.capacity
        rows = slice(start, start + self.envs)
        if self.added:
            previous_start = (self.added - self.envs) % self.capacity
            previous_rows = slice(previous_start, previous_start + self.envs)
            is_continuing = ~self._done[previous_rows]
            self._episode_step[rows] = (self._episode_step[previous_rows] + 1) * is_continuing
        else:
            self._episode_step[rows] = 0
        self._done[rows] = done.flatten().cpu()
        self._steps[rows] = steps.detach().to(self.device)
        self.added += self.envs

    def draw(self, count: int, length: int, *, recent: int = 0) -> Tensor:
        """Sample segment indices, ``[count]``, for :meth:`segments`.

        Args:
            count: the number of segments.
            length: the number of steps in each segment.
            recent: if positive, half of the segments end within this many most recent steps.
        """
        if not recent:
            return self._sample_from_window(count, length, len(self))
        recent_window = max(recent, 2 * length * self.envs)
        recent_indices = self._sample_from_window(count // 2, length, recent_window)
        uniform_indices = self._sample_from_window(count - count // 2, length, len(self))
        return torch.cat([recent_indices, uniform_indices])

    def endings(self, count: int, length: int) -> Tensor:
        """Sample indices of segments that end in ``("next", "terminated")``; empty if none does.

        Args:
            count: the number of segments.
            length: the number of steps in each segment.
        """
        terminated = self._steps[: len(self)].get(("next", "terminated"), torch.zeros(0))
        terminal_rows = terminated.flatten().nonzero().flatten().cpu()
        oldest_index = self.added - len(self)
        indices = oldest_index + (terminal_rows - oldest_index) % self.capacity
        if oldest_index:  # exclude segments whose first steps may have been overwritten
            indices = indices[indices >= oldest_index + (length - 1) * self.envs]
        if not len(indices):
            return indices
        return indices[torch.randint(len(indices), (count,))]

    def segments(
        self, indices: Tensor, length: int, *, privileged: bool = False, last: Tensor | None = None
    ) -> TensorDictBase:
        """Return copies of segments, of batch size ``[*indices.shape, length]``.

        Args:
            indices: segment indices of any shape, such as those from :meth:`draw`.
            length: the number of steps in each segment, including padding.
            privileged: whether to include the ``"privileged"`` entries.
            last: the maximum number of final steps to keep in each segment, shaped like
                ``indices``. The remainder is padding.
        """
        valid_length = (self._episode_step[indices % self.capacity] + 1).clamp_max(length)
        if last is not None:
            valid_length = valid_length.minimum(last)
        valid_length = valid_length.unsqueeze(-1)
        steps_to_end = (valid_length - 1 - torch.arange(length)).clamp_min(0)
        rows = (indices.unsqueeze(-1) - steps_to_end * self.envs) % self.capacity
        source = self._steps if privileged else self._steps.exclude("privileged")
        segments = source[rows.to(self.device)]
        mask = torch.arange(length) < valid_length
        if not mask.all():
            segments[~mask.to(self.device)] = 0
        return segments.set("mask", mask.to(self.device))

    def episodes(self, indices: Tensor, *, privileged: bool = False) -> TensorDictBase:
        """Return episodes from their first step, padded to the longest.

        Args:
            indices: the index of the last step to include from each episode.
            privileged: whether to include the ``"privileged"`` entries.
        """
        length = int(self._episode_step[indices % self.capacity].max()) + 1
        return self.segments(indices, length, privileged=privileged)

    def sample(self, count: int, length: int, *, recent: int = 0) -> TensorDictBase:
        """Sample ``[count, length]`` steps without ``"privileged"`` entries; see :meth:`draw`."""
        return self.segments(self.draw(count, length, recent=recent), length)

    def _sample_from_window(self, count: int, length: int, window: int) -> Tensor:
        """Rejection-sample indices of valid segments that end in the newest ``window`` steps."""
        oldest_index = self.added - len(self)
        min_step_count = length * self.envs
        if oldest_index:  # the oldest episodes are partly overwritten
            min_step_count *= 2
        if len(self) < min_step_count:
            raise ValueError(f"length={length} is too long for a buffer of {len(self)} steps")
        window_start = max(oldest_index, self.added - window)
        indices = torch.empty(0, dtype=torch.long)
        while len(indices) < count:
            last_index = torch.randint(window_start, self.added, (2 * count,))
            rows = last_index % self.capacity
            episode_step = self._episode_step[rows]
            first_index = last_index - episode_step.clamp_max(length - 1) * self.envs
            is_complete = (episode_step >= length - 1) | self._done[rows]
            indices = torch.cat([indices, last_index[is_complete & (first_index >= oldest_index)]])
        return indices[:count]

    def _grow_storage(self, template: TensorDictBase, row_count: int) -> None:
        """Reallocate the storage as ``row_count`` steps like ``template``, up to ``capacity``."""
        row_count = min(row_count, self.capacity)
        old_row_count = len(self._steps)
        steps = template[:1].detach().to(self.device).expand(row_count).clone()
        if old_row_count:
            steps[:old_row_count] = self._steps
        self._steps = steps
        new_row_count = row_count - old_row_count
        self._episode_step = torch.cat(
            [self._episode_step, self._episode_step.new_zeros(new_row_count)]
        )
        self._done = torch.cat([self._done, self._done.new_zeros(new_row_count)])

    def state_dict(self) -> dict[str, Any]:
        stored_rows = slice(len(self))
        return {
            "added": self.added,
            "envs": self.envs,
            "capacity": self.capacity,
            "steps": self._steps[stored_rows].cpu().clone().to_dict(),
            "age": self._episode_step[stored_rows].clone(),
            "done": self._done[stored_rows].clone(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added = state["added"]
        self.envs = state["envs"]
        self.capacity = state["capacity"]
        self._steps = TensorDict(state["steps"], [len(state["age"])]).to(self.device).clone()
        self._episode_step = state["age"].clone()
        self._done = state["done"].clone()
