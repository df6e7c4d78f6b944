import json
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from firetower import Client
from firetower.contract import errors
from firetower.contract.settings.option_files import parse_options_text
from tests.support.relay import LOSE_REPLY, Reply
from tests.support.shoppers import FEATURES, shopper_forest, shoppers


def test_register_log_label_report_and_explain(client, model_name):
    forest, live = shopper_forest(), shoppers(200, seed=1).drop("score")
    model = client.register(model_name, shoppers(300).drop("score"), estimator=forest, version=7)
    model.log(live.drop("label"))
    model.log_labels(live.select("id", "label"))
    assert model.wait().explained == 200

    scores = forest.predict_proba(live.select(FEATURES).to_pandas())[:, 1]
    report = client.model(model_name).report()
    expected = roc_auc_score(live["label"], scores)
    assert report.performance.roc_auc.value == pytest.approx(expected, abs=0.002)
    assert json.loads(json.dumps(report.to_dict()))["rows"] == 200
    assert model.explain("s1-5").prediction == pytest.approx(scores[5], abs=1e-9)
    assert model.version == "7"


def test_any_id_reaches_explain_intact(client, model_name):
    model = client.register(model_name, shoppers(300).drop("score"), shopper_forest())
    ids = [
        "a/b",
        "/",
        ".",
        "..",
        "../status",
        "a b ",
        "50%",
        "%2F",
        "a+b&id=c#d?",
        "é\n",
        "007",
        "7",
    ]
    model.log([{"id": id, "age": age} for age, id in enumerate(ids)])
    for age, id in enumerate(ids):
        values = {part.feature: part.value for part in model.explain(id).contributions}
        assert values["age"] == age
    assert model.explain(np.int64(7)).id == "7"
    with pytest.raises(errors.NotFoundError):
        model.explain("absent")


def test_an_id_of_several_columns_is_a_tuple(client, model_name):
    reference = shoppers(300).drop("score").with_columns(visit=1)
    model = client.register(model_name, reference, shopper_forest(), id=["id", "visit"])
    (id,) = model.log({"id": "a|b\\", "visit": 2, "age": 30}).ids
    assert model.explain(("a|b\\", 2)).id == id


def test_ranges_and_filters(model):
    live = shoppers(100, seed=1)
    model.log(live)
    model.wait()
    assert model.report(date(2025, 3, 2), "2025-03-03T02:00+02:00").rows == 24
    assert model.report(end=datetime(2025, 3, 1, 5, tzinfo=UTC)).rows == 5
    assert model.report(where={"region": "north"}).rows == (live["region"] == "north").sum()
    assert model.report(where={"region": np.array(["north", "south"])}).rows == 100


def test_the_life_of_versions(client, model):
    default, live = client.model(model.name), shoppers(100, seed=1)
    challenger = client.register(model.name, shoppers(300), version="b-2", shadow=True)
    default.log(live)
    challenger.log(live.with_columns(score=1 - pl.col("score")))
    model.wait(), challenger.wait()
    comparison = model.compare(model.version, "b-2")
    expected = 1 - 2 * roc_auc_score(live["label"], live["score"])
    assert comparison.performance["roc_auc"].difference.value == pytest.approx(expected, abs=0.003)

    default.log(shoppers(5, seed=3))
    assert default.promote("b-2").default
    assert default.info().version == "b-2"
    assert model.shadow().state == "shadow"
    assert model.retire().state == "retired"
    default.log(shoppers(7, seed=2))
    model.wait(), default.wait()
    assert (default.report().rows, default.report(version="*").rows) == (107, 112)

    model.delete()
    (listed,) = [each for each in client.models() if each.name == model.name]
    assert listed.versions == {"b-2": "active"}
    default.delete()
    with pytest.raises(errors.NotFoundError):
        challenger.status()


def test_settings_and_baselines(model):
    options = model.edit(threshold=0.3, label_delay=timedelta(days=2)).columns.options
    assert (options.threshold, options.label_delay) == (0.3, timedelta(days=2))
    assert model.edit(threshold=None).columns.threshold == 0.5
    assert model.edit(groups=None).columns.groups == ()
    with pytest.raises(errors.InvalidInputError, match="treshold"):
        model.edit(treshold=0.3)

    model.log(shoppers(400, seed=1))
    model.wait()
    info = model.adopt_baseline(start="2025-03-02")
    assert (info.baseline, info.reference_rows) == (2, 376)


def test_options_come_from_yaml_and_keywords_win(client, model_name, tmp_path):
    file = tmp_path / "model.yaml"
    file.write_text("version: 1.10\npositive: no\nthreshold: 0.2\ngroups:\n  age: [30, 50]\n")
    reference = shoppers(300).with_columns(pl.col("label").replace_strict({0: "yes", 1: "no"}))
    info = client.register(model_name, reference, options=file, threshold=0.4).info()
    assert (info.version, info.columns.classes) == ("1.10", ("yes", "no"))
    assert (info.columns.threshold, info.columns.groups[0].bands) == (0.4, (30, 50))
    with pytest.raises(errors.InvalidInputError, match="No such file"):
        client.register(model_name, reference, options=tmp_path / "absent.yaml")


@pytest.mark.parametrize("text", ["a: [", "- a", "a: &x [1]\nb: *x", "[" * 5000, b"\xff\x00a"])
def test_bad_option_files_are_refused(text):
    with pytest.raises(errors.InvalidInputError, match="options"):
        parse_options_text(text)


def test_a_lost_reply_registers_one_version(client, relay, model_name):
    relay.script.append(LOSE_REPLY)
    client.register(model_name, shoppers(300))
    assert [list(m.versions) for m in client.models() if m.name == model_name] == [["1"]]


def test_tokens(client, model):
    token = client.create_token(model.name, "ingest", model=model.name)
    limited = Client(client.url, token.secret).model(model.name)
    assert limited.log({"age": 30}).accepted == 1
    with pytest.raises(errors.ForbiddenError):
        limited.report()
    assert [each.secret for each in client.tokens() if each.name == model.name] == [None]
    client.revoke_token(model.name)
    with pytest.raises(errors.UnauthorizedError):
        limited.log({"age": 30})


@pytest.mark.parametrize("name", ["", "a/b", "a?version=2", "a\n"])
def test_a_name_cannot_change_the_route(client, name):
    with pytest.raises(errors.InvalidInputError, match="cannot name a model"):
        client.model(name)


@pytest.mark.parametrize(
    ("more", "cause"),
    [({}, "Is a `firetower worker` running"), ({"error": "disk full"}, "disk full")],
)
def test_a_wait_that_times_out_says_why(model, relay, more, cause):
    status = {"predictions": 9, "labels": 0, "unmatched_labels": 0, "explained": 0, "backlog": 9}
    relay.always = Reply(200, body=json.dumps(status | more).encode())
    with pytest.raises(TimeoutError, match=f"9 predictions.*{cause}"):
        model.wait(0.05)
