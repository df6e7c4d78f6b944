"""Predictions in the one form that checks, detectors and the store work on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray


def context_column(name: str) -> str:
    """The name in `Rows.facts` of one of `Schema.context`."""
    return f"context:{name}"


def stacked(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """A column that some frames lack is null in their rows."""
    return frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal", rechunk=True)


@dataclass(frozen=True)
class Rows:
    """Typed predictions. Times are microseconds since 1970 in UTC.

    `features` has the schema's features in order, under the user's names. A numeric one is Float64,
    where null is missing, and NaN (text was sent) and infinities are invalid. A categorical one is
    String, and so is the placeholder of a text or a vector.

    `facts` has everything else. Parsing gives these columns, which are stored:

    - `id` String, `time` Int64, and `timed`: whether the user sent that time.
    - `weight` Float64, `batch` String.
    - `output`: the model's number, or null. It is the positive class's score (Float64), every
      class's (Array of Float64), or the regression value.
    - `logged`: whether the user sent `output`. If not, `Baseline.scored` takes it from the trees.
      One that was sent as NaN is `logged`, and stays null.
    - `decision` String: the decision that the user sent, or null.
    - `unparsed` String: a JSON object of the text that was sent for numeric features, or null.
    - `context:<name>`, Float64 or String, for each of `Schema.context`.
    - `content:<name>`, String or List of Float32, for each of `Schema.contents`.

    Retention adds `coarse`: true where the features were replaced by values that stand for their
    bins. Those serve figures that need labels, and nothing else. Such a row has also lost its
    metadata, except for the columns that a true `kept:<name>` marks.

    Joining labels adds `label` (Float64: a class's index, or the value) and `labelled_at` (Int64),
    both null where there is none.

    `Baseline.completed` adds what follows from editable settings:

    - `prediction` Float64: the index of the class decided on, or the regression value, or null.
    - `observable`: whether `label_if` holds. Where it does not, `label` becomes null; where it
      does, a null `label` becomes `default_label` while `labelled_at` stays null.
    - `period`, once settings were edited: which of them the row has, as in `period_keys`.
    """

    facts: pl.DataFrame
    features: pl.DataFrame
    contributions: NDArray[np.float64] | None = None
    """(rows, features, outputs), once `Baseline.explained` has computed them."""

    def __len__(self) -> int:
        return self.facts.height

    def unscored(self) -> NDArray[np.bool_]:
        """Which rows leave their output for the model to fill in."""
        return (self.facts["output"].is_null() & ~self.facts["logged"]).to_numpy()

    def slice(self, start: int, stop: int) -> Self:
        length = max(stop - start, 0)
        return type(self)(
            self.facts.slice(start, length),
            self.features.slice(start, length),
            None if self.contributions is None else self.contributions[start:stop],
        )

    def take(self, positions: NDArray[np.integer[Any]]) -> Self:
        return type(self)(
            self.facts[positions],
            self.features[positions] if self.features.width else self.features,
            None if self.contributions is None else self.contributions[positions],
        )

    def at(self, ascending: NDArray[np.integer[Any]]) -> Self:
        """Like `take`, but it copies nothing where the positions follow one another."""
        if len(ascending) and ascending[-1] - ascending[0] + 1 == len(ascending):
            return self.slice(int(ascending[0]), int(ascending[-1]) + 1)
        return self.take(ascending)

    def filter(self, keep: NDArray[np.bool_] | pl.Series) -> Self:
        positions = np.flatnonzero(np.asarray(keep))
        if len(positions) == len(self):
            return self
        return self.take(positions) if len(positions) else self.slice(0, 0)

    def is_raw(self) -> NDArray[np.bool_]:
        if "coarse" not in self.facts:
            return np.ones(len(self), np.bool_)
        return self.facts["coarse"].is_null().to_numpy()

    def raw(self) -> Self:
        """Those that still have the features which were logged."""
        if "coarse" not in self.facts:
            return self
        kept = self.filter(self.is_raw())
        return replace(kept, facts=kept.facts.drop("coarse"))

    def with_facts(self, *columns: pl.Series | pl.Expr) -> Self:
        return replace(self, facts=self.facts.with_columns(*columns))

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        explained = [part.contributions for part in parts if part.contributions is not None]
        return cls(
            stacked([part.facts for part in parts]),
            stacked([part.features for part in parts]),
            np.concatenate(explained) if len(explained) == len(parts) else None,
        )
