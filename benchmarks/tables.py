"""Write the manual's tables of results from the result files: python benchmarks/tables.py

A table follows a comment that names it, such as <!-- table: sokoban -->.
"""

import json
import re
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from statistics import fmean, mean

from designs import DESIGNS
from experiment import RESULTS, compare

from prefworld.evaluation import Comparison, format_table
from prefworld.trainers.runs.records import read_records

DOCS, SPEED = Path(__file__).parents[1] / "docs", RESULTS / "speed"
PAGES = [*sorted(DOCS.glob("results_*.md")), DOCS / "speed.md"]
NAMED_TABLE = re.compile(r"(<!-- table: (\S+) -->\n)(?:\|.*\n)*")
STAGES = ("copy_baseline", "pretrained", "final")
SUCCESS = ("final success", "over training", "80% by")
TAUGHT = ("labels", "steps", "seeds", "final success", "at the end")
TEN_TASKS = {"CPU": "ten-tasks", "H100": "ten-tasks-cuda"}
RERUNS = {"sokoban-boxoban": "sokoban", "person-boxoban": "person", "million-steps": "ten-tasks"}
RERUNS |= {"ten-tasks-cuda": "ten-tasks", "ten-tasks-300k": "ten-tasks"}


def comparison(name):
    return compare(DESIGNS[RERUNS.get(name, name)], RESULTS / f"{name}.jsonl")


def summaries(name):
    """The columns of each task and arm in a result file."""
    runs = comparison(name)
    for task, arms in runs.tasks.items():
        for arm in arms:
            yield task, arm, runs.summary(runs.runs(task, arm))


def listing(titles, *columns):
    """A row for each task and arm of each file in ``titles``."""
    return {
        title.format(task=task, arm=arm): {column: row.get(column, "") for column in columns}
        for name, title in titles.items()
        for task, arm, row in summaries(name)
    }


def by_task(name, *columns):
    """A row for each task: ``columns`` of its first arm, then each arm's result."""
    rows = {}
    for task, arm, row in summaries(name):
        result = next(row[key] for key in ("final", "final success", "final return") if key in row)
        rows.setdefault(task, {column: row[column] for column in columns})[arm] = result
    return rows


def by_arm(name):
    rows = {}
    for task, arms in by_task(name).items():
        for arm, result in arms.items():
            rows.setdefault(arm, {})[task] = result
    return rows


def finals(runs, figure, form):
    return ", ".join(format(run["final"][figure], form) for run in runs)


def successes(name):
    """Each seed's final success, where seeds are too few for an interval."""
    runs = comparison(name)
    return {
        arm: {task: finals(runs.runs(task, arm), "success", ".0%") for task in runs.tasks}
        for arm in runs.arms
    }


def errors(name):
    """Each seed's final error on a grid."""
    runs = comparison(name)

    def row(group):
        return {
            "L1": finals(group, "l1", ".3f"),
            "exact match": finals(group, "exact_match", ".0%"),
            "L1 of copying": f"{mean(run['copy_baseline']['l1'] for run in group):.2f}",
        }

    return {
        f"{task}: {arm}": row(runs.runs(task, arm))
        for task, arms in runs.tasks.items()
        for arm in arms
    }


def overall(name, *arms):
    """``arms``, by default all, over every task."""
    runs = comparison(name)
    kept = [run for task in runs.tasks for arm in arms or runs.arms for run in runs.runs(task, arm)]
    return Comparison(kept).overall(list(runs.tasks))


def ten_tasks():
    rows = {}
    for device, name in TEN_TASKS.items():
        for task, _, row in summaries(name):
            shown = rows.setdefault(task, {"labels": row["labels"]})
            shown |= {f"{device}: final": row["final success"], f"{device}: 80% by": row["80% by"]}
    return rows


def each_seed(name):
    """From a table of shares for each seed to one that lists them."""
    seeds = json.loads((RESULTS / f"{name}.json").read_bytes())
    return {
        title: {kind: ", ".join(f"{seed[title][kind]:.0%}" for seed in seeds) for kind in row}
        for title, row in seeds[0].items()
    }


def offline_maze():
    shares = {}
    for run in json.loads((RESULTS / "offline-maze.json").read_bytes()):
        for planner, share in run["real_success"].items():
            shares.setdefault(planner, {}).setdefault(run["maze"], []).append(share)
    return {
        planner: {
            maze: f"{mean(x):.0%} ({', '.join(f'{each:.0%}' for each in x)})"
            for maze, x in mazes.items()
        }
        for planner, mazes in shares.items()
    }


def rewards():
    fits = json.loads((RESULTS / "rewards.json").read_bytes())
    return {
        fit: {case: f"{mean(losses):.2f}" for case, losses in cases.items()}
        for fit, cases in fits.items()
    }


def read_human_label_records(stage):
    lines = (RESULTS / "human_labels" / f"{stage}.jsonl").read_text().splitlines()
    return list(map(json.loads, lines))


def tabulate_human_rewards():
    """For each set, each model's accuracy and log-loss over all held-out folds."""
    titles = {
        "final": "learned reward",
        "logistic_regression": "logistic regression",
        "mlp_ensemble": "MLP ensemble",
    }
    rows = {}
    for name, group in groupby(read_human_label_records("rewards"), itemgetter("data")):
        folds = list(group)
        pair_counts, decided_counts = (
            [fold[key] for fold in folds] for key in ("pairs", "decided")
        )
        rows[name] = {"pairs": sum(pair_counts), "ties": sum(pair_counts) - sum(decided_counts)}
        for model, title in titles.items():
            scores = [fold["scores"][model] for fold in folds]
            accuracy = fmean([score["accuracy"] for score in scores], decided_counts)
            log_loss = fmean([score["log_loss"] for score in scores], pair_counts)
            rows[name][title] = f"{accuracy:.0%}, {log_loss:.3f}"
    return rows


def tabulate_human_policies():
    """For each task and method, the returns, the mean episode length and the mean CPU time."""
    groups = {}
    for record in read_human_label_records("policies"):
        groups.setdefault(f"{record['task']}: {record['method']}", []).append(record)
    return {
        name: {
            "mean return": f"{mean(run['return'] for run in runs):.0f}",
            "each seed": ", ".join(f"{run['return']:.0f}" for run in runs),
            "episode length": f"{mean(run['length'] for run in runs):.0f}",
            "CPU seconds": f"{mean(run['cpu_seconds'] for run in runs):.0f}",
        }
        for name, runs in groups.items()
    }


def read_adapter_runs():
    lines = (RESULTS / "networks" / "adapters.jsonl").read_text().splitlines()
    return sorted(map(json.loads, lines), key=lambda run: (run["arm"], run["seed"]))


def compute_error_rate(metrics):
    if "exact_match" in metrics:
        return 1 - metrics["exact_match"]
    return metrics["wrong_short_clips"]


def join_values(rows):
    return {name: {key: ", ".join(x) for key, x in row.items()} for name, row in rows.items()}


def tabulate_adapters(metric):
    """For each case with ``metric``, each seed's result before and after each kind of repair."""
    rows = {}
    for run in read_adapter_runs():
        if metric not in run["repaired"]:
            continue
        stages = {run["arm"]: "repaired"}
        if run["arm"] == "adapter":
            stages = {"network": "pretrained"} | stages | {"distilled": "distilled"}
        for column, stage in stages.items():
            mark = "†" if run["kept_original"] and stage == "repaired" else ""
            values = rows.setdefault(run["case"], {}).setdefault(column, [])
            values.append(f"{100 * run[stage][metric]:.1f}{mark}")
    return join_values(rows)


def tabulate_adapter_scores(name):
    """Each seed's scores under ``name``, for the cases that have them."""
    rows = {}
    for run in read_adapter_runs():
        for column, value in run.get(name, {}).items():
            text = str(value) if isinstance(value, int) else f"{value:.0%}"
            rows.setdefault(run["case"], {}).setdefault(column, []).append(text)
    return join_values(rows)


def tabulate_acceptance():
    """How the acceptance test and the progress estimate judged the runs that record them."""
    runs = read_adapter_runs() + read_records(RESULTS / "never-worse.jsonl")
    rows = {
        name: dict.fromkeys(["runs", "accepted", "said better", "too early", "said worse"], 0)
        for name in ("errors halved", "fewer errors", "more errors")
    }
    for run in runs:
        if not run.get("progress_curve"):
            continue
        before, after = (compute_error_rate(run[stage]) for stage in ("pretrained", "repaired"))
        row = list(rows.values())[(2 * after > before) + (after > before)]
        row["runs"] += 1
        row["accepted"] += not run["kept_original"]
        row[("too early", "said better", "said worse")[int(run["progress_curve"][0][1])]] += 1
    return rows


def never_worse():
    """For each teacher and budget, how many runs kept their repair, and how many ended worse."""

    def worse(run):
        before, after = run["pretrained"], run["final"]
        if "mse" in after:
            return after["mse"] > 1.1 * before["mse"]
        return after["exact_match"] < before["exact_match"] - 0.01

    runs, rows = comparison("never-worse"), {}
    for arm in runs.arms:
        teacher, labels = arm.split(", ")
        group = [run for task in runs.tasks for run in runs.runs(task, arm)]
        kept, harmed = sum(not run["kept_original"] for run in group), sum(map(worse, group))
        rows.setdefault(teacher, {})[f"{labels} labels"] = f"{kept} kept, {harmed} worse"
    return rows


def timings(rows):
    """What ``speed.py`` measured, for parts and for commands."""

    def shown(row):
        if "seconds" in row:
            figures = {"seconds": f"{row['seconds']:.0f}", "result": f"{row['result']:.1%}"}
            return {"overrides": f"`{row['overrides']}`"} | figures
        figures = {"ours, ms": row["ms"]}
        if "peer_ms" in row:
            figures |= {"peer, ms": row["peer_ms"], "peer / ours": row["peer_ms"] / row["ms"]}
        figures |= {"floor, ms": round(row["floor_ms"], 3), "peak, MB": round(row["peak_mb"])}
        return {name: f"{x:.0f}" if x >= 100 else f"{x:.3g}" for name, x in figures.items()}

    return {name: shown(row) for name, row in rows.items()}


def race(name):
    """What ``until_learned.py`` measured: each seed's CPU seconds, and their sums."""
    runs = [json.loads(line) for line in (SPEED / f"{name}.jsonl").read_text().splitlines()]

    def row(group, each):
        sides = {side: [run[side] for run in group] for side in ("ours", "peer")}
        total = {side: sum(x["seconds"] for x in results) for side, results in sides.items()}
        return {
            f"{side}, s": ", ".join(f"{x['seconds']:.0f}" + "†" * (not x["steps"]) for x in results)
            if each
            else f"{total[side]:.0f}"
            for side, results in sides.items()
        } | {"peer / ours": f"{total['peer'] / total['ours']:.1f}"}

    tasks = dict.fromkeys(run["task"] for run in runs)
    rows = {task: row([run for run in runs if run["task"] == task], True) for task in tasks}
    return rows | ({"all": row(runs, False)} if len(tasks) > 1 else {})


def tables():
    """The rows of each table, or its text."""
    sokoban = {"sokoban": "generated levels", "sokoban-boxoban": "Boxoban"}
    longer = {"ten-tasks-300k": "{task}", "million-steps": "{task}"}
    return {
        "person": listing(
            {"person-boxoban": "{task}, Boxoban", "person": "{task}"}, "labels", *STAGES
        ),
        **{name: by_arm(name) for name in ("person-ingredients", "person-gaps")},
        "never-worse": never_worse(),
        "grid-adapters": tabulate_adapters("exact_match"),
        "vector-adapters": tabulate_adapters("wrong_short_clips"),
        "adapter-planning": tabulate_adapter_scores("success"),
        "adapter-untouched": tabulate_adapter_scores("untouched"),
        "acceptance": tabulate_acceptance(),
        "rarity": by_arm("rarity"),
        "sokoban": listing(sokoban, "labels", *STAGES, "l1"),
        "fewer-labels": listing({"fewer-labels": "{task}"}, "labels", *STAGES, "l1", "hardware"),
        "noisy-teacher": listing({"noisy-teacher": "{task}"}, "labels", *STAGES, "l1"),
        **{name: each_seed(name) for name in ("exploitation", "memory")},
        "offline-maze": offline_maze(),
        "no-simulator": listing({"no-simulator": "{arm}"}, "seeds", *STAGES),
        "door-key": listing({"door-key": "{task}"}, "labels", "seeds", *STAGES),
        "discrete": listing({"discrete": "{task}"}, "steps", "seeds", "final return"),
        "person-task-ingredients": successes("person-task-ingredients"),
        "from-scratch": by_task("from-scratch", "copy_baseline"),
        **{name: by_task(name, *STAGES[:2]) for name in ("selection", "maze-repair")},
        **{name: by_arm(name) for name in ("ingredients", "candidates", "ties", "horizon")},
        "paper": errors("paper"),
        "variants": listing({"variants": "{arm}"}, "seeds", *STAGES, "l1", "hardware"),
        "person-tasks": listing(
            dict.fromkeys(("person-tasks", "person-hard-tasks"), "{task}"), *TAUGHT, "80% by"
        ),
        "person-optimism": successes("person-optimism"),
        "person-optimism-overall": overall("person-optimism", "UBP²", "MBP", "no curiosity"),
        "optimism": successes("optimism"),
        "person-untuned": listing({"person-untuned": "{task}"}, *TAUGHT),
        "person-gymnasium": by_task("person-gymnasium", "steps"),
        "rewards": rewards(),
        "human-rewards": tabulate_human_rewards(),
        "human-policies": tabulate_human_policies(),
        "ten-tasks": ten_tasks(),
        "longer": listing(longer, "labels", "seeds", "steps", *SUCCESS, "hardware"),
        "ubp2-ablations": listing({"ubp2-ablations": "{task}: {arm}"}, *SUCCESS),
        "ubp2-ablations-overall": overall("ubp2-ablations"),
        "baselines": listing({"baselines": "{arm}"}, "labels", *SUCCESS),
        "paper-methods": listing({"paper-methods": "{arm}"}, "labels", "steps", *SUCCESS),
        "endings": by_arm("endings"),
        **{path.stem: race(path.stem) for path in SPEED.glob("*.jsonl")},
        **{
            path.stem: timings(json.loads(path.read_bytes())["rows"])
            for path in SPEED.glob("*.json")
        },
    }


def rewritten(text):
    """``text`` with each named table as the result files give it."""
    made = {k: x if isinstance(x, str) else format_table(x) for k, x in tables().items()}
    return NAMED_TABLE.sub(lambda match: f"{match[1]}{made[match[2]]}\n", text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(rewritten(page.read_text("utf-8")), encoding="utf-8")
