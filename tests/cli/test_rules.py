import pytest

from firetower import Client, Monitor
from firetower.contract.errors import InvalidInputError
from tests.support.approvals import loans

RULE = {"name": "approvals", "metric": "decision_shares.1", "below": 0.3, "severity": "critical"}
AS_FLAG = "{name: approvals, metric: decision_shares.1, below: 0.3}"
REFERENCE = loans((1_000, 0.4), seed=1).drop("timestamp")
LOG = loans((1_000, 0.4), (600, 0.1), (1_000, 0.4), (600, 0.1))


def told(incidents):
    return [(i.subject, i.severity, i.summary, i.opened_at, i.resolved_at) for i in incidents]


@pytest.fixture
def client(shared_service):
    return Client(shared_service.url, shared_service.token)


def test_a_saved_rule_opens_shows_and_ends(firetower, client, shared_service, model_name):
    model = client.register(model_name, REFERENCE, segments=["region"], rules=[RULE])
    for part in LOG.iter_slices(700):
        model.log(part)
    model.wait()
    expected = Monitor(REFERENCE).replay(LOG, rules=RULE)
    found = sorted((i for i in model.incidents() if i.kind == "rule"), key=lambda i: i.opened_at)
    assert told(found) == told(expected)
    assert [each.resolved_at is None for each in found] == [False, True]
    assert "Breached: decision_shares.1 is" in firetower(f"status {model_name}").out
    exported = shared_service.http.get("/metrics").text.splitlines()
    own = [line for line in exported if f'"{model_name}"' in line and '"approvals"' in line]
    assert {"firetower_incident_open", "firetower_rule_value"} <= {o.split("{")[0] for o in own}

    with pytest.raises(InvalidInputError, match=r"Did you mean 'performance\.recall'"):
        model.edit(rules=[RULE | {"metric": "recall"}])
    model.edit(rules=[])
    model.wait()
    assert not [each for each in model.incidents(open_only=True) if each.kind == "rule"]


def test_a_rule_that_is_not_saved_is_replayed_on_stored_rows(firetower, client, model_name):
    model = client.register(model_name, REFERENCE)
    model.log(LOG[1_600:])
    model.log(LOG[:1_600])
    rules = [RULE, {"name": "recall", "metric": "performance.recall", "below": 0.7}]
    found, expected = model.replay(rules=rules), Monitor(REFERENCE).replay(LOG, rules=rules)
    assert told(found) == told(expected)
    assert {each.subject for each in found} == {"approvals", "recall"}
    assert found.detectors == expected.detectors
    assert "rule" not in {each.kind for each in model.incidents()}

    start = LOG["timestamp"][1_600]
    line = f"replay {model_name} --start {start} --fail-on warning --rules"
    assert "Incidents: 1, of which 1 open" in firetower(line, AS_FLAG, code=3).out
    assert "no figure" in firetower(line, AS_FLAG.replace(".1", ".2"), code=1).err
    assert "Either name" in firetower(f"replay {model_name} --threshold 0.2", code=1).err
