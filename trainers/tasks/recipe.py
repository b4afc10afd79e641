"""The recipe of UBP² and its baselines. presets.yaml overrides its defaults."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from prefworld.envs import LABEL_BUDGETS, META_WORLD_TASKS
from prefworld.envs.meta_world.catalog import (
    FULL_SIZE_TASKS,
    PERSON_BUDGETS,
    PERSON_SIZES,
    get_default_action_repeat,
)
from prefworld.modules.lookup import lookup_option
from prefworld.teachers import B_PREF
from prefworld.trainers.options import default_factory
from prefworld.trainers.recipe import Recipe
from prefworld.trainers.tasks import options

IS_MODEL_BASED = {
    "ubp2": True,
    "mbp": True,
    "true_reward": True,
    "pebble": False,
    "rune": False,
    "mrn": False,
}
HUMAN_TEACHERS = ("person", "human", "vlm", "none")  # stored labels usually come from a human
SIZES = ("small", "medium", "large", "full")


@dataclass
class TaskRecipe(Recipe):
    """The settings of UBP² or a baseline: one group per component, to pass with ``**``.

    >>> recipe = TaskRecipe.for_task("hammer", discount=0.9, planner={"horizon": 7})
    >>> recipe.labels, recipe.agent_loss.discount, recipe.planner.horizon
    (10000, 0.9, 7)
    """

    presets_file = Path(__file__).with_name("presets.yaml")

    evaluations: int = 5
    long_run: int = 50_000
    method: str = "ubp2"  # mbp, pebble, rune, mrn, true_reward
    task: str = "door-close"  # one of Meta-World's 50, or a Gymnasium id
    size: str = "full"  # or small, medium, large; by default it depends on task, teacher and device
    steps: int = 30_000  # simulator steps
    discount: float = 0.97
    replay: int = 1_000_000  # the capacity of the replay buffer, in decisions
    recent: int = 3000  # half of all samples come from this many of the newest decisions
    video: bool = True
    env: options.Env = default_factory(options.Env)
    agent: options.Agent = default_factory(options.Agent)
    bonuses: options.Bonuses = default_factory(options.Bonuses)
    planner: options.Planner = default_factory(options.Planner)
    selector: options.Selector = default_factory(options.Selector)
    agent_loss: options.AgentLoss = default_factory(options.AgentLoss)
    reward_loss: options.RewardLoss = default_factory(options.RewardLoss)
    bonus_loss: options.BonusLoss = default_factory(options.BonusLoss)
    true_reward: options.TrueReward = default_factory(options.TrueReward)
    updates: options.Updates = default_factory(options.Updates)
    trainer: options.Schedule = default_factory(options.Schedule)
    report: options.Report = default_factory(options.Report)
    sac: options.Sac = default_factory(options.Sac)
    rune: options.Rune = default_factory(options.Rune)
    mrn: options.Mrn = default_factory(options.Mrn)

    @classmethod
    def for_task(cls, task: str, **settings: Any) -> Self:
        """The recipe for a task.

        Args:
            task: a Meta-World task name or a Gymnasium id.
            settings: overrides as on the command line, nested or with dotted names.
        """
        return cls().resolve({"task": task} | cls().validate_names(settings))

    @property
    def plans(self) -> bool:
        """Whether the method is model-based."""
        return lookup_option(IS_MODEL_BASED, self.method, "method")

    @property
    def simulated_teachers(self) -> list[str]:
        return [*B_PREF, "person"]

    def check(self) -> None:
        super().check()
        lookup_option(IS_MODEL_BASED, self.method, "method")
        lookup_option(dict.fromkeys(SIZES), self.size, "size")

    @property
    def is_meta_world(self) -> bool:
        return self.task in META_WORLD_TASKS

    @property
    def is_on_cpu(self) -> bool:
        return self.device == "cpu"

    @property
    def has_human_teacher(self) -> bool:
        return self.teacher in HUMAN_TEACHERS

    @property
    def suits_linear_reward(self) -> bool:
        return (self.has_human_teacher or self.is_meta_world) and not self.agent.latent

    def infer_settings(self) -> None:
        self.task = str(self.task)
        self.name, self.world = f"{self.task}-{self.method}", self.task.rpartition(":")[2]
        self.env.action_repeat = get_default_action_repeat(self.task)
        self.agent.terminates = not self.is_meta_world
        self.labels = LABEL_BUDGETS.get(self.task, 500)
        if self.has_human_teacher:
            default_budget = 300, 50_000 if self.is_meta_world else self.steps
            self.labels, self.steps = PERSON_BUDGETS.get(self.task, default_budget)
        self.size = self.get_default_size()

    def get_default_size(self) -> str:
        """The size for this task, teacher and device, independent of the budget."""
        if self.follows_paper or not self.plans:
            return "full"
        if self.has_human_teacher:
            return PERSON_SIZES.get(self.task, "small")
        if self.is_on_cpu and not self.agent.latent and self.task not in FULL_SIZE_TASKS:
            return "small"
        return "full"

    def link_settings(self) -> None:
        lookup_option(dict.fromkeys(SIZES), self.size, "size")
        self.select_speed(self.steps)
        self.updates.speed = self.trainer.speed = self.sac.updates.speed = self.speed
        self.trainer.steps, self.agent_loss.discount = self.steps, self.discount
        self.updates.recent = self.recent
        self.selector.recent = self.recent if self.plans else 0
        has_renderer = self.human.draw or self.is_meta_world
        needs_reenactment = self.renders_queries and not has_renderer
        self.env.report_seeds = self.selector.histories = needs_reenactment
        if not self.agent.terminates:
            self.reward_loss.step_cost = 0
        self.mrn.loss.lr = self.sac.updates.lr
        if not self.plans:  # the published schedule from 60,000 steps on, and scaled below that
            interval = 10_000 if (self.method, self.preset) == ("rune", "paper") else 5000
            scale = min(self.steps / 60_000, 1)
            self.trainer.ask_from = int(10_000 * scale)
            self.trainer.ask_every = max(int(interval * scale), 1)
