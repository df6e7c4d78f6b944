import json
import re

import pytest

from dashboards.generated import generated_files
from firetower_service.collector import METRICS, OWN_METRICS
from tests.deploy.boards import BOARDS, interpolated, panels
from tests.deploy.programs import ROOT, run

WATCHING = {'detector_state{state="watching",': 1}


def test_the_generated_files_are_current():
    files = generated_files()
    stale = [path.name for path, text in files.items() if path.read_text("utf-8") != text]
    assert stale == [], "run `make dashboards`"
    assert set((ROOT / "dashboards/grafana").iterdir()) <= files.keys()


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_a_dashboard_explains_itself(board):
    names = [variable["name"] for variable in board["templating"]["list"]]
    assert names[:3] == ["datasource", "model", "version"]
    assert board["panels"][0]["title"].endswith("all right?")
    assert "firetower_incident_open" in board["annotations"]["list"][0]["expr"]
    for panel in panels(board):
        assert panel["description"]
        assert panel["gridPos"]["x"] + panel["gridPos"]["w"] <= 24
        if panel["type"] != "text":
            assert panel["datasource"]["uid"] == "${datasource}"
            assert {"unit", "noValue"} <= panel["fieldConfig"]["defaults"].keys()


def test_rules_and_dashboards_name_only_metrics_that_exist():
    """A misspelt name in one branch of an `or` would still return data."""
    files = [*ROOT.glob("dashboards/grafana/*"), *ROOT.glob("dashboards/prometheus/rules/*")]
    named = {n for f in files for n in re.findall(r"firetower_\w*[a-z0-9]\b", f.read_text())}
    assert len(named) > 40
    assert named - METRICS.keys() - OWN_METRICS.keys() == set()


@pytest.mark.parametrize(
    ("series", "verdict"),
    [
        ({}, "Nothing judged yet"),
        (WATCHING | {'incident_open{severity="info",': 1, "check_success{": 1}, "All right"),
        (WATCHING | {'detector_state{state="waiting",': 1}, "No incident, but checks wait"),
        (WATCHING | {'detector_state{state="failed",': 1}, "Not fully watched"),
        (WATCHING | {"check_success{": 1, 'check_success{check="b",': 0}, "Not fully watched"),
        (WATCHING | {"work_failing{": 1}, "Not fully watched"),
        (WATCHING | {"worker_heartbeat_timestamp_seconds{": 0}, "Not fully watched"),
        ({"work_failing{": 1, 'incident_open{severity="warning",': 1}, "Warning"),
        ({f'incident_open{{severity="{s}",': 1 for s in ("warning", "critical")}, "Critical"),
    ],
)
def test_the_verdict_is_the_gravest_that_applies(tmp_path, series, verdict):
    panel = panels(BOARDS["drift"])[0]
    meanings = panel["fieldConfig"]["defaults"]["mappings"][0]["options"]
    (value,) = [int(value) for value, shown in meanings.items() if shown["text"] == verdict]
    healthy = {"version_info{": 1, "work_failing{": 0, "worker_heartbeat_timestamp_seconds{": 590}
    inputs = [
        {"series": f'firetower_{start}model="m",version="1"}}', "values": f"{level}x10"}
        for start, level in (healthy | series).items()
    ]
    query = {
        "expr": interpolated(panel["targets"][0]["expr"], {"model": "m", "version": "1"}),
        "eval_time": "10m",
        "exp_samples": [{"labels": "{}", "value": value}],
    }
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": [query]}
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [test]}))
    run("promtool", "test", "rules", tmp_path / "test.yml")
