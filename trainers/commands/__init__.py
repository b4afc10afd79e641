"""The Hydra integration, and one module for each command."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__, ["renew_command", "reward_command", "ubp2_command"]
)
