"""The rows that remedies look at in a long period. Labels may be rare, so they come first."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.stats import empirical
from firetower.stats.summaries import Floats
from firetower.tables.rows import Rows
from firetower.xray.sample import most_drawn

_MOST_NEWEST, _NEWEST_PART = 500, 8
_UNLABELLED_PART = 10
"""Rows without a label always get this part of the room: they tell how much is predicted."""


class Sample(NamedTuple):
    rows: Rows
    """In the order given, with the fact `stands_for`."""
    newest: Rows
    """Of the whole period: those that show the state of the feed now."""
    scale: float
    """How many labelled rows each one here stands for."""


def stands_for(rows: Rows) -> Floats:
    """How many of the period's rows each one represents."""
    return rows.facts["stands_for"].to_numpy() if "stands_for" in rows.facts else np.ones(len(rows))


def sampled(baseline: Baseline, chunks: Iterable[Rows]) -> Sample:
    """Of rows with their labels. It is the same however they are cut into chunks."""
    most, draws = most_drawn(baseline.schema), np.random.default_rng(0)
    by_default = baseline.schema.default_label is not None
    parts, latest, totals = list[Rows](), list[Rows](), np.zeros(2)
    for chunk in filter(None, chunks):
        latest = [_last(Rows.concat([*latest, _last(chunk)]))]
        has = (
            pl.col("label").is_not_null() if "label" in chunk.facts else pl.lit(False)
        ) | by_default
        own = chunk.with_facts(pl.Series("draw", draws.random(len(chunk))), has.alias("has"))
        totals += np.bincount(own.facts["has"].to_numpy(), minlength=2)
        parts.append(own)
        if sum(map(len, parts)) > 2 * most:
            parts = [_thinned(Rows.concat(parts), most)]
    if not parts:
        none = baseline.reference.slice(0, 0)
        return Sample(none, none, 1.0)
    rows = _thinned(Rows.concat(parts), most)
    strata = rows.facts["has"].to_numpy().astype(np.intp)
    scales = np.maximum(totals, 1) / np.maximum(np.bincount(strata, minlength=2), 1)
    facts = rows.facts.drop("draw", "has").with_columns(stands_for=scales[strata])
    count = max(len(latest[0]) // _NEWEST_PART, empirical.DEAD_ROWS)
    return Sample(Rows(facts, rows.features), _last(latest[0], count), float(scales[1]))


def _last(rows: Rows, count: int = _MOST_NEWEST * _NEWEST_PART) -> Rows:
    order = np.argsort(rows.facts["time"].to_numpy(), kind="stable")
    order = order[(rows.is_raw() & (rows.facts["weight"].to_numpy() > 0))[order]]
    return rows.take(order[-count:])


def _thinned(rows: Rows, most: int) -> Rows:
    """The lowest draws of each kind, so that thinning in stages keeps the same rows."""
    if len(rows) <= most:
        return rows
    has, draws = (rows.facts[name].to_numpy() for name in ("has", "draw"))
    room = max(most - int(has.sum()), most // _UNLABELLED_PART)
    kept = [
        own if len(own) <= count else own[np.argpartition(draws[own], count)[:count]]
        for own, count in ((np.flatnonzero(has), most), (np.flatnonzero(~has), room))
    ]
    return rows.take(np.sort(np.concatenate(kept)))
