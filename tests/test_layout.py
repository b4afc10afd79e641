"""Imports run downward and never in a cycle, type-only and deferred imports included."""

import ast
from graphlib import CycleError, TopologicalSorter

import pytest
from toys import ROOT

LAYERS = {"modules": 0, "data": 1, "envs": 1, "objectives": 2, "planners": 2, "teachers": 2}
LAYERS |= {"collectors": 3, "evaluation": 3, "trainers": 4}
TRAINER_LAYERS = {"runs": 1, "repair": 2, "rewards": 2, "tasks": 2, "commands": 3}  # the rest is 0


def get_module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(["prefworld", *parts]).removesuffix(".__init__")


SOURCES = {get_module_name(x): x for name in LAYERS for x in (ROOT / name).rglob("*.py")}
STUBS = {get_module_name(x): x for name in LAYERS for x in (ROOT / name).glob("*.pyi")}


def parse(path):
    return list(ast.walk(ast.parse(path.read_text("utf-8"))))


def find_definition(package, name):
    """The module that ``package`` takes ``name`` from, or else ``package`` itself."""
    if f"{package}.{name}" in SOURCES:
        return f"{package}.{name}"
    path = STUBS.get(package) or SOURCES.get(package)
    for node in parse(path) if path and path.stem == "__init__" else ():
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return f"{package}.{node.module}" if node.level else node.module
    return package


def find_imports(path):
    """The modules that ``path`` imports, or reaches as attributes of a lazily loaded package."""
    for node in parse(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (find_definition(node.module, alias.name) for alias in node.names)
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "trainers":
            yield find_definition("prefworld.trainers", node.attr)


@pytest.fixture(scope="module")
def imports():
    return {name: set(find_imports(path)) for name, path in SOURCES.items()}


def get_layer(module):
    _, package, subpackage, *_ = [*module.split("."), ""]
    return LAYERS[package], TRAINER_LAYERS.get(subpackage, 0) if package == "trainers" else 0


def get_unit(module):
    """The package, or the subpackage of ``trainers``, within which imports are unrestricted."""
    return module.split(".")[: 3 if get_layer(module)[1] else 2]


def test_imports_run_downward(imports):
    for module, imported in imports.items():
        for other in imported & SOURCES.keys():
            is_allowed = get_unit(other) == get_unit(module) or get_layer(other) < get_layer(module)
            assert is_allowed, f"{module} imports {other}"


def test_imports_have_no_cycle(imports):
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail(f"import cycle: {error.args[1]}")


def test_only_commands_import_hydra(imports):
    for module, imported in imports.items():
        assert ".commands" in module or not any(x.startswith("hydra") for x in imported), module


def test_examples_fit_on_two_screens():
    for path in (ROOT / "examples").glob("*.py"):
        assert len(path.read_text().splitlines()) <= 100, path
