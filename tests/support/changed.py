"""The tables of `monitored`, with other outcomes for the same inputs."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
from scipy.special import expit, logit

from tests.support.monitored import predictions

START, HOURS = datetime(2023, 1, 1, tzinfo=UTC), timedelta(hours=1)


def changed(task, rows, where, seed=2):
    """The outcomes rise `everywhere`, or twice as much in one city."""
    table, draws = predictions(task, rows, seed), np.random.default_rng([seed, 1]).random(rows)
    size = (
        np.full(rows, 1.5) if where == "everywhere" else 3.0 * (table["city"] == where).to_numpy()
    )
    if task == "regression":
        return table.with_columns(pl.col("label") + size)
    if task == "binary":
        chances = expit(logit(table["score"].to_numpy()) + size)
        return table.with_columns(label=(draws < chances).astype(int))
    raised = expit(logit(table["p_foo"].to_numpy()) + size)
    turned = draws < (raised - table["p_foo"].to_numpy()) / (1 - table["p_foo"].to_numpy())
    return table.with_columns(
        label=pl.when(pl.Series(turned)).then(pl.lit("foo")).otherwise("label")
    )


def hourly(table):
    return table.with_columns(timestamp=START + pl.duration(hours=pl.int_range(pl.len())))
