"""Hashes of the files and the user code that a run's settings refer to."""

import hashlib
import inspect
import os
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from prefworld.data.exchange import SEGMENTS_FILE, find_held_out_table
from prefworld.data.lerobot_logs import INFO_FILE
from prefworld.modules.extras import import_extra, import_object
from prefworld.teachers.web.label_database import DATABASE_FILE
from prefworld.trainers.runs.labels import HELD_OUT_FILE, LABELS_FILE
from prefworld.trainers.runs.scripts import hash_module

TASK_SETTINGS = ("task", "env.task")


def find_input_files(settings: Mapping[str, Any]) -> dict[str, list[Path]]:
    """Return the existing files that each of the dotted ``settings`` refers to, if any."""
    input_files = {}
    for key, value in settings.items():
        if not isinstance(value, str) or key == "name":
            continue
        path = Path(value).expanduser()
        files = [path]
        if key.endswith("data") and value.startswith("minari:"):
            dataset_root = import_extra("minari.storage", "minari").get_dataset_path()
            files = sorted((dataset_root / value.removeprefix("minari:")).rglob("*"))
        elif key.endswith("data") and (path / INFO_FILE).is_file():
            files = sorted(file for name in ("data", "meta") for file in (path / name).rglob("*"))
        elif key == "env.levels" and path.is_dir():
            files = sorted(path.iterdir())
        elif key == "stored_labels":
            files += [path / LABELS_FILE, path / HELD_OUT_FILE, path / DATABASE_FILE]
            if path.suffix != ".pt" and path.is_file():
                files += filter(None, [path.with_name(SEGMENTS_FILE), find_held_out_table(path)])
        if files := [file for file in files if os.path.isfile(file)]:  # noqa: PTH113
            input_files[key] = files
    return input_files


def hash_inputs(settings: Mapping[str, Any]) -> dict[str, str]:
    """Return a content hash for each of the dotted ``settings`` that names files or user code."""
    hashes = {}
    for key, files in find_input_files(settings).items():
        combined_hash = hashlib.sha256()
        for file in files:
            with file.open("rb") as stream:
                combined_hash.update(hashlib.file_digest(stream, "sha256").digest())
        hashes[key] = combined_hash.hexdigest()[:16]
    for key, name in settings.items():
        if key.endswith("_target_") or (
            key in (*TASK_SETTINGS, "model") and str(name).startswith("call:")
        ):
            hashes[key] = hash_module(inspect.getmodule(import_object(name.removeprefix("call:"))))
        elif key in TASK_SETTINGS and ":" in str(name):
            hashes[key] = hash_module(import_module(name.partition(":")[0]))
    return {key: value for key, value in hashes.items() if value}
