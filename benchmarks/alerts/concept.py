"""A3: how soon a change in the labels is found, beside ADWIN, and whether its place is named."""

from collections.abc import Callable, Iterator
from statistics import geometric_mean

import numpy as np
import polars as pl

from benchmarks.alerts import streams
from benchmarks.alerts.streams import DATASETS, ORDINARY_ROWS, SCENARIO_ROWS, STREAM_ROWS, Trial
from benchmarks.harness import Row
from firetower.contract.alerts.incidents import Incident

Change = Callable[[Trial, pl.DataFrame, np.random.Generator], tuple[pl.Series, str | None]]
"""Gives the changed labels, and the feature that the changed segment is cut on."""

_SEGMENT_SHARES = (0.07, 0.14)
_HORIZONS = (1_500, 5_000, SCENARIO_ROWS)


def flipped(share: float) -> Change:
    def change(_: Trial, table: pl.DataFrame, rng: np.random.Generator) -> tuple[pl.Series, None]:
        return table["label"] ^ pl.Series(rng.random(len(table)) < share).cast(pl.Int64), None

    return change


def random_segment(trial: Trial, rng: np.random.Generator) -> tuple[str, pl.Expr]:
    """A category, or a range of values anywhere, of any feature, with about a tenth of the rows."""
    while True:
        feature = trial.features[rng.integers(len(trial.features))]
        values = trial.pool[feature].drop_nulls()
        if feature in trial.categorical:
            inside = pl.col(feature) == values[int(rng.integers(len(values)))]
        else:
            start = rng.uniform(0, 0.9)
            inside = pl.col(feature).is_between(
                values.quantile(start), values.quantile(start + 0.1)
            )
        inside = inside.fill_null(False)
        if _SEGMENT_SHARES[0] <= trial.pool.select(inside.mean()).item() <= _SEGMENT_SHARES[1]:
            return feature, inside


def turned_positive(
    trial: Trial, table: pl.DataFrame, rng: np.random.Generator
) -> tuple[pl.Series, str]:
    feature, inside = random_segment(trial, rng)
    turned = table.select(inside).to_series() & pl.Series(rng.random(len(table)) < 0.3)
    return table["label"] | turned.cast(pl.Int64), feature


CHANGES: dict[str, Change] = {
    "5% of labels flip": flipped(0.05),
    "10% of labels flip": flipped(0.1),
    "30% turn positive in a segment": turned_positive,
}


def changed_stream(
    trial: Trial, change: Change, rng: np.random.Generator
) -> tuple[pl.DataFrame, str | None]:
    later = trial.draw(rng, SCENARIO_ROWS)
    labels, feature = change(trial, later, rng)
    return pl.concat([trial.draw(rng, ORDINARY_ROWS), later.with_columns(label=labels)]), feature


def first_drift(trial: Trial, table: pl.DataFrame) -> Incident | None:
    """Later rows cannot change when an incident opened, so they are replayed only if needed."""
    for rows in sorted({min(ORDINARY_ROWS + later, len(table)) for later in _HORIZONS}):
        for incident in streams.replay(trial, table.head(rows)):
            if incident.kind == "concept_drift" and incident.evidence["row"] > ORDINARY_ROWS:
                return incident
    return None


def _delay(rows: list[int]) -> int:
    return next((row for row in rows if row > ORDINARY_ROWS), STREAM_ROWS) - ORDINARY_ROWS


def changed_labels(count: int, seeds: tuple[int, ...] = (0, 1, 2, 3)) -> Iterator[Row]:
    ratios = []
    for name in DATASETS:
        for work, change in CHANGES.items():
            delays, errors, named = [], [], []
            for number, rng in enumerate(streams.generators(count, "A3", name, work, seeds)):
                trial = streams.trial(name, seeds[number % len(seeds)])
                table, feature = changed_stream(trial, change, rng)
                incident = first_drift(trial, table)
                delays.append(_delay([incident.evidence["row"]] if incident else []))
                errors.append(streams.errors(table))
                if feature and incident:
                    # The summary sharpens as rows come in; what counts is what the first page said.
                    incident = first_drift(trial, table.head(incident.evidence["row"]))
                if feature:
                    conditions = incident.evidence["conditions"] if incident else []
                    named.append(any(condition["feature"] == feature for condition in conditions))
            ours = float(np.median(delays))
            theirs = float(np.median([_delay(rows) for rows in streams.adwin_alarms(errors)]))
            ratios.append(theirs / ours)
            yield Row(
                "A3",
                f"{work}, {name}, {count} streams",
                f"{ours:,.0f} rows" + (f"; segment named in {np.mean(named):.0%}" if named else ""),
                f"ADWIN: {theirs:,.0f} rows",
                ratios[-1],
                "never later" + ("; named in 90%" if named else ""),
                bool(ours <= theirs and np.mean(named or [1]) >= 0.9),
            )
    mean = geometric_mean(ratios)
    work = "Changed labels, geometric mean"
    yield Row("A3", work, f"{mean:.1f}× sooner", "ADWIN", mean, "at least 4×", mean >= 4)
