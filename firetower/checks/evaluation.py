"""Running the checks: rows become summaries, and summaries a report."""

import logging
from collections.abc import Collection, Mapping
from typing import Any

from firetower.checks import counts
from firetower.checks.base import Aggregator, Check, Totals, UnavailableError
from firetower.checks.baseline import Baseline
from firetower.checks.edits.periods import baseline_of_range
from firetower.checks.registry import AGGREGATORS, CHECKS, plugin_failures
from firetower.contract.results.report import CheckHealth, Report
from firetower.contract.settings.schema import Schema
from firetower.stats.summaries import Failure, Summaries, Summary
from firetower.tables.past_settings import label_delays
from firetower.tables.rows import Rows
from firetower.tables.values.microseconds import MICROSECOND, from_micros

_log = logging.getLogger(__name__)


def fingerprints(baseline: Baseline) -> dict[str, str]:
    """The aggregators that apply. Summaries of one fingerprint add up, across versions too."""
    return dict(baseline.prepared(_fingerprints))


def layouts(baseline: Baseline) -> dict[str, str]:
    """Like `fingerprints`, but blind to `placement` and the settings that a `RowRule` marks."""
    return dict(baseline.prepared(_layouts))


def _fingerprints(baseline: Baseline, *, layout_only: bool = False) -> dict[str, str]:
    return {
        name: found
        for name, aggregator in AGGREGATORS.items()
        if (found := aggregator.fingerprint(baseline, layout_only=layout_only))
    }


def _layouts(baseline: Baseline) -> dict[str, str]:
    return _fingerprints(baseline, layout_only=True)


def label_horizon(schema: Schema, now: int) -> int | None:
    """Aggregators that need labels must get only rows older than this.

    With `default_label`, younger rows hold only the outcomes reported so far: a biased sample.
    """
    young = ((max(now - delay, start), end) for start, end, delay in label_delays(schema))
    return min((horizon for horizon, end in young if end is None or horizon <= end), default=None)


def mature(rows: Rows, schema: Schema, now: int) -> Rows:
    horizon = label_horizon(schema, now)
    return rows if horizon is None else rows.filter(rows.facts["time"] < horizon)


def summarise(baseline: Baseline, rows: Rows, names: Collection[str]) -> Summaries:
    """Summaries of completed rows. An aggregator that raises gives a `Failure`."""
    subsets: dict[tuple[bool, bool, bool], Rows] = {}
    summaries: Summaries = {}
    for name in names:
        aggregator = AGGREGATORS[name]
        try:
            needs = (
                aggregator.needs_labels,
                aggregator.counts_weightless,
                aggregator.needs_raw_features,
            )
            if needs not in subsets:
                subsets[needs] = aggregator.selected(rows)
            subset = subsets[needs]
            summaries[name] = aggregator.summarise(baseline, subset) if subset else {}
        except MemoryError:
            raise  # it may pass, whereas a stored failure stays until a rebuild
        except Exception as error:
            _log.exception("The aggregator %s failed", name)
            summaries[name] = Failure.of(error)
    return summaries


def applicable(baseline: Baseline, aggregators: Mapping[str, Aggregator]) -> list[str]:
    """Like `fingerprints`, but it prepares nothing for the other aggregators."""

    def applies(aggregator: Aggregator) -> bool:
        try:
            return aggregator.cache_key(baseline) is not None
        except Exception:
            return True

    return [name for name, aggregator in aggregators.items() if applies(aggregator)]


def summarise_at(baseline: Baseline, rows: Rows, names: Collection[str], now: int) -> Summaries:
    """`summarise`, keeping to the label horizon."""
    labelled = [name for name in names if AGGREGATORS[name].needs_labels]
    summaries = summarise(baseline, rows, [name for name in names if name not in labelled])
    return summaries | summarise(baseline, mature(rows, baseline.schema, now), labelled)


def run_check(check: Check[Any], baseline: Baseline, totals: Totals) -> tuple[Any, CheckHealth]:
    try:
        result = check.assess(baseline, totals)
        if failure := check.partial_failure(result):
            return result, CheckHealth(state="failed", reason=failure)
        needs = check.unavailable(result)
        return result, CheckHealth(state="unavailable" if needs else "ok", reason=needs)
    except UnavailableError as error:
        reason = str(error)
        return check.blank(baseline, reason), CheckHealth(state="unavailable", reason=reason)
    except Exception as error:
        _log.exception("The check %s failed", check.name)
        reason = f"the check failed. {Failure.of(error).message}"
        return check.blank(baseline, reason), CheckHealth(state="failed", reason=reason)


def assess(
    baseline: Baseline,
    summaries: Mapping[str, Summary | Failure],
    *,
    start: int | None,
    end: int | None,
    now: int,
    checks: Collection[str] | None = None,
    newest: int | None = None,
) -> Report:
    """The report of a range. `newest` is the time of its last row, where the caller knows it."""
    totals = Totals(summaries)
    baseline = baseline_of_range(baseline, totals)
    results, health = {}, {}
    for name in CHECKS if checks is None else checks:
        results[name], health[name] = run_check(CHECKS[name], baseline, totals)
        if checks is None and not CHECKS[name].concerns(baseline):
            del results[name]
    if checks is None:
        health |= {n: CheckHealth(state="failed", reason=r) for n, r in plugin_failures().items()}
    rows = {}
    for field, aggregator in (("rows", counts.ROWS), ("labelled_rows", counts.LABELLED)):
        summary = summaries.get(aggregator.name)
        if isinstance(summary, Failure):
            rows[field], health[field] = 0, CheckHealth(state="failed", reason=summary.message)
        else:
            rows[field] = round(counts.counted(totals, aggregator).rows)
    delay = baseline.schema.options.label_delay
    last = min(time for time in (now, newest, end and end - 1) if time is not None)
    return Report(
        start=None if start is None else from_micros(start),
        end=None if end is None else from_micros(end),
        provisional=bool(delay and last >= now - delay // MICROSECOND),
        checks=health,
        figures={name: found for name, found in results.items() if name not in Report.model_fields},
        views={name: view for name in results if (view := CHECKS[name].view)},
        **rows,
        **{name: found for name, found in results.items() if name in Report.model_fields},
    )
