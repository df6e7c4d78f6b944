"""All the criteria, and whether they let the second version through."""

from collections.abc import Iterator

from firetower.contract.results.comparison import Comparison
from firetower.contract.results.gate import Criterion, Verdict
from firetower.gate.coverage import coverage
from firetower.gate.differences import changes, compared, main_figure
from firetower.gate.evidence import Evidence
from firetower.gate.fairness import fairness
from firetower.gate.outputs import calibration, decisions
from firetower.gate.performance import default_margin, other_rows, performance, recent_performance
from firetower.gate.rules import rules
from firetower.tables.values.microseconds import from_micros


def judge(evidence: Evidence, margin: float | None, warnings: list[str]) -> Verdict:
    margin = default_margin(evidence.a.schema) if margin is None else margin
    criteria, times = list(_criteria(evidence, margin)), evidence.labelled.b.facts["time"]
    timed = evidence.in_time_order and len(times)
    return Verdict(
        a=evidence.a.name,
        b=evidence.b.name,
        passed=not any(criterion.blocks for criterion in criteria),
        paired=evidence.paired,
        margin=margin,
        labelled_rows=evidence.labelled.size,
        start=from_micros(times[0]) if timed else None,
        end=from_micros(times[-1]) if timed else None,
        rows_needed=max((one.rows_needed for one in criteria if one.rows_needed), default=None),
        criteria=criteria,
        warnings=warnings,
    )


def judged_comparison(evidence: Evidence, margin: float | None, warnings: list[str]) -> Comparison:
    """Of paired rows."""
    sample = evidence.labelled if evidence.labelled.size else evidence.latest
    verdict = {"verdict": judge(evidence, margin, warnings), "warnings": warnings}
    return compared(evidence.a, evidence.b, sample).model_copy(update=verdict)


def _criteria(evidence: Evidence, margin: float) -> Iterator[Criterion]:
    yield performance(evidence, margin)
    if not evidence.labelled.size:
        return
    # A margin of 0 asks for a better version, and not for one that is better in every respect.
    margin = max(margin, default_margin(evidence.a.schema))
    yield recent_performance(evidence, margin)
    yield from other_rows(evidence, margin)
    # Without scores, the performance is that of the decisions, but for what these two options add.
    schema = evidence.a.schema
    if main_figure(evidence) == "roc_auc" or (
        schema.classes and (schema.options.costs or schema.prediction in schema.label_if)
    ):
        found = changes(evidence, evidence.labelled, paired=evidence.paired)
        yield calibration(evidence, found["brier"], margin)
        yield decisions(evidence, found["accuracy"], margin)
    yield coverage(evidence)
    yield from fairness(evidence)
    yield from rules(evidence)
