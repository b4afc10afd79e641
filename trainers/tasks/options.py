"""The settings of each component of a task recipe. presets.yaml overrides these defaults.

Each field is a keyword argument of its component, and is documented there. ``TaskRecipe`` computes
the fields marked "derived" from other settings.
"""

from dataclasses import dataclass
from typing import Any

from prefworld.trainers.options import Options, default_factory


@dataclass
class Env(Options):
    num_envs: int = 4
    action_repeat: int | None = 1
    workers: bool = False
    report_seeds: bool = False  # derived


@dataclass
class Agent(Options):
    members: int = 3
    hidden: list[int] = default_factory(list, (128, 128))
    activation: str = "silu"
    reward_activation: str = "relu"
    distances: int = 0
    abs_smoothing: float = 0
    layer_norm: bool = False
    latent: int = 0
    channels_first: bool | None = None  # of images; by default inferred from their shape
    bins: int = 1
    scale_changes: bool = True
    terminates: bool = True


@dataclass
class Bonuses(Options):
    reward: float = 0.15  # the initial λ of each bonus; 0 disables it
    dynamics: float = 0.3
    value: float = 0.15
    drift: float = 10
    reward_estimator: Any = None  # an instance, or {_target_: package.module.Class}
    dynamics_estimator: Any = None
    value_estimator: Any = None


@dataclass
class Planner(Options):
    horizon: int = 5
    samples: int = 64
    policy_samples: int = 8
    elites: int = 8
    iterations: int = 2
    temperature: float = 1
    relative: bool = True
    min_std: float = 0.3
    max_std: float = 1
    correlation: float = 0.7


@dataclass
class Selector(Options):
    score: str = "optimistic"  # disagreement, entropy, uniform
    estimator: Any = None
    length: int = 25
    oversample: int = 10
    explore: float = 0.5
    endings: float = 0.25
    low_motion_quantile: float = 0
    recent: int = 0  # derived
    histories: bool = False  # derived


@dataclass
class AgentLoss(Options):
    discount: float = 0  # derived
    target_rate: float = 0.02
    entropy: float = 0.02
    final_entropy_scale: float = 1
    imitation: float = 0
    curiosity: float = 1
    dynamics_weight: float = 1
    value_weight: float = 1


@dataclass
class RewardLoss(Options):
    scale: float | None = None
    shrinkage: float = 0.01
    simplicity: float = 1e-3
    step_cost: float = 1.5
    mistakes: float = 0


@dataclass
class BonusLoss(Options):
    target_rate: float = 0.02


@dataclass
class TrueReward(Options):
    scale: float = 0.2  # maps Meta-World's rewards, 0 to 20 per decision, below the bound of 5


@dataclass
class Updates(Options):
    lr: float = 1e-3
    reward_lr: float = 6e-3
    bonus_lr: float = 3e-4
    batch_size: int = 256
    window: int = 1
    recent: int = 0  # derived
    pairs: int = 128
    stride: int = 5
    reward_every: int = 4
    refit_every: int = 200
    reward_size: float = 0.5
    max_norm: float | None = None
    speed: str = "fast"


@dataclass
class Schedule(Options):
    steps: int = 0  # derived
    random_steps: int = 1600
    ask_from: int = 0
    ask_every: int = 1
    ask_until: float = 0.75
    ask_within: float = 300_000
    held_out: float = 0.05
    anneal: float = 0.2
    num_policy_checkpoints: int = 5
    updates_per_decision: float = 0.5
    speed: str = "fast"


@dataclass
class Report(Options):
    episodes: int = 8
    final_episodes: int = 20


@dataclass
class SacAgent(Options):
    members: int = 3
    hidden: list[int] = default_factory(list, (128, 128))


@dataclass
class SacUpdates(Options):
    lr: float = 1e-3
    target_rate: float = 0.02
    target_every: int = 2
    reset_steps: int = 100
    batch_size: int = 256
    pairs: int = 32
    reward_steps: float = 4
    speed: str = "fast"


@dataclass
class Sac(Options):
    agent: SacAgent = default_factory(SacAgent)
    alpha: float = 0.1
    updates: SacUpdates = default_factory(SacUpdates)


@dataclass
class Rune(Options):
    bonus: float = 0.05
    decay: float = 2e-5  # per decision, which is two Meta-World steps
    estimator: Any = None


@dataclass
class MetaLoss(Options):
    lr: float = 0  # derived
    weight: float = 0.1


@dataclass
class Mrn(Options):
    every: int = 1250  # SAC steps, which correspond to 5,000 simulator steps
    loss: MetaLoss = default_factory(MetaLoss)
