"""A team's own metrics, one panel each."""

from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.source import frame
from dashboards.source.panels import About, banded, lines
from dashboards.source.queries import one

_EMPTY = "Needs the option metrics, and 20 rows that add to one"


def build() -> Dashboard:
    value = banded(
        About(
            "$metric",
            "Of the newest rows, or of the newest labelled ones if it reads the label. A sum is "
            "over that window. The band is the 95% interval.",
            "none",
            _EMPTY,
        ),
        {"Value": one("metric_value{end}", where='metric="$metric"')},
        width=24,
    )
    counts = {
        "rows": About("Rows summed", "The window's rows that have a value.", "short", _EMPTY),
        "rows_without_value": About(
            "Rows without a value",
            "The expression is NULL or not finite in these, as when a column is no longer sent.",
            "short",
            _EMPTY,
        ),
    }
    rows: frame.Rows = {
        **frame.model_row(),
        "Metrics": [value.repeat("metric").repeat_direction("h").max_per_row(3)],
        "Rows": [
            lines(about, {"{{metric}}": one(f"metric_{name}", "metric")}).min(0)
            for name, about in counts.items()
        ],
    }
    names = frame.label_variable("metric", one.selector("metric_rows"), "metric")
    return frame.board("metrics", "Your metrics", one, rows, frame.any_of(names))
