"""The model file: class names, constructor arguments and weights, and never code."""

import inspect
from annotationlib import Format
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import asdict
from inspect import Parameter
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from omegaconf import ListConfig
from torch import nn

from prefworld import modules
from prefworld.modules.code_table import CodeTable
from prefworld.modules.files import load_versioned, save_tensors
from prefworld.modules.keys import Keyed
from prefworld.modules.modes import preserve_rng_state

FORMAT_VERSION = 2
MODEL_FILE, POLICY_FILE, REWARD_FILE = "world_model.pt", "policy.pt", "reward_model.pt"
RENAMED_ARGUMENTS = {"glances": "num_heads", "rounding": "abs_smoothing"}  # in older files
PLAIN_TYPES = (bool, int, float, complex, str, bytes, type(None), torch.dtype, torch.device)


class Saveable(nn.Module):
    """A module that records its constructor's arguments, so that a file can rebuild it.

    The file holds numbers, strings, arrays, other ``Saveable`` modules, and containers of those.
    Of any other argument, such as a plain ``nn.Module``, it holds only the weights, and the caller
    passes an instance when loading. A subclass loads once the program has imported it.

    Attributes:
        code_table: the values behind its tile codes, where those depend on a survey or a data set.
    """

    user_classes: ClassVar[dict[tuple[str, str], type[Saveable]]] = {}  # by module and name
    arguments: dict[str, Any]
    code_table: CodeTable | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if not _is_builtin(cls):
            Saveable.user_classes[cls.__module__, cls.__name__] = cls

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        signature = _get_signature(cls)
        bound = signature.bind_partial(self, *args, **kwargs)
        bound.apply_defaults()  # so that a changed default does not affect a saved model
        arguments = dict(list(bound.arguments.items())[1:])
        for name, parameter in signature.parameters.items():
            if parameter.kind == parameter.VAR_KEYWORD:
                arguments |= arguments.pop(name)
        self.__dict__["arguments"] = arguments
        return self

    def save(self, path: str | Path) -> None:
        """Write the module atomically to the file ``path``."""
        weights = {name: value.cpu() for name, value in self.state_dict().items()}
        content = {"version": FORMAT_VERSION, "model": _describe_module(self), "weights": weights}
        table = self.code_table.to_json() if self.code_table else ""
        save_tensors(content | {"code_table": table}, path)


def _is_builtin(cls: type) -> bool:
    return cls.__module__.startswith("prefworld.")


def _get_signature(cls: type) -> inspect.Signature:
    return inspect.signature(cls.__init__, annotation_format=Format.FORWARDREF)  # type: ignore[misc]


def _describe_module(model: Saveable) -> dict[str, Any]:
    """The class, arguments and keys of ``model``. A default that is code is left out."""
    parameters, arguments = _get_signature(type(model)).parameters, {}
    for name, value in model.arguments.items():
        try:
            arguments[name] = _describe_value(value)
        except TypeError:
            if name not in parameters or value is not parameters[name].default:
                arguments[name] = {"external": type(value).__name__}
                if parameters.get(name) and parameters[name].kind == Parameter.VAR_POSITIONAL:
                    arguments[name] = {"external": type(value[0]).__name__, "count": len(value)}
    return {
        "class": type(model).__name__,
        "module": "" if _is_builtin(type(model)) else type(model).__module__,
        "arguments": arguments,
        "keys": asdict(model.tensor_keys) if isinstance(model, Keyed) else {},
    }


def _describe_value(value: Any) -> Any:
    """``value`` in types that ``weights_only`` loads. Raises a ``TypeError`` if it needs code."""
    if isinstance(value, Saveable):
        return _describe_module(value)
    if isinstance(value, np.generic):
        return _describe_value(value.item())
    if isinstance(value, np.ndarray):
        return {"array": torch.from_numpy(value.copy())}
    if isinstance(value, Mapping):
        return {"items": _describe_value(list(value.items()))}
    if isinstance(value, list | tuple | ListConfig):
        items = map(_describe_value, value)
        return tuple(items) if isinstance(value, tuple) else list(items)
    if isinstance(value, torch.Tensor) or type(value) in PLAIN_TYPES:
        return value
    raise TypeError(type(value).__name__)


def _find_class(name: str, module: str | None, prefer_user_class: bool) -> type[Saveable]:
    """The imported class ``name``. ``module`` is empty if built in, and None in version 1."""
    builtin_classes = []
    if not module and name in modules.__all__:
        exported = getattr(modules, name)
        if isinstance(exported, type) and issubclass(exported, Saveable):
            builtin_classes.append(exported)
    user_classes = [cls for cls in reversed(Saveable.user_classes.values()) if cls.__name__ == name]
    # Another module is a fallback: a class saved from __main__ may be loaded through an import.
    user_classes.sort(key=lambda cls: cls.__module__ != module)
    if prefer_user_class:
        candidates = user_classes + builtin_classes
    else:
        candidates = builtin_classes + user_classes
    if not candidates:
        raise ValueError(f"the file holds a {name}: import that class before loading it")
    return candidates[0]


def _build_value(description: Any, instances: Mapping[str, Any], prefer_user_class: bool) -> Any:
    """The inverse of :func:`_describe_value`, with ``instances`` for external arguments."""

    def build_nested(value: Any) -> Any:
        return _build_value(value, instances, prefer_user_class)

    if type(description) in (list, tuple):
        return type(description)(map(build_nested, description))
    if not isinstance(description, dict):
        return description
    if "array" in description:
        return description["array"].numpy()
    if "items" in description:
        return dict(build_nested(description["items"]))
    cls = _find_class(description["class"], description.get("module"), prefer_user_class)
    arguments, parameters = {}, _get_signature(cls).parameters
    for name, value in description["arguments"].items():
        if name not in parameters:
            name = RENAMED_ARGUMENTS.get(name, name)
        external_type = isinstance(value, dict) and value.get("external")
        if external_type:
            arguments[name] = _get_instance(cls, name, value, instances)
        else:
            arguments[name] = build_nested(value)
    model = _construct_module(cls, arguments)
    return model.set_keys(**description["keys"]) if isinstance(model, Keyed) else model


def _get_instance(
    cls: type, name: str, description: dict[str, Any], instances: Mapping[str, Any]
) -> Any:
    """The caller's value for an external argument. One ``network`` stands for all ``*networks``."""
    count = description.get("count")
    keyword = name.removesuffix("s") if count and name not in instances else name
    if keyword not in instances:
        raise ValueError(
            f"a file holds no code, so {cls.__name__}'s argument {name}, a "
            f"{description['external']}, must be supplied: load it with {keyword}=<an instance>, "
            "which gets the saved weights"
        )
    instance = instances[keyword]
    if count and not isinstance(instance, list | tuple):
        return [deepcopy(instance) for _ in range(count)]
    return instance


def _construct_module(cls: type[Saveable], arguments: dict[str, Any]) -> Saveable:
    """``cls(**arguments)``, also where the constructor takes ``*args``."""
    parameters = list(_get_signature(cls).parameters.values())[1:]
    for index, parameter in enumerate(parameters):
        if parameter.kind == parameter.VAR_POSITIONAL:
            leading = [arguments.pop(earlier.name) for earlier in parameters[:index]]
            return cls(*leading, *arguments.pop(parameter.name), **arguments)
    return cls(**arguments)


def load_module(
    path: str | Path, default_name: str, device: torch.device | str, instances: Mapping[str, Any]
) -> Any:
    """Rebuild the module in the file ``path``, or in that directory's file ``default_name``."""
    path = Path(path, default_name) if Path(path).is_dir() else Path(path)
    saved = load_versioned(path, "model", FORMAT_VERSION, "model")
    # Version 1 does not record whether a class with a built-in name was the user's, so try both.
    attempts = (False, True) if saved["version"] == 1 else (False,)
    for prefer_user_class in attempts:
        try:
            with preserve_rng_state():
                model = _build_value(saved["model"], deepcopy(instances), prefer_user_class)
            model.load_state_dict(saved["weights"])
        except (KeyError, RuntimeError, TypeError) as error:
            cause = error
        else:
            model.code_table = CodeTable.from_json(saved.get("code_table"))
            return model.to(device)
    raise ValueError(f"{path} does not fit the definitions of its classes: {cause}") from cause


def load_world_model(
    run_dir: str | Path, device: torch.device | str = "cpu", **instances: Any
) -> Any:
    """Load the world model that a run trained, or the one in a file written by ``model.save``.

    Args:
        run_dir: a run directory, or a model file.
        device: the device to move the model to.
        instances: the constructor arguments that are code, such as a plain ``nn.Module``, by
            name: ``network=`` for a :class:`NetworkDynamics`. The model holds copies of them,
            with the saved weights.
    """
    return load_module(run_dir, MODEL_FILE, device, instances)


def load_policy(run_dir: str | Path, device: torch.device | str = "cpu", **instances: Any) -> Any:
    """Load the policy that a run trained: it reads ``"observation"`` and writes ``"action"``.

    Args:
        run_dir, device, instances: see :func:`load_world_model`.
    """
    return load_module(run_dir, POLICY_FILE, device, instances)


def load_reward_model(
    run_dir: str | Path, device: torch.device | str = "cpu", **instances: Any
) -> Any:
    """Load the reward ensemble that a run trained.

    Args:
        run_dir, device, instances: see :func:`load_world_model`.
    """
    return load_module(run_dir, REWARD_FILE, device, instances)
