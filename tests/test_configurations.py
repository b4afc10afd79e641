"""Each documented configuration keeps its settings, its first batch of queries and its loss.

After a deliberate change, record one anew: python tests/test_configurations.py "<overrides>"
The published tables of ``preset=paper`` rest on its fixtures.
"""

import sys
from functools import cache

import pytest
import torch
from toys import ROOT, Kiln

from prefworld import envs
from prefworld.collectors import GrowingPool, UncertaintyWeightedCollector
from prefworld.data import answers_to_pairs
from prefworld.teachers import PersonTeacher, RealismTeacher
from prefworld.trainers import (
    RepairRecipe,
    Run,
    TaskRecipe,
    make_adapter,
    make_loss,
    make_model,
    make_trainer,
    pretrain,
)

FIXTURES = ROOT / "tests" / "fixtures" / "configurations.pt"
ENVS = {
    "sokoban": envs.SokobanEnv,
    "2048": envs.Game2048Env,
    "mountaincar": envs.MountainCarEnv,
    "pointmaze": envs.PointMazeEnv,
    "frozenlake": lambda: envs.GymnasiumWorld("FrozenLake-v1", survey=300),
    "kiln": lambda: envs.GymnasiumWorld(Kiln, survey=300),
}
REPAIRS = [
    *(f"env={name}" for name in ("sokoban", "2048", "mountaincar", "kiln")),
    *(f"env={name} teacher=person" for name in ENVS if name != "pointmaze"),
    "env=mountaincar teacher=person adapt=false",
    "env=sokoban teacher=person starts=data",
    "env=pointmaze teacher=person model=obstacles",
    "env=sokoban preset=paper",
    "env=sokoban preset=paper collector.apart=true",
    "env=sokoban preset=paper likelihood=latents",
    "env=mountaincar preset=paper",
    "env=mountaincar preset=paper collector.horizon=3 collector.num_candidates=3",
    "env=mountaincar preset=paper collector.choose_actions=false collector.shared_actions=false",
]
TASKS = [
    "task=Pendulum-v1",
    "task=CartPole-v1 teacher=person",
    "task=Pendulum-v1 preset=paper",
    "task=Pendulum-v1 preset=paper method=mbp",
]
TASK_SETTINGS = [
    *(
        f"task={task} teacher={teacher} device={device}"
        for task in ("door-close", "door-open", "hammer", "push")
        for teacher in ("oracle", "person")
        for device in ("cpu", "cuda")
    ),
    *(
        f"task=door-close method={method} preset={preset}"
        for method in ("mbp", "true_reward", "pebble", "rune", "mrn")
        for preset in ("default", "paper")
    ),
]


def parse_overrides(overrides):
    values = {"true": True, "false": False, "3": 3}
    pairs = (override.split("=") for override in overrides.split())
    return {"device": "cpu", "speed": "eager"} | {key: values.get(x, x) for key, x in pairs}


@cache
def get_env(name):
    return ENVS[name]()


def compute_repair(overrides):
    settings = parse_overrides(overrides)
    env = get_env(settings.pop("env"))
    recipe = RepairRecipe.for_env(env, **settings)
    env.set_seed(0)
    torch.manual_seed(0)
    model, offline = make_model(recipe, env), envs.offline_transitions(env, 18)
    pretrain(model, offline, **{**recipe.pretrain.fit, "steps": 2, "batch_size": 4})
    pool = (
        GrowingPool(offline, walk=2) if recipe.starts == "data" else offline.select("observation")
    )
    if recipe.adapt:
        model = make_adapter(recipe, env, model, pool)
    sizes = {"shortlist": 16, "queries_per_batch": 6}
    collector = UncertaintyWeightedCollector(
        model, pool, env.action_spec, **{**recipe.collector, **sizes}
    )
    queries = collector.propose()
    person = PersonTeacher(env.matching_outcome, env.landmarks, slips=0)
    teacher = person if recipe.teacher == "person" else RealismTeacher(env.nearest_outcome)
    losses = make_loss(recipe, collector)(answers_to_pairs(teacher(queries))).exclude("accuracy")
    return recipe.settings, {"queries": queries.to_dict(), "losses": losses.detach().to_dict()}


def compute_task(overrides, directory):
    recipe = TaskRecipe.for_task(**parse_overrides(overrides))
    settings = recipe.settings
    recipe.update(output_dir=directory, agent={"hidden": [16, 16]}, selector={"length": 3})
    recipe.update(planner={"samples": 32, "elites": 4}, updates={"batch_size": 8})
    with Run(recipe, script="") as run:
        trainer = make_trainer(recipe, run)
        for _ in zip(range(8), trainer, strict=False):
            pass
        queries, steps = trainer.selector(4), trainer.replay.sample(8, recipe.updates.window)
        outputs = {
            "queries": queries["segments"].exclude("privileged").to_dict(),
            "losses": trainer.updates.agent_loss(steps).detach().to_dict(),
            "plan": trainer.planner(steps[:2, 0].select("observation"))["action"],
        }
    return settings, outputs


def compute_fixture(overrides, directory):
    if overrides in REPAIRS:
        return compute_repair(overrides)
    if overrides in TASKS:
        return compute_task(overrides, directory)
    return TaskRecipe.for_task(**parse_overrides(overrides)).settings, {}


@pytest.mark.parametrize("overrides", REPAIRS + TASKS + TASK_SETTINGS)
def test_configuration_matches_its_fixture(overrides, tmp_path):
    settings, outputs = compute_fixture(overrides, tmp_path)
    expected_settings, expected_outputs = torch.load(FIXTURES)[overrides]
    assert settings == expected_settings
    torch.testing.assert_close(outputs, expected_outputs, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    import tempfile

    torch.set_num_threads(1)
    fixtures = torch.load(FIXTURES) if FIXTURES.exists() else {}
    for name in sys.argv[1:] or REPAIRS + TASKS + TASK_SETTINGS:
        with tempfile.TemporaryDirectory() as scratch:
            fixtures[name] = compute_fixture(name, scratch)
    torch.save(fixtures, FIXTURES)
