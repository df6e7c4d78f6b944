"""Settings as plain values, and as YAML that every reader takes for the same values."""

import math
import re
from collections.abc import Mapping
from datetime import timedelta
from decimal import Decimal
from typing import Any

import yaml
from pydantic_core import to_jsonable_python

from firetower.contract.settings.options import Options

_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def represent_positional(self, number: float) -> yaml.Node:
        """Options are read without exponents, as `1e3` may be a class."""
        if not math.isfinite(number):
            return self.represent_text(str(number))
        digits = format(Decimal(repr(number)), "f")
        return self.represent_scalar("tag:yaml.org,2002:float", digits + ".0" * ("." not in digits))

    def represent_block(self, mapping: dict[Any, Any]) -> yaml.Node:
        """A line for each key keeps the differences in git small."""
        flow = bool(self.default_flow_style)
        return self.represent_mapping("tag:yaml.org,2002:map", mapping.items(), flow_style=flow)

    def represent_text(self, text: str) -> yaml.Node:
        """Outside double quotes, PyYAML writes some line breaks as it would not read them."""
        style = None if text.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(float, _Dumper.represent_positional)
_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(dict, _Dumper.represent_block)
# So that text is quoted which only YAML 1.2, and so an editor, would take for a number.
_Dumper.add_implicit_resolver(
    "number", re.compile(r"(?:[-+]?\.?\d[\d.]*(?:[eE][-+]?\d+)?|0o\d+)$"), None
)


def yaml_text(document: Mapping[str, Any]) -> str:
    """
    >>> print(yaml_text({"muted": ["no", "1e3"], "threshold": 1e-7}), end="")
    muted: ['no', '1e3']
    threshold: 0.0000001
    """
    return yaml.dump(
        dict(document), Dumper=_Dumper, default_flow_style=None, allow_unicode=True, width=100
    )


def one_line(document: Mapping[str, Any]) -> str:
    """For settings that come from no file, whose errors must name no line."""
    return yaml.dump(plain(document), Dumper=_Dumper, default_flow_style=True, width=math.inf)


def plain_options(options: Options) -> dict[str, Any]:
    """Those that are not at their defaults. Equal options give equal values, however spelt."""
    return dict(plain(options.model_dump(exclude_defaults=True)))


def plain(value: Any) -> Any:
    """As JSON holds it, with durations as people write them.

    >>> plain({1: [timedelta(days=90), timedelta(minutes=90)]})
    {'1': ['90d', '90m']}
    """
    if isinstance(value, Mapping):
        return to_jsonable_python({key: plain(own) for key, own in value.items()})
    if isinstance(value, list | tuple):
        return [plain(own) for own in value]
    if isinstance(value, timedelta):
        for unit, seconds in _UNITS.items():
            count, rest = divmod(value, timedelta(seconds=seconds))
            if not rest and count < 10**9:
                return f"{count}{unit}"
    return to_jsonable_python(value, fallback=_python_value)


def _python_value(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)  # as NumPy has
