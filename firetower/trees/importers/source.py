"""What an importer returns: a model on the columns that its preprocessing produces."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from firetower.contract.errors import InvalidInputError
from firetower.trees.calibration import Link
from firetower.trees.hashed_categories import hashed, is_unnamed


class UnconvertibleError(InvalidInputError):
    """The estimator has no exact form as trees. The message names the step and the way out."""


def failed(model: Any, error: Exception) -> UnconvertibleError:
    """For whatever another library's class, or a subclass, does that no importer foresaw."""
    if isinstance(error, UnconvertibleError):
        return error
    return UnconvertibleError(
        f"This {type(model).__name__} cannot be converted ({type(error).__name__}: "
        f"{str(error)[:200]}). Use one of the estimators that Firetower's documentation lists."
    )


def unsupported(model: str, what: str, remedy: str) -> UnconvertibleError:
    return UnconvertibleError(
        f"The {model} model has {what}, which has no exact explanation. {remedy}"
    )


@dataclass(frozen=True)
class SourceTree:
    """Arrays by node, parents before their children. A row goes left if `value <= threshold`."""

    left: NDArray[np.integer[Any]]
    """-1 at a leaf."""
    right: NDArray[np.integer[Any]]
    column: NDArray[np.integer[Any]]
    threshold: NDArray[np.float64]
    missing_left: NDArray[np.bool_]
    value: NDArray[np.float64]
    cover: NDArray[np.float64]
    support: NDArray[np.integer[Any]]
    output: int
    sets: Mapping[int, tuple[int, ...]] = field(default_factory=dict)
    """By node, instead of a threshold: the places in `InputHandling.levels` that go left."""

    def from_leaves(self, factor: float = 1.0) -> Self:
        """Scaled, with each inner node at its children's mean. Boosters keep other values there."""
        value, cover = (factor * self.value[:, 0]).tolist(), self.cover.tolist()
        lefts, rights = self.left.tolist(), self.right.tolist()
        for node in np.flatnonzero(self.left >= 0)[::-1].tolist():
            left, right = lefts[node], rights[node]
            total = cover[left] + cover[right]
            share = cover[left] / total if total else 0.5
            value[node] = share * value[left] + (1 - share) * value[right]
        return replace(self, value=np.array(value)[:, None])


class MissingRange(NamedTuple):
    """Values from `low` to `high`, both included, count as missing in these columns."""

    columns: Sequence[int]
    low: float
    high: float
    compared_as: type[np.floating[Any]] = np.float64


@dataclass(frozen=True)
class InputHandling:
    """What a model itself does to its columns before its trees see them."""

    levels: Mapping[int, NDArray[Any]] = field(default_factory=dict)
    """By column, the categories that it takes natively. Each becomes its place."""
    unknown: float = np.nan
    """What any other category becomes: missing, or -1, which is in no set."""
    framed: bool = False
    """It takes those columns as pandas categories."""
    missing_ranges: Sequence[MissingRange] = ()
    absent_is_missing: bool = False
    """The zeros that a sparse matrix leaves out count as missing."""
    zero_threshold: float = 0.0
    """In a dense table, values up to this size count as zero."""
    hashed: bool = False
    """It knows a category by the hash of its text. Places are from 1, and any other has 0."""

    def as_text(self, table: Any) -> Any:
        """With the categories that it hashes as text, and empty text for a missing one."""
        if not (self.hashed and self.levels):
            return table
        table = table.astype(object)
        for column in self.levels:
            table[:, column] = [_text(value) for value in table[:, column]]
        return table

    def apply(self, table: Any) -> Any:
        if not (self.levels or self.missing_ranges):
            return table
        table = table.toarray() if sparse.issparse(table) else table
        table = table.astype(object if table.dtype == object else np.float64)
        made = np.empty(table.shape)
        plain = [column for column in range(table.shape[1]) if column not in self.levels]
        made[:, plain] = table[:, plain]
        for columns, low, high, compared_as in self.missing_ranges:
            given = table[:, columns].astype(np.float64)
            seen = given.astype(compared_as)
            table[:, columns] = made[:, columns] = np.where(
                (seen >= low) & (seen <= high), np.nan, given
            )
        if self.hashed:
            table = self.as_text(table)
            for column, levels in self.levels.items():
                names = [text if is_unnamed(text) else hashed(text) for text in table[:, column]]
                made[:, column] = pd.Index(levels, dtype=object).get_indexer(names) + 1
            return made
        for column, levels in self.levels.items():
            places = pd.Index(levels, dtype=object).get_indexer(table[:, column].astype(object))
            made[:, column] = np.where(places < 0, self.unknown, places)
            made[pd.isna(table[:, column]), column] = np.nan
        return made


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return "" if pd.isna(value) else str(int(value) if float(value).is_integer() else value)


@dataclass(frozen=True, kw_only=True)
class _Source:
    """The fields without a note mean what they mean in `Forest`."""

    link: Link
    intercept: NDArray[np.float64]
    single_precision: bool = False
    compared_as: type[np.floating[Any]] = np.float64
    """The type to which the model casts a value before comparing it with a threshold."""
    margin_scale: float = 1.0
    """The margin is this many times the model's `decision_function`."""
    handling: InputHandling = field(default_factory=InputHandling)


@dataclass(frozen=True, kw_only=True)
class SourceModel(_Source):
    trees: Sequence[SourceTree]
    averaged: bool = False
    training_rows: int | None


@dataclass(frozen=True, kw_only=True)
class LinearModel(_Source):
    coefficients: NDArray[np.float64]
    """(columns, outputs)."""
    has_link: bool
    """False for a classifier whose margin gives probabilities only once it is calibrated."""


Source = SourceModel | LinearModel
