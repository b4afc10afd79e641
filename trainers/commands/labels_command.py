"""``prefworld-labels``: export a run's labels."""

import argparse
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(
        description="Export a run's labels as a table, with a file of their segments."
    )
    parser.add_argument("run", type=Path, help="the run directory")
    parser.add_argument("table", type=Path, help="the .csv or .jsonl file to write")
    arguments = parser.parse_args()
    from prefworld.trainers.runs.labels import export_run  # deferred: imports torch

    try:
        count = export_run(arguments.run, arguments.table)
        print(f"Exported {count} comparisons to {arguments.table}")
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None
