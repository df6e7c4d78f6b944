"""Against a real tracking server."""

import logging
import os
import shlex
import signal
import socket
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import lightgbm
import numpy as np
import polars as pl
import pytest
from scipy import sparse

from firetower import Client
from firetower.contract.errors import ConflictError, FiretowerError, NotFoundError
from firetower.contract.settings.options import Options
from firetower.integrations.mlflow import log_reference, tracking
from firetower.integrations.mlflow.uris import Alias
from firetower.processing.scheduler import Scheduler
from firetower.store.models.mlflow_aliases import LEASE
from firetower_service.cli import main
from firetower_workers.logs import JsonFormatter
from tests.integrations.mlflow_neighbours import issue_certificates, tls_proxy
from tests.support import loans
from tests.support.models import booster
from tests.support.s3 import BUCKET, SeaweedS3, s3_environment
from tests.support.server_fixtures import embedded_service
from tests.support.servers import Process, eventually, free_port
from tests.support.service import answers
from tests.support.stores import open_store

REFERENCE = loans.reference().drop("score")
PUBLIC_URL = "https://firetower.example.com"


class Tracking(Process):
    def __init__(self, folder):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [sys.executable, "-m", "mlflow", "server", "--workers=1", f"--port={port}"]
        command += [f"--backend-store-uri=sqlite:///{folder}/mlflow.db"]
        self.s3_port = free_port()
        quiet = s3_environment(self.s3_port) | {
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        super().__init__(command, folder / "mlflow.log", cwd=folder, env=os.environ | quiet)

    def ready(self):
        return answers(f"{self.url}/health")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        started = Tracking(tmp_path_factory.mktemp("mlflow")).start(wait=False)
        patch.setenv("MLFLOW_TRACKING_URI", started.url)
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        try:
            import mlflow  # while the server starts

            mlflow.set_tracking_uri(started.url)
            yield started.wait_until_ready()
        finally:
            started.kill()


@pytest.fixture(scope="module")
def registry(server):
    from mlflow import MlflowClient

    return MlflowClient()


@pytest.fixture(scope="module")
def client(server, tmp_path_factory):
    settings = {"mlflow_poll_seconds": 0.2, "sweep_seconds": 0.25, "public_url": PUBLIC_URL}
    home = tmp_path_factory.mktemp("home")
    with (
        embedded_service(home, mlflow_tracking_uri=server.url, **settings) as api,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("FIRETOWER_URL", api.url)
        patch.setenv("FIRETOWER_TOKEN", api.token)
        yield Client()


def publish(name, estimator, *, beside=True, **saving):
    import mlflow

    booster = isinstance(estimator, lightgbm.Booster)
    if not (booster or saving):
        saving = {"skops_trusted_types": ["sklearn.tree._tree.Tree"]}
    with mlflow.start_run():
        logged = (mlflow.lightgbm if booster else mlflow.sklearn).log_model(
            estimator, name="model", registered_model_name=name, pip_requirements=[], **saving
        )
    if beside:
        log_reference(logged.model_uri, REFERENCE, groups=["sex"])
    return logged


def tags(registry, name, version):
    return registry.get_model_version(name, version).tags


def test_a_moved_alias_is_monitored_and_tagged(client, registry, monkeypatch):
    def health(version):
        return tags(registry, "loans", version).get("firetower.health")

    pipeline, traffic = loans.forest(), loans.loans(1200).drop("score", "label")
    publish("loans", pipeline)
    registry.set_registered_model_alias("loans", "champion", "1")
    model = client.model("loans")
    assert model.follow("models:/loans@champion").version == "1"
    assert list(model.info().columns.options.groups) == ["sex"]
    eventually(lambda: health("1") == "no data")
    model.log(traffic[:50])
    expected = pipeline.predict_proba(traffic[:1].select(loans.FEATURES).to_pandas())[0, 1]
    assert model.explain("loan-0").prediction == pytest.approx(expected)
    eventually(lambda: health("1") == "ok")

    numbers = loans.loans(400, seed=5).to_pandas()
    data = lightgbm.Dataset(numbers[["income", "debt"]], numbers["label"])
    publish("loans", lightgbm.train({"objective": "binary", "verbose": -1, "n_jobs": 1}, data, 5))
    registry.set_registered_model_alias("loans", "champion", "2")
    eventually(lambda: model.following().error or health("1") == "retired")
    assert (model.following().error, model.info().version, model.info().explains) == (
        None,
        "2",
        True,
    )
    model.log(traffic.with_columns(pl.col("income") + 3))
    eventually(lambda: "data_drift" in tags(registry, "loans", "2").get("firetower.incidents", ""))
    assert health("2") in ("warning", "critical")
    link = eventually(lambda: tags(registry, "loans", "2").get("firetower.url"))
    assert link == f"{PUBLIC_URL}/models/loans?version=2"

    registry.set_registered_model_alias("loans", "champion", "1")
    eventually(lambda: (health("1"), health("2")) == ("ok", "retired"))
    assert (model.info().version, model.status().predictions) == ("1", 50)
    promotions = [(e.actor, e.after["default"]) for e in model.audit_log(action="promote")]
    assert promotions == [("MLflow models:/loans@champion", version) for version in "12"]
    assert model.audit_log(action="follow")[0].after == {"uri": "models:/loans@champion"}

    def another_check():
        before = model.following().checked_at
        eventually(lambda: model.following().checked_at > before)

    another_check()
    methods, call = [], tracking.TrackingServer._call
    monkeypatch.setattr(
        tracking.TrackingServer,
        "_call",
        lambda self, method, *more, **parts: (
            methods.append(method) or call(self, method, *more, **parts)
        ),
    )
    another_check()
    another_check()
    assert set(methods) == {"GET"}
    model.delete()
    with pytest.raises(NotFoundError, match="follows no alias"):
        model.following()
    eventually(lambda: tags(registry, "loans", "1") == {})


def test_a_sparse_reference_keeps_what_xgboost_takes_for_missing(client):
    import mlflow

    values = np.random.default_rng(0).normal(size=(300, 2))
    matrix = sparse.csr_matrix(np.where(np.abs(values) < 0.6, 0, values))
    estimator = booster("xgboost").fit(matrix[:200], np.abs(values[:200, 0]) < 0.6)
    with mlflow.start_run():
        logged = mlflow.xgboost.log_model(
            estimator, name="model", registered_model_name="sparse", pip_requirements=[]
        )
    log_reference(logged.model_uri, matrix[200:])
    model = client.register("sparse", estimator="models:/sparse/1")
    found = [model.explain(id).output for id in model.log(matrix[200:]).ids[:10]]
    assert found == pytest.approx(estimator.predict_proba(matrix[200:210])[:, 1], abs=1e-5)
    model.wait()
    assert model.report().score_drift.psi.value < 0.01


def test_a_pickle_is_refused_with_a_command_that_works(client, registry, capsys):
    publish("Old loans", loans.forest(), serialization_format="cloudpickle")
    registry.set_registered_model_alias("Old loans", "live", "1")
    with pytest.raises(SystemExit, match="1"):
        main(["follow", "old", "models:/Old loans@live"])
    message = capsys.readouterr().err
    assert "pickle" in message
    assert tags(registry, "Old loans", "1")["firetower.old.health"] == "not monitored"
    # A reason may quote the reference, so none gets into a tag.
    assert tags(registry, "Old loans", "1")["firetower.old.error"] == (
        "It is not monitored. `firetower follow old` says why."
    )
    assert "old" not in [model.name for model in client.models()]

    with pytest.raises(SystemExit, match="0"):
        main(shlex.split(message.rpartition(": firetower ")[2]))
    model = client.model("old")
    eventually(lambda: model.following().state == "following")
    assert (model.info().version, model.info().explains) == ("1", True)
    eventually(lambda: "firetower.old.error" not in tags(registry, "Old loans", "1"))
    registry.set_model_version_tag("Old loans", "1", "firetower.other.health", "ok")
    model.unfollow()
    eventually(lambda: tags(registry, "Old loans", "1") == {"firetower.other.health": "ok"})


def test_uris_load_on_the_users_side_and_failures_name_their_cause(client, registry, monkeypatch):
    logged = publish("bare", loans.forest(), beside=False)
    registry.set_registered_model_alias("bare", "live", "1")
    with pytest.raises(FiretowerError, match=r"no firetower/reference\.parquet beside it"):
        client.model("bare").follow("models:/bare@live")
    with pytest.raises(FiretowerError, match="absent not found"):
        client.model("bare").follow("models:/bare@absent")
    with pytest.raises(FiretowerError, match="Give a reference"):
        client.register("bare", estimator="models:/bare/1")

    run_uri = f"runs:/{logged.run_id}/model"
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    log_reference(run_uri, REFERENCE, threshold=0.3)
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    by_alias = client.register("by-alias", estimator="models:/bare@live").info()
    assert (by_alias.columns.threshold, by_alias.columns.options.mlflow_uri) == (
        0.3,
        "models:/bare/1",
    )
    assert client.register("bare", REFERENCE, run_uri).info().explains
    with pytest.raises(FiretowerError, match="already has a version 1 from elsewhere"):
        client.model("bare").follow("models:/bare@live")
    client.model("bare").unfollow()
    assert client.audit_log(action="unfollow", model="bare")[0].after == {"uri": None}


def test_on_s3_an_absent_file_is_absent_and_an_outage_is_an_outage(
    client, registry, server, tmp_path, monkeypatch, request
):
    import mlflow

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    store = SeaweedS3(tmp_path, server.s3_port).start(wait=False)
    request.addfinalizer(store.kill)
    saving = {"pip_requirements": [], "skops_trusted_types": ["sklearn.tree._tree.Tree"]}
    mlflow.sklearn.save_model(loans.forest(), tmp_path / "model", **saving)
    store.wait_until_ready()
    for file in (tmp_path / "model").iterdir():
        store.client.put_object(Bucket=BUCKET, Key=f"1/{file.name}", Body=file.read_bytes())
    registry.create_registered_model("remote")
    registry.create_model_version("remote", f"s3://{BUCKET}/1")
    registry.set_registered_model_alias("remote", "live", "1")
    model = client.model("remote")
    with pytest.raises(FiretowerError, match=r"no firetower/reference\.parquet beside it"):
        model.follow("models:/remote@live")

    table = REFERENCE.write_csv().encode()
    store.client.put_object(Bucket=BUCKET, Key="1/firetower/reference.csv", Body=table)
    assert eventually(lambda: model.following().version) == "1"
    assert model.info().explains
    model.unfollow()

    with closing(tracking.TrackingServer(server.url)) as asked:
        version = asked.version("remote", "1")
        assert asked.file(version, "firetower/options.yaml", 1000) is None
        store.kill()
        with pytest.raises(tracking.TrackingError, match="answered 500"):
            asked.file(version, "firetower/options.yaml", 1000)


@pytest.mark.parametrize("code", ["403", "500", "503", "SlowDown", "NoSuchBucket"])
def test_a_store_that_fails_after_the_listing_has_not_lost_the_file(code, monkeypatch):
    """With the words that MLflow and boto really use."""
    from botocore.exceptions import ClientError
    from mlflow import MlflowException
    from mlflow.store.artifact.s3_artifact_repo import S3ArtifactRepository

    def refusal(code):
        def fail(*_, **__):
            raise ClientError({"Error": {"Code": code, "Message": "Not Found"}}, "HeadObject")

        monkeypatch.setattr(S3ArtifactRepository, "list_artifacts", lambda *_: [])
        monkeypatch.setattr(S3ArtifactRepository, "_download_file", fail)
        with pytest.raises(MlflowException) as raised, TemporaryDirectory() as folder:
            S3ArtifactRepository("s3://models/404").download_artifacts("options.yaml", folder)
        return type(tracking._refusal(500, raised.value.serialize_as_json().encode()))

    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    assert (refusal("404"), refusal(code)) == (NotFoundError, tracking.TrackingError)


@pytest.fixture(scope="module")
def behind_tls(server, registry, tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    issue_certificates(folder)
    registry.create_registered_model("guarded")
    registry.create_model_version("guarded", f"s3://{BUCKET}/none")
    with tls_proxy(server.url, folder) as (url, seen):
        yield folder, url, seen


@pytest.fixture
def ask(behind_tls, monkeypatch):
    """Asks through the proxy with these variables, and gives the headers that arrived."""
    folder, url, seen = behind_tls
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(folder))
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)

    def asking(variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            with closing(tracking.TrackingServer(url)) as guarded:
                assert guarded.version("guarded", "1").version == "1"
        return seen[-1]

    return asking


TRUSTING = {"MLFLOW_TRACKING_SERVER_CERT_PATH": "ca.pem"}
IDENTIFIED = {"MLFLOW_TRACKING_CLIENT_CERT_PATH": "client.pem"}
INSECURE = {"MLFLOW_TRACKING_INSECURE_TLS": "True"}


@pytest.mark.filterwarnings("ignore:Could not find any registered plugin")
def test_mlflows_tls_variables_apply_and_each_mistake_is_named(ask):
    for trust in (TRUSTING, INSECURE, {"REQUESTS_CA_BUNDLE": "ca.pem"}):
        ask(trust | IDENTIFIED)
    for variables, words in [
        (IDENTIFIED, "not trusted.*SERVER_CERT_PATH"),
        (IDENTIFIED | {"MLFLOW_TRACKING_INSECURE_TLS": "false"}, "not trusted"),
        (TRUSTING, "CLIENT_CERT_PATH|does not answer"),  # the reset may overtake the alert
        (TRUSTING | INSECURE, "only one of"),
        ({"MLFLOW_TRACKING_SERVER_CERT_PATH": "absent.pem"}, "SERVER_CERT_PATH names no"),
        (TRUSTING | {"MLFLOW_TRACKING_CLIENT_CERT_PATH": "ca.pem"}, "unencrypted key"),
        (TRUSTING | {"MLFLOW_HTTP_REQUEST_TIMEOUT": "long"}, "REQUEST_TIMEOUT"),
        ({"MLFLOW_TRACKING_AUTH": "unheard-of"}, "package that MLFLOW_TRACKING_AUTH"),
    ]:
        with pytest.raises(tracking.TrackingError, match=words):
            ask(variables)


def test_mlflows_credentials_and_workspace_reach_the_server(ask, monkeypatch):
    from mlflow.tracking.request_auth import registry
    from requests.auth import HTTPBasicAuth

    def header(name, **variables):
        return ask(TRUSTING | IDENTIFIED | {f"MLFLOW_{k}": v for k, v in variables.items()})[name]

    def basic(credentials):
        return f"Basic {b64encode(credentials).decode()}"

    assert header("X-MLflow-Workspace", WORKSPACE="risk") == "risk"
    assert header("Authorization", TRACKING_TOKEN="abc\n") == "Bearer abc"
    Path(".mlflow").mkdir()
    saved = "[mlflow]\nmlflow_tracking_username = me\nmlflow_tracking_password = saved\n"
    Path(".mlflow/credentials").write_text(saved)
    assert header("Authorization") == basic(b"me:saved")
    assert header("Authorization", TRACKING_PASSWORD="given") == basic(b"me:given")
    provider = SimpleNamespace(get_name=lambda: "own", get_auth=lambda: HTTPBasicAuth("a", "b"))
    monkeypatch.setattr(registry, "_request_auth_provider_registry", [provider])
    assert header("Authorization", TRACKING_AUTH="own") == basic(b"a:b")


def test_a_download_may_start_later_than_an_answer_must_come(monkeypatch):
    monkeypatch.setattr(tracking, "TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as slow, ThreadPoolExecutor(1) as pool:
        slow.settimeout(60)
        with closing(tracking.TrackingServer(f"http://127.0.0.1:{slow.getsockname()[1]}")) as asked:
            file = pool.submit(asked.file, tracking.ModelVersion("m", "1", {}), "MLmodel", 10)
            with slow.accept()[0] as connection:
                connection.recv(65536)
                wait([file], 0.3)
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")
                assert file.result() == b"ok"


def test_an_outage_shows_until_it_ends(client, registry, server, monkeypatch):
    publish("steady", loans.forest())
    registry.set_registered_model_alias("steady", "live", "1")
    model = client.register("steady", estimator="models:/steady@live")
    model.follow("models:/steady@live")
    os.killpg(server.process.pid, signal.SIGSTOP)
    try:
        monkeypatch.setattr(tracking, "TIMEOUT_SECONDS", 0.5)
        assert "MLflow does not answer" in eventually(lambda: model.status().follow_error)
        monkeypatch.undo()
    finally:
        os.killpg(server.process.pid, signal.SIGCONT)
    eventually(lambda: model.following().state == "following")


def test_a_server_that_hangs_delays_nothing_else_and_its_password_shows_nowhere(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(tracking, "TIMEOUT_SECONDS", 600)
    caplog.set_level(logging.DEBUG, "firetower_workers")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        uri = f"http://me:hunter2@127.0.0.1:{silent.getsockname()[1]}"
        with embedded_service(tmp_path, mlflow_tracking_uri=uri) as api, ExitStack() as calls:
            client, names = Client(api.url, api.token), ["a", "b", "c"]  # more than there are slots
            for name in names:
                api.http.put(f"/api/v1/models/{name}/follow", json={"uri": "models:/m@live"})
                calls.enter_context(silent.accept()[0])
            model = client.register("loans", loans.reference())
            model.log(loans.loans(100))
            assert model.wait().predictions == 100
            assert {client.model(name).following().state for name in names} == {"pending"}

            calls.close()
            errors = [
                eventually(lambda m=name: client.model(m).following().error) for name in names
            ]
    assert all("MLflow does not answer" in error for error in errors)
    logged = [JsonFormatter().format(record) for record in caplog.records]
    assert "cannot follow" in "".join(logged)
    assert "hunter2" not in "".join(errors + logged)


def test_following_needs_the_operators_server(service):
    with pytest.raises(ConflictError, match="FIRETOWER_MLFLOW_TRACKING_URI"):
        Client(service.url, service.token).model("loans").follow("models:/loans@champion")


def test_one_worker_at_a_time_has_the_turn_until_its_lease_ends(postgres_url):
    with open_store(postgres_url) as store:
        follows = store.mlflow_aliases
        follows.start("loans", Alias("loans", "live"))
        _, first = follows.claim(due_by=1, now=1)
        assert follows.claim(due_by=2, now=2) is None
        _, second = follows.claim(due_by=LEASE + 1, now=LEASE + 1)
        assert (follows.record(first, version="1"), follows.record(second, version="2")) == (
            False,
            True,
        )
        assert (Scheduler(store).behind(1), store.registry.models()) == ([], [])
        store.registry.register("loans", None, Options(), REFERENCE, None, now=1)
        assert follows.get("loans").version == "2"
