"""The chart of any figures over time, with incidents, versions and baselines marked on it.

pages.js makes it zoom by dragging: a page reloads with `start` and `end`, and a file rescales.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

import numpy as np

from firetower.contract.alerts.incidents import SEVERITIES, Incident
from firetower.contract.results.base import Estimate
from firetower.store.queries.history import Span
from firetower.store.queries.overviews import Event
from firetower.tables.values.microseconds import DAY, to_micros
from firetower_service.pages.charts import elements
from firetower_service.pages.charts.elements import MAIN, QUIET, Chart, chart, line, trace
from firetower_service.pages.filters import day, iso, moment, number, title

Spell = Callable[[float | None], str]

_TONES = {"critical": "--red", "warning": "--amber", "info": "--blue"}
_SYMBOLS = {"critical": "diamond", "warning": "triangle-up", "info": "circle"}
_PLOT_SHARE = 0.86
"""Of the height. The rest, above it, is the lane of the marks."""
_MOST_MARKED_POINTS = 45
_WIDEST_BAND = 1  # empirical: the room beyond the points, in typical bands; more flattens them
_MOST_NAMED_EVENTS = 4


class Series(NamedTuple):
    name: str
    estimates: Sequence[Estimate]
    """One for each period."""
    colour: str = MAIN
    dash: str = "solid"


@dataclass(frozen=True)
class Marks:
    incidents: Sequence[Incident] = ()
    events: Sequence[Event] = ()
    link: Callable[[Incident], str] | None = None

    def of(self, keep: Callable[[Incident], bool]) -> "Marks":
        return Marks(list(filter(keep, self.incidents)), self.events, self.link)


def time_chart(
    about: str,
    spans: Sequence[Span],
    series: Sequence[Series],
    marks: Marks | None = None,
    *,
    reference: float | None = None,
    level_name: str = "Reference",
    spell: Spell = number,
    height: int = 260,
    **yaxis: object,
) -> Chart | None:
    """A point lies in the middle of its period. None if there is nothing to draw."""
    series = [own for own in series if any(each.value is not None for each in own.estimates)]
    if len(spans) < 2 or not series:
        return None
    traces = [band for own in series for band in _bands(spans, own)]
    if reference is not None:
        ends, tips = (spans[0][0], spans[-1][1]), [f"{level_name}: {spell(reference)}"] * 2
        style = line("--muted", dash="dot", mode="lines", width=1.2)
        traces.append(trace(level_name, map(iso, ends), [reference] * 2, tips, **style))
    traces += (_points(spans, own, spell) for own in series)
    given = yaxis.get("autorangeoptions")
    scale = _clipping(series, reference) | (given if isinstance(given, dict) else {})
    return _marked(
        about, spans, traces, marks or Marks(), height, yaxis | {"autorangeoptions": scale}
    )


def _clipping(series: Sequence[Series], reference: float | None) -> dict[str, float]:
    """The band of a period with a few labels runs off the chart, or it would flatten the rest."""
    known = [each for own in series for each in own.estimates if each.value is not None]
    values = np.array([each.value for each in known] + [reference] * (reference is not None))
    bands = np.array([(e.low, e.high) for e in known if e.low is not None and e.high is not None])
    if not len(bands):
        return {}
    room = max(np.ptp(values) / 2, _WIDEST_BAND * np.median(np.diff(bands)))
    low, high = float(values.min() - room), float(values.max() + room)
    return {"clipmin": low, "clipmax": high} if room else {}


def volume_chart(
    about: str, spans: Sequence[Span], rows: Sequence[int], marks: Marks | None = None
) -> Chart | None:
    if len(spans) < 2:
        return None
    tips = (f"{_period(span)}: {count:,}" for span, count in zip(spans, rows, strict=True))
    widths = [0.85 * (end - start) / 1000 for start, end in spans]
    drawn = trace("", _middles(spans), rows, tips, **elements.bars(QUIET, width=widths))
    return _marked(about, spans, [drawn], marks or Marks(), 260, {"rangemode": "tozero"})


def _middles(spans: Sequence[Span]) -> list[str]:
    middles = np.array(spans).sum(axis=1) // 2
    return [str(at) for at in np.datetime_as_string(middles.astype("datetime64[us]"), "ms")]


@lru_cache(1024)  # each series of each chart has the same
def _period(span: Span) -> str:
    start, end = span
    if end - start < DAY:
        return f"{moment(start)} to {iso(end)[11:16]}"
    return " to ".join(dict.fromkeys([day(start), day(end - 1)]))


def _points(spans: Sequence[Span], series: Series, spell: Spell) -> Chart:
    def tip(span: Span, own: Estimate) -> str:
        known = own.low is not None and own.high is not None
        return f"{_period(span)}: {spell(own.value)}" + known * (
            f" ({spell(own.low)} to {spell(own.high)})"
        )

    style = line(series.colour, dash=series.dash)
    style["marker"]["size"] = 5 if len(spans) <= _MOST_MARKED_POINTS else 3
    values, tips = (own.value for own in series.estimates), map(tip, spans, series.estimates)
    return trace(series.name, _middles(spans), values, tips, **style)


def _bands(spans: Sequence[Span], series: Series) -> Iterator[Chart]:
    """One for each run of periods that have an interval, from its first edge to its last."""
    periods = zip(spans, series.estimates, strict=True)
    for unknown, run in groupby(periods, lambda period: None in (period[1].low, period[1].high)):
        if not unknown:
            own, estimates = zip(*run, strict=True)
            x = [iso(own[0][0]), *_middles(own), iso(own[-1][1])]
            padded = estimates[0], *estimates, estimates[-1]
            yield elements.band(x, [e.low for e in padded], [e.high for e in padded], series.colour)


def _marked(
    about: str,
    spans: Sequence[Span],
    traces: list[Chart],
    marks: Marks,
    height: int,
    yaxis: dict[str, object],
) -> Chart:
    """A mark beyond either end, as that of a silence is, is drawn at that end."""
    start, end = spans[0][0], spans[-1][1]

    def place(time: int) -> str:
        return iso(min(max(time, start), end))

    shapes, lane, names = [], [], []
    for incident in sorted(marks.incidents, key=lambda own: SEVERITIES.index(own.severity)):
        opened, tone = to_micros(incident.opened_at), _TONES[incident.severity]
        closed = to_micros(incident.resolved_at) if incident.resolved_at else end
        across = {"x0": place(opened), "x1": place(closed), "y0": 0.93, "y1": 0.93}
        shapes.append(_rule(tone, "solid", 3, across) | {"opacity": 0.35})
        tip = f"{title(incident.severity)}, from {moment(opened)}. {title(incident.kind)}"
        link = marks.link(incident) if marks.link else None
        symbol = _SYMBOLS[incident.severity]
        lane.append(_mark(place(opened), f"{tip}: {incident.subject}", tone, symbol, link))
    for event in marks.events:
        down = {"x0": place(event.at), "x1": place(event.at), "y0": 0, "y1": 0.93}
        shapes.append(_rule("--muted", "dash", 1, down))
        tip = f"{event.name}, {moment(event.at)}"
        lane.append(_mark(place(event.at), tip, "--muted", "square", None))
    for order, event in enumerate(marks.events[-_MOST_NAMED_EVENTS:]):
        side = "right" if 2 * event.at > start + end else "left"
        where = {"x": place(event.at), "xanchor": side, "y": 0.07 * order, "yanchor": "bottom"}
        names.append({"text": elements.text(event.name, 30), "yref": "paper", **where})
    return {"zooms": True} | chart(
        about,
        [*lane, *traces],
        height=height,
        xaxis={"type": "date", "showgrid": False, "range": [iso(start), iso(end)], "nticks": 7},
        yaxis={"domain": [0, _PLOT_SHARE if lane else 1], **yaxis},
        yaxis2={"domain": [_PLOT_SHARE, 1], "range": [-1, 1], "visible": False},
        shapes=shapes,
        annotations=[
            name | {"showarrow": False, "bgcolor": "--card", "opacity": 0.85} for name in names
        ],
    )


def _rule(colour: str, dash: str, width: float, ends: dict[str, object]) -> Chart:
    style = {"color": colour, "dash": dash, "width": width}
    return {"type": "line", "yref": "paper", "layer": "below", "line": style, **ends}


def _mark(at: str, tip: str, colour: str, symbol: str, link: str | None) -> Chart:
    marker = {"color": colour, "symbol": symbol, "size": 8}
    more = {"yaxis": "y2", "cliponaxis": False, "customdata": [link]}
    return trace("", [at], [0], [tip], mode="markers", marker=marker, **more)
