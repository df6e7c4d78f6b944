"""Support tickets with a text and an embedding."""

from typing import Any

import numpy as np
import polars as pl

DIMENSIONS = 24
START = 1_700_000_000

_RNG = np.random.default_rng(0)
_WORDS = np.array(["".join(_RNG.choice(list("aeioubdgklmnprst"), 6)) for _ in range(600)])
_FREQUENCIES = 1 / np.arange(1, len(_WORDS) + 1)
MIXING = np.linalg.qr(_RNG.normal(size=(DIMENSIONS, DIMENSIONS)))[0]
MIXING *= np.geomspace(2, 0.5, DIMENSIONS)[:, None]
"""Each row is one standard deviation along a principal axis, the widest first."""


def tickets(rows: int, seed: int = 0, first: int = 0) -> pl.DataFrame:
    rng = np.random.default_rng(seed)
    words = rng.choice(_WORDS, (rows, 20), p=_FREQUENCIES / _FREQUENCIES.sum())
    lengths, numbers = rng.integers(4, 20, rows), range(first, first + rows)
    points = rng.normal(size=(rows, DIMENSIONS))
    score = 1 / (1 + np.exp(-2 * points[:, 0]))
    return pl.DataFrame(
        {
            "id": [f"t{seed}-{number}" for number in numbers],
            "timestamp": [START + 60 * number for number in numbers],
            "body": [" ".join(own[:length]) for own, length in zip(words, lengths, strict=True)],
            "embedding": pl.Series(points @ MIXING + 1).arr.to_list(),
            "age": rng.normal(40, 10, rows),
            "score": score,
            "label": (rng.random(rows) < score).astype(int),
        }
    )


def spoilt(table: pl.DataFrame, column: str, spoil: Any, share: float = 0.3) -> pl.DataFrame:
    """`spoil` is a value, or a function of the old one. The rows' ids then begin with `bad`."""
    chosen, values = np.random.default_rng(1).random(len(table)) < share, table[column].to_list()
    for row in np.flatnonzero(chosen):
        values[row] = spoil(values[row]) if callable(spoil) else spoil
    ids = pl.when(pl.Series(chosen)).then("bad-" + pl.col("id")).otherwise("id").alias("id")
    return table.with_columns(pl.Series(column, values, table[column].dtype), ids)
