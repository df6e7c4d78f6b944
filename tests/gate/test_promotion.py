"""The gate on a running service."""

import time

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from benchmarks.gate_trials import versions
from firetower import Client, GateFailedError, Monitor
from firetower.contract.errors import InvalidInputError
from tests.support.pages import visitor

OPTIONS = {
    "features": ["x"],
    "groups": ["sex"],
    "rules": [{"name": "<b>AUC</b>", "metric": "performance.roc_auc", "below": 0.6}],
}
A, B = versions("binary", 6000, 0)
SHUFFLED = B.with_columns(pl.col("score").shuffle(0))


@pytest.fixture
def client(shared_service):
    with Client(shared_service.url, shared_service.token) as client:
        yield client


@pytest.fixture
def model(client, model_name):
    """Version 2 is as good as version 1, and version 3 is random. No label has come yet."""
    for version, table in enumerate([A, B, SHUFFLED], 1):
        own = client.register(
            model_name, A.head(300), version=version, shadow=version > 1, **OPTIONS
        )
        own.log(table.drop("label"))
    return client.model(model_name)


def test_only_a_version_that_passes_is_promoted(model, shared_service):
    for labels in (0, 300):
        if labels:
            model.log_labels(A.head(labels).select("id", "label"))
            model.wait()
        with pytest.raises(GateFailedError, match="was not promoted") as refusal:
            model.promote("2", fail_on="worse")
        assert refusal.value.verdict.labelled_rows == labels
        assert refusal.value.verdict.rows_needed
    model.log_labels(A.slice(300).select("id", "label"))
    model.wait()

    reply = shared_service.call("POST", model.name, "/promote", version="3", fail_on="worse")
    assert reply.status_code == 409
    assert reply.json()["verdict"]["criteria"][0]["outcome"] == "failed"
    with visitor(shared_service.url, shared_service.token) as http:
        page = http.get(f"/models/{model.name}/versions/gate", params={"other": "3"}).text
    assert "Does not pass" in page
    assert "&lt;b&gt;AUC" in page
    assert model.info().version == "1"

    latest = model.compare("1", "2", fail_on="worse", rows=1500)
    expected = roc_auc_score(B["label"][-1500:], B["score"][-1500:])
    assert latest.performance["roc_auc"].b.value == pytest.approx(expected, abs=2e-4)

    served = model.promote("2", fail_on="worse").verdict
    local = Monitor(A, **OPTIONS).verdict(B)
    for ours, theirs in zip(served.criteria, local.criteria, strict=True):
        assert (ours.name, ours.outcome) == (theirs.name, theirs.outcome)
        assert not ours.b or ours.b.value == pytest.approx(theirs.b.value, abs=2e-4)
    assert model.info().version == "2"
    assert model.promote("2", fail_on="worse").default, "a retry must not be refused"


def test_young_rows_count_only_as_far_as_their_labels_are_complete(client, model_name):
    times = pl.col("timestamp") - pl.col("timestamp").max() + int(time.time())
    for table, shadow in ((A, False), (B, True)):
        own = client.register(
            model_name, A.head(300), version=1 + shadow, label_delay="30d", shadow=shadow, **OPTIONS
        )
        own.log(table.drop("label").with_columns(times))
    own.log_labels(A.filter((pl.col("id") < 2000) | (pl.col("label") == 1)).select("id", "label"))
    own.wait()
    assert 2000 <= own.compare("1", "2", fail_on="worse").verdict.labelled_rows < 2010


def test_a_version_is_judged_by_the_threshold_that_it_would_serve_with(client, model_name):
    for version, table in enumerate([A, B], 1):
        own = client.register(model_name, A.head(300), version=version, **OPTIONS)
        own.log(table)
    own.edit(threshold=0.99)
    with pytest.raises(GateFailedError, match="decisions"):
        own.promote(fail_on="worse")
    own.edit(threshold=0.5)
    assert own.promote(fail_on="worse").verdict.passed


def test_leaving_out_a_rule_is_no_way_around_it(client, model_name):
    rules = [
        {"name": "mean", "metric": "metrics.risk", "above": 0.1, "where": {"sex": "F"}},
        {"name": "recall", "metric": "performance.recall", "below": 0.9, "where": {"sex": "F"}},
    ]
    options = OPTIONS | {"rules": rules, "metrics": {"risk": {"mean": "score"}}}
    client.register(model_name, A.head(300), **options).log(A)
    second = client.register(model_name, A.head(300), version=2, features=["x"])
    second.log(B)
    verdict = second.compare("1", "2", fail_on="worse").verdict
    failed = {one.name: one.b.value for one in verdict.criteria if one.blocks}
    women = B.filter(sex="F")
    recall = (women.filter(label=1)["score"] >= 0.5).mean()
    assert failed == pytest.approx({"rule: mean": women["score"].mean(), "rule: recall": recall})


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_the_order_of_classes_does_not_matter(client, model_name, task):
    a, b = versions(task, 6000, 0)
    expected = Monitor(a, features=["x"]).verdict(b).criteria[0].b.value
    other = {"classes": ["middle", "high", "low"]}
    if task == "binary":
        b, other = b.with_columns(score=1 - pl.col("score")), {"positive": 0}
    first = client.register(model_name, a.head(300), features=["x"])
    second = client.register(model_name, b.head(300), version=2, features=["x"], **other)
    first.log(a)
    second.log(b)
    assert first.info().columns.classes != second.info().columns.classes
    verdict = second.promote(fail_on="worse").verdict
    assert verdict.criteria[0].b.value == pytest.approx(expected, abs=2e-4)


def test_arguments_that_would_only_look_like_a_gate_are_refused(client, model_name, shared_service):
    model = client.register(model_name, A.head(300))
    for query in ({"margin": 0.01}, {"fail_on": "critical"}, {"fail_on": "worse", "rows": 1}):
        assert shared_service.call("POST", model_name, "/promote", **query).status_code == 422
    with pytest.raises(InvalidInputError, match="two versions"):
        model.compare("1", "1", fail_on="worse")
