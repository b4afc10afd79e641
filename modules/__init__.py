"""Ensembles of dynamics, reward and value models, policies, and uncertainty estimators."""

import lazy_loader

# The names in __init__.pyi load lazily, so that a command can start without importing torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
