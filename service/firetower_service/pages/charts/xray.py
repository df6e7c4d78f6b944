"""The charts of an X-ray."""

from collections.abc import Sequence
from typing import Any

from firetower.contract.results.xray import Band, Dependence, PairShape, Shape
from firetower.formatting import value_text
from firetower.xray.axes import natural_order
from firetower_service.pages.charts import elements
from firetower_service.pages.charts.elements import MAIN, QUIET, SECOND, Chart, chart, line, trace
from firetower_service.pages.filters import number, position, signed

_OWN_CURVES = 12
_NAMED_BINS = 16


def _marks(name: str, x: Sequence[Any], y: Sequence[float], where: list[bool]) -> list[Chart]:
    chosen = [n for n, marked in enumerate(where) if marked]
    marker = {"color": "--ink", "symbol": "circle-open", "size": 12}
    points = (x[n] for n in chosen), (y[n] for n in chosen)
    return [trace(name, *points, (), mode="markers", marker=marker)] if chosen else []


def _place(at: float, temporal: bool) -> str:
    """It may be a year or a code, so its thousands are not marked."""
    return (
        position(at, True) if temporal else value_text(float(f"{at:.4g}") if abs(at) < 1e3 else at)
    )


def _in_order(names: Sequence[str]) -> tuple[list[int], list[str]]:
    """Each category's place on the axis, and the names along it."""
    ordered = sorted(names, key=natural_order)
    return [ordered.index(name) for name in names], ordered


def shape_plot(shape: Shape, scale: str) -> Chart:
    x, names = (
        (list(range(len(shape.bins))), shape.bins) if shape.ordered else _in_order(shape.bins)
    )
    if shape.positions:
        names = ["missing" if at is None else _place(at, shape.temporal) for at in shape.positions]
    traces = []
    sides: list[tuple[str, Band | None, str, str]] = [
        ("Outcomes", shape.outcomes, SECOND, "dash"),
        ("Model", shape.scores, MAIN, "solid"),
    ]
    for name, band, colour, dash in sides:
        if band is None:
            continue
        cells = zip(shape.bins, band.values, shape.rows, strict=True)
        tips = (f"{bin}: {signed(value)}, {rows:,} rows" for bin, value, rows in cells)
        if shape.ordered:
            traces.append(elements.band(x, band.low, band.high, colour))
            style = line(colour, dash=dash, mode="lines", shape="hvh")
        else:
            error_y = elements.whiskers(band.values, band.low, band.high, colour)
            style = line(colour, dash=dash, mode="markers") | {"error_y": error_y}
        traces.append(trace(name, x, band.values, tips, **style))
    if shape.scores:
        traces += _marks("Apart", x, shape.scores.values, shape.parts)
    every = not shape.ordered and len(x) <= _NAMED_BINS
    xaxis = elements.named_axis(names, every=every, longest=12)
    return chart(f"Shape of {shape.feature}", traces, xaxis=xaxis, yaxis=elements.axis(scale))


def dependence_plot(dependence: Dependence) -> Chart:
    values = dependence.values
    names = [v if isinstance(v, str) else _place(v, dependence.temporal) for v in values]
    ordered = not isinstance(values[0], str)
    x: Sequence[Any] = values
    xaxis: Chart = {"separatethousands": False, "exponentformat": "none", "tickformat": "~f"}
    if not ordered or dependence.temporal:
        x, along = (list(range(len(values))), names) if ordered else _in_order(names)
        xaxis = elements.named_axis(along, every=not ordered and len(x) <= _NAMED_BINS, longest=12)
    mode = "lines" if ordered else "markers"
    traces = [
        trace("" if n else "Rows", x, curve, (), **line(QUIET, mode=mode, width=1))
        for n, curve in enumerate(dependence.individual[:_OWN_CURVES])
    ]
    tips = (f"{name}: {number(y)}" for name, y in zip(names, dependence.average, strict=True))
    style = line(MAIN, mode=mode, width=3)
    style["marker"]["size"] = 9
    traces.append(trace("Average", x, dependence.average, tips, **style))
    traces += _marks("Unreal", x, dependence.average, dependence.leaves_data)
    return chart(f"Partial dependence on {dependence.feature}", traces, xaxis=xaxis)


def pair_plot(pair: PairShape) -> Chart:
    rows, columns = pair.bins
    heat = {
        "type": "heatmap",
        "z": pair.values,
        "zmid": 0,
        "colorscale": [[0, MAIN], [0.5, "--card"], [1, SECOND]],
        "colorbar": {"thickness": 8, "outlinewidth": 0},
        "hoverinfo": "text",
        "hovertext": [
            [elements.text(f"{a}, {b}: {signed(z)}") for b, z in zip(columns, own, strict=True)]
            for a, own in zip(rows, pair.values, strict=True)
        ],
    }
    yaxis, xaxis = (
        elements.axis(name) | elements.named_axis(bins, every=False, longest=14)
        for name, bins in zip(pair.features, pair.bins, strict=True)
    )
    about = f"Joint effect of {' and '.join(pair.features)}"
    return chart(about, [heat], height=300, xaxis=xaxis | {"tickangle": -45}, yaxis=yaxis)
