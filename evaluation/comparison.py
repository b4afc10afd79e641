"""Tables and a figure that compare runs.

A record is a run's ``metrics.json``, with its ``"task"``, ``"seed"`` and ``"arm"``: the name of
the configuration under comparison.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from prefworld.evaluation.figures import plot_arms
from prefworld.evaluation.statistics import (
    compute_average_ranks,
    compute_iqm,
    compute_iqm_interval,
    compute_wilcoxon_p_value,
    format_interval,
)
from prefworld.evaluation.tables import format_table

Record = dict[str, Any]
METRIC_FORMATS = {
    "exact_match": ".1%",
    "possible": ".1%",
    "wrong_clips": ".1%",
    "wrong_short_clips": ".1%",
    "success": ".0%",
    "success_at_end": ".0%",
    "l1": ".2g",
    "return": ".4g",
}
MAIN_METRICS = ("success", "exact_match", "wrong_clips", "mse", "return")  # in order of priority
SOLVED_SUCCESS_RATE = 0.8


def get_main_metric(run: Record) -> str:
    """Return the first of ``MAIN_METRICS`` among the final metrics of ``run``."""
    return next(name for name in MAIN_METRICS if name in run["final"])


def get_score(run: Record) -> float:
    """Return the success rate of ``run`` averaged over training, or else its final main metric."""
    metric = get_main_metric(run)
    return run["mean_success"] if metric == "success" else run["final"][metric]


def use_return_metric(run: Record) -> Record:
    """Return a copy of ``run`` whose main metric is the final return instead of success."""
    if "return" not in run["final"]:
        raise ValueError(f"the run on task {run['task']} has no final return")
    final_return = run["final"]["return"]
    curve = run.get("return_curve", [(run["steps"], final_return)])
    return run | {"final": {"return": final_return}, "curve": curve}


def _join_distinct(values: Iterable[object]) -> str:
    return ", ".join(map(str, dict.fromkeys(values)))


def _format_solved_step(run: Record) -> str:
    """Format the first step at which success, and its mean with the next evaluation, reach 80%."""
    # The final evaluation replaces a periodic one at the same step, whose episodes it includes.
    points = [point for point in run["curve"] if point[0] < run["steps"]]
    points.append((run["steps"], run["final"]["success"]))
    next_points = [*points[1:], points[-1]]
    for (step, success), (_, next_success) in zip(points, next_points, strict=True):
        if min(success, (success + next_success) / 2) >= SOLVED_SUCCESS_RATE:
            return f"{step / 1000:.0f}k"
    return "never"


def _fill_zero_success(run: Record) -> Record:
    """Return a copy of a run that never reported success, with a success rate of 0 throughout."""
    return run | {
        "mean_success": 0,
        "curve": [(step, 0) for step, _ in run["curve"]],
        "final": run["final"] | {"success": 0},
    }


class Comparison:
    """Runs grouped by task and arm, both in order of first appearance.

    Args:
        records: one record per run. Duplicates count once.
        reference: the arm that the others are tested against; by default the first.
    """

    def __init__(self, records: Sequence[Record], reference: str | None = None) -> None:
        if not records:
            raise ValueError("there is no finished run to compare")
        self.tasks: dict[str, dict[str, dict[int, Record]]] = defaultdict(dict)
        tasks_with_success = {run["task"] for run in records if "success" in run["final"]}
        for run in records:
            if run["task"] in tasks_with_success and "success" not in run["final"]:
                run = _fill_zero_success(run)
            runs_by_seed = self.tasks[run["task"]].setdefault(run["arm"], {})
            first_run = runs_by_seed.setdefault(run["seed"], run)
            if get_score(first_run) != get_score(run):
                raise ValueError(
                    f"conflicting records for task {run['task']}, arm {run['arm']}, "
                    f"seed {run['seed']}"
                )
        self.arms = list(dict.fromkeys(run["arm"] for run in records))
        self.reference = reference or self.arms[0]
        if self.reference not in self.arms:
            raise ValueError(f"reference must be one of {self.arms}, got {reference!r}")

    def runs(self, task: str, arm: str) -> list[Record]:
        """Return the records of ``arm`` on ``task``, sorted by seed."""
        return [run for _, run in sorted(self.tasks[task].get(arm, {}).items())]

    def get_metric(self, task: str) -> str:
        """Return the name of the main metric of ``task``."""
        first_arm = next(iter(self.tasks[task]))
        return get_main_metric(self.runs(task, first_arm)[0])

    def summary(self, runs: list[Record]) -> dict[str, str]:
        """Return a table row of means and 95% intervals for the ``runs`` of one task and arm."""

        def format_metric(stage: str, metric: str) -> str:
            values = [run[stage][metric] for run in runs]
            return format_interval(values, METRIC_FORMATS.get(metric, ".3g"))

        metric = get_main_metric(runs[0])
        row = {"labels": _join_distinct(run["labels"] for run in runs), "seeds": str(len(runs))}
        if "steps" in runs[0]:
            row["steps"] = _join_distinct(run["steps"] for run in runs)
            row[f"final {metric}"] = format_metric("final", metric)
        if metric == "success":
            if all("success_at_end" in run["final"] for run in runs):
                row["at the end"] = format_metric("final", "success_at_end")
            row["over training"] = format_interval([get_score(run) for run in runs], ".0%")
            row["80% by"] = ", ".join(map(_format_solved_step, runs))
        elif metric != "return":
            for stage in ("copy_baseline", "pretrained", "final"):
                row[stage] = format_metric(stage, metric)
            for name in runs[0]["final"]:
                if name != metric:
                    row[name] = format_metric("final", name)
        return row | {"hardware": _join_distinct(run.get("hardware", "unknown") for run in runs)}

    def format_task_table(self) -> str:
        """Format a table with the :meth:`summary` of each task and arm."""
        rows = {}
        for task, arms in self.tasks.items():
            for arm in arms:
                row_name = task if len(self.arms) == 1 else f"{task}: {arm}"
                rows[row_name] = self.summary(self.runs(task, arm))
        return format_table(rows)

    def overall(self, tasks: list[str]) -> str:
        """Format a table of each arm's IQM, mean, average rank and Wilcoxon p-value.

        Args:
            tasks: the tasks to aggregate over, which must share their main metric.
        """
        metric = self.get_metric(tasks[0])
        format_spec = ".4g" if metric in ("mse", "return") else ".1%"
        sign = -1 if metric in ("mse", "wrong_clips") else 1  # lower errors rank first
        scores = {
            arm: [[get_score(run) for run in self.runs(task, arm)] for task in tasks]
            for arm in self.arms
        }
        task_iqms = [[sign * compute_iqm(seeds) for seeds in scores[arm]] for arm in self.arms]
        ranks = compute_average_ranks(np.transpose(task_iqms))
        rows = {}
        for arm, rank in zip(self.arms, ranks, strict=True):
            interval = ""
            if min(map(len, scores[arm])) > 1:  # the bootstrap needs several seeds per task
                low, high = compute_iqm_interval(scores[arm])
                interval = f"{low:{format_spec}} to {high:{format_spec}}"
            rows[arm] = {
                "IQM": f"{compute_iqm(np.hstack(scores[arm])):{format_spec}}",
                "95% interval": interval,
                "mean": f"{np.mean([np.mean(seeds) for seeds in scores[arm]]):{format_spec}}",
                "rank": f"{rank:.2f}",
                f"p against {self.reference}": self._format_p_value(tasks, arm),
            }
        name = "success over training" if metric == "success" else metric.replace("_", " ")
        noun = "tasks" if len(tasks) > 1 else "task"
        return format_table(rows, f"{name}, {len(tasks)} {noun}")

    def _format_p_value(self, tasks: list[str], arm: str) -> str:
        """Format the Wilcoxon p-value over the seeds that ``arm`` shares with the reference."""
        pairs = [
            (get_score(run), get_score(self.tasks[task][self.reference][seed]))
            for task in tasks
            for seed, run in self.tasks[task][arm].items()
            if seed in self.tasks[task][self.reference]
        ]
        if arm == self.reference or not pairs:
            return ""
        scores, reference_scores = zip(*pairs, strict=True)
        return f"{compute_wilcoxon_p_value(scores, reference_scores):.2g} (n = {len(pairs)})"

    def tables(self) -> str:
        """Format the per-task table, then :meth:`overall` for the tasks that every arm ran."""
        shared_tasks_by_metric = defaultdict(list)
        for task, arms in self.tasks.items():
            if len(self.arms) > 1 and len(arms) == len(self.arms):
                shared_tasks_by_metric[self.get_metric(task)].append(task)
        overall_tables = [self.overall(tasks) for tasks in shared_tasks_by_metric.values()]
        return "\n\n".join([self.format_task_table(), *overall_tables])

    def save(self, stem: Path) -> None:
        """Write the tables to ``<stem>.md``, and the learning curves to ``<stem>.png``."""
        stem.parent.mkdir(parents=True, exist_ok=True)
        Path(f"{stem}.md").write_text(self.tables() + "\n", encoding="utf-8")
        curves = {
            task: {arm: [run["curve"] for run in self.runs(task, arm)] for arm in arms}
            for task, arms in self.tasks.items()
        }
        plot_arms(Path(f"{stem}.png"), curves, {task: self.get_metric(task) for task in self.tasks})
