"""One column's segments, the most notable first."""

from firetower.contract.results.segments import Segment, Segments
from firetower_service.cli.output import MOST_ROWS, figure, heading, number, say, show_table
from firetower_service.cli.views.titles import title

_METRIC_COLUMNS = 4


def show_segments(column: str, segments: Segments) -> None:
    judged = bool(segments.loss and segments.loss.value is not None)
    heading(f"Segments by {column}, weak and drifted ones first")
    loss = title(segments.loss_name or "")
    if judged:
        say(f"{loss} of all rows: {figure(segments.loss)}. Outcomes are the {segments.quantity}.")

    def row(value: str, segment: Segment) -> list[str]:
        before = "-" if segment.reference_loss is None else number(segment.reference_loss)
        outcomes = [figure(segment.loss), before, figure(segment.observed_minus_expected)]
        notes = _notes(segment, weak=value in segments.weakest)
        return [value, f"{segment.rows:,}", *outcomes * judged, notes]

    show_table(
        ["Value", "Rows", *[loss, "Reference", "Observed minus expected"] * judged, "Notes"],
        (row(*entry) for entry in segments.notable_first()[:MOST_ROWS]),
    )
    shown = segments.notable_first()[:MOST_ROWS]
    if names := list(shown[0][1].metrics)[:_METRIC_COLUMNS] if shown else []:
        say()
        show_table(
            ["Value", *names],
            ([value, *(figure(own.metrics[name]) for name in names)] for value, own in shown),
        )
    if (more := len(segments.values) - MOST_ROWS) > 0:
        say(f"Left out: the {more:,} last. --json has them all.")
    if segments.rows_left_out:
        say(f"Left out: {segments.rows_left_out:,} rows past the retention.")


def _notes(segment: Segment, *, weak: bool) -> str:
    notes = ["WEAK"] * weak + ["CONCEPT DRIFT"] * bool(segment.concept_drift)
    if drifted := [name for name, drift in segment.drift.items() if drift.drifted]:
        more = (segment.drifted_features or 0) - len(drifted)
        notes.append(f"drifted: {', '.join(drifted)}" + f" and {more:,} more" * bool(more))
    if (missing := segment.missing_share.value or 0.0) >= 0.001:
        notes.append(f"{missing:.1%} missing")
    return "; ".join(notes)
