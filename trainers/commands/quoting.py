"""Quotes override values that Hydra's grammar would reject or misread."""

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

TEXT_SETTINGS = {  # paths and prose, in which brackets and commas have no meaning
    "data",
    "env.levels",
    "human.description",
    "model",
    "name",
    "output_dir",
    "pretrain.data",
    "root",
    "stored_labels",
    "world",
}


def quote_override(override: str, *, multirun: bool) -> str:
    """Return ``override``, with its value quoted if Hydra would not parse it as it was typed.

    Args:
        override: a ``name=value`` argument.
        multirun: whether commas separate the values of a sweep.

    >>> print(quote_override("data=été (2).npz", multirun=False))
    data='été (2).npz'
    >>> print(quote_override("env.action_names=[arrière,avant]", multirun=False))
    env.action_names=['arrière','avant']
    """
    key, _, value = override.partition("=")
    is_text = key.lstrip("+") in TEXT_SETTINGS
    if _is_parsed_as_typed(override, is_text, multirun):
        return override
    if not is_text and value.startswith("[") and value.endswith("]"):
        quoted = (
            f"{key}=[{','.join(_quote_value(item.strip()) for item in value[1:-1].split(','))}]"
        )
    else:
        items = value.split(",") if multirun and key != "human.description" else [value]
        quoted = f"{key}={','.join(map(_quote_value, items))}"
    is_mapping = not is_text and value.startswith("{")
    if not value or is_mapping or not _is_parsed_as_typed(quoted):
        raise ValueError(f"cannot parse the override {override!r}: write it as name=value")
    return quoted


def _quote_value(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _is_parsed_as_typed(override: str, is_text: bool = False, multirun: bool = True) -> bool:
    try:
        parsed = OverridesParser.create().parse_override(override)
    except HydraException:
        return False
    if not is_text:
        return True
    return multirun if parsed.is_sweep_override() else not isinstance(parsed.value(), list | dict)
