"""The text and numbers that a fitted step holds. Its categories and limits are among them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd

from firetower.trees.preprocessing.inputs import is_number, plain

_DEEPEST = 8
_LISTS = (list, tuple, set, frozenset, pd.Index, pd.Categorical)


def fitted_values(step: Any, labels: Collection[Any]) -> dict[Any, dict[Any, None]]:
    """By the column under whose label it keeps them, or by None, in the order found."""
    found: dict[Any, dict[Any, None]] = defaultdict(dict)
    # A user's own class may have its table of categories in its code.
    own = [value for name, value in vars(type(step)).items() if not name.startswith("__")]
    for owner, value in _held([step, own], None, set(labels), _DEEPEST, {}):
        found[owner][value] = None
    return found


def _held(
    value: Any, owner: Any, labels: set[Any], depth: int, seen: dict[int, Any]
) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, str) or is_number(value):
        if isinstance(value, str) or np.isfinite(float(value)):
            yield owner, plain(value)
    elif depth and id(value) not in seen:
        seen[id(value)] = value
        for part_owner, part in _parts(value, owner, labels):
            yield from _held(part, part_owner, labels, depth - 1, seen)


def _parts(value: Any, owner: Any, labels: set[Any]) -> list[tuple[Any, Any]]:
    if isinstance(value, pd.Series):
        return [(owner, value.index), (owner, value.to_numpy())]
    if isinstance(value, Mapping):
        if owner is not None:
            return [(owner, part) for pair in value.items() for part in pair]
        # Either {"age": ...}, or {"column": "age", "mapping": ...}.
        named = [v for v in value.values() if isinstance(v, str | int) and v in labels]
        owner = named[0] if len(named) == 1 else None
        by_key = [(key if key in labels else owner, part) for key, part in value.items()]
        return [(owner, list(value)), *by_key]
    if isinstance(value, np.ndarray):
        # A matrix of numbers holds weights or training rows, and no categories.
        parts = [] if value.ndim > 1 and value.dtype.kind == "f" else value.ravel().tolist()
    elif isinstance(value, pd.DataFrame):
        parts = [value.index]
    elif isinstance(value, _LISTS):
        parts = list(value)
    elif isinstance(value, FunctionType):
        used = (value.__globals__.get(name) for name in value.__code__.co_names)
        parts = [value.__code__, *(own for own in used if not callable(own))]
    elif isinstance(value, CodeType):
        parts = list(value.co_consts)
    elif isinstance(value, type | ModuleType):
        parts = []
    else:
        parts = list(getattr(value, "__dict__", {}).values())
    return [(owner, part) for part in parts]
