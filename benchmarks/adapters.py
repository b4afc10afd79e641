"""Repair plain networks with a simulated labeller: python benchmarks/adapters.py [case ...]

Each missing run adds a line to results/networks/adapters.jsonl. The arm "direct" fine-tunes the
network, and "full data" trains it with no gap in its data and no labels.
"""

import argparse
import json
import sys
import tempfile
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from io import StringIO
from itertools import product
from pathlib import Path

import numpy as np
import torch
from meta_world_env import MetaWorldDynamics
from plain_networks import Cnn, Mlp, Transformer, train_network
from planar_envs import Arm, Crane, Pillar, Pusher, TowedBlock, TwoRooms
from planning_success import measure_maze_success, measure_push_success
from tensordict.nn import TensorDictModule

from prefworld import envs
from prefworld.modules import load_world_model
from prefworld.trainers import RepairRecipe, Run, renew_command

RESULTS_FILE = Path(__file__).parent / "results" / "networks" / "adapters.jsonl"
NETWORK_DIRECTORY = Path("runs", "networks")
OUTCOME = ("next", "observation")
ARMS = {"adapter": {}, "direct": {"adapt": False}, "full data": {"labels": 0, "adapt": False}}
METRICS = [
    "labels",
    "copy_baseline",
    "pretrained",
    "repaired",
    "distilled",
    "kept_original",
    "curve",
    "progress_curve",
    "acceptance_wins_and_losses",
    "feasible_query_fraction",
    "hardware",
]
PLANNERS = {"pointmaze": measure_maze_success, "pusher": measure_push_success}
sys.path.append(str(Path(__file__).parents[1] / "examples"))


def sample_steps(env, count):
    states = envs.start_states(env, count)["observation"]
    return env.sample_random_step(states[torch.arange(count) % len(states)])


def filter_steps(env, keep, count=3000):
    steps = sample_steps(env, 10 * count if env.walk_length < 30 else 3 * count)
    return steps[keep(env, steps)][:count]


def is_changed(env, steps):
    return (steps["observation"] != steps[OUTCOME]).flatten(1).any(1)


def is_door_closed(env, steps):
    images = (env.decode(outcome)["image"] for outcome in steps[OUTCOME])
    return torch.tensor([((x[..., 0] == 4) & (x[..., 2] != 0)).any() for x in images])


def is_push(env, steps):
    return (steps["observation"] != steps[OUTCOME])[:, 2:].any(1)


def is_unobstructed(env, steps):
    return (steps["observation"] != steps[OUTCOME])[:, :2].all(1)


def make_cnn(env, data):
    return train_network(Cnn(env.observation_spec["observation"].n, env.action_spec.n), data)


def make_transformer(env, data):
    spec = env.observation_spec["observation"]
    return train_network(Transformer(spec.n, env.action_spec.n, spec.shape.numel()), data, lr=3e-3)


def make_mlp(env, data):
    return train_network(Mlp(data, getattr(env.action_spec, "n", 0)), data)


def make_pets(env, data):
    return [train_network(Mlp(data, gaussian=True), data, steps=1000) for _ in range(5)]


def make_ensemble(env, data):
    return [train_network(Mlp(data, width=128), data, steps=1500) for _ in range(3)]


def make_door_key(seed):
    return envs.GymnasiumWorld("call:door_key.make", seed=seed)


def gap(keep):
    return partial(filter_steps, keep=keep)


CASES = {  # the env, its offline data, the network and the labels
    "sokoban": (envs.SokobanEnv, gap(is_changed), make_cnn, 200),
    "maze10": (partial(envs.MazeEnv, 10), gap(is_changed), make_cnn, 200),
    "sliding5": (partial(envs.SlidingEnv, 5), gap(is_changed), make_cnn, 200),
    "sliding5, transformer": (partial(envs.SlidingEnv, 5), gap(is_changed), make_transformer, 200),
    "doorkey": (make_door_key, gap(is_door_closed), make_cnn, 600),
    "pointmaze": (
        partial(envs.PointMazeEnv, "Medium"),
        lambda env: env.scripted_runs(3000),
        make_pets,
        300,
    ),
    "pusher": (Pusher, gap(is_push), make_mlp, 300),
    "mountaincar": (
        envs.MountainCarEnv,
        gap(lambda env, steps: (steps[OUTCOME][:, 0] + 0.3).abs() < 0.899),
        make_mlp,
        200,
    ),
    **{
        task: (
            partial(MetaWorldDynamics, task),
            lambda env: env.run_episodes(3000),
            make_ensemble,
            500,
        )
        for task in ("push", "drawer-open")
    },
    "two rooms": (TwoRooms, gap(is_unobstructed), make_mlp, 300),
    "towed block": (TowedBlock, gap(is_push), make_mlp, 300),
    "pillar": (Pillar, gap(is_unobstructed), make_mlp, 300),
    "arm": (Arm, gap(is_unobstructed), make_mlp, 300),
    "crane": (Crane, gap(is_push), make_mlp, 300),
}


def load_network(case, seed, has_gap):
    """The network of a case and its data, which are trained once and cached."""
    path = NETWORK_DIRECTORY / f"{case}-{seed}-{has_gap}.pt"
    if not path.exists():
        make_env, make_data, make_network, _ = CASES[case]
        torch.manual_seed(seed)
        env = make_env(seed=seed)
        env.set_seed(1000 + seed)
        data = make_data(env) if has_gap else sample_steps(env, 6000)
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save((make_network(env, data), data), path)
    return torch.load(path, weights_only=False)  # this script wrote it


def repair_network(case, arm, seed, overrides):
    network, data = load_network(case, seed, arm != "full data")
    make_env, _, _, labels = CASES[case]
    env = make_env(seed=seed)
    with tempfile.TemporaryDirectory() as directory:
        arrays = data["observation"], data["action"], data[OUTCOME]
        names = "observations", "actions", "next_observations"
        np.savez(log := f"{directory}/log.npz", **dict(zip(names, arrays, strict=True)))
        settings = {"teacher": "person", "labels": labels, "seed": seed, "evaluations": 2}
        settings |= {"validation": 2048}
        settings |= {"pretrain.data": log, "output_dir": f"{directory}/run", "threads": 1}
        if isinstance(env, MetaWorldDynamics):  # its simulator is slow
            settings |= {"pool": 4000, "validation": 200}
        recipe = RepairRecipe.for_env(env, model=network, **settings | ARMS[arm] | overrides)
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()), Run(recipe, env) as run:
            renew_command.repair(recipe, run)
        metrics = json.loads((run.folder / "metrics.json").read_text())
        record = {"case": case, "arm": arm, "seed": seed} | {x: metrics.get(x) for x in METRICS}
        files = {"pretrained": "pretrained_model.pt", "final": "world_model.pt"}
        models = {x: load_world_model(run.folder / files[x], network=network) for x in files}
    simulator = TensorDictModule(env.transition, ["observation", "action"], [OUTCOME])
    if case in PLANNERS and arm == "adapter":
        models["true"] = simulator
        record["success"] = {name: PLANNERS[case](env, model) for name, model in models.items()}
    if isinstance(env, MetaWorldDynamics):
        record["untouched"] = env.score_untouched_objects(models, simulator)
    return record


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--arms", nargs="+", default=list(ARMS))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 6))
    parser.add_argument("--overrides", type=json.loads, default={}, help="settings, as JSON")
    parser.add_argument("--results", type=Path, default=RESULTS_FILE)
    options = parser.parse_args()
    torch.set_num_threads(1)
    options.results.touch()
    records = map(json.loads, options.results.read_text().splitlines())
    finished = {(record["seed"], record["case"], record["arm"]) for record in records}
    for seed, case, arm in product(options.seeds, options.cases, options.arms):
        if (seed, case, arm) not in finished:
            line = json.dumps(repair_network(case, arm, seed, options.overrides))
            print(line, flush=True)
            with options.results.open("a") as file:
                print(line, file=file)


if __name__ == "__main__":
    main()
