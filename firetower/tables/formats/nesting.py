"""A column for each field of a nested object: `{"inputs": {"age": 41}}` has `inputs.age`."""

import ast
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.options import Options
from firetower.tables.limits import MAX_NESTING, MAX_TEXT_LENGTH, check_count
from firetower.tables.problems import quoted
from firetower_client.name_normalisation import folded

_JOINT = re.compile(r"[\s_.\-]")


@dataclass(frozen=True)
class Wanted:
    """The columns that the reader's caller looks for."""

    names: tuple[str, ...] = ()
    only: bool = False
    """Whether it will use no others, as once a version is registered."""
    _whole: frozenset[str] = frozenset()
    _parents: frozenset[str] = frozenset()
    decoded: bool = True
    """See `Schema.decodes_extensions`."""
    verbatim: Callable[[str], bool] = lambda _: False
    """Whether the cells of this column of a CSV keep the spaces around them."""
    _vectors: frozenset[str] = frozenset()
    options: Options | None = None
    """Of a reference, whose values may come without names."""

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        whole: Iterable[str],
        *,
        only: bool,
        decoded: bool = True,
        vectors: Iterable[str] = (),
    ) -> Self:
        """An object in a column that is among `whole` stays one value, as JSON text."""
        kept = frozenset(map(folded, whole))
        parents = {
            parent
            for name in names
            for joint in _JOINT.finditer(name)
            if (parent := folded(name[: joint.start()])) not in kept or joint[0] == "."
        }
        lists = frozenset(map(folded, vectors))
        return cls(tuple(names), only, kept, frozenset(parents), decoded, _vectors=lists)

    def is_vector(self, name: str) -> bool:
        return bool(self._vectors) and folded(name) in self._vectors

    def splits(self, name: str) -> bool:
        """Whether an object in this column becomes a column for each field."""
        if self.only and not self._parents:
            return False
        key = folded(name)
        return key in self._parents or not (self.only or key in self._whole)

    def asks_for(self, name: str) -> bool:
        """Whether this column, or a field within it, is among the names."""
        return folded(name) in self._parents or folded(name) in map(folded, self.names)


ANY = Wanted()


def check_depth(levels: int) -> None:
    check_count(levels, MAX_NESTING, "levels of nesting in a value", "Flatten it.")


def object_in(text: str) -> Any:
    """The object that a cell spells, in JSON or as pandas writes a dict to CSV; else the text."""
    if not (text.startswith("{") and text.endswith("}")) or len(text) > MAX_TEXT_LENGTH:
        return text
    try:
        if not text.startswith("{'"):
            return json.loads(text)
        found = ast.literal_eval(_PYTHON_TOKEN.sub(_as_literal, text))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return text
    return found if isinstance(found, dict) else text


# Strings come first, so that nothing within one is taken for the others.
_PYTHON_TOKEN = re.compile(
    r"""'(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?|\bnp\.\w+\b(?=\()|\bnp\.(True|False)_|\b(nan|inf)\b"""
)


def _as_literal(token: re.Match[str]) -> str:
    """Python spells `nan` and `np.float64(0.5)` in a way that it cannot read back."""
    if token[0][0] in "'\"":
        return token[0]
    return token[1] or {"nan": "None", "inf": "1e999"}.get(token[2], "")


def flattened(
    records: Sequence[Mapping[Any, Any]], keys: Iterable[Any], wanted: Wanted, *, text: bool = False
) -> Sequence[Mapping[Any, Any]]:
    """The same sequence if none of `keys` holds an object to split.

    With `text`, or where its fields are asked for by name, an object may also be spelt as text.

    >>> flattened([{"id": 7, "home": {"city": "Oslo", "at": {"x": 1}}}], ["home"], ANY)
    [{'id': 7, 'home.city': 'Oslo', 'home.at.x': 1}]
    """
    text = text or wanted.only
    parents = (key for key in keys if wanted.splits(str(key)))
    nested = {key for key in parents if holds_objects([row.get(key) for row in records], text)}
    if not nested:
        return records
    splits: dict[str, bool] = {}

    def add(row: dict[Any, Any], name: Any, value: Any, depth: int) -> None:
        if not isinstance(value, Mapping):
            if (other := row.get(name)) is None:
                row[name] = value
            elif value is not None and other != value:
                raise InvalidInputError(
                    f"{quoted(name)} is both a column and a field of an object. Rename one."
                )
            return
        check_depth(depth)
        for key, inner in value.items():
            path = f"{name}.{key}"
            if path not in splits:
                splits[path] = wanted.splits(path)
            if splits[path] or not isinstance(inner, Mapping):
                add(row, path, inner, depth + 1)
            else:
                row[path] = inner

    rows: list[Mapping[Any, Any]] = []
    for record in records:
        row: dict[Any, Any] = {}
        for key, value in record.items():
            if key in nested:
                value = object_in(value) if text and type(value) is str else value
                if value is not None and not (isinstance(value, float) and value != value):
                    add(row, key, value, 1)
            elif key in row:
                add(row, key, value, 1)
            else:
                row[key] = value
        rows.append(row)
    return rows


def holds_objects(values: Sequence[Any], text: bool) -> bool:
    kinds = set(map(type, values))
    return any(issubclass(kind, Mapping) for kind in kinds) or (
        text and str in kinds and any(type(v) is str and v.startswith("{") for v in values)
    )
