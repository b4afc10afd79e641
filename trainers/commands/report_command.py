"""``prefworld-report``: compare run directories and result files in tables and a figure."""

import argparse
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare runs in tables and a figure.")
    parser.add_argument("paths", nargs="+", help="run directories, their parents, or .jsonl files")
    parser.add_argument("--out", type=Path, default="runs/report", help="writes OUT.md, OUT.png")
    parser.add_argument("--reference", help="the arm that others are tested against")
    parser.add_argument("--keep", type=Path, help="a .jsonl file to add these runs' records to")
    parser.add_argument(
        "--by-return", action="store_true", help="compare returns, not success rates"
    )
    arguments = parser.parse_args()
    # Deferred, so that --help does not import torch.
    from prefworld.evaluation.comparison import Comparison, use_return_metric
    from prefworld.trainers.runs.records import append_records, load_records

    try:
        records = load_records(arguments.paths)
        default_reference = "ubp2" if any(run["arm"] == "ubp2" for run in records) else None
        compared = list(map(use_return_metric, records)) if arguments.by_return else records
        comparison = Comparison(compared, arguments.reference or default_reference)
        comparison.save(arguments.out)
        if arguments.keep:
            append_records(arguments.keep, records)
    except (OSError, ValueError) as error:
        raise SystemExit(f"error: {error}") from None
    print(f"{comparison.tables()}\n\nSaved {arguments.out}.md and {arguments.out}.png")
    if all(run.get("mean_success") == run["final"].get("success") == 0 for run in compared):
        print("No run ever succeeded: --by-return compares their returns.")
