"""A run directory: its config, curves, checkpoints and results."""

import gc
import json
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from filelock import FileLock, Timeout
from omegaconf import OmegaConf
from torchrl.checkpoint import GlobalRNGState
from tqdm import tqdm

from prefworld.data import PreferenceStore
from prefworld.modules.files import atomic_write
from prefworld.trainers.acceleration import reduced_matmul_precision
from prefworld.trainers.hardware import describe_hardware, select_device
from prefworld.trainers.options import nest_settings
from prefworld.trainers.recipe import Recipe
from prefworld.trainers.runs.checkpoints import Checkpoints
from prefworld.trainers.runs.curves import Curves, open_logger
from prefworld.trainers.runs.directories import (
    CHECKPOINT_DIRECTORY,
    METRICS_FILE,
    find_run_directory,
    is_finished,
    load_resumable_run,
)
from prefworld.trainers.runs.fingerprint import (
    ORIGIN_FILE,
    RunFingerprint,
    hash_settings,
    select_result_settings,
)
from prefworld.trainers.runs.labels import CONFIG_FILE, HELD_OUT_FILE, LABELS_FILE, load_labels
from prefworld.trainers.runs.numbering import matches_recorded_data, translate_labels
from prefworld.trainers.runs.scripts import hash_script
from prefworld.trainers.runs.signals import DeferredSignals
from prefworld.trainers.speeds import SPEEDS
from prefworld.trainers.trainer import Trainer

FORMAT_VERSION = 1


class Run(ExitStack):
    """A context manager that locks the run directory of ``recipe`` and seeds torch.

    Build the components inside it: on resuming, ``recipe`` takes the stored run's settings.

    Args:
        recipe: the settings of the run.
        env: the env of a repair. Stored labels are translated to its tile codes.
        script: a hash of the user's code. Defaults to that of the calling script.

    Attributes:
        folder: the run directory.
        curves: the logged ``(progress, value)`` points, by metric name.
        seconds: the training time, summed over resumptions.
    """

    def __init__(self, recipe: Recipe, env: Any = None, script: str | None = None) -> None:
        super().__init__()
        self.recipe, self.env, self.device = recipe, env, select_device(recipe.device)
        if script is None:
            caller = sys._getframe(1)
            script = hash_script(caller.f_globals, caller.f_code.co_filename)
        self.fingerprint = RunFingerprint.from_recipe(recipe, script)
        if recipe.output_dir:
            self.folder = Path(str(recipe.output_dir)).expanduser()
        else:
            self.folder = find_run_directory(Path(str(recipe.root)).expanduser(), self.fingerprint)
        self.checkpoints = Checkpoints(self.folder / CHECKPOINT_DIRECTORY)
        self.curves: Curves = {}
        self.seconds = 0.0
        self.feedback: Any = None  # the trainer's, set by train()

    @cached_property
    def stored_labels(self) -> PreferenceStore:
        """The labels of ``recipe.stored_labels``, or an empty store."""
        source, world = self.recipe.stored_labels, self.recipe.world
        if source:
            store = load_labels(str(source), self.device)
        else:
            store = PreferenceStore(device=self.device)
        if store.world and store.world != world and not matches_recorded_data(store, self.env):
            raise ValueError(
                f"the labels in {source} are about {store.world}, not {world}: "
                f"if they apply to both, add world={store.world}"
            )
        store.world = world
        if source and self.env is not None:
            translate_labels(store, Path(str(source)).expanduser(), self.env)
        return store

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(self.folder / ".lock", timeout=0))
            except Timeout:
                raise ValueError(f"another run is using {self.folder}") from None
            if saved := load_resumable_run(self.folder, self.fingerprint):
                self.recipe.resolve(self.recipe.given, saved.get_resumed_settings(self.fingerprint))
            if self.env is not None:
                _ = self.stored_labels  # loading may add tiles, so it precedes building a model
            stack.enter_context(reduced_matmul_precision(self.recipe.speed))
            if SPEEDS[self.recipe.speed].compile:  # a sweep reuses earlier runs' compiled graphs
                stack.enter_context(torch._dynamo.config.patch(recompile_limit=256))
            if self.recipe.threads:
                stack.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(self.recipe.threads)
            self.push(stack.pop_all())
        gc.collect()  # freeing an earlier run's CUDA graphs would break a capture in progress
        torch.manual_seed(self.recipe.seed)
        return self

    def is_finished(self) -> bool:
        """Return whether the directory holds final metrics for the same settings and inputs."""
        if not (self.folder / CONFIG_FILE).exists():
            return False
        saved = RunFingerprint.read(self.folder)
        if saved.find_conflict(self.fingerprint, allow_larger_budget=False):
            return False
        return not saved.find_changed_input(self.fingerprint) and is_finished(self.folder, saved)

    def write(self, name: str, text: str) -> None:
        """Write ``text`` atomically to the file ``name`` in the run directory."""
        with atomic_write(self.folder / name) as file:
            file.write_text(text, encoding="utf-8")

    def train(self, trainer: Trainer, evaluate: Callable[[], dict[str, float]]) -> None:
        """Resume ``trainer`` and run it to its end, evaluating it ``recipe.evaluations`` times.

        Ctrl-C or SIGTERM completes the round, saves a checkpoint and exits. If the program has
        installed a handler for the signal, that handler runs after the checkpoint instead.

        Args:
            trainer: the training loop. It is restored from the latest checkpoint, if any.
            evaluate: returns the metrics to log, by name.
        """
        components = {"run": self, "trainer": trainer, "rng": GlobalRNGState()}
        if path := self.checkpoints.restore(components):
            print(f"Resumed from {trainer.progress} {trainer.unit} ({path})", file=sys.stderr)
        if self.recipe.presets:
            print(f"Presets: {', '.join(self.recipe.presets)}", file=sys.stderr)
        self.write(ORIGIN_FILE, self.fingerprint.to_json())
        self.write(CONFIG_FILE, OmegaConf.to_yaml(nest_settings(self.recipe.settings)))
        self.logger = open_logger(self.recipe.logger, self.folder, self.curves)
        self.callback(self.logger.close)
        self.feedback = trainer.feedback
        self.feedback.store.world = self.feedback.held_out.world = self.recipe.world
        for store in (self.feedback.store, self.feedback.held_out):
            store.code_table = store.code_table or getattr(self.env, "code_table", None)
        evaluation_interval = max(trainer.total / max(self.recipe.evaluations, 1), 1)
        scores: dict[str, float] = {}
        last_save_time = last_round_time = time.monotonic()
        previous_progress = trainer.progress
        progress_bar = tqdm(total=trainer.total, initial=trainer.progress, unit=f" {trainer.unit}")

        def save_and_deliver(signals: DeferredSignals) -> None:
            self._save_state(components)
            signals.deliver(
                f"Stopped at {trainer.progress} {trainer.unit}; the same command resumes."
            )

        with progress_bar, DeferredSignals() as signals:
            for metrics in trainer:
                if (
                    trainer.progress // evaluation_interval
                    > previous_progress // evaluation_interval
                ):
                    scores = evaluate()
                    self.log(trainer.progress, metrics | scores)
                progress_bar.set_postfix(scores, refresh=False)
                progress_bar.update(trainer.progress - previous_progress)
                previous_progress = trainer.progress
                now = time.monotonic()
                self.seconds += now - last_round_time
                last_round_time = now
                if signals.pending or now - last_save_time >= self.recipe.checkpoint_seconds:
                    save_and_deliver(signals)
                    last_save_time = time.monotonic()
            save_and_deliver(signals)
            progress_bar.update(trainer.total - previous_progress)

    def log(self, progress: int, values: dict[str, float]) -> None:
        """Add the metrics ``values`` to the curves and the logger, at step ``progress``."""
        for name, value in values.items():
            self.curves.setdefault(name, []).append((progress, value))
            self.logger.log_scalar(name, value, step=progress)

    def finish(self, metrics: dict[str, Any], table: str) -> None:
        """Write ``metrics`` and the run's metadata to ``metrics.json``, and print ``table``."""
        metadata = {
            "version": FORMAT_VERSION,
            "seconds": self.seconds,
            "hardware": describe_hardware(self.device),
            "settings": hash_settings(select_result_settings(self.recipe.settings)),
        }
        if self.feedback and self.feedback.budget:
            metadata["decided_labels"] = self.feedback.store.decided
            if not self.feedback.store.decided:
                table += "\nNo label preferred one side, so nothing was learned from preferences."
        self.write(METRICS_FILE, json.dumps(metrics | metadata, indent=2) + "\n")
        print(f"\n{table}\n\nSaved in {self.folder}")

    def _save_state(self, components: dict[str, Any]) -> None:
        feedback = self.feedback
        try:
            self.checkpoints.save(components)
            feedback.store.save(self.folder / LABELS_FILE)
            if feedback.held_out.asked:
                feedback.held_out.save(self.folder / HELD_OUT_FILE)
        except (OSError, RuntimeError) as error:  # torch.save raises RuntimeError on a full disk
            raise OSError(f"cannot save in {self.folder}; is the disk full? {error}") from error

    def state_dict(self) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, "curves": self.curves, "seconds": self.seconds}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["version"] > FORMAT_VERSION:
            raise ValueError(f"{self.folder} has format {state['version']}: upgrade prefworld")
        self.curves, self.seconds = state["curves"], state["seconds"]
