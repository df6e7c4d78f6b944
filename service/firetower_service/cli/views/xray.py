"""An X-ray, and a tried edit, for the terminal."""

from collections import defaultdict

from firetower.contract.results.xray import (
    Additive,
    Challenger,
    Dependence,
    EditResult,
    Importance,
    Scorecard,
    XRay,
)
from firetower.formatting import metric_name
from firetower_service.cli.output import figure, heading, number, say, show_table, warn

_MOST_ROWS = 12
_BLOCKS = "▁▂▃▄▅▆▇█"
_SOURCES = {
    "surrogate": "by the surrogate",
    "trees": "by the trees",
    "additive": "by the additive model of the scores",
}


def show_xray(xray: XRay) -> None:
    source = "the reference" if xray.source == "reference" else "the log"
    job = "" if xray.id is None else f" (job {xray.id})"
    say(f"X-ray of {xray.rows:,} rows of {source}, {xray.labelled_rows:,} labelled{job}.")
    if xray.version:
        say(f"Version {xray.version}.")
    if xray.logged_between:
        say("Rows from {:%Y-%m-%d %H:%M} to {:%Y-%m-%d %H:%M} UTC.".format(*xray.logged_between))
    if xray.stale:
        say("It is stale: the version's settings or baseline have changed since.")
    say("It describes the model and these rows, not causes in the world.")
    heading("Audit")
    for place, finding in enumerate(xray.audit, 1):
        say(f"{place}. {finding.summary}\n   {finding.advice}")
    if xray.audits_run is None:
        say("An earlier release made this X-ray, and did not record which audits ran.")
    elif xray.audits_run and not xray.audit:
        say(f"Nothing found by the audits that ran: {', '.join(xray.audits_run)}.")
    for kind, need in xray.audits_skipped.items():
        say(f"Could not run {kind}. {need}")
    if xray.importance:
        _show_importance(xray.importance)
    if xray.dependence:
        _show_dependence(xray.dependence)
    if xray.interactions and xray.interactions.pairs:
        heading(f"Interactions, {_SOURCES[xray.interactions.source]}")
        pairs = ((" & ".join(p.features), f"{p.share:.1%}") for p in xray.interactions.pairs[:5])
        show_table(["pair", "share of variance"], pairs)
    if xray.additive:
        _show_additive(xray.additive)
    if xray.challenger:
        _show_challenger(xray.challenger)
    if parts_skipped := [p for p in xray.skipped.items() if p[0] not in xray.audits_skipped]:
        heading("Not computed")
        by_need = defaultdict(list)
        for part, need in parts_skipped:
            by_need[need].append(part)
        for need, parts in by_need.items():
            say(f"{', '.join(parts)}: {need}")
    warn(xray.warnings)


def show_edit(result: EditResult) -> None:
    say(f"An edit of the additive model of the {result.twin}. The deployed model is unchanged.")
    if result.dropped:
        say(f"Dropped: {', '.join(result.dropped)}")
    for shape in result.shapes:
        before, after = _sparks(shape.before, shape.after)
        say(f"{_named(shape.feature, shape.explained_class)}: {before} becomes {after}")
    heading(f"Held-out {metric_name(result.metric)}")
    rows = (
        (
            "all" if effect.attribute is None else f"{effect.attribute} = {effect.group}",
            f"{effect.rows:,}",
            number(effect.before[result.metric]),
            number(effect.after[result.metric]),
            figure(effect.change),
        )
        for effect in (result.overall, *result.groups)
    )
    show_table(["group", "rows", "before", "after", "change"], rows)


def _show_importance(importance: Importance) -> None:
    heading(f"Importance, {_SOURCES[importance.source]}")
    headings = ["feature", "share", "mean |contribution|"]
    headings += (
        [f"{metric_name(importance.metric)} worse by, if shuffled"] if importance.metric else []
    )
    rows = (
        (f.feature, f"{f.share:.1%}", number(f.contribution), figure(f.permutation))[
            : len(headings)
        ]
        for f in importance.features[:_MOST_ROWS]
    )
    show_table(headings, rows)


def _show_dependence(curves: list[Dependence]) -> None:
    heading("Partial dependence (· where it leaves the data)")
    rows = []
    for curve in curves[:_MOST_ROWS]:
        marks = zip(*_sparks(curve.average), curve.leaves_data, strict=True)
        drawn = "".join("·" if outside else block for block, outside in marks)
        low, high = min(curve.average), max(curve.average)
        lowest, highest = (curve.values[curve.average.index(end)] for end in (low, high))
        name = _named(curve.feature, curve.explained_class)
        rows.append((name, drawn, _at(low, lowest), _at(high, highest), f"{curve.fidelity:.0%}"))
    show_table(["feature", "curve", "lowest", "highest", "fidelity"], rows)


def _show_additive(additive: Additive) -> None:
    heading(f"Additive view, in {additive.scale}")
    if (fidelity := additive.fidelity) and fidelity.r2 is not None:
        say(f"Fidelity to the scores: R² {number(fidelity.r2)} on {fidelity.rows:,} held-out rows.")
    rows = []
    for shape in additive.shapes[:_MOST_ROWS]:
        drawn = _sparks(*(b.values[:20] if b else [] for b in (shape.scores, shape.outcomes)))
        parted = [name for name, parts in zip(shape.bins, shape.parts, strict=True) if parts]
        where = ", ".join(parted[:3] + ["…"] * (len(parted) > 3))
        rows.append((_named(shape.feature, shape.explained_class), *drawn, where))
    show_table(["feature", "scores", "outcomes", "they part at"], rows)


def _show_challenger(challenger: Challenger) -> None:
    heading(f"Challengers, on {challenger.rows:,} held-out rows")
    metrics = list(challenger.contenders[-1].metrics)
    rows = (
        (
            contender.name,
            *(number(contender.metrics[m]) if m in contender.metrics else "-" for m in metrics),
            figure(contender.difference),
        )
        for contender in challenger.contenders
    )
    against = f"{metric_name(challenger.metric)} against deployed"
    show_table(["model", *map(metric_name, metrics), against], rows)
    say(challenger.verdict)
    heading("The small tree")
    rules = (
        (rule.rule, _named(number(rule.prediction), rule.explained_class), f"{rule.rows:,}")
        for rule in challenger.rules
    )
    show_table(["rule", "prediction", "rows"], rules)
    if challenger.scorecard:
        _show_scorecard(challenger.scorecard)


def _show_scorecard(card: Scorecard) -> None:
    heading("The scorecard")
    say("Add the points of the conditions that a row meets, and look up the total.")
    show_table(["condition", "points"], ((c.condition, f"{c.points:+}") for c in card.conditions))
    say("")
    risks = (
        (
            str(line.total),
            f"{line.risk:.1%}",
            "-" if line.observed is None else f"{line.observed:.1%}",
            f"{line.rows:,}",
        )
        for line in card.risks
    )
    show_table(["total", _named("risk", card.explained_class), "observed", "held-out rows"], risks)


def _named(text: str, explained_class: str | None) -> str:
    return text if explained_class is None else f"{text} ({explained_class})"


def _at(output: float, value: float | str) -> str:
    return f"{number(output)} at {value if isinstance(value, str) else f'{value:.6g}'}"


def _sparks(*curves: list[float]) -> list[str]:
    """On one scale.

    >>> _sparks([0.0, 1.0], [0.5])
    ['▁█', '▅']
    """
    low, high = (end(value for curve in curves for value in curve) for end in (min, max))
    step = (high - low) / (len(_BLOCKS) - 1) or 1.0
    return ["".join(_BLOCKS[round((value - low) / step)] for value in curve) for curve in curves]
