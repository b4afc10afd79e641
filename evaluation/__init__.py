"""Metrics, tables and figures."""

import lazy_loader

# The names in __init__.pyi are imported lazily, so that a run starts without importing scipy.stats.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
