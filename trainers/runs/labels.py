"""Loads and exports the labels of a run directory."""

from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf

from prefworld.data import PreferenceStore, export_labels, import_labels
from prefworld.teachers.web.label_database import DATABASE_FILE, LabelDatabase

CONFIG_FILE, LABELS_FILE, HELD_OUT_FILE = "config.yaml", "labels.pt", "held_out_labels.pt"
Device = torch.device | str | None


def read_run_labels(
    directory: Path, device: Device = None
) -> tuple[list[PreferenceStore], dict[int, Any]]:
    """Load the labels of the run in ``directory`` onto ``device``.

    Returns:
        The training and held-out stores, and the provenance of the labels in ``answers.sqlite``.
    """
    stores, provenance = [], {}
    for file in (directory / LABELS_FILE, directory / HELD_OUT_FILE):
        stores.append(
            _load_store(file, device) if file.exists() else PreferenceStore(device=device)
        )
        stores[-1].world = stores[-1].world or _read_world(directory)
    stores[1].code_table = stores[1].code_table or stores[0].code_table
    if (directory / DATABASE_FILE).exists():  # it may hold labels newer than the last checkpoint
        with closing(LabelDatabase(directory / DATABASE_FILE, read_only=True)) as database:
            for label in map(database.answer, database.find_answered_ids()):
                stores[bool(label.get("held_out", False))].add(label.unsqueeze(0))
            provenance = database.get_provenance()
    if not any(store.asked for store in stores):
        raise ValueError(f"{directory} holds no labels")
    return stores, provenance


def _load_store(file: Path, device: Device) -> PreferenceStore:
    store = PreferenceStore.load(file, device=device)
    store.world = store.world or _read_world(file.parent)
    return store


def read_config(directory: Path) -> Any:
    """Read the config in ``directory`` without resolving interpolations; empty if there is none."""
    path = directory / CONFIG_FILE
    return OmegaConf.to_container(OmegaConf.load(path)) if path.exists() else {}


def _read_world(directory: Path) -> str:
    """Infer ``world`` from the config in ``directory``, for a store that does not record it."""
    config = read_config(directory)
    if "world" in config or "task" in config:
        return config.get("world") or str(config["task"]).rpartition(":")[2]
    return str((config.get("env") or {}).get("_target_", "")).rpartition(".")[2]


def load_labels(path: str | Path, device: Device = None) -> PreferenceStore:
    """Load stored labels.

    Args:
        path: a run directory, a ``.pt`` file, or an exported ``.csv`` or ``.jsonl`` table.
        device: the device of the returned store.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        (store, held_out), _ = read_run_labels(path, device)
        store.held_out = held_out
        return store
    return _load_store(path, device) if path.suffix == ".pt" else import_labels(path, device=device)


def export_run(directory: Path, table: Path) -> int:
    """Export a run's labels, and return their number.

    Args:
        directory: the run directory.
        table: the ``.csv`` or ``.jsonl`` file to write. Held-out labels go under ``held_out/``.
    """
    stores, provenance = read_run_labels(directory)
    stores[0].held_out = stores[1]
    provenance_by_row = [
        {row: provenance[query] for query, row in store.first_row.items() if query in provenance}
        for store in stores
    ]
    export_labels(stores[0], table, *provenance_by_row)
    return sum(store.asked for store in stores)
