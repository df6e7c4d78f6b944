"""A retrained version keeps the team's metrics, rules and severities."""

import polars as pl
import pytest

from firetower import Client
from firetower.contract.errors import InvalidInputError
from tests.support.monitored import predictions
from tests.support.server_fixtures import embedded_service

pytestmark = pytest.mark.slow

RULES = [
    {"name": "approvals", "metric": "metrics.approvals", "below": "30%", "where": {"shop": "a"}},
    {"name": "parity", "metric": "fairness.sex.demographic_parity_ratio", "below": 0.1},
    {"name": "cost", "metric": "costs.cost", "above": 1e6},
]
OWN = {
    "metrics": {"approvals": {"mean": "decision = 0"}, "lent": {"sum": "lent"}},
    "rules": RULES,
    "severities": {"data_drift": "info"},
    "metadata": ["lent"],
    "segments": ["shop"],
    "groups": ["sex"],
    "costs": {"false_positive": 1, "false_negative": "lent"},
}


def table(seed=0):
    row = pl.int_range(pl.len())
    return predictions("binary", 600, seed).select(
        "score",
        "label",
        x=row % 17,
        lent=row * 10.0,
        shop=pl.when(row % 2 == 0).then(pl.lit("a")).otherwise(pl.lit("b")),
        sex=pl.when(row % 3 == 0).then(pl.lit("f")).otherwise(pl.lit("m")),
    )


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with embedded_service(tmp_path_factory.mktemp("home")) as running:
        yield Client(running.url, running.token)


@pytest.mark.parametrize("features", [["x"], None])
def test_a_version_that_names_nothing_opens_the_same_rule(client, features):
    name = f"bare{bool(features)}"
    first = client.register(name, table(), features=["x"], **OWN).info().columns.options
    second = client.register(name, table(1), features=features)
    options = second.info().columns.options
    for option in ("metrics", "rules", "severities", "costs"):
        assert getattr(options, option) == getattr(first, option)
    assert second.promote().lost_alerts is None
    second.log(table(2).with_columns(score=0.9))
    second.wait()
    assert [each.subject for each in second.incidents() if each.kind == "rule"] == ["approvals"]
    assert second.report().metrics["lent"].value == table()["lent"].sum()

    second.edit(rules=[], metrics={})
    assert client.register(name, table(1), features=features).version == second.version


def test_an_option_that_is_given_wins_and_promotion_tells_what_ends(client, tmp_path):
    client.register("given", table(), features=["x"], **OWN)
    own = {"name": "few", "metric": "metrics.approvals", "below": 0.1}
    second = client.register("given", table(1), features=["x"], rules=[own], severities={})
    options = second.info().columns.options
    assert ([rule.name for rule in options.rules], options.severities) == (["few"], {})
    assert "the rule 'parity', the rule 'cost', the option sev" in second.promote().lost_alerts

    (file := tmp_path / "f.yaml").write_text("models: {given: {rules: null}}")
    assert client.register("given", table(2), options=file).info().columns.options.rules == []
    with pytest.raises(InvalidInputError, match="between 0 and 1"):
        client.register("given", table(3), rules=[own | {"below": 30}])


def test_a_rule_that_does_not_suit_the_version_fails_aloud_and_stops_nothing_else(client):
    client.register("gone", table(), features=["x"], **OWN)
    second = client.register("gone", table(1).drop("lent", "shop"), features=["x"])
    warnings = " ".join(second.info().warnings)
    assert "The metric 'lent' of version 1 was left out" in warnings
    assert "The rule 'approvals' of version 1 will fail" in warnings
    second.log(table(2).drop("lent", "shop"))
    second.wait()
    states = {name: own.state for name, own in second.status().detectors.items()}
    assert (states["rule approvals"], states["rule parity"]) == ("failed", "watching")
    second.edit(threshold=0.4)
