"""The command against a real S3 server, with the service on PostgreSQL."""

import os
import signal
import subprocess
import sys
from contextlib import nullcontext

import pytest
from deltalake import DeltaTable, write_deltalake

from firetower import Client
from firetower.contract.errors import UnavailableError
from tests.support.pulls import counts, encoded, stored, with_bad_scores
from tests.support.relay import LOSE_REPLY, PASS, Relay, Reply
from tests.support.s3 import KEY, SECRET
from tests.support.server_fixtures import embedded_service
from tests.support.servers import eventually
from tests.support.service import ADMIN_TOKEN, environment
from tests.support.shoppers import shoppers

COMMAND = (
    "from firetower.client import uploads; uploads.BATCH_ROWS = 40;"
    "from firetower_service.cli import main; main()"
)


def start(url, token, *arguments):
    return subprocess.Popen(
        [sys.executable, "-c", COMMAND, "pull", *arguments],
        env=environment(url=url, token=token),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


@pytest.fixture
def on_postgresql(postgres_url, redis_server, tmp_path, monkeypatch):
    monkeypatch.setattr("firetower_service.runtime.embedded_worker", lambda _: nullcontext())
    where = {"database_url": postgres_url, "redis_url": redis_server.url}
    with embedded_service(tmp_path, admin_token=ADMIN_TOKEN, **where) as api:
        yield api


def test_kills_before_and_after_a_commit_and_a_promotion_lose_and_repeat_nothing(on_postgresql, s3):
    api = on_postgresql
    for version in "12":
        api.register("m", shoppers(200, seed=9), version=version)
    for day in (2, 3):
        s3.put(
            f"day={day}/a.parquet", encoded(with_bad_scores(shoppers(100, day).drop("id"), 7, 50))
        )
    s3.put("day=2/b.parquet", encoded(shoppers(9))[:300])
    token, output = api.create_token("puller", "ingest", model="m"), ""

    with Relay(api.url) as relay, Client(api.url, ADMIN_TOKEN) as client:

        def run(fate=None):
            """It is killed while its second batch is under way."""
            fates = iter([PASS, fate or PASS])

            def relayed(request):
                own = next(fates, PASS) if request.path.endswith("/steps") else PASS
                if own != PASS:
                    process.kill()
                return own

            relay.always = relayed
            with start(relay.url, token, "m", s3.url) as process:
                text = process.communicate()[0]
            assert process.returncode == (-signal.SIGKILL if fate else 0), text
            return text

        output += run(LOSE_REPLY)
        eventually(lambda: stored(client, "m", "1") == (78, 2))
        client.model("m", "2").promote()
        output += run(Reply(503))
        s3.put("day=1/late.csv", encoded(shoppers(5, 1).drop("id"), ".csv"))
        output += run()

        assert stored(client, "m", "1", "2") == (201, 4)
        [pull] = client.model("m").pulls()
        assert (pull.rows, pull.passed_over) == (201, {"row": 4, "file": 1})
        assert "day=2/b.parquet" in [bad.name for bad in pull.named]
        assert counts(client.model("m").pull(s3.url)) == (0, 0, {})
    sent = b"".join(request.body + request.path.encode() for request in relay.seen)
    assert not [text for text in (KEY, SECRET) if text in output or text.encode() in sent]


def test_a_denied_credential_keeps_the_position(model, s3, monkeypatch):
    s3.put("a.parquet", encoded(shoppers(5)))
    with monkeypatch.context() as patched:
        patched.setenv("AWS_SECRET_ACCESS_KEY", "not-the-secret")
        with pytest.raises(UnavailableError, match="Check AWS_PROFILE") as caught:
            model.pull(s3.url)
    assert "not-the-secret" not in str(caught.value)
    assert model.pulls()[0].failure == "source_unavailable"
    assert counts(model.pull(s3.url)) == (5, 0, {})


def test_a_compacted_delta_table_in_a_bucket(model, s3, tmp_path):
    for seed in (1, 2):
        write_deltalake(tmp_path, shoppers(5, seed).drop("id"), mode="append")
        DeltaTable(tmp_path).optimize.compact()
        s3.upload(tmp_path)
        assert counts(model.pull(s3.url)) == (5, 0, {})


@pytest.mark.parametrize(("ending", "watched"), [(signal.SIGTERM, True), (signal.SIGINT, False)])
def test_a_follower_is_missed_unless_it_was_ended_by_hand(
    model, shared_service, s3, ending, watched
):
    arguments = model.name, s3.url, "--follow", "--interval", "0.1"
    with start(shared_service.url, shared_service.token, *arguments) as process:
        try:
            eventually(model.pulls, seconds=120)
            s3.put("a.jsonl", encoded(with_bad_scores(shoppers(5), 0), ".jsonl"))
            eventually(lambda: model.pulls()[0].named)
        finally:
            os.kill(process.pid, ending)
        assert "Passed over a.jsonl, row 1" in process.communicate()[0]
    series = {
        (sample.name.removeprefix("firetower_pull_"), sample.labels.get("unit")): sample.value
        for sample in shared_service.samples(model.name)
        if sample.labels.get("source") == s3.url
    }
    assert (series["rows_total", None], series["passed_over_total", "row"]) == (4, 1)
    assert (series["failing", None], series["lag_items", None]) == (0, 0)
    assert (("interval_seconds", None) in series) == watched
