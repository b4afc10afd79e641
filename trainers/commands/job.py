"""Executes one Hydra job inside its :class:`Run`."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from prefworld.trainers.commands.errors import USER_ERRORS, format_error
from prefworld.trainers.commands.overrides import build_recipe
from prefworld.trainers.runs.run import Run


def execute_job(
    function: Callable[[Any, Run], None], pipeline: str, config: DictConfig, script_hash: str
) -> None:
    """Call ``function(recipe, run)``. A sweep skips finished runs and reports each failed one.

    Args:
        function: the command's main function.
        pipeline: selects the recipe: ``"renew"``, ``"reward"`` or ``"ubp2"``.
        config: the job's Hydra config.
        script_hash: the hash of the user's script, from :func:`hash_script`.
    """
    for library in ("tensordict", "torchrl"):
        logging.getLogger(library).setLevel(logging.WARNING)
    is_sweep = HydraConfig.get().mode == RunMode.MULTIRUN
    if is_sweep:
        if not OmegaConf.is_interpolation(config, "output_dir") and config.output_dir:
            raise ValueError("a sweep's runs cannot share an output_dir: give root=<directory>")
        config.root = str(HydraConfig.get().runtime.cwd / Path(config.root).expanduser())
    run = Run(*build_recipe(pipeline, config), script_hash)
    if is_sweep and run.is_finished():
        print(f"Skipped {run.folder}, which has finished")
        return
    try:
        with run:
            function(run.recipe, run)
    except USER_ERRORS as error:
        if is_sweep:
            print(f"Failed {run.folder}: {format_error(error)}", file=sys.stderr)
        raise
