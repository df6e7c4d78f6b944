"""The kinds of panel. None can be made without a description, a unit and an empty state."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any, NamedTuple, TypeVar

from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import dashboard, prometheus, stat, table, timeseries, xychart
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

DATASOURCE = common.DataSourceRef(type_val="prometheus", uid="${datasource}")
NO_FIRETOWER = "No data from Firetower"
NO_PREDICTIONS = "No predictions yet"
NO_LABELS = "No labelled predictions yet"
NO_TREES = "Needs predictions, and a model with exact trees or a faithful surrogate"
DASHED = {"custom.lineStyle": {"fill": "dash", "dash": [8, 8]}}
# The empty state is the table's; an undefined figure or an absent label is a dash.
_BLANKS: list[models.ValueMapping] = [
    models.SpecialValueMap(
        models.DashboardSpecialValueMapOptions(match, models.ValueMappingResult(text="–"))
    )
    for match in (models.SpecialValueMatch.NULL_AND_NAN, models.SpecialValueMatch.EMPTY)
]

Panel = TypeVar("Panel", stat.Panel, table.Panel, timeseries.Panel, xychart.Panel)


class About(NamedTuple):
    title: str
    description: str
    unit: str
    empty: str


def described(panel: Panel, about: About, width: int, height: int) -> Panel:
    return (
        panel.title(about.title)
        .description(about.description)
        .unit(about.unit)
        .no_value(about.empty)
        .datasource(DATASOURCE)
        .span(width)
        .height(height)
    )


def properties(values: Mapping[str, Any]) -> list[models.DynamicConfigValue]:
    return [models.DynamicConfigValue(name, value) for name, value in values.items()]


def colour(name: str) -> dict[str, Any]:
    return {"color": {"mode": "fixed", "fixedColor": name}}


def words(meanings: Mapping[Any, tuple[str, str]]) -> list[models.ValueMapping]:
    """Show each value as a text, in a colour."""
    results = {
        str(value): models.ValueMappingResult(text, shade)
        for value, (text, shade) in meanings.items()
    }
    return [models.ValueMap(options=results)]


def steps(base: str, *above: tuple[float, str]) -> dashboard.ThresholdsConfig:
    levels = [models.Threshold(value, shade) for value, shade in [(None, base), *above]]
    return dashboard.ThresholdsConfig().mode(models.ThresholdsMode.ABSOLUTE).steps(levels)


def transformation(name: str, **settings: Any) -> models.DataTransformerConfig:
    return models.DataTransformerConfig(id_val=name, options=settings)


def legend() -> options.VizLegendOptions:
    return (
        options.VizLegendOptions()
        .show_legend(True)
        .display_mode(common.LegendDisplayMode.LIST)
        .placement(common.LegendPlacement.BOTTOM)
    )


def _queries(expressions: Sequence[str]) -> list[prometheus.Dataquery]:
    return [
        prometheus.Dataquery().datasource(DATASOURCE).ref_id(name).expr(expression)
        for name, expression in zip(ascii_uppercase, expressions, strict=False)
    ]


def number(about: About, expression: str, *levels: tuple[float, str], width: int = 4) -> stat.Panel:
    """The present value. It has no colour below the first level, so an empty one is never green."""
    return (
        described(stat.Panel(), about, width, 4)
        .with_target(_queries([expression])[0].instant())
        .reduce_options(options.ReduceDataOptions().calcs(["lastNotNull"]))
        .graph_mode(common.BigValueGraphMode.NONE)
        .thresholds(steps("text", *levels))
    )


def lines(about: About, series: Mapping[str, str], *, width: int = 12) -> timeseries.Panel:
    """`series` maps each legend to its query."""
    panel = (
        described(timeseries.Panel(), about, width, 8)
        .legend(legend())
        .tooltip(options.VizTooltipOptions().mode(common.TooltipDisplayMode.MULTI))
        .line_width(2)
        .show_points(common.VisibilityMode.NEVER)
    )
    for name, query in zip(series, _queries(list(series.values())), strict=True):
        panel.with_target(query.range().legend_format(name))
    return panel


def banded(about: About, figures: Mapping[str, str], *, width: int = 12) -> timeseries.Panel:
    """Lines within their 95% intervals. Each query has `{end}` after the metric's name."""
    ends = {"": "", ", low": "_low", ", high": "_high"}
    series = {
        name + word: query.replace("{end}", end)
        for name, query in figures.items()
        for word, end in ends.items()
    }
    panel = lines(about, series, width=width)
    edge = {
        "custom.lineWidth": 0,
        "custom.hideFrom": {"legend": True, "tooltip": False, "viz": False},
    }
    for name, shade in zip(figures, ("blue", "orange"), strict=False):
        fill = {"custom.fillBelowTo": f"{name}, low", "custom.fillOpacity": 15}
        panel.override_by_name(name, properties(colour(shade)))
        panel.override_by_name(f"{name}, low", properties(colour(shade) | edge))
        panel.override_by_name(f"{name}, high", properties(colour(shade) | edge | fill))
    return panel


def with_line(panel: timeseries.Panel, level: float, shade: str) -> timeseries.Panel:
    style = options.GraphThresholdsStyleConfig().mode(common.GraphThresholdsStyleMode.DASHED)
    return (
        panel.thresholds(steps("transparent", (level, shade)))
        .thresholds_style(style)
        .axis_soft_min(min(level, 0))
        .axis_soft_max(level)
    )


def with_columns(
    panel: Panel, labels: Sequence[str], columns: Mapping[str, str], rows: str | None = None
) -> Panel:
    """Give the panel one frame, with a row for each set of labels and a column for each query.

    `rows` is a query with a series for every row; by default that of the first column.
    """
    rows = rows or next(iter(columns.values()))
    # An empty result has no label columns, and then `merge` leaves all the queries apart.
    padded = [each if each == rows else f"({each})\nor NaN * {rows}" for each in columns.values()]
    for query in _queries(padded):
        panel.with_target(query.instant().format(PromQueryFormat.TABLE))
    fields = [f"Value #{ref}" for ref in ascii_uppercase] if len(columns) > 1 else ["Value"]
    names: dict[str, str] = dict(zip(fields, columns, strict=False))
    order = {name: place for place, name in enumerate([*labels, *names])}
    # Without their times, which may differ, the queries' rows merge by their labels.
    panel.with_transformation(transformation("filterFieldsByName", exclude={"names": ["Time"]}))
    # `joinByField` would throw when every result is empty.
    panel.with_transformation(transformation("merge"))
    panel.with_transformation(transformation("organize", indexByName=order, renameByName=names))
    return panel


def grid(
    about: About,
    labels: Sequence[str],
    columns: Mapping[str, str],
    *,
    sort: str | None = None,
    rows: str | None = None,
    width: int = 12,
) -> table.Panel:
    """A row for each set of labels, with the greatest of the column `sort` first."""
    # Under any other unit, Grafana formats a label that looks like a number as one, in links too.
    panel = described(table.Panel(), about._replace(unit="string"), width, 8)
    panel.override_by_field_type("number", properties({"unit": about.unit}))
    with_columns(panel, labels, columns, rows)
    if sort:
        panel.with_transformation(transformation("sortBy", sort=[{"field": sort, "desc": True}]))
    return panel.mappings(_BLANKS).thresholds(steps("text"))


def styled(panel: table.Panel, values: Mapping[str, Any], *columns: str) -> table.Panel:
    for column in columns:
        panel.override_by_name(column, properties(values))
    return panel


def coloured(meanings: Mapping[Any, tuple[str, str]]) -> dict[str, Any]:
    return {"mappings": [*words(meanings), *_BLANKS], "custom.cellOptions": {"type": "color-text"}}


def linked(title: str, url: str) -> dict[str, Any]:
    return {"links": [{"title": title, "url": url}]}


BARS = {"custom.cellOptions": {"type": "gauge", "mode": "basic"}, **colour("blue")}
