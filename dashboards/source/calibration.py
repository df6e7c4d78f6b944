"""Calibration: the reliability curve, and its summaries over time."""

from grafana_foundation_sdk.builders import timeseries, xychart
from grafana_foundation_sdk.models import xychart as models
from grafana_foundation_sdk.models.dashboard import Dashboard, Panel

from dashboards.source import frame, panels
from dashboards.source.panels import DASHED, About, colour, properties, transformation
from dashboards.source.queries import one

_EMPTY = "Needs labels, and scores that are probabilities"
_NO_CURVE = "Needs labels, and a regressor or scores that are probabilities"
_POINTS = {
    "Predicted": one("calibration_curve_predicted", "bin"),
    "Observed": one("calibration_curve_observed", "bin"),
    "Low": one("calibration_curve_observed_low", "bin"),
    "High": one("calibration_curve_observed_high", "bin"),
}
_DIAGONAL = "Perfect calibration"


def _against_predicted(column: str) -> xychart.XYSeriesConfig:
    def matcher(kind: str, value: object) -> xychart.MatcherConfig:
        return xychart.MatcherConfig().id(kind).options(value)

    return (
        xychart.XYSeriesConfig()
        .frame(xychart.XychartXYSeriesConfigFrame().matcher(matcher("byIndex", 0)))
        .x(xychart.XychartXYSeriesConfigX().matcher(matcher("byName", "Predicted")))
        .y(xychart.XychartXYSeriesConfigY().matcher(matcher("byName", column)))
    )


def _curve() -> xychart.Panel:
    about = About(
        "Reliability curve",
        "The mean outcome against the mean prediction in each bin of scores, with its 95% "
        "interval. Above the diagonal, the model predicts too little.",
        "none",
        _NO_CURVE,
    )
    panel = panels.described(xychart.Panel(), about, 12, 14)
    panels.with_columns(panel, ["bin"], _POINTS | {_DIAGONAL: _POINTS["Predicted"]})
    lines_only = {"custom.show": "lines", "custom.lineWidth": 1}
    return (
        panel.with_transformation(transformation("filterFieldsByName", exclude={"names": ["bin"]}))
        .with_transformation(transformation("sortBy", sort=[{"field": "Predicted"}]))
        .mapping(models.SeriesMapping.MANUAL)
        .series([_against_predicted(name) for name in (_DIAGONAL, "Low", "High", "Observed")])
        .show(models.XYShowMode.POINTS_AND_LINES)
        .line_width(2)
        .axis_soft_min(0)
        .legend(panels.legend())
        .override_by_name("Predicted", properties({"custom.axisLabel": "Predicted"}))
        .override_by_name(_DIAGONAL, properties(lines_only | DASHED | colour("gray")))
        .override_by_regexp("^(Low|High)$", properties(lines_only | colour("super-light-blue")))
        .override_by_name("Observed", properties(colour("blue")))
    )


def _summary(title: str, name: str, description: str) -> timeseries.Panel:
    about = About(title, f"{description} The band is the 95% interval.", "none", _EMPTY)
    return panels.banded(about, {title: one(f"calibration_{name}{{end}}")})


def build() -> Dashboard:
    bins = panels.grid(
        About("Bins", "The curve's points, and the labelled rows behind each.", "none", _NO_CURVE),
        ["bin"],
        _POINTS | {"Rows": one("calibration_curve_rows", "bin")},
        sort="Predicted",
    )
    slope = _summary("Slope", "slope", "1 if calibrated; below 1, the scores are too extreme.")
    intercept = _summary("Intercept", "intercept", "0 if calibrated; in log-odds.")
    rows: frame.Rows = {
        **frame.model_row(),
        "The newest labelled rows": [_curve(), bins.height(14)],
        "Over time": [
            _summary("ECE", "ece", "Expected calibration error over ten bins.").min(0),
            _summary("Brier score", "brier", "Mean squared error of the score."),
            panels.with_line(slope, 1, "gray"),
            intercept.axis_centered_zero(True),
        ],
    }
    board = frame.board("calibration", "Calibration", one, rows)
    for panel in board.panels or ():
        # Without a version, Grafana migrates the panel as if it were of the old XY chart.
        if isinstance(panel, Panel) and panel.type_val == "xychart":
            panel.plugin_version = "11.1.0"
    return board
