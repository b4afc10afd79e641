"""Games, control tasks and their true dynamics, as TorchRL envs."""

import lazy_loader

# The names in __init__.pyi load on first use, so that a command can start without torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
