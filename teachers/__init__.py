"""Teachers, which label queries: simulated labellers and the labelling page."""

import lazy_loader

# The names in __init__.pyi load lazily, so a command can validate a name without importing torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
