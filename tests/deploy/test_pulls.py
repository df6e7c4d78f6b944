"""Pulls from the chart's values and from Compose's files, run as local processes."""

import json
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.deploy.chart import CHART, OWN_SECRET, container_of, local_process, rendered
from tests.deploy.compose_stack import compose_config
from tests.deploy.containers import Container, Network, image_environment, postgres_image
from tests.deploy.programs import attempt
from tests.support.kafka import kafka_broker
from tests.support.loans import OPTIONS, loans, records, reference
from tests.support.server_fixtures import require
from tests.support.servers import eventually

PULL = {"model": "loans", "secret": "ours"}


def values(**pulls):
    return ["--set-json", json.dumps({"pulls": pulls})]


def network_of(api, hosts):
    network = Network(hosts)
    network.ports["8370"] = str(urlsplit(api.url).port)
    return network


def follow(process, api, model, rows):
    with process.start(wait=False):
        eventually(
            lambda: (
                process.process.poll()
                or sum(pull["rows"] for pull in api.get(model, "/pulls")["pulls"]) == rows
            )
        )
        assert process.stop() == 0, process.output()


def test_the_charts_pull_reads_a_database_behind_a_password(shared_service, model_name, tmp_path):
    require("initdb")
    shared_service.register(model_name, reference(), **OPTIONS)
    query = """SELECT n AS "request id", n AS income, 0 AS debt, '$(PGPASSWORD)' AS region,
        'f' AS sex, 0.5 AS score FROM generate_series(1, 30) n"""
    own = {"source": "postgresql://firetower@warehouse:5432/ml", "query": query, "interval": 0.5}
    own |= {"model": model_name, "cursor": "income", "rename": {"request id": "id"}}
    container = container_of(rendered(*values(scores=PULL | own))["Deployment", "pull-scores"])
    token = shared_service.create_token(model_name, "ingest", model=model_name)
    secret = {"FIRETOWER_TOKEN": token, "PGPASSWORD": "sesame"}
    network = network_of(shared_service, ["ft-firetower-service", "warehouse"])
    with postgres_image(network, {"POSTGRES_USER": "firetower", "POSTGRES_DB": "ml"}, "sesame"):
        with pytest.raises(psycopg.OperationalError, match="password"):
            psycopg.connect(network.local(own["source"]))
        process = local_process(container, secret, network, tmp_path / "pull")
        assert f"--query={query}" in process.command
        follow(process, shared_service, model_name, 30)


def test_composes_pulls_read_their_own_files_which_reach_nothing_else(
    shared_service, model_name, tmp_path
):
    shared_service.register(model_name, reference(), **OPTIONS)
    token = shared_service.create_token(model_name, "ingest", model=model_name)
    sent = {"pull": loans(20).drop("label"), "pull-labels": loans(20).select("id", outcome="label")}
    with kafka_broker() as kafka:
        files = {
            f"{name}.env": f"FIRETOWER_TOKEN={token}\nFIRETOWER_PULL_MODEL={model_name}\n"
            f"FIRETOWER_PULL_SOURCE={kafka.create(name)}\n"
            for name in sent
        }
        files["pull-labels.env"] += "FIRETOWER_PULL_RENAME=outcome=label\n"
        services = compose_config(files=files)["services"]
        assert {name for name in services if token in str(services[name])} == sent.keys()
        network = network_of(shared_service, ["service"])
        for number, (name, table) in enumerate(sent.items(), 1):
            kafka.send(name, records(table))
            service = services[name]
            assert list(service["networks"]) == ["default"]
            variables = image_environment() | service["environment"]
            mounts = {variables["FIRETOWER_HOME"]: "/dev/null/read-only"}
            process = Container(tmp_path / name, network, service["command"], variables, mounts)
            follow(process, shared_service, model_name, 20 * number)
    report = shared_service.report(model_name)
    assert (report["rows"], report["labelled_rows"]) == (20, 20)


def test_a_pull_gets_its_own_secret_and_reaches_the_service_but_not_its_stores():
    own = PULL | {"serviceAccountName": "reader", "labels": True, "source": "az://box@account/x"}
    chart = rendered("--values", CHART / "values-production.yaml", *values(late=own))
    pod = chart["Deployment", "pull-late"]["spec"]["template"]
    [container] = pod["spec"]["containers"]
    assert container["command"][-4:] == ["--labels", "--", "loans", "az://box@account/x"]
    assert container["envFrom"] == [{"secretRef": {"name": "ours"}}]
    assert [variable["name"] for variable in container["env"]] == ["FIRETOWER_URL"]
    assert pod["spec"]["serviceAccountName"] == "reader"

    policy, service = (chart["NetworkPolicy", name]["spec"] for name in ("pull-late", "service"))
    assert policy["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert "ingress" not in policy
    assert {"ports": [{"port": 8370}], "to": [{"podSelector": service["podSelector"]}]} in policy[
        "egress"
    ]
    assert {"podSelector": policy["podSelector"]} in service["ingress"][0]["from"]
    assert "pull-late" not in str(rendered(*values(late=own))["NetworkPolicy", "postgresql"])


@pytest.mark.parametrize(
    "own",
    [
        {"source": "postgresql://me:sesame@warehouse/ml"},
        {"source": "postgresql://me:open/sesame@warehouse/ml"},
        {"source": "postgresql://warehouse/ml?sslmode=require&password=sesame"},
        {"source": "mssql+pyodbc:///?odbc_connect=PWD%3Dsesame"},
        {"source": "az://box/scores?sv=2024&sig=sesame"},
        {"env": [{"name": "AWS_SECRET_ACCESS_KEY", "value": "sesame"}]},
        {"env": [{"name": "FIRETOWER_PULL_SOURCE", "value": "mysql://me:sesame@warehouse/ml"}]},
    ],
)
def test_a_credential_in_the_values_is_refused_without_being_quoted(own):
    done = attempt("helm", "template", "ft", CHART, *OWN_SECRET, *values(scores=PULL | own))
    assert (done.returncode, done.stdout) == (1, "")
    assert "in the Secret ours" in done.stderr
    assert "sesame" not in done.stderr
