"""The settings of ``prefworld-reward``."""

import re
from dataclasses import dataclass
from pathlib import Path

from prefworld.modules.lookup import lookup_option
from prefworld.trainers.options import Options, default_factory
from prefworld.trainers.recipe import Reader, Recipe


@dataclass
class Model(Options):
    """Keyword arguments of ``DistanceReward``."""

    distances: int = 192
    floor: float = 0.02


@dataclass
class Selector(Options):
    """Keyword arguments of ``PairSelector``."""

    score: str = "disagreement"
    explore: float = 0.5
    low_motion_quantile: float = 0.5


@dataclass
class Iql(Options):
    """Arguments of ``make_offline_transitions``, ``make_offline_policy`` and ``train_iql``."""

    n_step: int = 5
    reward_offset: float = 2.0
    hidden: list[int] = default_factory(list, (128, 128))
    steps: int = 6000
    batch_size: int = 512
    lr: float = 2e-3
    gamma: float = 0.99
    expectile: float = 0.9
    temperature: float = 1.0


@dataclass
class RewardRecipe(Recipe):
    """The settings for learning a reward, and optionally a policy, from a data set."""

    teacher: str = "none"  # or human, vlm
    evaluations: int = 0
    speed: str = "eager"
    data: str | None = None  # an .npz or HDF5 file, a LeRobot directory, or minari:<dataset id>
    clip_length: int = 50  # steps per segment; a file of labelled clips has its own
    held_out: float = 0.2  # the fraction of labels that is used only for evaluation
    relabel: bool = False  # whether to write a copy of the data set with learned rewards
    policy: str = "none"  # or iql, which trains a policy on the learned reward
    task: str | None = None  # the env in which that policy is evaluated
    episodes: int = 20  # of that evaluation
    reader: Reader = default_factory(Reader)
    model: Model = default_factory(Model)
    selector: Selector = default_factory(Selector)
    iql: Iql = default_factory(Iql)

    def check(self) -> None:
        super().check()
        lookup_option(dict.fromkeys(["none", "iql"]), self.policy, "policy")
        if self.task and self.policy == "none":
            raise ValueError(f"task={self.task} evaluates a policy, so it requires policy=iql")
        for name in ("episodes", "iql.n_step", "iql.steps", "iql.batch_size"):
            if self.settings[name] < 1:
                raise ValueError(f"{name} must be at least 1, got {self.settings[name]}")
        for name in ("iql.gamma", "iql.expectile"):
            if not 0 < self.settings[name] < 1:
                raise ValueError(f"{name} must be in (0, 1), got {self.settings[name]}")

    def infer_settings(self) -> None:
        self.device = "cpu"
        name = Path(str(self.data).removeprefix("minari:")).name
        self.world = re.sub(r"\.(npz|hdf5|h5)$", "", name)
        self.name = f"{self.world}-reward"
        self.labels = 300 if self.renders_queries else 0
