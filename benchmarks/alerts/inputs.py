"""Trials in which the inputs change: A2, A4 and A5."""

from collections import Counter
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from benchmarks.alerts import streams
from benchmarks.alerts.streams import DATASETS, ORDINARY_ROWS, SCENARIO_ROWS, Trial
from benchmarks.harness import Row
from firetower.contract.alerts.incidents import Incident

_WITHIN = 1_000
_START, _DAY = 1_388_534_400_000_000, 86_400_000_000

Break = Callable[[pl.Series, np.random.Generator], pl.Series]


def naming(incidents: list[Incident], feature: str, after: int) -> list[tuple[int, str]]:
    """The row and severity of each finding about a feature, beyond the row `after`."""
    return sorted(
        (finding["row"] - after, finding["severity"])
        for incident in incidents
        if incident.kind in ("data_drift", "data_quality")
        for finding in incident.evidence["findings"]
        if finding["subject"] == feature and finding["row"] > after
    )


def shifted_stream(trial: Trial, rng: np.random.Generator) -> tuple[str, pl.DataFrame]:
    """The key feature is one of the three most important numeric ones."""
    feature = trial.numeric[rng.integers(3)]
    shifted = trial.draw(rng, SCENARIO_ROWS, trial.tilt(feature))
    return feature, pl.concat([trial.draw(rng, ORDINARY_ROWS), shifted])


def shifted_inputs(count: int) -> Iterator[Row]:
    for name in DATASETS:
        trial, named, leads, concept, errors = streams.trial(name), [], [], [], []
        for rng in streams.generators(count, "A2", name):
            feature, table = shifted_stream(trial, rng)
            incidents = streams.replay(trial, table)
            drift = [incident for incident in incidents if incident.kind == "data_drift"]
            named.append(any(feature in incident.summary for incident in drift))
            leads.append(any(incident.subject == feature for incident in drift))
            concept.append(any(incident.kind == "concept_drift" for incident in incidents))
            errors.append(streams.errors(table))
        adwin = np.mean(list(map(bool, streams.adwin_alarms(errors))))
        yield Row(
            "A2",
            f"Only the inputs shift, {name}, {count} streams",
            f"named in {np.mean(named):.0%} (the subject in {np.mean(leads):.0%}); "
            f"concept_drift in {np.mean(concept):.0%}",
            f"ADWIN: drift in {adwin:.0%}",
            target="named in 95%; concept_drift in at most 5%",
            met=bool(np.mean(named) >= 0.95 and np.mean(concept) <= 0.05),
        )


def _replaced(values: pl.Series, rng: np.random.Generator, share: float, by: object) -> pl.Series:
    return values.clone().scatter(np.flatnonzero(rng.random(len(values)) < share), by)  # type: ignore[arg-type]


BREAKS: dict[str, tuple[str, Break]] = {
    "moves by 0.25 standard deviations": ("numeric", lambda v, _: v + 0.25 * v.std()),
    "changes unit": ("numeric", lambda v, rng: v * rng.choice([0.01, 1.609, 100])),
    "goes 20% null": ("any", lambda v, rng: _replaced(v, rng, 0.2, None)),
    "sticks at one value": ("any", lambda v, rng: _replaced(v, rng, 1, v.drop_nulls()[0])),
    "gets 10% of a new category": (
        "categorical",
        lambda v, rng: _replaced(v, rng, 0.1, "new" if v.dtype == pl.String else 99),
    ),
}


def broken_feature(
    trial: Trial, rng: np.random.Generator, feature: str, fault: Break
) -> list[tuple[int, str]]:
    """The findings that name the feature in time. Later rows cannot change them, so none follow."""
    table = trial.draw(rng, ORDINARY_ROWS + _WITHIN)
    values = table[feature] if feature in trial.categorical else table[feature].cast(pl.Float64)
    values = pl.concat([values[:ORDINARY_ROWS], fault(values[ORDINARY_ROWS:], rng)])
    # The forest would have scored the broken values.
    score = pl.col("score").head(ORDINARY_ROWS).extend_constant(None, _WITHIN)
    incidents = streams.replay(trial, table.with_columns(values, score))
    return naming(incidents, feature, ORDINARY_ROWS)


def broken_features(count: int) -> Iterator[Row]:
    for work, (kind, fault) in BREAKS.items():
        found, loud, missed = [], [], Counter[str]()
        for name in DATASETS:
            trial = streams.trial(name)
            features = {"numeric": trial.numeric, "categorical": trial.categorical}.get(
                kind, trial.features
            )
            for number, rng in enumerate(streams.generators(count, "A4", work, name)):
                feature = features[number % len(features)]
                findings = broken_feature(trial, rng, feature, fault)
                found.append(findings[0][0] if findings else SCENARIO_ROWS)
                missed[feature] += not findings
                if findings and feature in trial.features[:5]:
                    loud.append(any(severity != "info" for _, severity in findings))
        in_time = np.mean(np.array(found) <= _WITHIN)
        worst = "".join(f"; {n} misses in {name}" for name, n in missed.most_common(2) if n)
        yield Row(
            "A4",
            f"Each feature in turn {work}, {len(found)} streams",
            f"named after a median of {np.median(found):,.0f} rows, in time in {in_time:.0%}"
            f"{worst}; above info in {sum(loud)} of {len(loud)} on the top five",
            target="named within 1,000 rows; above info for the top five",
            met=bool(np.median(found) <= _WITHIN and all(loud)),
        )


def days_trial(seed: int, training_rows: int | None = None) -> tuple[Trial, pl.DataFrame]:
    """The flights in thirds by whole days; the last third's days follow in random order."""
    data, rng = streams.dataset("flights"), np.random.default_rng(seed)
    local = pl.col("timestamp").dt.convert_time_zone("America/New_York")
    table = data.table.with_columns(day=local.dt.date().cast(pl.Int64)).drop_nulls(data.label)
    days = np.array_split(rng.permutation(table["day"].unique().sort().to_numpy()), 3)
    features = [name for name in data.features if name != "weekday"]
    columns = ["timestamp", *features, data.label]
    train, reference, live = (table.filter(pl.col("day").is_in(d.tolist())) for d in days)
    train = train.sample(training_rows, seed=seed) if training_rows else train
    turn = pl.col("day").replace_strict(days[2].tolist(), range(len(days[2])))
    moved = pl.col("timestamp").cast(pl.Int64) + _START + (turn - pl.col("day")) * _DAY
    live = live.with_columns(timestamp=moved.cast(pl.Datetime("us", "UTC"))).sort("timestamp")
    undated = type(data)(data.name, table, data.label, features, data.categorical, data.groups)
    trial = streams.prepare(undated, [t.select(columns) for t in (train, reference, live)], seed)
    return trial, trial.pool


def real_bursts(seed: int = 0) -> Iterator[Row]:
    trial, live = days_trial(seed)
    incidents = streams.replay(trial, live)
    counts = Counter(incident.severity for incident in incidents)
    kinds = Counter(incident.kind for incident in incidents if incident.severity != "info")
    (alarms,) = streams.adwin_alarms([streams.errors(live)])
    yield Row(
        "A5",
        "A third of the year's days of flights, in random order",
        f"{counts['critical']} critical, {counts['warning']} warning"
        + "".join(f"; {count} {kind}" for kind, count in kinds.most_common()),
        f"ADWIN: {len(alarms)} alarms",
        target="at most 2 critical and 6 warning",
        met=counts["critical"] <= 2 and counts["warning"] <= 6,
    )
    for feature, unit, factor in (
        ("distance", "kilometres", 1.609),
        ("sched_dep_time", "hours", 0.01),
    ):
        hours = hours_to_name(trial, live, feature, factor)
        yield Row(
            "A5",
            f"The same, and {feature} changes to {unit}",
            f"named after {hours:.1f} hours" if np.isfinite(hours) else "not named",
            target="within a day",
            met=hours <= 24,
        )


def hours_to_name(trial: Trial, live: pl.DataFrame, feature: str, factor: float) -> float:
    """From a change of unit, a quarter of the way in, to the first finding about the feature."""
    times, planted = live["timestamp"].cast(pl.Int64).to_numpy(), len(live) // 4
    after = pl.int_range(pl.len()) >= planted
    table = live.head(planted + 10_000).with_columns(
        pl.when(after).then(pl.col(feature) * factor).otherwise(feature),
        pl.when(~after).then("score"),
    )
    findings = naming(streams.replay(trial, table), feature, planted)
    if not findings:
        return np.inf
    return float(24 * (times[planted + findings[0][0] - 1] - times[planted]) / _DAY)
