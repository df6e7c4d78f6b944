"""Reports and comparisons over stored history."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.checks.registry import TALLIES, label_horizon, stamps, summarise
from firetower.checks.summaries import Summaries
from firetower.contract.errors import InvalidInputError
from firetower.contract.schema import Column, Schema
from firetower.store.buckets import Stamps
from firetower.store.history import History, Span, seqs_of
from firetower.store.ranges import Uncovered, cover, total
from firetower.tables.categories import category_text
from firetower.tables.decisions import where_mask
from firetower.tables.rows import Rows, context_column


def version_summaries(
    history: History, baseline: Baseline, span: Span, where: Mapping[str, Any], now: int
) -> Summaries:
    return chosen_summaries(history, baseline, stamps(baseline), span, where, now)


def served_summaries(
    histories: Sequence[History], baseline: Baseline, span: Span, where: Mapping[str, Any], now: int
) -> Summaries:
    """All that any version logged while not a shadow, against the default version's baseline.

    Each row keeps the decision that its own version's threshold gave.
    """
    wanted = {name: s for name, s in stamps(baseline).items() if TALLIES[name].across_versions}
    served = [h for h in histories if h.version.joined and h.version.shadow_spans != [[0, None]]]
    unlike = [h for h in served if _predicted(h.schema) != _predicted(baseline.schema)]
    for history in unlike:
        if next(history.within([span]), None) is not None:
            raise InvalidInputError(
                f"Version {history.version.name} and the default differ in task, classes or "
                "score_kind, so their figures do not add up. Ask for each one's report, or "
                "another range."
            )
    return total(
        chosen_summaries(history, baseline, wanted, span, where, now, served_only=True)
        for history in served
        if history not in unlike
    )


def _predicted(schema: Schema) -> object:
    return schema.task, schema.classes, schema.options.score_kind


def pairs(first: History, second: History, chunks: Iterable[Rows]) -> Iterator[tuple[Rows, Rows]]:
    """Completed rows of both versions, aligned by id, for chunks of the first one's rows."""
    for rows in chunks:
        others = second.with_ids(rows.facts["id"], before=second.version.joined)
        if others is not None:
            places = rows.facts.select("id").with_row_index("place")
            matched = others.facts.select("id").join(places, "id", maintain_order="left")
            rows = first.completed(rows).take(matched["place"].to_numpy())
            yield rows, second.completed(others)


def chosen_summaries(
    history: History,
    baseline: Baseline,
    wanted: Stamps,
    span: Span,
    where: Mapping[str, Any],
    now: int,
    *,
    served_only: bool = False,
) -> Summaries:
    horizon = label_horizon(history.schema, now)
    spans = {span: wanted}
    if horizon is not None and horizon < span[1]:
        labelled = {name: stamp for name, stamp in wanted.items() if TALLIES[name].needs_labels}
        spans = {span: dict(wanted.items() - labelled.items()), (span[0], horizon): labelled}
    shadow_spans = history.version.shadow_spans if served_only else []
    shadow_spans = [(first, stop) for first, stop in shadow_spans if first != stop]

    def parts() -> Iterator[Summaries]:
        for part, names in spans.items():
            uncovered: Uncovered = {frozenset(names): [part]}
            if not where and not shadow_spans:
                stored, uncovered = cover(history, part, names)
                yield stored
            for tallies, left in uncovered.items():
                for rows in _chosen(history, baseline.schema, left, where, shadow_spans):
                    yield summarise(baseline, rows, tallies)

    return total(parts())


def _chosen(
    history: History,
    schema: Schema,
    spans: list[Span],
    where: Mapping[str, Any],
    shadow_spans: Iterable[tuple[int, int | None]],
) -> Iterator[Rows]:
    for rows in history.within(spans):
        for first, stop in shadow_spans:
            seqs = seqs_of(rows)
            rows = rows.filter((seqs < first) | (seqs >= (np.inf if stop is None else stop)))
        if len(rows):
            rows = _conformed(history.completed(rows), history.schema, schema)
            yield rows.filter(where_mask(rows, schema, where)) if where else rows


def _conformed(rows: Rows, own: Schema, schema: Schema) -> Rows:
    """Another version's rows with this schema's columns. What it did not log is missing."""
    if (own.features, own.context) == (schema.features, schema.context):
        return rows
    logged = {values.name: values for values in rows.features} | {
        column.name: rows.facts.get_column(context_column(column.name)) for column in own.context
    }

    def typed(column: Column) -> pl.Series:
        values = logged.get(column.name, pl.Series([None] * len(rows)))
        numeric = column.kind == "numeric"
        return values.cast(pl.Float64, strict=False) if numeric else category_text(values)

    context = (typed(column).alias(context_column(column.name)) for column in schema.context)
    features = pl.DataFrame([typed(column).alias(column.name) for column in schema.features])
    return Rows(rows.facts.with_columns(context), features)
