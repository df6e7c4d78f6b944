"""What a step of any class does to each column, found by running it on trial values."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from firetower.trees.preprocessing.fitted_values import fitted_values
from firetower.trees.preprocessing.inputs import is_number

MAX_PROBED_COLUMNS = 500
MAX_PROBED_CELLS = 20_000_000

Cells = NDArray[Any]
Effect = Literal["kept", "discrete", "number"]

# None is whole, so none is the code of a category.
_POSITIVE = np.outer(10.0 ** np.arange(-4, 13), [1.0137, 3.1729]).ravel() + 1 / 1024
_UNSEEN = ["?never seen?", "~ nor this one ~", "zq0"]
_JOINT_ROWS = 256
_REFUSABLE: dict[str, tuple[list[float], Callable[[Any], Any]]] = {
    "missing": ([np.nan], pd.isna),
    "zero": ([0.0], lambda values: values == 0),
    "negative": (list(-_POSITIVE), lambda values: pd.to_numeric(values, errors="coerce") < 0),
}


class NotColumnwiseError(Exception):
    """Its message completes a sentence about the step."""


@dataclass
class ProbedInput:
    tried: list[Any] = field(default_factory=list)
    """Values that the step accepts."""
    categories: list[Any] = field(default_factory=list)
    """Those that it tells from a value that it never saw, if it is an encoder."""
    numbers: list[float] = field(default_factory=list)
    """Those that the step holds, where it may jump or turn."""
    refused: list[str] = field(default_factory=list)
    effects: dict[int, Effect] = field(default_factory=dict)
    """By the output that depends on it."""


def same(one: Cells, other: Cells) -> NDArray[np.bool_]:
    """Cell by cell, up to the rounding by which vectorised arithmetic depends on position."""
    one, other = np.broadcast_arrays(one, other)
    if one.dtype != object and other.dtype != object:
        return np.asarray(np.isclose(one, other, rtol=1e-12, atol=0, equal_nan=True))
    gaps, other_gaps = pd.isna(one), pd.isna(other)
    equal = np.asarray(np.where(gaps, 0, one) == np.where(other_gaps, 0, other)) & (
        gaps == other_gaps
    )
    for at in zip(*np.nonzero(~equal), strict=True):
        if isinstance(one[at], float) and isinstance(other[at], float):
            equal[at] = abs(one[at] - other[at]) <= 1e-12 * abs(one[at])
    return np.asarray(equal)


def mixed_outputs(run: Callable[[Cells], Cells], trial: Cells, sources: Cells) -> NDArray[np.bool_]:
    """The outputs that depend on more than their own input in their own row.

    `run` takes `trial`, which is (inputs, rows), to (rows, outputs).
    """
    whole, count = run(trial), len(trial)
    pairs = [(run(trial[:, :8]), whole[:8]), (run(trial[:, ::-1]), whole[::-1])]
    # Any two inputs differ in some bit of their index, so one round moves only one of them.
    for bit in range((count - 1).bit_length()):
        moved = (np.arange(count) >> bit & 1).astype(np.bool_)
        shuffled = np.where(moved[:, None], trial[:, ::-1], trial)
        pairs.append((run(shuffled), np.where(moved[sources], whole[::-1], whole)))
    return np.asarray(~np.all([_close(*pair).all(axis=0) for pair in pairs], axis=0))


def _close(found: Cells, expected: Cells) -> NDArray[np.bool_]:
    if object in (found.dtype, expected.dtype):
        return same(found, expected)
    return np.asarray(np.isclose(found, expected, rtol=1e-6, atol=0, equal_nan=True))


class Probe:
    """Raises `NotColumnwiseError` unless each output follows from one input in its own row."""

    def __init__(self, step: Any, labels: Sequence[str | None]) -> None:
        """`labels` are its inputs', as far as earlier steps show them."""
        if len(labels) > MAX_PROBED_COLUMNS:
            raise NotColumnwiseError(
                f"takes {len(labels):,} columns, and at most {MAX_PROBED_COLUMNS} are probed"
            )
        self._transform = step.transform
        stated = getattr(step, "feature_names_in_", None)
        labels = labels if stated is None else list(stated)
        keys = [index if label is None else label for index, label in enumerate(labels)]
        held = fitted_values(step, keys)
        self._held = [list(held[key] | held[None]) for key in keys]
        self._names: list[Any] | None = None
        self.labels: list[Any] | None = None
        """Of its outputs."""
        self._base = self._accepted_row(
            [keys] if stated is not None else [keys, None] if all(labels) else [None, keys],
            [next((v for v in held[k] if isinstance(v, str) and v != k), 1.0) for k in keys],
        )
        self._at_base = self._run(self._base[:, None])
        self.width: int = self._at_base.shape[1]
        if max(map(len, self._held)) * (len(keys) + self.width) > MAX_PROBED_CELLS:
            raise NotColumnwiseError("holds too many values to probe")
        repeated = np.repeat(self._base[:, None], 16, axis=1)
        if not same(self._run(repeated), self._at_base).all():
            raise NotColumnwiseError("is random, or depends on a row's place in the table")
        self.inputs = [self._input(index) for index in range(len(keys))]
        self.sources = self._sources()
        """For each output, its input. A constant has the first."""

    def _accepted_row(self, forms: list[list[Any] | None], with_text: list[Any]) -> Cells:
        failures = []
        for self._names in forms:
            for row in ([1.0] * len(with_text), with_text):
                try:
                    self._run(np.array(row, object)[:, None])
                    return np.array(row, object)
                except NotColumnwiseError as failure:
                    failures.append(failure)
        raise failures[0]

    def _run(self, trial: Cells) -> Cells:
        frame = pd.DataFrame({index: _typed(row) for index, row in enumerate(trial)})
        table = frame.to_numpy() if self._names is None else frame.set_axis(self._names, axis=1)
        try:
            made = self._transform(table.copy())
        except Exception as error:
            raise NotColumnwiseError(f"fails on trial values ({str(error)[:200]})") from error
        self.labels = list(made.columns) if hasattr(made, "columns") else None
        cells = made.toarray() if sparse.issparse(made) else np.asarray(made)
        width = getattr(self, "width", None)
        if cells.ndim != 2 or len(cells) != len(frame) or width not in (None, cells.shape[1]):
            raise NotColumnwiseError("makes a table whose shape depends on the values")
        return cells.astype(np.float64 if cells.dtype.kind in "biuf" else object)

    def _along(self, index: int, values: Sequence[Any]) -> Cells | None:
        """With one input at each of the values. None if it refuses them."""
        trial = np.repeat(self._base[:, None], len(values), axis=1)
        trial[index] = values
        with suppress(NotColumnwiseError):
            return self._run(trial) if len(values) else self._at_base[:0]
        return None

    def _input(self, index: int) -> ProbedInput:
        found = ProbedInput(numbers=[v for v in self._held[index] if is_number(v)])
        words = [value for value in self._held[index] if isinstance(value, str)]
        groups: dict[str, list[Any]] = {name: own for name, (own, _) in _REFUSABLE.items()}
        groups |= {"positive": list(_POSITIVE), "unseen": _UNSEEN, "words": words}
        made = {n: m for n, own in groups.items() if (m := self._along(index, own)) is not None}
        found.refused = [name for name in _REFUSABLE if name not in made]
        groups["held"] = [
            value
            for value in found.numbers
            if (value > 0 or ("zero" if value == 0 else "negative") in made)
        ]
        if (at_held := self._along(index, groups["held"])) is not None:
            made["held"] = at_held
        if "positive" not in made and "unseen" not in made:
            raise NotColumnwiseError("refuses values that it never saw")
        found.tried = [value for name in made for value in groups[name]]
        varied = ~same(np.concatenate(list(made.values())), self._at_base).all(axis=0)

        made.pop("missing", None)
        given = np.array([value for name in made for value in groups[name]], object)
        outputs = np.concatenate(list(made.values()))
        unknown = np.concatenate([made[n] for n in ("positive", "negative", "unseen") if n in made])
        kept = np.zeros(self.width, np.bool_)
        kept[varied] = same(outputs[:, varied], given[:, None]).all(axis=0)
        flat = np.asarray(same(unknown, unknown[:1]).all(axis=0))
        for output in np.flatnonzero(varied).tolist():
            found.effects[output] = (
                "kept" if kept[output] else "discrete" if flat[output] else "number"
            )
        if (unseen := made.get("unseen")) is not None:
            passed = same(unseen, np.array(_UNSEEN, object)[:, None])
            if not (same(unseen, unseen[:1]) | passed).all():
                raise NotColumnwiseError("computes with the text of categories that it never saw")
        coded = varied & ~kept & flat
        known = ~same(outputs[:, coded], unknown[:1, coded]).all(axis=1)
        found.categories = list(dict.fromkeys(given[known]))
        self._require_one_spelling(index, found.categories, coded, unknown[:1])
        return found

    def _require_one_spelling(
        self, index: int, categories: list[Any], coded: Cells, unknown: Cells
    ) -> None:
        """The trees know categories by their exact text, and take any other for unknown."""
        words = [value for value in categories if isinstance(value, str) and value.strip()]
        variants = {
            other
            for word in words[:50]
            for other in (word.upper(), word.lower(), word.title(), f"{word}~", f"~{word}")
        }
        made = self._along(index, sorted(variants - set(categories)))
        if made is not None and not same(made[:, coded], unknown[:, coded]).all():
            raise NotColumnwiseError("takes other spellings for the categories that it knows")

    def _sources(self) -> list[int]:
        sources = np.zeros(self.width, np.intp)
        for index, own in enumerate(self.inputs):
            sources[list(own.effects)] = index
        random = np.random.default_rng(0)
        trial = np.array([self._drawn(own, random) for own in self.inputs])
        if not same(self._run(trial), self._run(trial)).all():
            raise NotColumnwiseError("is random")
        effects = [output for own in self.inputs for output in own.effects]
        if len(set(effects)) < len(effects) or mixed_outputs(self._run, trial, sources).any():
            raise NotColumnwiseError("mixes columns or rows")
        return list(sources.tolist())

    @staticmethod
    def _drawn(own: ProbedInput, random: np.random.Generator) -> Cells:
        usual = own.categories or [value for value in own.tried if is_number(value)] or own.tried
        values = random.choice(np.array(usual, object), _JOINT_ROWS)
        if "missing" not in own.refused:
            values[random.random(_JOINT_ROWS) < 0.2] = np.nan
        return values

    def lenient_transform(self, table: Any) -> Any:
        """The step's own, with NaN for what follows from a value that it would refuse."""
        is_frame = isinstance(table, pd.DataFrame)
        # Some steps write into the table that they are given.
        table = table.toarray() if sparse.issparse(table) else table.copy()
        blanks = []
        for index, own in enumerate(self.inputs):
            if own.refused:
                values = table.iloc[:, index].to_numpy() if is_frame else table[:, index]
                rows = np.any([_REFUSABLE[name][1](values) for name in own.refused], axis=0)
                if rows.any():
                    blanks.append((rows, list(own.effects)))
                    values = np.where(rows, self._base[index : index + 1], values)
                    if is_frame:
                        table.isetitem(index, _typed(values).set_axis(table.index))
                    else:
                        table[:, index] = values
        made = self._transform(table)
        if not blanks:
            return made
        frame = pd.DataFrame(made.toarray() if sparse.issparse(made) else made)
        for rows, outputs in blanks:
            for output in outputs:
                frame.isetitem(output, frame.iloc[:, output].mask(rows))
        return frame if isinstance(made, pd.DataFrame) else frame.to_numpy()


def _typed(values: Cells) -> Any:
    has_text = any(isinstance(value, str) for value in values)
    return pd.Series(values, dtype=object if has_text else np.float64)
