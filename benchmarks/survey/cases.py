"""The survey's inputs. Each differs from the middling one in one respect."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from benchmarks import datasets
from benchmarks.traffic import ROWS, fitted, ids

FEATURES = 20
_TRAINING_ROWS = 2_000
_YEAR = 365 * 86_400


@dataclass(frozen=True)
class Inputs:
    estimator: Any
    reference: pl.DataFrame
    log: pl.DataFrame
    """Without scores, so the trees give them. Its second half has one feature shifted."""
    labels: pl.DataFrame
    options: dict[str, Any]


@dataclass(frozen=True)
class Case:
    name: str
    rows: int = ROWS // 50
    reference_rows: int = ROWS // 100
    trees: int = 50
    classes: int = 2
    categories: int = 8
    id_repeats: int = 1
    """Times 32 characters."""
    shuffled: bool = False
    by_command: bool = False
    """Whether the CLI is timed too. It adds the same start to every input."""

    def inputs(self) -> Inputs:
        known = _TRAINING_ROWS + self.reference_rows
        data = datasets.synthetic(
            known + self.rows, FEATURES, classes=self.classes, categories=self.categories
        )
        table = data.table.with_columns(region=pl.format("r{}", pl.col("x3").clip(0, 3)))
        numbers = np.arange(self.rows)
        seconds = 1_704_067_200 + numbers * _YEAR // self.rows
        log = table[known:].with_columns(
            id=pl.Series([id * self.id_repeats for id in ids(numbers.tolist())]),
            timestamp=pl.Series(seconds * 1_000_000).cast(pl.Datetime("us")),
            x6=pl.col("x6") + pl.Series(numbers >= self.rows / 2),
        )
        if self.shuffled:
            log = log.sample(fraction=1, shuffle=True, seed=0)
        return Inputs(
            fitted(data, table[:_TRAINING_ROWS], self.trees, 10),
            table[_TRAINING_ROWS:known],
            log.drop("label"),
            log["id", "label"],
            {"groups": ["region"]},
        )


SMALL = Case("Small", rows=500, reference_rows=500, by_command=True)
CASES = (
    SMALL,
    Case("Middling"),
    Case("Large", rows=ROWS // 10, by_command=True),
    Case("40 classes", classes=40),
    Case("10,000 categories", categories=10_000),
    Case("Ids of 512 characters", id_repeats=16),
    Case("1,000 trees", trees=1_000),
    Case(f"{ROWS:,}-row reference", reference_rows=ROWS),
    Case("Times out of order", shuffled=True),
)
