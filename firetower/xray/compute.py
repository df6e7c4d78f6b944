"""One X-ray, part by part."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal, TypeVar

import numpy as np
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.checks.edits.periods import baseline_of_rows, edit_warnings, edits_among
from firetower.checks.evaluation import label_horizon
from firetower.checks.surrogate.fitting import surrogate_of
from firetower.contract.errors import InvalidInputError
from firetower.contract.results.xray import Finding, XRay
from firetower.stats.binning.rule_bins import MOST_RULE_BINS
from firetower.tables.decisions import group_labels
from firetower.tables.rows import Rows
from firetower.tables.sampling import drawn
from firetower.tables.values.microseconds import from_micros
from firetower.xray.audit import AUDITS, ranked
from firetower.xray.axes import natural_order
from firetower.xray.challenger import challenger
from firetower.xray.context import XRayContext
from firetower.xray.dependence import dependence
from firetower.xray.edits import Editor, Layout
from firetower.xray.importance import importance
from firetower.xray.interactions import interactions
from firetower.xray.record import Record
from firetower.xray.requirements import MissingRequirementError
from firetower.xray.sample import Sample, most_drawn
from firetower.xray.shapes import additive, twins

T = TypeVar("T")
Progress = Callable[[float, str], object]
"""Called with the share that is done, and the stage that begins."""


def xray_reference(baseline: Baseline, progress: Progress | None = None) -> Record:
    rows = _sampled(baseline, baseline.reference)
    return _xray(baseline, rows, baseline.labelled_before, "reference", (None, None), progress)


def xray_period(
    baseline: Baseline,
    rows: Rows | None,
    period: tuple[int | None, int | None],
    *,
    now: int,
    progress: Progress | None = None,
) -> Record:
    """`rows` are the period's, or a uniform sample of them, with their labels."""
    if not rows:
        raise InvalidInputError("That period has no predictions. Choose another.")
    horizon = label_horizon(baseline.schema, now)
    edited = edit_warnings(edits_among(baseline.schema, rows))
    baseline = baseline_of_rows(baseline, rows)
    return _xray(baseline, _sampled(baseline, rows), horizon, "logged", period, progress, edited)


def _sampled(baseline: Baseline, rows: Rows) -> Rows:
    if not (rows := rows.filter(rows.facts["weight"] > 0)):
        raise InvalidInputError("An X-ray needs rows whose weight is above zero.")
    return drawn(rows, most_drawn(baseline.schema))


def _xray(
    baseline: Baseline,
    rows: Rows,
    labelled_before: int | None,
    source: Literal["reference", "logged"],
    period: tuple[int | None, int | None],
    progress: Progress | None,
    notes: Sequence[str] = (),
) -> Record:
    schema = baseline.schema
    skipped: dict[str, str] = {}
    if schema.task is None or not schema.features:
        raise InvalidInputError(
            "An X-ray needs a model with features, and with scores, decisions, labels or trees."
        )

    def attempt(name: str, part: Callable[[XRayContext], T]) -> T | None:
        try:
            return part(context)
        except MissingRequirementError as need:
            skipped[name] = str(need)
            return None

    report = progress or (lambda share, stage: None)
    report(0.02, "sampling")
    rows = baseline.completed(rows) if source == "logged" else baseline.as_reference(rows)
    if labelled_before is not None:
        rows = rows.with_facts(pl.when(pl.col("time") < labelled_before).then("label"))
    context = XRayContext(baseline, Sample(schema, rows), schema.task)
    report(0.1, "additive models")
    view = attempt("additive", additive)
    report(0.45, "importance")
    sizes = attempt("importance", importance)
    attempt("permutation", lambda context: (context.engine, context.labelled))
    report(0.6, "partial dependence")
    curves = attempt("dependence", dependence)
    report(0.7, "interactions")
    pairs = attempt("interactions", interactions)
    report(0.85, "challenger")
    contest = attempt("challenger", challenger)
    editor = attempt("edits", _editor)
    report(0.9, "audit")
    findings: list[Finding] = []
    for kind, audit in AUDITS.items():
        findings += attempt(kind, audit) or []
    start, end = (None if edge is None else from_micros(edge) for edge in period)
    times = rows.facts["time"].to_numpy()
    xray = XRay(
        source=source,
        start=start,
        end=end,
        logged_between=(from_micros(int(times.min())), from_micros(int(times.max())))
        if source == "logged"
        else None,
        task=schema.task,
        rows=len(context.sample),
        labelled_rows=len(context.sample.labelled),
        audit=ranked(findings),
        audits_run=[kind for kind in AUDITS if kind not in skipped],
        importance=sizes,
        dependence=curves or [],
        interactions=pairs,
        additive=view,
        challenger=contest,
        skipped=skipped,
        warnings=[
            *_warnings(context, view.fidelity.r2 if view and view.fidelity else None),
            *notes,
        ],
    )
    return Record(xray, editor)


def _editor(context: XRayContext) -> Editor:
    _ = context.labelled
    models = {twin: fit.model for twin, fit in twins(context).items()}
    (axes, codes), (fitted, held_out) = context.modelled, context.split
    names, groups = {}, np.empty((len(context.schema.groups), len(held_out)), np.int32)
    for row, group in zip(groups, context.schema.groups, strict=True):
        labels = group_labels(context.sample.rows, group).alias("").gather(held_out.rows)
        names[group.name] = ordered = sorted(labels.unique(), key=natural_order)
        row[:] = labels.cast(pl.Enum(ordered)).to_physical()
    return Editor(
        Layout(classes=context.schema.classes, axes=axes, groups=names),
        models,
        np.stack([np.bincount(own[fitted.rows], fitted.weights, MOST_RULE_BINS) for own in codes]),
        codes[:, held_out.rows],
        groups,
        context.evaluator(held_out),
    )


def _warnings(context: XRayContext, fidelity: float | None) -> list[str]:
    sample, warnings = context.sample, []
    engine = surrogate_of(context.baseline, fit=True)
    if engine and (own := engine.forest.fidelity):
        warnings.append(
            "Importance, partial dependence and interactions are those of a surrogate, which "
            f"{own.statement}."
            if own.faithful
            else f"The surrogate is not used: it {own.statement}."
        )
    if fidelity is not None and fidelity < 0.8:
        warnings.append(
            f"The additive model holds only {max(fidelity, 0):.0%} of the scores' variance. "
            "Take its shapes as a sketch."
        )
    if sample.rescaled and sample.scores is not None:
        warnings.append(
            "The model logs no probabilities, so each score or decision stands for the share of "
            "outcomes seen with it or, without labels, for its percentile."
        )
    if context.has_labels and len(sample.labelled) < 0.9 * len(sample):
        warnings.append(
            "Some rows have no label. The additive models, the challenger and the audit speak of "
            "the labelled ones, which may differ from the rest."
        )
    with suppress(MissingRequirementError):
        if len(context.modelled[0]) < len(context.chosen):
            warnings.append(
                f"The additive models use the {len(context.modelled[0])} most important features, "
                f"of {context.features.width:,}."
            )
    return warnings
