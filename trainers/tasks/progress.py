"""Reports training progress to a human labeller."""

import math
import time

from tensordict import TensorDictBase

from prefworld.data import Replay
from prefworld.teachers import Teacher

TRAINING_MESSAGE = "The agent practises, and learns from each answer."
COMPILING_MESSAGE = "The agent's code is being compiled, once, so that it practises faster."
COMPILE_SECONDS = 60.0
WARM_UP_ROUNDS = 8  # training rounds that may trigger compilation, and are not timed


class ProgressReporter:
    """Sends the teacher the estimated time until the next query, and completed episodes.

    Args:
        teacher: displays them.
        replay: holds the episodes.
        compiles: whether the first training rounds run ``torch.compile``.
    """

    def __init__(self, teacher: Teacher, replay: Replay, *, compiles: bool) -> None:
        self.teacher, self.replay, self.compiles = teacher, replay, compiles
        self.training_rounds = 0
        self.seconds_per_round = 0.0  # an exponential moving average
        self.round_start_time = -math.inf

    @property
    def is_warming_up(self) -> bool:
        return 0 < self.training_rounds <= WARM_UP_ROUNDS

    def begin_round(self, rounds_until_query: int, *, is_training: bool) -> None:
        self.round_start_time = time.monotonic()
        if is_training:
            self.training_rounds += 1
        if self.compiles and self.is_warming_up:
            self.teacher.announce(COMPILING_MESSAGE, seconds=COMPILE_SECONDS)
        else:
            seconds = rounds_until_query * self.seconds_per_round
            self.teacher.announce(TRAINING_MESSAGE, seconds=seconds)

    def end_round(self, step: TensorDictBase) -> None:
        if not self.is_warming_up:
            elapsed = time.monotonic() - self.round_start_time
            self.seconds_per_round += 0.05 * (elapsed - self.seconds_per_round)
        done_envs = step["next", "done"].flatten().nonzero()
        if len(done_envs):
            index = self.replay.added - self.replay.envs + done_envs[0]
            self.teacher.show(self.replay.episodes(index, privileged=True)[0])
