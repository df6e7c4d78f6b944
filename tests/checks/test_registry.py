import pytest

from firetower.checks import registry
from firetower.checks.detector import Detector, budget_share
from firetower.checks.parity.detector import Parity
from firetower.checks.topic import Topic, check_kinds
from firetower.contract.alerts.incidents import Incident
from firetower.contract.errors import InvalidInputError
from tests.support.monitored import monitor_of


def shares():
    return {each.name: budget_share(each.budget_weight) for each in registry.DETECTORS}


def test_a_weight_is_a_percentage_until_the_budget_would_be_overspent(monkeypatch):
    before = shares()
    assert (before["concept_drift"], before["data_drift"]) == (0.45, 0.22)
    assert sum(before.values()) <= 1

    greedy = type("Greedy", (Detector,), {"name": "greedy", "budget_weight": 50})
    monkeypatch.setattr(registry, "DETECTORS", (*registry.DETECTORS, greedy))
    after = shares()
    assert sum(after.values()) == pytest.approx(1)
    assert after["concept_drift"] / after["data_drift"] == pytest.approx(45 / 22)


def test_a_detector_must_declare_its_kind():
    with pytest.raises(TypeError, match="parity"):
        check_kinds([Topic(detectors=(Parity,))])


def test_a_tolerance_of_an_unknown_kind_is_refused_with_the_choices():
    with pytest.raises(InvalidInputError, match=r"no kind 'drift'.*'data_drift'.*'silence'"):
        monitor_of("binary", tolerances={"drift": 0.2})


def test_an_incident_of_an_unknown_kind_is_read_and_its_subject_stays_private():
    fields = {"id": "1", "severity": "info", "summary": "", "evidence": {}, "resolved_at": None}
    incident = Incident(kind="novel", subject="city = Ulm", opened_at=0, **fields)
    assert registry.incident_kind(incident.kind).public_subject(incident.subject, {}) == "novel"
