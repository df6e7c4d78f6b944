"""The model's rules, on the second version's figures."""

from datetime import timedelta
from math import ceil

import numpy as np

from firetower.checks.rules.figure import Figure
from firetower.checks.rules.verdicts import judge
from firetower.contract.disclosure import FEWEST_ROWS
from firetower.contract.results.base import Estimate
from firetower.contract.results.gate import Criterion, Outcome
from firetower.contract.settings.figure_paths import check_of
from firetower.contract.settings.rules import Rule, RuleVerdict
from firetower.formatting import number
from firetower.gate.error_rates import roughly
from firetower.gate.evidence import Evidence
from firetower.tables.decisions import where_mask
from firetower.tables.rows import Rows
from firetower.tables.values.microseconds import MICROSECOND

_OF_OWN_COLUMNS = ("metrics", "costs", "fairness", "segments", "drift")
"""These checks need columns and definitions that only the rule's version may have."""


def rules(evidence: Evidence) -> list[Criterion]:
    """Those of both versions: leaving a rule out of the new one is no way around it."""
    named = {
        rule.name: (rule, side is evidence.b)
        for side in (evidence.a, evidence.b)
        for rule in side.schema.options.rules
    }
    return [_criterion(evidence, rule, own) for rule, own in named.values()]


def _criterion(evidence: Evidence, rule: Rule, own: bool) -> Criterion:
    name, check = f"rule: {rule.name}", check_of(rule.metric)
    if check == "contributions" or (check == "drift" and rule.metric.endswith("prediction_shift")):
        summary = "The gate judges outputs, and does not explain them."
        return Criterion(name=name, outcome="skipped", summary=summary)
    definer = evidence.b if own or check not in _OF_OWN_COLUMNS else evidence.a
    figure = Figure.of(definer.baseline, rule.metric)
    if figure.is_count or figure.is_about_labels:
        summary = f"{rule.metric} is about the traffic, and not about the model."
        return Criterion(name=name, outcome="skipped", summary=summary)
    # What needs no label is judged on the latest rows, which label_if has not thinned out.
    labelled = figure.needs_labels
    sample = evidence.labelled if labelled else evidence.latest
    rows = sample.b
    if definer is evidence.a:
        outputs = evidence.aligned(sample).b.facts.select("output", "prediction", "decision")
        rows = sample.a.with_facts(*outputs)
    owner, owners_rows = (evidence.b, sample.b) if own else (evidence.a, sample.a)
    rows = rows.filter(where_mask(owners_rows, owner.schema, rule.where))
    window, found = _window(rows, rule, evidence), _judge(evidence, figure, rows, rule)
    # A breach within the rule's own window would page as soon as the version served.
    if found.state != "breached" and 0 < len(window) < len(rows) and not figure.is_total:
        recent = _judge(evidence, figure, window, rule)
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


def _window(rows: Rows, rule: Rule, evidence: Evidence) -> Rows:
    if isinstance(rule.window, int):
        return rows.slice(max(len(rows) - rule.window, 0), len(rows))
    if rule.window is None or not len(rows) or not evidence.in_time_order:
        return rows
    times = rows.facts["time"]
    return rows.filter(times > times[-1] - rule.window // MICROSECOND)


def _judge(evidence: Evidence, figure: Figure, rows: Rows, rule: Rule) -> RuleVerdict:
    estimate = Estimate.undefined(f"it takes {FEWEST_ROWS} rows")
    if len(rows):
        summaries = figure.summarise(rows, np.zeros(len(rows), np.bool_))
        factor = _windows_share(evidence, rows, rule) if figure.is_total else 1.0
        reading = figure.read(summaries, factor)
        estimate = reading.estimate if reading.rows >= FEWEST_ROWS else estimate
    return judge(rule, estimate)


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
