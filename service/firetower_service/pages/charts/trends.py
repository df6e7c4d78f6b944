"""A model's charts over time."""

from firetower.checks import headline
from firetower.checks.headline import Figures, figure_of
from firetower.contract.results.report import Report
from firetower.contract.settings.schema import Schema
from firetower.store.queries.trends import Trend
from firetower_service.pages.charts.elements import SECOND, Chart
from firetower_service.pages.charts.over_time import Marks, Series, time_chart, volume_chart
from firetower_service.pages.filters import title

MOST_METRICS = 12


def charted(schema: Schema, metric: str) -> list[Figures]:
    judged = [headline.realised(metric), headline.estimated(metric), headline.CONCEPT_GAP]
    return judged * bool(schema.task) + [headline.METRICS] * bool(schema.options.metrics)


def trends(
    trend: Trend, schema: Schema, metric: str, marks: Marks, reference: Report
) -> dict[str, Chart]:
    """By heading. A chart with nothing to show is left out."""
    performance = [
        Series("Estimated without labels", trend.of("estimated"), SECOND, "dash"),
        Series("Realised", trend.of("realised")),
    ]
    gaps = [Series("Observed minus expected", trend.of("concept drift"))]
    wanted = {
        f"{title(metric)} over time": (
            performance,
            figure_of(reference.performance, metric).value,
            marks,
        ),
        "Concept drift over time": (gaps, 0, marks.of(lambda own: own.kind == "concept_drift")),
    }
    for name in list(schema.options.metrics)[:MOST_METRICS]:
        series, usual = Series(name, trend.of(f"metric {name}")), reference.metrics.get(name)
        comparable = schema.options.metrics[name].kind != "sum"  # a sum grows with the rows
        wanted[f"{name} by period"] = [series], usual.value if usual and comparable else None, marks
    drawn = {
        heading: time_chart(heading, trend.spans, series, own, reference=level)
        for heading, (series, level, own) in wanted.items()
    }
    volume = "Predictions over time"
    drawn[volume] = volume_chart(volume, trend.spans, trend.rows, marks)
    return {heading: spec for heading, spec in drawn.items() if spec}
