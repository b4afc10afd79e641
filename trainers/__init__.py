"""The training loops, with their recipes, runs and commands."""

import lazy_loader

# The names in __init__.pyi load on first use, so that a command can print help without torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
