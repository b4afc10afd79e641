"""Typed groups of settings, with overrides by dotted name."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from omegaconf import DictConfig, OmegaConf

from prefworld.modules.extras import import_object

TYPE_DESCRIPTIONS = {
    int: "an integer",
    float: "a number",
    bool: "true or false",
    list[int]: "a list",
}


@dataclass
class Options(Mapping[str, Any]):
    """One component's keyword arguments. Unpacking with ``**`` instantiates each ``_target_``."""

    def __iter__(self) -> Iterator[str]:
        return (name for name in vars(self) if not name.startswith("_"))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> Any:
        value = vars(self)[name]
        if isinstance(value, DictConfig) and "_target_" in value:
            return instantiate_target(value)
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            self.require_setting(name)
        super().__setattr__(name, value)

    def require_setting(self, name: str) -> None:
        """Raise unless ``name`` is a field, or a setting that :meth:`update` has added."""
        if name not in (names := self.__dataclass_fields__.keys() | vars(self).keys()):
            raise ValueError(describe_unknown_setting(type(self).__name__, name, names))

    def update(self, **settings: Any) -> None:
        """Set each of ``settings``, whose names may be dotted or nested."""
        for key, value in flatten_settings(settings):
            group, path = self, key.split(".")
            while path and isinstance(subgroup := vars(group).get(path[0]), Options):
                group, path = subgroup, path[1:]
            if not path:
                raise ValueError(f"{key} is a group of settings: name one of {list(group)}")
            name, *nested_path = path
            if nested_path:  # an argument of a target, or a member of a user-defined group
                config = vars(group).get(name)
                if not isinstance(config, DictConfig):
                    config = OmegaConf.create()
                OmegaConf.update(config, ".".join(nested_path), value)
                value = config
            field_type = getattr(group.__dataclass_fields__.get(name), "type", Any)
            vars(group)[name] = _validate_value(key, value, field_type)


def describe_unknown_setting(owner: str, name: str, valid_names: Iterable[str]) -> str:
    """Return the error message for an unknown setting.

    Args:
        owner: the name of the class that lacks the setting.
        name: the unknown name.
        valid_names: the existing names, of which the closest matches are suggested.
    """
    message = f"{owner} has no setting {name}"
    if nearest := get_close_matches(name, sorted(valid_names)):
        message += f"; the nearest are {nearest}"
    return message


def _validate_value(key: str, value: Any, field_type: type) -> Any:
    """Check ``value`` against ``field_type``, and convert an integral float such as 1e3 to int."""
    if field_type is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    accepted = {int: int, float: int | float, bool: int, list[int]: list | tuple}.get(
        field_type, object
    )
    if field_type is int and isinstance(value, int) and value < 0:
        raise ValueError(f"{key} must be at least 0, got {value}")
    if not isinstance(value, accepted):  # type: ignore[arg-type]
        raise ValueError(f"{key} must be {TYPE_DESCRIPTIONS[field_type]}, got {value!r}")
    return value


def flatten_settings(node: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield ``(prefix + dotted name, value)`` for each leaf of the mapping or config ``node``."""
    node = OmegaConf.to_container(node) if isinstance(node, DictConfig) else node
    for name, value in (vars(node) if isinstance(node, Options) else node).items():
        if name == "_resolution":  # a recipe's record of how it was resolved
            continue
        if isinstance(value, Mapping):
            yield from flatten_settings(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def nest_settings(settings: Mapping[str, Any]) -> DictConfig:
    """Build a nested config from dotted ``settings``: the inverse of :func:`flatten_settings`."""
    tree = OmegaConf.create()
    for key, value in settings.items():
        OmegaConf.update(tree, key, value)
    return tree


def instantiate_target(target: Any, *args: Any, **kwargs: Any) -> Any:
    """Import and call ``target._target_``.

    Args:
        target: the import path under ``_target_``. Its other entries are keyword arguments.
        args: positional arguments of the call.
        kwargs: additional keyword arguments of the call.
    """
    options = Options()
    options.update(**dict(flatten_settings(target)))
    import_path = target._target_
    try:
        return import_object(import_path)(*args, **options, **kwargs)
    except TypeError as error:
        raise ValueError(f"cannot instantiate {import_path}: {error}") from error


def make_target(name: str) -> DictConfig:
    """Return the serialisable config that instantiates ``prefworld.modules.<name>``."""
    return OmegaConf.create({"_target_": f"prefworld.modules.{name}"})


def default_factory(factory: Callable[..., Any], *args: Any) -> Any:
    """Return a dataclass field whose default is ``factory(*args)``."""
    return field(default_factory=lambda: factory(*args))
