import re

import pytest

from dashboards.generated import generated_files
from firetower_service.collector import METRICS, OWN_METRICS
from tests.deploy.boards import BOARDS, panels
from tests.deploy.programs import ROOT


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
