"""One file of settings, a service in its own process, Slack and a mail server: a rule's life."""

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from firetower import Client
from tests.support.channels import SECRET
from tests.support.servers import eventually
from tests.support.service import ServiceProcess

pytestmark = pytest.mark.slow

SETTINGS = """
models:
  credit:
    label: Defaulted
    threshold: 0.4
    features: [history, age]
    metadata: [Credit Limit]
    segments: [Branch]
    metrics:
      approvals: {mean: decision = 0}
      lost: {sum: 'CASE WHEN decision = 0 AND Defaulted = 1 THEN "Credit Limit" END'}
    rules:
      - name: approvals
        metric: metrics.approvals
        below: 30%
        where: {Branch: 2}
        severity: critical
    notify: {critical: [chat, mail], warning: []}
"""
COLUMNS = ["history", "age", "Credit Limit", "Branch", "Defaulted"]


def simulated(_):
    rng, rows = np.random.default_rng(0), 12_000
    history = rng.normal(size=rows)
    amounts, ages = rng.lognormal(9, 1, rows).round(), rng.integers(20, 70, rows)
    defaulted = (rng.logistic(size=rows) < history - 1.5).astype(int)
    return history, ages, amounts, rng.integers(1, 3, rows), defaulted


def taiwan(request):
    rows = pd.read_csv(request.getfixturevalue("real_data") / "taiwan_credit.csv.gz")[:12_000]
    return rows.PAY_0, rows.AGE, rows.LIMIT_BAL, rows.SEX, rows["default.payment.next.month"]


def bank(request):
    path = request.getfixturevalue("real_data") / "bank-additional-full.csv.gz"
    rows = pd.read_csv(path, sep=";")[:12_000]
    married, subscribed = ((rows.marital == "married") + 1, (rows.y == "yes") + 0)
    return rows.campaign, rows.age, rows.duration, married, subscribed


def scored(frame, depth):
    tree = DecisionTreeClassifier(max_depth=depth, min_samples_leaf=50, random_state=0)
    tree.fit(frame[COLUMNS[:2]][:2000], frame.Defaulted[:2000])
    frame = frame.assign(score=tree.predict_proba(frame[COLUMNS[:2]])[:, 1])
    frame.loc[frame.id.between(6000, 7999) & (frame.Branch == 2), "score"] = 0.9
    return frame


@pytest.mark.parametrize("source", [simulated, taiwan, bank])
@pytest.mark.exhaustive(but="taiwan")
def test_a_rule_is_held_back_announced_and_resolved(source, request, tmp_path, hosted_slack, smtp):
    frame = pd.DataFrame(dict(zip(COLUMNS, source(request), strict=True))).assign(id=range(12_000))
    frame["timestamp"] = pd.Timestamp.now("UTC") - pd.to_timedelta(12_000 - frame.id, unit="s")
    old, new = scored(frame, 2), scored(frame, 4)
    known = frame[frame.id % 10 > 0][["id", "Defaulted"]]
    (file := tmp_path / "firetower.yaml").write_text(SETTINGS)
    channels = f"{{chat: '{hosted_slack.url}', mail: '{smtp.url}'}}"

    def told():
        posts = [each["attachments"][0]["title"] for each in hosted_slack.messages]
        mails = [each["Subject"] for each in smtp.messages]
        return [[line.split(":")[0] for line in own if ": rule" in line] for own in (posts, mails)]

    with ServiceProcess(tmp_path, channels=channels, sweep_seconds=0.2) as service:
        client = Client(service.url, service.api.token)
        first = client.register("credit", old[2000:4000], options=file)
        # As a retraining job would: it knows nothing of the team's rules.
        second = client.register(
            "credit", new[2000:4000], label="Defaulted", threshold=0.4, features=COLUMNS[:2]
        )
        assert client.apply(file).changes == []

        def serve(model, rows, start, stop):
            model.log(rows[start:stop].drop(columns="Defaulted"))
            model.log_labels(known[known.id.between(start - 1000, stop - 1001)])
            model.wait()

        first.log(old[4000:5000].drop(columns="Defaulted"))
        serve(first, old, 5000, 6000)
        second.promote()
        window = client.start_maintenance("credit", duration="1h", note="A new bureau")
        serve(second, new, 6000, 8000)
        (incident,) = [each for each in second.incidents() if each.kind == "rule"]
        assert (incident.version, incident.resolved_at) == ("2", None)
        assert not any(event.event == "announced" for event in incident.history)
        assert told() == [[], []]

        client.end_maintenance(window.id)
        eventually(lambda: told() == [["[critical] credit 2"]] * 2)
        serve(second, new, 8000, 12_000)
        eventually(lambda: told() == [["[critical] credit 2", "[resolved] credit 2"]] * 2)
        assert set(hosted_slack.paths) == {f"/hooks/{SECRET}"}

        for model, rows in ((first, old[4000:6000]), (second, new[6000:11_000])):
            lost = rows[rows.id.isin(known.id) & (rows.score < 0.4) & (rows.Defaulted == 1)]
            report = model.report()
            assert report.metrics["lost"].value == lost["Credit Limit"].sum() > 0
            branch = report.segments["Branch"].values["2"].metrics["lost"]
            assert branch.value == lost[lost.Branch == 2]["Credit Limit"].sum()
