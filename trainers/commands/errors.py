"""The errors that a command reports in one line."""

from hydra.errors import HydraException, InstantiationException, MissingConfigException
from omegaconf.errors import OmegaConfBaseException

USER_ERRORS = (
    FloatingPointError,
    HydraException,
    ImportError,
    OmegaConfBaseException,
    OSError,
    ValueError,
)


def format_error(error: BaseException) -> str:
    """Return the first line of the message of ``error``, with the valid choices if it has any."""
    cause = error.__cause__ if isinstance(error, InstantiationException) else None
    line = next(iter(str(cause or error).strip().splitlines()), repr(error))
    if isinstance(error, MissingConfigException) and error.options:
        return f"{line}; choose from {', '.join(error.options)}"
    return line
