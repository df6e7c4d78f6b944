"""From the base value to one prediction, a feature at a time."""

from itertools import accumulate, pairwise

from firetower.contract.results.explanations import Contribution, Explanation
from firetower.formatting import value_text
from firetower_service.pages.charts import elements
from firetower_service.pages.charts.elements import MAIN, QUIET, SECOND, Chart, chart, trace
from firetower_service.pages.filters import count, number, signed

_STEPS = 10
_TICK_LENGTH, _VALUE_LENGTH = 26, 16


def _tick(part: Contribution) -> str:
    """A long name gives way to the value, and loses its middle: names often differ at the end."""
    name, value = part.feature, value_text(part.value)
    if len(name) + len(value) + 3 > _TICK_LENGTH and len(value) > _VALUE_LENGTH:
        value = value[: _VALUE_LENGTH - 1] + "…"
    if len(name) > (room := _TICK_LENGTH - len(value) - 3):
        name = f"{name[: (room - 1) // 2]}…{name[-(room // 2) :]}"
    return f"{name} = {value}"


def waterfall(explanation: Explanation) -> Chart:
    drawn, rest = explanation.contributions[:_STEPS], explanation.contributions[_STEPS:]
    steps = [(f"{part.feature} = {value_text(part.value)}", part.contribution) for part in drawn]
    if rest:
        steps.append((count(len(rest), "other feature"), sum(p.contribution for p in rest)))
    if explanation.unexplained is not None:
        steps.append(("Unexplained rest", explanation.unexplained))
    levels = list(accumulate((size for _, size in steps), initial=explanation.base))
    traces = []
    for name, colour, rising in (("Raises", SECOND, True), ("Lowers", MAIN, False)):
        own = [n for n, (_, size) in enumerate(steps) if (size > 0) == rising]
        sizes = [steps[n][1] for n in own]
        style = elements.bars(colour, orientation="h", base=[levels[n] for n in own], width=0.64)
        tips = (f"{steps[n][0]}: {signed(steps[n][1])}" for n in own)
        traces.append(trace(name, sizes, (n + 1 for n in own), tips, **style))
    ends = [explanation.base, explanation.prediction + (explanation.unexplained or 0)]
    marker = {"color": "--ink", "size": 10, "symbol": "diamond"}
    last = len(steps) + 1
    traces.append(trace("", ends, [0, last], (), mode="markers", marker=marker))
    # Figures stand to the right of their bars: on a phone, the left would run into the names.
    rights = [ends[0], *map(max, pairwise(levels)), ends[1]]
    figures = [number(ends[0]), *(signed(size) for _, size in steps), number(ends[1])]
    labels = {
        "text": [f"\N{EM SPACE}{figure}" for figure in figures],
        "textposition": "middle right",
    }
    traces.insert(
        0, trace("", rights, range(last + 1), (), mode="text", cliponaxis=False, **labels)
    )
    joints = (
        [x for level in levels for x in (level, level, None)],
        [y for n in range(last) for y in (n, n + 1, None)],
    )
    traces.insert(0, trace("", *joints, (), **elements.line(QUIET, mode="lines", width=1)))
    room = (max(levels) - min(levels)) * 0.08 or 1
    ticks = [*map(_tick, drawn), *(name for name, _ in steps[len(drawn) :])]
    names = ["Base value", *ticks, "This prediction"]
    return chart(
        "Waterfall from the base value to this prediction",
        traces,
        height=90 + 28 * len(names),
        margin={"r": 66},
        barmode="overlay",
        xaxis=elements.axis(
            explanation.scale or "", nticks=4, range=[min(levels) - room, max(levels) + room]
        ),
        yaxis=elements.named_axis(names, longest=_TICK_LENGTH) | {"range": [last + 0.5, -0.5]},
    )
