"""Turns a function into a Hydra command with its own run directory and one-line errors."""

import argparse
import os
import sys
from collections.abc import Callable
from contextlib import chdir, nullcontext
from functools import wraps
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from prefworld.trainers.commands.errors import USER_ERRORS, format_error
from prefworld.trainers.commands.overrides import (
    build_recipe,
    expand_env_override,
    register_configs,
    validate_config,
)
from prefworld.trainers.commands.quoting import quote_override
from prefworld.trainers.options import nest_settings
from prefworld.trainers.runs.scripts import hash_script

if TYPE_CHECKING:
    from prefworld.trainers.runs.run import Run

HELP = """
  --cfg job       lists every setting, with your overrides applied
  -m, --multirun  runs a sweep, such as seed=0,1,2
  --hydra-help    lists Hydra's other flags"""
type Main = Callable[[Any, Run], None]


def command(configs: str, *overrides: str) -> Callable[[Main], Callable[[], None]]:
    """Return a decorator that turns ``main(recipe, run)`` into a command-line entry point.

    Set ``HYDRA_FULL_ERROR=1`` to get full tracebacks instead of one-line errors.

    Args:
        configs: selects the recipe: ``"renew"``, ``"reward"`` or ``"ubp2"``.
        overrides: ``name=value`` strings, applied before those of the command line.
    """

    # argparse validates each flag's help text, and one of Hydra 1.3's is not a string.
    @patch.object(argparse._ActionsContainer, "_check_help", lambda *_: None)
    def run_command(function: Main) -> None:
        program, *arguments = sys.argv
        # Hydra requires all overrides to be contiguous.
        first_override = next((i for i, argument in enumerate(arguments) if "=" in argument), 0)
        arguments[first_override:first_override] = overrides
        if configs == "renew":
            arguments = list(chain.from_iterable(map(expand_env_override, arguments)))
        script_hash = hash_script(function.__globals__, function.__code__.co_filename)
        flags = get_args_parser().parse_args(arguments)
        if flags.help:  # Hydra's help takes a second to list its config groups
            return print(f"usage: {Path(program).name} [name=value ...]\n{HELP}")
        multirun = flags.multirun or "hydra.mode=MULTIRUN" in flags.overrides
        quoted = {
            argument: quote_override(argument, multirun=multirun) for argument in flags.overrides
        }
        if flags.cfg == "job":
            arguments = flags.overrides
        sys.argv = [program, *(quoted.get(argument, argument) for argument in arguments)]

        @hydra.main(None, configs, version_base="1.3")
        @wraps(function)  # Hydra names the job after its file
        def run_job(config: DictConfig) -> None:
            validate_config(configs, config)
            if flags.cfg == "job":
                recipe, _ = build_recipe(configs, config)
                settings = OmegaConf.select(nest_settings(recipe.settings), flags.package or "")
                print(OmegaConf.to_yaml(settings), end="")
                return
            from prefworld.trainers.commands.job import execute_job  # deferred: imports torch

            # Relative paths refer to the launch directory, even if the launcher changes it.
            launch_directory = Path(HydraConfig.get().runtime.cwd)
            with chdir(launch_directory) if launch_directory.is_dir() else nullcontext():
                execute_job(function, configs, config, script_hash)

        register_configs(configs)
        return run_job()

    def decorate(function: Main) -> Callable[[], None]:
        def main() -> None:
            if os.environ.get("HYDRA_FULL_ERROR") == "1":
                return run_command(function)
            os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra re-raise instead of printing
            try:
                return run_command(function)
            except USER_ERRORS as error:
                raise SystemExit(f"error: {format_error(error)}") from None
            except KeyboardInterrupt:
                raise SystemExit(
                    "Stopped; the same command resumes from the last checkpoint."
                ) from None
            finally:
                del os.environ["HYDRA_FULL_ERROR"]

        return main

    return decorate
