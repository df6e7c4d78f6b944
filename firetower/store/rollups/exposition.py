"""Samples as lines of Prometheus's text format.

Workers write a version's lines when they publish, so that a scrape of a fleet only joins them.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache

import orjson
from prometheus_client.utils import floatToGoString

from firetower.tables.compression import pack, unpack

Lines = dict[str, str]
"""By the metric's name."""

_LONGEST_LABEL, _LONGEST_SUMMARY = 256, 1_024
_number: Callable[[float], str] = floatToGoString
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\""})


def lines_of(
    samples: Iterable[tuple[str, Mapping[str, str], float]], model: str, version: str
) -> Lines:
    identity = {"model": model, "version": version}
    found: dict[str, dict[str, float]] = defaultdict(dict)
    for name, labels, value in samples:
        # One repeated series would make Prometheus drop samples.
        found[name].setdefault(_labels_text(tuple({**labels, **identity}.items())), value)
    return {
        name: "".join(f"{name}{{{own}}} {_number(value)}\n" for own, value in series.items())
        for name, series in found.items()
    }


def encode_lines(lines: Lines) -> bytes:
    return pack(orjson.dumps(lines))


def decode_lines(data: bytes | None) -> Lines:
    lines: Lines = orjson.loads(unpack(data)) if data else {}
    return lines


@lru_cache(16_384)
def _labels_text(labels: tuple[tuple[str, str], ...]) -> str:
    """To Prometheus an empty label is an absent one."""
    values = ((label, label_value(label, text)) for label, text in sorted(labels) if text)
    return ",".join(f'{label}="{text.translate(_ESCAPES)}"' for label, text in values)


def label_value(label: str, text: str) -> str:
    """Long or unprintable text is cut and mended, with a hash that keeps its series apart."""
    longest = _LONGEST_SUMMARY if label == "summary" else _LONGEST_LABEL
    if len(text) <= longest and text.isprintable():
        return text
    shown = "".join(c if c.isprintable() else " " for c in text[: longest - 10])
    return f"{shown} #{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:8]}"
