"""Each interface's features, as named pieces of work that are to be done once, in order."""

import io
import json
import subprocess
from collections.abc import Callable, Iterator
from functools import partial

import joblib
import polars as pl

from benchmarks.deployment import Deployment
from benchmarks.survey.cases import Inputs
from firetower import Explainer, Monitor
from firetower.tables.reader import to_arrow_bytes
from tests.support.service import ADMIN_TOKEN, FIRETOWER, environment

Works = Iterator[tuple[str, Callable[[], object]]]

_WRITERS = {
    "JSON": pl.DataFrame.write_json,
    "JSON Lines": pl.DataFrame.write_ndjson,
    "CSV": pl.DataFrame.write_csv,
    "Parquet": pl.DataFrame.write_parquet,
    "Arrow": lambda table, file: file.write(to_arrow_bytes(table)),
}
_MIDYEAR = "2024-07-01T12:34:56"


def in_process(given: Inputs) -> Works:
    made = []
    yield (
        "register",
        lambda: made.append(Monitor(given.reference, given.estimator, **given.options)),
    )
    monitor = made[0]
    yield "first report", partial(monitor.report, given.log, given.labels)
    yield "report", partial(monitor.report, given.log, given.labels)
    yield "first explanation", partial(monitor.explain, given.log[0])
    yield "explain", partial(monitor.explain, given.log[1])
    yield "replay", partial(monitor.replay, given.log, given.labels)
    yield "all contributions", lambda: Explainer(given.estimator).contributions(given.log)


def client(given: Inputs, deployment: Deployment, name: str) -> Works:

    register = partial(deployment.client.register, name, given.reference, given.estimator)
    yield "register, until prepared", lambda: register(**given.options).wait(3600)
    model = deployment.client.model(name)
    yield "log", partial(model.log, given.log)
    yield "log, then until processed", partial(model.wait, 3600)
    yield "labels", partial(model.log_labels, given.labels)
    yield "labels, then until processed", partial(model.wait, 3600)
    yield "first report", model.report
    yield "report from mid-year", partial(model.report, start=_MIDYEAR)
    yield "report of one group", partial(model.report, where={"region": "r1"})
    yield "first explanation", partial(model.explain, given.log["id"][0])
    yield "explain", partial(model.explain, given.log["id"][-1])
    yield "incidents", model.incidents
    yield "export explanations", partial(model.export_explanations, deployment.folder / "e.parquet")


def pages(given: Inputs, deployment: Deployment, name: str) -> Works:
    for page, address in {
        "model": "",
        "charts over time": "/trend?metric=accuracy",
        "incidents": "/incidents",
        "search": "/predictions?outcome=wrong",
        "prediction": f"/predictions?id={given.log['id'][1]}",
    }.items():
        yield page, partial(deployment.get, f"/models/{name}{address}")


def http(given: Inputs, deployment: Deployment, name: str) -> Works:
    """Each format logs a tenth as many rows as the log has, under ids of its own."""
    path, rows = f"/api/v1/models/{name}", given.log[: len(given.log) // 10]
    yield "report", partial(deployment.get, f"{path}/report")
    yield "explain", partial(deployment.get, f"{path}/explanations/{rows['id'][2]}")
    yield "incidents", partial(deployment.get, f"{path}/incidents")
    yield "scrape", partial(deployment.get, "/metrics")

    def post(body: bytes) -> None:
        reply = deployment.request("POST", f"{path}/predictions", body)
        assert json.loads(reply)["accepted"] == len(rows)

    for kind, write in _WRITERS.items():
        write(rows.with_columns(pl.col("id") + kind), file := io.BytesIO())
        yield f"log a tenth more as {kind}", partial(post, file.getvalue())
        deployment.client.model(name).wait(3600)


def command_line(given: Inputs, deployment: Deployment, name: str) -> Works:
    folder, variables = deployment.folder, environment(url=deployment.client.url, token=ADMIN_TOKEN)
    for table in ("reference", "log", "labels"):
        getattr(given, table).write_csv(folder / f"{table}.csv")
    joblib.dump(given.estimator, folder / "model.joblib")
    model = "--reference reference.csv --estimator model.joblib --groups region"
    for feature, arguments in {
        "register": f"register {name} {model}",
        "log": f"log {name} log.csv",
        "labels": f"labels {name} labels.csv",
        "report": f"report {name}",
        "explain": f"explain {name} {given.log['id'][0]}",
        "incidents": f"incidents {name}",
        "replay": f"replay {model} --current log.csv --labels labels.csv",
        "export explanations": f"search {name} --export {name}.parquet",
    }.items():
        yield feature, partial(run, [*FIRETOWER, *arguments.split()], cwd=folder, env=variables)
        deployment.client.model(name).wait(3600)


def run(command: list[str], **options: object) -> None:
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert not done.returncode, done.stdout + done.stderr
