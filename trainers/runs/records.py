"""The records of finished runs, in run directories and in result files."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from prefworld.evaluation.comparison import Record
from prefworld.trainers.runs.directories import METRICS_FILE, is_finished
from prefworld.trainers.runs.fingerprint import RunFingerprint
from prefworld.trainers.runs.labels import CONFIG_FILE

RECORD_KEYS = {"task", "arm", "seed", "final", "curve"}
ARM_NAME_KEYS = ("method", "preset", "teacher")  # always in an arm's name if they differ
IGNORED_ARM_KEYS = ("seed", "device", "name", "evaluations")


def read_records(path: Path) -> list[Record]:
    """Read the records of the ``.jsonl`` file ``path``, one per line."""
    records = []
    for line_number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except json.JSONDecodeError:
            record = None
        if not isinstance(record, dict) or not record.keys() >= RECORD_KEYS:
            raise ValueError(
                f"line {line_number} of {path} must be a JSON object "
                f"with the keys {sorted(RECORD_KEYS)}"
            )
        records.append(record)
    return records


def append_records(path: Path, records: Iterable[Record]) -> None:
    """Append to the ``.jsonl`` file ``path`` those ``records`` that it does not contain."""
    existing = read_records(path) if path.exists() else []
    existing_keys = set(map(_get_deduplication_key, existing))
    lines = [
        json.dumps(record, ensure_ascii=False) + "\n"
        for record in records
        if _get_deduplication_key(record) not in existing_keys
    ]
    if existing and not path.read_bytes().endswith(b"\n"):
        lines.insert(0, "\n")
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.write("".join(lines))


def read_metrics(directory: Path) -> Record:
    """Read the ``metrics.json`` in ``directory``, rounding floats to five significant digits."""
    text = (directory / METRICS_FILE).read_text(encoding="utf-8")
    return json.loads(text, parse_float=lambda number: float(f"{float(number):.5g}"))


def _get_deduplication_key(record: Record) -> str:
    """Return a key that is equal for two records of one run, even under different arm names."""
    values = [record.get(key) for key in ("task", "seed", "settings", "final", "curve")]
    if "settings" not in record:
        values.append(record["arm"])
    return json.dumps(values, sort_keys=True)


def _build_record(directory: Path, fingerprint: RunFingerprint) -> Record:
    input_hashes = {f"content of {key}": digest[:6] for key, digest in fingerprint.inputs.items()}
    config = fingerprint.settings | input_hashes
    if (task := config.get("task", config.get("name"))) is None:
        raise ValueError(f"{directory} is not a prefworld run")
    header = {"task": str(task), "arm": "", "seed": config["seed"]}
    return header | read_metrics(directory) | {"config": config | {"task": str(task)}}


def make_arm_names(runs: list[dict[str, Any]]) -> list[str]:
    """Name each of the configs ``runs`` by its method and the settings that distinguish it."""
    keys = [
        key for key in ARM_NAME_KEYS if len({run.get(key) for run in runs}) > 1 or key == "method"
    ]

    def count_groups(group_keys: list[str]) -> int:
        return len({(run["task"], *(str(run.get(key)) for key in group_keys)) for run in runs})

    for key in dict.fromkeys(key for run in runs for key in run):
        if key not in IGNORED_ARM_KEYS and count_groups([*keys, key]) > count_groups(keys):
            keys.append(key)
    return [" ".join([run["method"], *(f"{k}={run.get(k)}" for k in keys[1:])]) for run in runs]


def load_records(paths: Iterable[str | Path]) -> list[Record]:
    """Load one record for each finished run.

    Args:
        paths: run directories, directories that contain them, and ``.jsonl`` files.
    """
    records: list[Record] = []
    for path in (Path(path).expanduser() for path in paths):
        if not path.is_dir():
            records += read_records(path)
        for directory in sorted(config.parent for config in path.rglob(CONFIG_FILE)):
            fingerprint = None
            if (directory / METRICS_FILE).exists():
                fingerprint = RunFingerprint.read(directory)
            if fingerprint and "clip_length" in fingerprint.settings:
                print(f"Left out {directory}, which is a prefworld-reward run", file=sys.stderr)
            elif fingerprint and is_finished(directory, fingerprint):
                records.append(_build_record(directory, fingerprint))
            else:
                print(f"Left out {directory}, which has not finished", file=sys.stderr)
    runs: dict[str, Record] = {}
    for run in records:
        key = _get_deduplication_key(run)
        runs[key] = runs.get(key, {}) | run

    # Arm names depend on the set of runs. A record without a config keeps its stored name.
    with_config = [run for run in runs.values() if "config" in run]
    names = make_arm_names([run["config"] for run in with_config])
    fixed_names = {run["arm"] for run in runs.values() if "config" not in run}
    for run, name in zip(with_config, names, strict=True):
        run["arm"] = f"{name} (settings known)" if name in fixed_names else name
    return list(runs.values())
