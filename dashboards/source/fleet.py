"""Every model at a glance."""

from grafana_foundation_sdk.builders import table
from grafana_foundation_sdk.models.dashboard import Dashboard

from dashboards.source import frame
from dashboards.source.panels import (
    NO_FIRETOWER,
    NO_PREDICTIONS,
    About,
    coloured,
    grid,
    lines,
    linked,
    number,
    styled,
)
from dashboards.source.queries import VERDICTS, VERSION_LEGEND, many

_ACTIVE = many("version_info", where='state="active"')
_GRAVE = many.incidents('severity!="info"')


def _versions() -> table.Panel:
    state = many("version_info", "state")
    # Each column carries `state`, so that all merge by the same labels.
    columns = {
        name: f"({query}) * on (model, version) group_right {state}"
        for name, query in {
            "Verdict": many.verdict(),
            "Incidents": many.count(_GRAVE),
            "Drifted features": many.count(f"{many('drift_drifted', 'feature')} == 1"),
            "Predictions": many("predictions_total"),
            "Label coverage": many("performance_label_coverage"),
            "Last arrival": f"1000 * {many('last_prediction_timestamp_seconds')}",
        }.items()
    }
    about = About(
        "Versions", f"The worst first. {frame.VERDICT}", "short", "No model is registered"
    )
    panel = grid(
        about, ["model", "version", "state"], columns, sort="Verdict", rows=state, width=24
    )
    model, version = "${__data.fields.model}", "${__data.fields.version}"
    chosen = f"var-model={model}&var-version={version}&${{datasource:queryparam}}"
    styled(
        panel, linked("Dashboards", f"/d/firetower-drift?{chosen}&${{__url_time_range}}"), "model"
    )
    styled(
        panel, linked("Open in Firetower", f"{frame.PAGES}/{model}?version={version}"), "version"
    )
    styled(panel, coloured(dict(enumerate(VERDICTS))), "Verdict")
    styled(panel, {"unit": "percentunit"}, "Label coverage")
    return styled(panel, {"unit": "dateTimeFromNow"}, "Last arrival")


def build() -> Dashboard:
    top = [
        frame.verdict("The worst active version", f"max(({many.verdict()}) and {_ACTIVE})"),
        number(
            About(
                "Incidents",
                "Open incidents of active versions, other than info.",
                "short",
                NO_FIRETOWER,
            ),
            f"sum(({many.count(_GRAVE)}) and {_ACTIVE})",
            (1, "orange"),
        ),
        number(
            About("Active versions", "Versions that can page.", "short", NO_FIRETOWER),
            f"count({_ACTIVE})",
        ),
        number(
            About("Predictions", "Stored, over all versions.", "short", NO_FIRETOWER),
            f"sum({many('predictions_total')})",
        ),
        number(
            About("Traffic", "Predictions that arrive each second.", "rowsps", NO_FIRETOWER),
            f"sum({many.per_second('predictions_total')})",
        ),
    ]
    trends = [
        lines(
            About("Traffic", "Predictions that arrive each second.", "rowsps", NO_PREDICTIONS),
            {VERSION_LEGEND: many.per_second("predictions_total")},
        ),
        lines(
            About(
                "Drift of the score",
                "Jensen-Shannon distance of the model's output from the reference, from 0 to 1.",
                "none",
                "No scores yet",
            ),
            {VERSION_LEGEND: many("score_drift_jensen_shannon")},
        ).min(0),
    ]
    rows: frame.Rows = {
        "Are the models all right?": top,
        "Models": [_versions(), frame.incidents_table(many, width=24)],
        "Over time": trends,
    }
    return frame.board("fleet", "Fleet", many, rows)
