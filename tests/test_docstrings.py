import doctest
import importlib
import pkgutil

import pytest

PACKAGES = "collectors data envs evaluation modules objectives planners teachers trainers"


@pytest.mark.parametrize("name", PACKAGES.split())
def test_examples_in_docstrings_run(name):
    package = importlib.import_module(f"prefworld.{name}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        assert doctest.testmod(importlib.import_module(module.name)).failed == 0, module.name
