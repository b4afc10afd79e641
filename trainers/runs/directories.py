"""Selects a run's directory, and checks whether its contents can be resumed."""

import json
import re
import sys
from pathlib import Path

from prefworld.modules.saving import MODEL_FILE, POLICY_FILE, REWARD_FILE
from prefworld.teachers.web.label_database import DATABASE_FILE
from prefworld.trainers.runs.fingerprint import RunFingerprint, hash_settings
from prefworld.trainers.runs.labels import CONFIG_FILE, LABELS_FILE

METRICS_FILE, CHECKPOINT_DIRECTORY = "metrics.json", "checkpoints"
RESULT_FILES = (LABELS_FILE, MODEL_FILE, POLICY_FILE, REWARD_FILE, METRICS_FILE)


def find_run_directory(root: Path, fingerprint: RunFingerprint) -> Path:
    """Return the directory of an earlier run with the same settings and inputs, or a new path.

    Args:
        root: the parent of all run directories.
        fingerprint: that of the current command.

    Raises:
        ValueError: if an input has changed since a run with human labels, which a new run
            would request again.
    """
    settings, outdated = fingerprint.settings, {}
    stem = _sanitize_name(f"{Path(str(settings['name'])).name}-seed{settings['seed']}")
    for directory in sorted(config.parent for config in root.glob(f"*/{CONFIG_FILE}")):
        if _sanitize_name(directory.name).rpartition("-")[0] != stem:
            continue
        saved = RunFingerprint.read(directory)
        if not saved.find_conflict(fingerprint, allow_larger_budget=False):
            if not (changed_input := saved.find_changed_input(fingerprint)):
                return directory
            outdated[directory] = changed_input
    for directory, changed_input in outdated.items():
        if (directory / DATABASE_FILE).exists():
            raise _make_changed_input_error(directory, changed_input)
        print(f"Starting a new run: {changed_input} has changed since {directory}", file=sys.stderr)
    return root / f"{stem}-{hash_settings({'settings': settings, 'inputs': fingerprint.inputs})}"


def load_resumable_run(directory: Path, fingerprint: RunFingerprint) -> RunFingerprint | None:
    """Return the stored fingerprint of the run in ``directory``, or None if it has no state.

    Raises:
        ValueError: if the command with ``fingerprint`` cannot resume that run.
    """
    has_checkpoint = any(directory.glob(f"{CHECKPOINT_DIRECTORY}/checkpoint-*"))
    if not has_checkpoint and any((directory / name).exists() for name in RESULT_FILES):
        raise ValueError(f"{directory} holds results but no checkpoint: give another output_dir")
    has_state = has_checkpoint or (directory / DATABASE_FILE).exists()
    if not (has_state and (directory / CONFIG_FILE).exists()):
        return None
    saved = RunFingerprint.read(directory)
    if conflict := saved.find_conflict(fingerprint, allow_larger_budget=True):
        raise ValueError(
            f"{directory} holds a run with {conflict}: "
            "keep that setting to resume it, or give another output_dir"
        )
    if changed_input := saved.find_changed_input(fingerprint):
        raise _make_changed_input_error(directory, changed_input)
    return saved


def is_finished(directory: Path, saved: RunFingerprint) -> bool:
    """Return whether ``directory`` has metrics for ``saved``, and not for a smaller budget."""
    if not (directory / METRICS_FILE).exists():
        return False
    metrics, settings = json.loads((directory / METRICS_FILE).read_bytes()), saved.settings
    is_budget_spent = all(
        metrics.get(key, 0) >= settings.get(key, 0) for key in ("labels", "steps")
    )
    return is_budget_spent or metrics.get("settings") == saved.digest


def _sanitize_name(name: str) -> str:
    """Replace the characters that Windows forbids in a file name."""
    return re.sub(r'[<>:"/\\|?*]', "_", name)


def _make_changed_input_error(directory: Path, name: str) -> ValueError:
    return ValueError(
        f"{name} has changed since the run in {directory}: change it back to resume, or give "
        f"another output_dir, where stored_labels={directory} starts from that run's labels"
    )
