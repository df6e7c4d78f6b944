"""The gate on two tables: a reference with one model's outputs, and a table with another's."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.checks.baseline import Baseline
from firetower.contract.errors import InvalidInputError
from firetower.contract.results.gate import GateOptions, Verdict
from firetower.gate import tolerances
from firetower.gate.evidence import (
    Contender,
    Evidence,
    Sample,
    first_awaited,
    has,
    judgeable,
    maturity_horizon,
    on_same_terms,
    traffic_of,
    usable,
)
from firetower.gate.verdict import judge
from firetower.tables.decisions import complete
from firetower.tables.rows import Rows

Places = NDArray[np.intp]

_UNLIKE = "Rows of the same id or number differ between the tables, so they are not paired."
_SAME_OUTPUTS = (
    "Both tables have the same outputs on the rows that they share. The reference should hold "
    "those of the model in service, and the other table the new model's."
)


def judge_tables(
    baseline: Baseline,
    reference: Rows,
    current: Rows,
    options: GateOptions,
    *,
    period: tuple[int | None, int | None],
    now: int,
    warnings: list[str],
) -> Verdict:
    """Both are scored and have their labels. `period` keeps all of a reference of other rows."""
    if baseline.schema.task is None:
        raise InvalidInputError("The gate needs the models' outputs and labels in the tables.")
    a, b = map(_with_every_fact, (reference, current))
    ours, theirs = _shared(a, b)
    paired = 0 < min(len(a), len(b)) <= 2 * len(ours)
    if paired and not _same_rows(a.take(ours), b.take(theirs)):
        paired, warnings = False, [*warnings, _UNLIKE]
    if paired:
        a = _with_outcomes_of(b.take(theirs), a, ours)
    a = _prepared(a, baseline, period if paired else (None, None), now)
    b = _prepared(b, baseline, period, now)
    if not len(a) or not len(b):
        raise InvalidInputError("The gate has no rows to judge. Check the table and any filters.")
    most = options.rows or max(len(a), len(b))
    if paired:
        ours, theirs = _shared(a, b)
        latest = on_same_terms(a.take(ours), b.take(theirs), baseline.schema, baseline.schema)
        labelled, traffic = judgeable(latest), traffic_of(Sample(a, a).last(most).a, b)
        beyond = b.filter(usable(b) & ~np.isin(np.arange(len(b)), theirs))
        outputs = [rows.facts.select("output", "prediction") for rows in latest]
        warnings = warnings + [_SAME_OUTPUTS] * outputs[0].equals(outputs[1])
    else:
        latest, traffic, beyond = Sample(a, b), None, None
        labelled = Sample(*(rows.filter(usable(rows)) for rows in latest))
    evidence = Evidence(
        Contender("reference", "the reference", baseline),
        Contender("current", "the current table", baseline),
        labelled.last(most),
        latest.last(most),
        traffic,
        in_time_order=bool(latest.b.facts["timed"].any() or (paired and a.facts["timed"].any())),
        most_rows=options.rows,
        beyond=beyond,
    )
    return judge(evidence, options.margin, warnings)


def _with_every_fact(rows: Rows) -> Rows:
    outcomes = {"label": pl.Float64, "labelled_at": pl.Int64}
    absent = (pl.lit(None, to).alias(n) for n, to in outcomes.items() if n not in rows.facts)
    ids = rows.facts["id"].cast(pl.String)
    # pandas writes whole numbers so, once their column has had a gap.
    if ids.str.contains(r"^\d+\.0$").all():
        ids = ids.str.strip_suffix(".0")
    return rows.with_facts(ids, *absent)


def _shared(a: Rows, b: Rows) -> tuple[Places, Places]:
    first, second = (rows.facts.select("id").with_row_index() for rows in (a, b))
    joined = first.join(second, "id", maintain_order="left")
    ours, theirs = (joined[name].to_numpy().astype(np.intp) for name in ("index", "index_right"))
    return ours, theirs


def _same_rows(a: Rows, b: Rows) -> bool:
    """Ids may be mere row numbers, as those of a table without any are."""
    both = has(a, "label") & has(b, "label")
    if not both.any():
        varied = (values for values in a.features if values.n_unique() > 1)
        return any(values.equals(b.features[values.name]) for values in varied)
    first, second = (rows.facts["label"].to_numpy()[both] for rows in (a, b))
    # With a rare class, the labels of unrelated rows mostly agree too.
    by_chance = 1 - ((np.unique(first, return_counts=True)[1] / len(first)) ** 2).sum()
    differing = (~np.isclose(first, second, rtol=1e-6, atol=0)).mean()
    return bool(differing <= tolerances.RELABELLED_SHARE * by_chance)


def _with_outcomes_of(current: Rows, reference: Rows, places: Places) -> Rows:
    """Either table's labels and times serve for both. The current labels are the newer."""
    ours, theirs = reference.facts, current.facts
    given = [theirs[name].fill_null(ours[name].gather(places)) for name in ("label", "labelled_at")]
    if not ours["timed"].any() and theirs["timed"].any():
        given += [theirs["time"], theirs["timed"]]
    return reference.with_facts(*(ours[one.name].clone().scatter(places, one) for one in given))


def _prepared(
    rows: Rows, baseline: Baseline, period: tuple[int | None, int | None], now: int
) -> Rows:
    """Completed, oldest first, and with mature labels only. A row without a time is old enough."""
    rows = complete(rows, baseline.schema)
    times, (start, end) = rows.facts["time"].to_numpy(), period
    order = np.argsort(times, kind="stable")
    first = 0 if start is None else times[order].searchsorted(start)
    rows = rows.take(order[first : len(order) if end is None else times[order].searchsorted(end)])
    if (horizon := maturity_horizon(baseline.schema, now=now)) is None:
        return rows
    young = rows.filter(rows.facts["timed"] & (rows.facts["time"] >= horizon))
    if (horizon := first_awaited(young, baseline.schema)) is None:
        return rows
    return rows.with_facts(pl.when(~pl.col("timed") | (pl.col("time") < horizon)).then("label"))
