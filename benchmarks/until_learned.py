"""The CPU time until a task is learned, from process start, for prefworld and a peer in turn.

    python benchmarks/until_learned.py easy-tasks --peer <version 0.1.0's prefworld-ubp2>
    python benchmarks/until_learned.py pendulum --peer <a Python that has imitation 1.0.1>

Each run has one thread and a noise-free teacher, and ends at the first evaluation at the threshold.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).parent
UBP2_COMMAND = [
    sys.executable,
    "-c",
    "from prefworld.trainers import ubp2_command; ubp2_command.main()",
]
EASY_TASKS = ("door-close", "window-close", "handle-press", "coffee-button", "faucet-open")
BENCHMARKS = {  # the tasks, their overrides, and the metric with its threshold
    "easy-tasks": (EASY_TASKS, "steps=48000 evaluations=8", ("success", 0.9)),
    "pendulum": (["Pendulum-v1"], "steps=10000 labels=125", ("return", -200)),
}


def find_threshold_step(curve_path, threshold):
    """The first step in the CSV file ``curve_path`` whose value reaches ``threshold``, or None."""
    if curve_path.exists():
        for step, value in csv.reader(curve_path.read_text().splitlines()):
            if float(value) >= threshold:
                return int(step)
    return None


def time_until_threshold(command, metric, threshold):
    """The CPU seconds of ``command``, and the step at which ``metric`` reached ``threshold``."""
    with tempfile.TemporaryDirectory() as output_directory:
        curve_path = Path(output_directory, "curves", "scalars", f"{metric}.csv")
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        start = os.times()
        with subprocess.Popen([*command, f"output_dir={output_directory}"], **streams) as process:
            while process.poll() is None and find_threshold_step(curve_path, threshold) is None:
                time.sleep(0.1)
            if process.returncode:
                raise SystemExit(f"error: {command} exited with status {process.returncode}")
            process.kill()
        end = os.times()
        seconds = (
            end.children_user + end.children_system - start.children_user - start.children_system
        )
        return {"seconds": round(seconds, 1), "steps": find_threshold_step(curve_path, threshold)}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("benchmark", choices=BENCHMARKS)
    parser.add_argument("overrides", nargs="*", help="for prefworld's runs")
    parser.add_argument("--peer")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--results", type=Path, default=BENCHMARK_DIRECTORY / "results" / "speed")
    options = parser.parse_intermixed_args()
    tasks, overrides, (metric, threshold) = BENCHMARKS[options.benchmark]
    for seed, task in product(options.seeds, tasks):
        arguments = f"task={task} seed={seed} threads=1 device=cpu video=false {overrides}".split()
        commands = {"ours": [*UBP2_COMMAND, *arguments, *options.overrides]}
        if options.peer:
            script = (
                [BENCHMARK_DIRECTORY / "imitation_peer.py"]
                if options.benchmark == "pendulum"
                else []
            )
            commands["peer"] = [options.peer, *script, *arguments]
        record = {"task": task, "seed": seed}
        for name, command in commands.items():
            record[name] = time_until_threshold(command, metric, threshold)
        with (options.results / f"{options.benchmark}.jsonl").open("a") as file:
            print(json.dumps(record), file=file)
        print(record, flush=True)


if __name__ == "__main__":
    main()
