"""The model's rules, on the second version's figures."""

from dataclasses import replace
from datetime import timedelta
from math import ceil

import polars as pl

from firetower.checks import evaluation, registry
from firetower.checks.baseline import Baseline
from firetower.checks.rules import verdicts
from firetower.contract.figure_paths import check_of, estimate_at, find_figure
from firetower.contract.gate import Criterion, Outcome
from firetower.contract.report import Report
from firetower.contract.rules import Rule, RuleVerdict
from firetower.formatting import number
from firetower.gate.error_rates import roughly
from firetower.gate.evidence import Evidence, Sample
from firetower.stats.intervals import mapped
from firetower.tables.decisions import where_mask
from firetower.tables.rows import Rows
from firetower.tables.values.microseconds import MICROSECOND

_ABOUT_TRAFFIC = ("rows", "labelled_rows", "label_coverage")


def rules(evidence: Evidence, now: int) -> list[Criterion]:
    """Those of both versions: leaving a rule out of the new one is no way around it."""
    named = {
        rule.name: (rule, side is evidence.b)
        for side in (evidence.a, evidence.b)
        for rule in side.schema.options.rules
    }
    return [_criterion(evidence, rule, own, now) for rule, own in named.values()]


def _criterion(evidence: Evidence, rule: Rule, own: bool, now: int) -> Criterion:
    name = f"rule: {rule.name}"
    if rule.metric.partition(".")[0] != "metrics" and rule.metric.endswith(_ABOUT_TRAFFIC):
        summary = f"{rule.metric} is about the traffic, and not about the model."
        return Criterion(name=name, outcome="skipped", summary=summary)
    if check_of(rule.metric) == "contributions":
        summary = "The gate judges outputs, and does not explain them."
        return Criterion(name=name, outcome="skipped", summary=summary)
    # What needs no label is judged on the latest rows, which label_if has not thinned out.
    baseline, rows = _rows(evidence, evidence.latest, rule, own)
    unlabelled = rows.with_facts(pl.lit(None, pl.Float64).alias("label"))
    labelled = estimate_at(_report(baseline, unlabelled, rule, now), rule.metric).value is None
    sample = evidence.labelled if labelled else evidence.latest
    baseline, rows = _rows(evidence, sample, rule, own)
    window, found = _window(rows, rule, evidence), _judge(evidence, baseline, rows, rule, now)
    # A breach within the rule's own window would page as soon as the version served.
    if found.state != "breached" and 0 < len(window) < len(rows) and not _is_sum(baseline, rule):
        recent = _judge(evidence, baseline, window, rule, now)
        found, rows = (recent, window) if recent.state == "breached" else (found, rows)

    value, limit, more = found.estimate.value, f"{rule.side} {number(rule.limit)}", None
    kind = "labelled rows" if labelled else "rows"
    outcome: Outcome = "inconclusive"
    if value is None:
        summary = f"{rule.metric} is undefined on {len(rows):,} {kind}: {found.estimate.reason}."
    else:
        summary = f"{rule.metric} is {number(value)} for {evidence.b.title} on {len(rows):,} {kind}"
        if found.state == "breached":
            outcome, summary = "failed", f"{summary}: clearly {limit}."
        elif found.past_limit:
            summary += f": {limit}, though perhaps by chance."
            if found.more_rows_factor:
                more = roughly(ceil(sample.size * (found.more_rows_factor - 1)))
                summary += f" About {more:,} more {kind} would tell."
        elif found.state == "too_few_rows" and found.estimate.low is None:
            summary += f", without an interval: {found.estimate.reason}."
        else:
            outcome, summary = "passed", f"{summary}: not {limit}."
    return Criterion(
        name=name,
        outcome=outcome,
        summary=summary,
        figure=rule.metric,
        b=found.estimate,
        limit=rule.limit,
        rows_needed=more if labelled else None,
    )


def _rows(evidence: Evidence, sample: Sample, rule: Rule, own: bool) -> tuple[Baseline, Rows]:
    """The second version's rows of the rule's segment, and the baseline that defines its figure."""
    baseline, rows = evidence.b.baseline, sample.b
    if own:
        return baseline, rows.filter(where_mask(rows, baseline.schema, rule.where))
    if check_of(rule.metric) in ("metrics", "costs", "fairness", "segments"):
        # These need columns and definitions that only the first version may have.
        outputs = evidence.aligned(sample).b.facts.select("output", "prediction", "decision")
        baseline, rows = evidence.a.baseline, sample.a.with_facts(*outputs)
    return baseline, rows.filter(where_mask(sample.a, evidence.a.schema, rule.where))


def _window(rows: Rows, rule: Rule, evidence: Evidence) -> Rows:
    if isinstance(rule.window, int):
        return rows.slice(max(len(rows) - rule.window, 0), len(rows))
    if rule.window is None or not len(rows) or not evidence.in_time_order:
        return rows
    times = rows.facts["time"]
    return rows.filter(times > times[-1] - rule.window // MICROSECOND)


def _is_sum(baseline: Baseline, rule: Rule) -> bool:
    metric = baseline.schema.options.metrics.get(rule.metric.removeprefix("metrics."))
    return metric is not None and metric.kind == "sum"


def _judge(evidence: Evidence, baseline: Baseline, rows: Rows, rule: Rule, now: int) -> RuleVerdict:
    report = _report(baseline, rows, rule, now)
    if _is_sum(baseline, rule) and len(rows) and find_figure(report, rule.metric) is not None:
        scale = _windows_share(evidence, rows, rule)
        total = mapped(estimate_at(report, rule.metric), lambda value: value * scale)
        name = rule.metric.removeprefix("metrics.")
        report = report.model_copy(update={"metrics": {name: total}})
    return verdicts.judge(rule, report)


def _windows_share(evidence: Evidence, rows: Rows, rule: Rule) -> float:
    """From a sum over these rows to that of one window of all the traffic."""
    if not isinstance(rule.window, timedelta):
        return (rule.window or len(rows)) / len(rows)
    times, traffic = rows.facts["time"], evidence.traffic
    span, window = times[-1] - times[0], rule.window // MICROSECOND
    cut_short = evidence.latest.size >= (evidence.most_rows or float("inf")) and span > 0
    share = window / span if evidence.in_time_order and (span > window or cut_short) else 1.0
    if traffic is not None and traffic.logged.any():
        share /= traffic.logged[traffic.logged.argmax() :].mean()
    return float(share)


def _report(baseline: Baseline, rows: Rows, rule: Rule, now: int) -> Report:
    checks = [name for name in registry.CHECKS if name == check_of(rule.metric)]
    names = evaluation.applicable(baseline, registry.aggregators_of(checks))
    summaries = evaluation.summarise(baseline, replace(rows, contributions=None), names)
    return evaluation.assess(baseline, summaries, start=None, end=None, now=now, checks=checks)
