"""A12: the real streams as they are. To read a stream's incidents as the person on call would:

python -m benchmarks.alerts.on_call beijing bike
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from benchmarks.alerts import real_streams
from benchmarks.alerts.real_streams import RealStream
from benchmarks.alerts.stepping import Checkpoint
from benchmarks.harness import Row
from firetower.contract.alerts.incidents import Incident

_UNTIMED_YEAR = 10_000
_PAGES_A_YEAR = 4
_HARMED, _BACK = 1.25, 1.05
_FEWEST_ROWS = 200
"""Of a quarter that counts, in the stream and in the reference."""
_THINNED = 0.05
"""The error allowed to a figure that was taken from a sample of the rows."""


class Quarter(NamedTuple):
    name: str
    start: int
    stop: int
    ratio: float
    """Of its loss to the reference's in that quarter of the year, or to the whole reference's."""


def years(stream: RealStream) -> float:
    if not stream.timed:
        return len(stream.live) / _UNTIMED_YEAR
    times = stream.live["timestamp"]
    return float((times[-1] - times[0]).days / 365.25)


def quarters(stream: RealStream) -> Iterator[Quarter]:
    live, usual = stream.losses(stream.live), stream.losses(stream.reference)
    numbers, seasons = np.arange(len(live)) * 4 // _UNTIMED_YEAR, np.full(len(usual), -1)
    if stream.timed:
        time = pl.col("timestamp").dt
        number = time.year() * 4 + time.quarter() - 1
        numbers = stream.live.select(number).to_series().to_numpy()
        if len(set(covered := stream.reference.select(number % 4).to_series().to_numpy())) == 4:
            seasons = covered
    for each in np.unique(numbers):
        rows, same = np.flatnonzero(numbers == each), usual[seasons == each % 4]
        if len(rows) >= _FEWEST_ROWS:
            ratio = np.nanmean(live[rows]) / np.nanmean(
                same if len(same) >= _FEWEST_ROWS else usual
            )
            name = f"{each // 4} Q{each % 4 + 1}" if stream.timed else f"from row {rows[0]:,}"
            yield Quarter(name, int(rows[0]), int(rows[-1]) + 1, float(ratio))


def spans(incident: Incident) -> Iterator[tuple[float, float, str]]:
    """The rows between two events, with the severity that it had."""
    events = [event for event in incident.history if event.row is not None]
    ends = [event.row or 0 for event in events[1:]] + [np.inf]
    for event, end in zip(events, ends, strict=False):
        if event.event != "resolved":
            yield event.row or 0, end, event.severity


def is_reported(quarter: Quarter, about_loss: list[Incident]) -> bool:
    stood = (span for incident in about_loss for span in spans(incident))
    return any(s != "info" and a <= quarter.stop and b > quarter.start for a, b, s in stood)


def is_open_throughout(quarter: Quarter, incident: Incident) -> bool:
    life = list(spans(incident))
    return bool(life) and life[0][0] <= quarter.start and life[-1][1] >= quarter.stop


def is_true(stream: RealStream, incident: Incident) -> bool | None:
    """Whether the rows that it cites have the figure that it gives. None if not computed."""
    evidence = incident.evidence
    if "first_row" in evidence:
        rows = stream.live[evidence["first_row"] : evidence["last_row"] + 1]
    elif "since_row" in evidence:
        rows = stream.live[evidence["since_row"] : evidence["since_row"] + evidence["rows"]]
    else:
        return None
    rows = rows.drop_nulls("label").filter(*map(_holds, evidence.get("conditions", [])), True)
    quantity = evidence.get("quantity", "")
    if quantity in ("Brier score", "mean squared error"):
        figure = stream.losses(rows).mean()
    elif quantity == "mean absolute error":
        figure = np.sqrt(stream.losses(rows)).mean()
    elif quantity == "mean of label" or (quantity.startswith("share") and stream.task == "binary"):
        figure = rows["label"].to_numpy().mean()
    elif quantity == "error rate":
        said = rows.select(stream.outputs).to_numpy()
        said = said[:, 0] >= 0.5 if stream.task == "binary" else said.argmax(axis=1)
        figure = np.mean(stream.estimator.classes_[said.astype(int)] != rows["label"].to_numpy())
    else:
        return None
    worse = incident.kind != "performance" or figure > evidence["reference"]
    stated = evidence["before" if incident.kind == "calibration" else "observed"]
    return bool(worse and np.isclose(figure, stated, rtol=_THINNED))


def _holds(condition: dict[str, Any]) -> pl.Expr:
    column = pl.col(condition["feature"])
    tests: dict[str, Callable[[Any], pl.Expr]] = {
        "above": column.gt,
        "at_most": column.le,
        "in": lambda values: column.cast(pl.String).is_in(list(map(str, values))),
        "not_in": lambda values: ~column.cast(pl.String).is_in(list(map(str, values))),
        "missing": lambda wanted: column.is_null() == wanted,
    }
    return pl.all_horizontal(tests[term](condition[term]) for term in condition.keys() & tests)


def verdicts(stream: RealStream, incidents: list[Incident]) -> Iterator[bool | None]:
    """On each page, from the incident as it stood then."""
    reached = Checkpoint(stream.monitor().baseline)
    for incident, event in sorted(real_streams.pages(incidents), key=lambda page: page[1].row or 0):
        # A step is known to have ended once the next row has come.
        reached = reached.after(stream.live[len(reached) : (event.row or 0) + 1])
        then = reached.incidents.get(incident.id)
        yield is_true(stream, then) if then and event.summary in then.summary else None


def as_they_are(names: Sequence[str]) -> Iterator[Row]:
    for name in names:
        stream, title = real_streams.real_stream(name), real_streams.title(name)
        incidents = stream.monitor().replay(stream.live)
        truths = list(verdicts(stream, incidents))
        yield Row(
            "A12",
            f"{title}: pages in {years(stream):.1f} years" + " of 10,000 rows" * (not stream.timed),
            f"{len(truths)}: {truths.count(True)} true, {truths.count(False)} untrue, "
            f"{truths.count(None)} not computed",
            target=f"at most {_PAGES_A_YEAR} a year, and true",
            met=len(truths) <= _PAGES_A_YEAR * max(years(stream), 1) and False not in truths,
        )
        about_loss = [incident for incident in incidents if incident.harm.loss is not None]
        harmed = [each for each in quarters(stream) if each.ratio >= _HARMED]
        back = [each for each in quarters(stream) if each.ratio <= _BACK]
        missed = [each.name for each in harmed if not is_reported(each, about_loss)]
        stale = [
            f"{q.name} ({i.kind})" for q in back for i in about_loss if is_open_throughout(q, i)
        ]
        yield Row(
            "A12",
            f"{title}: {len(harmed)} quarters at {_HARMED}× the loss, {len(back)} back at it",
            f"missed: {', '.join(missed) or 'none'}; open throughout: {', '.join(stale) or 'none'}",
            target="none, and none",
            met=not missed and not stale,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="Print real streams' incidents and histories.")
    parser.add_argument("names", nargs="*", help="default: all that are not held out")
    parser.add_argument("--kind", action="append", help="only incidents of this kind")
    arguments = parser.parse_args()
    for name in arguments.names or real_streams.DEVELOPED_ON:
        stream = real_streams.real_stream(name)
        ratios = ", ".join(f"{each.name} {each.ratio:.2f}×" for each in quarters(stream))
        print(f"\n# {real_streams.title(name)}\nLoss against the reference's: {ratios}")
        for incident in stream.monitor().replay(stream.live):
            if incident.kind not in (arguments.kind or [incident.kind]):
                continue
            print(f"\n{incident.kind}: {incident.subject}")
            for event in incident.history:
                when = f"{event.at:%Y-%m-%d}" if stream.timed else f"row {event.row or 0:,}"
                sent = ("PAGE" if event.severity == "critical" else "sent") * event.notified
                print(f"  {when} {sent:4} {event.event} {event.severity}: {event.summary}")


if __name__ == "__main__":
    main()
