"""RENEW's settings. The defaults are for a deterministic grid; presets.yaml overrides them."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from prefworld import trainers
from prefworld.modules.lookup import lookup_option
from prefworld.teachers.names import REALISM_TEACHERS
from prefworld.trainers.options import Options, default_factory, make_target
from prefworld.trainers.recipe import Reader, Recipe

if TYPE_CHECKING:
    from torchrl.envs import EnvBase

HUMAN_TEACHERS = ("person", "human", "vlm")


@dataclass
class TileCopy(Options):
    _target_: str = "prefworld.modules.TileCopyModel.for_env"
    members: int = 3
    window: int = 5
    num_heads: int = 8
    mirrored: bool = False
    hidden: int = 32
    depth: int = 1


@dataclass
class TilePointer(TileCopy):
    _target_: str = "prefworld.modules.TilePointerModel.for_env"
    window: int = 3
    num_heads: int = 2
    pointers: int = 2
    hidden: int = 64


@dataclass
class ConvNeXt(Options):
    _target_: str = "prefworld.modules.ConvNeXtModel.for_env"
    members: int = 3
    embedding: int = 128  # 32 in the paper's text
    even_start: bool = True
    as_coded: bool = False


@dataclass
class Mlp(Options):
    _target_: str = "prefworld.modules.VectorDynamics.for_env"
    members: int = 3
    hidden: list[int] = default_factory(list, (128, 128))
    activation: str = "silu"
    output: str = "change"
    normalize: bool = True


@dataclass
class Obstacles(Mlp):
    _target_: str = "prefworld.modules.ObstacleDynamics.for_env"
    members: int = 8
    hidden: list[int] = default_factory(list, (32, 32))
    place: list[int] = default_factory(list, (0, 1))
    velocity: list[int] = default_factory(list, (2, 3))
    resolution: int = 16


@dataclass
class Mixed(Options):
    _target_: str = "prefworld.modules.MixedDynamics.for_env"
    members: int = 3
    window: int = 3
    num_heads: int = 2
    hidden: list[int] = default_factory(list, (128, 128))


@dataclass
class Models(Options):
    tile_copy: TileCopy = default_factory(TileCopy)
    tile_pointer: TilePointer = default_factory(TilePointer)
    convnext: ConvNeXt = default_factory(ConvNeXt)
    mlp: Mlp = default_factory(Mlp)
    obstacles: Obstacles = default_factory(Obstacles)
    mixed: Mixed = default_factory(Mixed)


@dataclass
class Fit(Options):
    steps: int = 300
    batch_size: int = 32
    lr: float = 1e-2
    simplicity: float = 1e-2
    trim: float = 0
    anneal: bool = False
    speed: str = "fast"


@dataclass
class Pretrain(Options):
    transitions: int = 225
    data: str | None = None  # replaces the sampled transitions: a file, a directory or minari:<id>
    rollout_length: int = 9  # the transitions from each reset
    blocked_moves: bool = True  # false excludes the transitions that leave the state unchanged
    fit: Fit = default_factory(Fit)


@dataclass
class Gate(Options):
    groups: list[list[int]] = default_factory(list)  # features that always stop together
    members: int = 6
    width: int = 64


@dataclass
class Distillation(Options):
    steps: int = 1200  # 0 skips it
    samples: int = 20_000
    batch_size: int = 64
    lr: float = 2e-3
    speed: str = "fast"


@dataclass
class Adapter(Options):
    proxy_fit: Fit = default_factory(Fit)  # for a grid
    gate: Gate = default_factory(Gate)  # for a vector
    distillation: Distillation = default_factory(Distillation)


@dataclass
class Collector(Options):
    estimator: Any = default_factory(make_target, "RareChanges")
    selection: str = "proportional"  # top_k, nucleus; uniform is naive DLHF
    candidates: str = "disputed"
    queries_per_batch: int = 64
    num_candidates: int = 2
    horizon: int = 1
    shortlist: int = 512
    choose_actions: bool = True
    shared_actions: bool = True
    apart: bool = False  # each member samples its own pairs, and trains only on those


@dataclass
class Loss(Options):
    ties: float = 0
    mistakes: float = 0
    agreement: float = 0.02
    verdicts: float = 0
    simplicity: float = 5e-4
    shared_inputs: bool = True
    apart: bool = False


@dataclass
class Repair(Options):
    lr: float = 1e-2
    batch_size: int = 32
    updates_per_label: float = 0.625
    replay: bool = True
    anneal: bool = True
    min_warmup_updates: int = 0
    rehearsal: float = 0
    offline: float = 0
    follow_up: str = "none"  # after "neither": where, closer or none
    progress_queries: int = 0  # A/B queries in each batch
    guard: float = 0.05  # the fraction of the labels reserved for the acceptance test
    sequential: bool = False  # whether that test stops once it is decided
    speed: str = "fast"


@dataclass
class RepairRecipe(Recipe):
    """The settings of a repair: one group per component, to pass with ``**``.

    >>> from prefworld.envs import MountainCarEnv
    >>> recipe = RepairRecipe.for_env(MountainCarEnv(), labels=200, repair={"lr": 3e-3})
    >>> recipe.collector.candidates, recipe.repair.lr
    ('bracketing', 0.003)
    """

    presets_file = Path(__file__).with_name("presets.yaml")

    labels: int = 1600
    long_run: int = 1_000_000
    method: str = "renew"
    env: Any = None  # the _target_ that a command instantiates
    observation_type: str = "grid"  # or vector
    stochastic: bool = False  # whether outcomes are random, as in 2048
    verdicts: bool = False  # whether labels include feasibility, as human labels do
    simulator: bool = True  # whether the env has one
    bounded: bool = True  # whether observation bounds are known, not estimated from data
    tokenized: bool = False  # whether integer features are tile indices, last in a vector
    starts: str = "simulator"  # or data: queries start from offline data and rollouts from it
    pool: int = 40_000  # unpaired start states from the simulator
    walk: int = 16  # the length of model rollouts from a real state, if starts=data
    validation: int = 4096  # held-out transitions to score on
    likelihood: str = "outcomes"  # or latents, for model=convnext
    model: Any = "tile_copy"  # an entry of models, a .pt file, call:module.function, or a network
    adapt: bool = False  # whether the model is frozen, and labels train an adapter
    adapter: Adapter = default_factory(Adapter)
    models: Models = default_factory(Models)
    pretrain: Pretrain = default_factory(Pretrain)
    reader: Reader = default_factory(Reader)
    collector: Collector = default_factory(Collector)
    loss: Loss = default_factory(Loss)
    repair: Repair = default_factory(Repair)

    @classmethod
    def for_env(cls, env: EnvBase, **settings: Any) -> Self:
        """The recipe for an env.

        Args:
            env: its observation type and stochasticity select the presets.
            settings: overrides as on the command line, nested or with dotted names.
        """
        return cls().resolve(describe_env(env) | cls().validate_names(settings))

    @property
    def model_file(self) -> bool:
        return str(self.model).endswith(".pt")

    @property
    def has_user_model(self) -> bool:
        return not isinstance(self.model, str) or self.model.startswith("call:")

    @property
    def is_pretrained(self) -> bool:
        return self.model_file or self.has_user_model

    @property
    def simulated_teachers(self) -> list[str]:
        return [*REALISM_TEACHERS, "person"]

    def check(self) -> None:
        super().check()
        if not self.is_pretrained:
            lookup_option(vars(self.models), self.model, "model")

    @property
    def has_label_noise(self) -> bool:
        return self.teacher not in ("oracle", "revealing")

    @property
    def has_stored_labels(self) -> bool:
        return bool(self.stored_labels)

    @property
    def has_pretraining_transitions(self) -> bool:
        return self.pretrain.transitions > 0

    @property
    def is_from_scratch(self) -> bool:
        return not (self.pretrain.transitions or self.pretrain.data or self.is_pretrained)

    @property
    def has_normalized_bounds(self) -> bool:
        return self.bounded and self.models.mlp.normalize

    @property
    def has_single_step_queries(self) -> bool:
        """Whether the candidates of a query differ only in the outcome of one step."""
        return self.collector.horizon == 1 and self.collector.shared_actions

    def infer_settings(self) -> None:
        if not self.simulator or self.model == "obstacles":
            self.starts = "data"
        if not self.simulator and self.teacher == "oracle":
            self.teacher = "human"
        self.verdicts = self.teacher in HUMAN_TEACHERS
        if self.teacher == "none" and self.stored_labels:
            with suppress(OSError, ValueError):  # the run reports this when it loads the labels
                self.verdicts = "verdict" in trainers.load_labels(self.stored_labels).comparisons
        is_plain_vector = self.observation_type == "vector" and self.model != "obstacles"
        needs_adapter = self.has_user_model or (is_plain_vector and not self.is_from_scratch)
        self.adapt = needs_adapter and self.supports_adapter

    @property
    def supports_adapter(self) -> bool:
        is_mixed = self.tokenized and self.observation_type == "vector"
        return self.verdicts and not self.follows_paper and not is_mixed

    def link_settings(self) -> None:
        self.check_combination()
        self.select_speed(self.labels)
        self.pretrain.fit.speed = self.repair.speed = self.speed
        self.adapter.proxy_fit.speed = self.adapter.distillation.speed = self.speed
        if self.follows_paper:  # one update on each batch of labels
            labels_per_query = self.collector.num_candidates - 1
            batch_size = max(self.collector.queries_per_batch * labels_per_query, 1)
            self.repair.update(batch_size=batch_size, updates_per_label=1 / batch_size)
        # Stored labels may come from queries of another shape.
        self.loss.shared_inputs = (
            self.has_single_step_queries and not self.stored_labels and self.likelihood != "latents"
        )
        self.loss.apart = self.collector.apart

    def check_combination(self) -> None:
        """Raise if the settings contradict each other or the env."""
        lookup_option(dict.fromkeys(["simulator", "data"]), self.starts, "starts")
        lookup_option(dict.fromkeys(["grid", "vector"]), self.observation_type, "observation_type")
        is_vector = self.observation_type == "vector"
        if self.starts == "simulator" and not self.simulator:
            raise ValueError("starts=simulator needs an env with a simulator: give starts=data")
        if self.model == "obstacles" and (not is_vector or not self.verdicts or self.follows_paper):
            raise ValueError(
                "model=obstacles needs vectors, preset=default, and feasibility labels from "
                f"teacher=person or teacher=human; got observation_type={self.observation_type}, "
                f"preset={self.preset}, teacher={self.teacher}"
            )
        if self.adapt and not self.supports_adapter:
            raise ValueError(
                "adapt=true needs a grid or a vector but not both, preset=default, and feasibility "
                f"labels from teacher=person or teacher=human; got teacher={self.teacher}"
            )
        if self.follows_paper and self.tokenized and is_vector:
            raise ValueError("preset=paper has no model for mixed float and integer observations")


def describe_env(env: EnvBase) -> dict[str, Any]:
    """The settings that are inferred from the specs and attributes of ``env``."""
    spec = env.observation_spec["observation"]
    world = getattr(env, "world", None) or type(env).__name__
    properties = {
        "simulator": getattr(env, "has_simulator", True),
        "bounded": getattr(env, "is_bounded", True),
        "tokenized": bool(getattr(env, "codes", None)),
    }
    # These must equal the given settings of a resumed run, which omit the defaults.
    non_default = {
        name: value for name, value in properties.items() if value != getattr(RepairRecipe, name)
    }
    shape = "x".join(map(str, spec.shape[len(env.batch_size) :]))
    return {
        "name": f"{world.partition('@')[0]}-{shape}",  # without a data set's digest
        "world": world,
        "observation_type": "vector" if spec.dtype.is_floating_point else "grid",
        "stochastic": getattr(env, "stochastic", False),
    } | non_default
