"""Run an experiment's missing runs, then write its tables and figure.

    python benchmarks/experiment.py fewer-labels [--jobs 2] [--only sliding] [override ...]

Each run adds a line to benchmarks/results/<experiment>.jsonl, so seeds can be added later. With
--seeds 0 nothing runs. Overrides go to every run, and such runs get a table of their own.
"""

import argparse
import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from itertools import product
from pathlib import Path

import offline_data
from designs import DESIGNS

from prefworld.evaluation import Comparison
from prefworld.trainers import renew_command, ubp2_command
from prefworld.trainers.runs.records import append_records, read_metrics, read_records

COMMANDS = {"renew": renew_command, "ubp2": ubp2_command}
RESULTS = Path(__file__).parent / "results"
sys.path.append(str(Path(__file__).parents[1] / "examples"))  # for the envs that they define


def run_command(command, overrides):
    """Run a command in this process, and return its output directory."""
    sys.argv = [command, *overrides]
    with redirect_stdout(StringIO()) as stdout, redirect_stderr(StringIO()):
        COMMANDS[command].main()
    return Path(stdout.getvalue().rpartition("Saved in ")[2].strip())


def get_run_key(record):
    return record["task"], record["arm"], record["seed"]


def run_missing(design, options, path):
    """Run the runs of ``design`` that ``path`` lacks, and append their records to it."""
    finished = set(map(get_run_key, read_records(path))) if path.exists() else set()
    seed_count = design.seeds if options.seeds is None else options.seeds
    seeds = range(design.first_seed, design.first_seed + seed_count)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        jobs = {}
        for seed, task, arm in product(seeds, design.tasks, design.arms):
            if (task, arm, seed) in finished or not re.search(options.only, f"{task}: {arm}"):
                continue
            overrides = f"{design.tasks[task]} {design.arms[arm]} seed={seed} threads=1".split()
            overrides += [f"device={options.device}", f"speed={options.speed}", *options.overrides]
            offline_data.write_datasets(design.tasks[task], seed)
            job = pool.submit(run_command, design.command, overrides)
            jobs[job] = {"task": task, "arm": arm, "seed": seed}
        for job in as_completed(jobs):
            if job.exception():
                print(f"{jobs[job]} failed: {job.exception()!r}", file=sys.stderr)
                continue
            record = jobs[job] | read_metrics(job.result())
            append_records(path, [record])
            print(f"{jobs[job]}: {record['final']} in {job.result()}", flush=True)


def compare(design, path):
    """The records in ``path``, in the order of ``design``."""
    order = list(product(design.tasks, design.arms))
    records = sorted(read_records(path), key=lambda run: order.index((run["task"], run["arm"])))
    return Comparison(records)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("experiment", choices=DESIGNS)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--jobs", type=int, default=1, help="parallel runs, one thread each")
    parser.add_argument("--only", default="", help="a regular expression for 'task: arm'")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--speed", default="auto")
    parser.add_argument("--name", help="of the table, where overrides are given")
    parser.add_argument("--results", type=Path, default=RESULTS)
    options = parser.parse_intermixed_args()
    if options.overrides and not options.name:
        parser.error("runs with overrides need a --name for their table")

    design, name = DESIGNS[options.experiment], options.name or options.experiment
    path, stem = options.results / f"{name}.jsonl", Path("runs", name)
    run_missing(design, options, path)
    if not path.exists():
        raise SystemExit(f"error: {name} has no finished run")
    comparison = compare(design, path)
    comparison.save(stem)
    print(f"{comparison.tables()}\n\nSaved {stem}.md and {stem}.png")


if __name__ == "__main__":
    main()
