"""Files for a pull to find, and what it made of them."""

import io
import os
import time

import polars as pl

from firetower.sources.files.one_file import SETTLE_SECONDS


def put(path, content, *, age=2 * SETTLE_SECONDS, append=False):
    """A frame goes in the format of the path's suffix."""
    if isinstance(content, pl.DataFrame):
        content = encoded(content, path.suffix, header=not append)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab" if append else "wb") as file:
        file.write(content)
    os.utime(path, (time.time() - age,) * 2)
    return path


def encoded(table, suffix=".parquet", *, header=True):
    if suffix == ".csv":
        return table.write_csv(include_header=header).encode()
    if suffix == ".jsonl":
        return table.write_ndjson().encode()
    table.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def counts(result):
    return result.accepted, result.duplicates, result.passed_over


def stored(client, name, *versions):
    """Predictions, and rejected rows."""
    found = [client.model(name, version).status() for version in versions or [None]]
    rejected = sum(cause.rows for status in found for cause in status.rejected)
    return sum(status.predictions for status in found), rejected


def with_bad_scores(table, *rows):
    bad = pl.int_range(pl.len()).is_in(rows)
    return table.with_columns(score=pl.when(bad).then(7.0).otherwise("score"))
