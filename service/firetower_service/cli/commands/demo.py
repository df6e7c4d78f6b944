"""The demo: a real model on real data, through the same client and service that users run."""

import shlex
import signal
import sys
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import polars as pl

from firetower.client import Client, Model
from firetower.contract.errors import ConflictError
from firetower.contract.home import token_file
from firetower.contract.incidents import SEVERITIES, Incident
from firetower_service.cli.commands.logs import wait_for_workers
from firetower_service.cli.output import figure, heading, progress_bar, say, show_table
from firetower_service.cli.parameters import connect
from firetower_service.cli.views.incidents import show_incidents
from firetower_service.cli.views.predictions import show_explanation
from firetower_service.cli.views.report import show_report
from firetower_service.demo.flights import LATE_MINUTES
from firetower_service.demo.forest import DEPLOYED, LABEL_DELAY, Deployment, deploy
from firetower_service.server import Address, running, sign_in_link
from firetower_workers.settings import Settings

NAME = "flight-delays-demo"
# About one flight in five is late, so an even chance would flag almost none.
THRESHOLD = 0.3


def run_embedded(host: str, port: int, pace: float, *, keep_serving: bool) -> None:
    # Whatever the environment says, demo rows stay out of a real deployment's database.
    settings = Settings.load(database_url=None, redis_url=None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with running(settings, host, port) as (url, token):
        explained = run_demo(connect(url, token), pace)
        if keep_serving:
            with suppress(KeyboardInterrupt):
                _suggest_commands(url, settings, explained)
                heading("Open the model's page with this link, which works once, within an hour:")
                say(f"  {sign_in_link(settings, Address(url, token), f'models/{NAME}')}")
                while True:
                    time.sleep(3600)


def run_demo(client: Client, pace: float) -> str:
    """Returns the id of the prediction that it explained."""
    client.models()  # If the service is away, say so before training.
    say(f"Will a flight from New York arrive over {LATE_MINUTES} minutes late?")
    deployment = deploy()
    say(f"Trained a forest on {deployment.training_rows:,} flights of January to April 2013.")
    model = _register(client, deployment)
    say(f"Registered {NAME}, with {deployment.reference.height:,} others as the reference.")
    say(f"Logging May to December. Each outcome follows {LABEL_DELAY.days} days after landing.")
    _stream(model, deployment, pace)
    wait_for_workers(model)
    say(f"Workers have explained {model.status().explained:,} predictions.")

    heading("May to December")
    say(f"A score of {THRESHOLD} or more flags a flight. Cancelled flights have no label.")
    say("Flights have no sensitive attribute, so their airport stands in for one.")
    show_report(model.report(end="2014-02-01"))
    _show_months(model)
    _show_incidents(model)
    riskiest: str = deployment.predictions.sort("score", "id")["id"][-1]
    show_explanation(model.explain(riskiest, include=["reasons"]), trees=2)
    return riskiest


def _register(client: Client, deployment: Deployment) -> Model:
    register = partial(
        client.register,
        NAME,
        deployment.reference,
        deployment.pipeline,
        version="1",
        label="late",
        threshold=THRESHOLD,
        groups=["origin"],
        segments=["carrier"],
        metrics={"late_unflagged": {"ratio": ["late = 1 AND decision = 0", "decision = 0"]}},
        label_delay=2 * LABEL_DELAY,
    )
    try:
        return register()
    except ConflictError:
        # An earlier run's forest differs, as it does after an upgrade of scikit-learn.
        client.model(NAME).delete()
        return register()


def _stream(model: Model, deployment: Deployment, pace: float) -> None:
    """Week by week, with the labels that are known by each week's end."""
    predictions, labels = (
        table.with_columns(week=pl.col(clock).dt.truncate("1w")).partition_by(
            "week", as_dict=True, include_key=False
        )
        for table, clock in (
            (deployment.predictions, "timestamp"),
            (deployment.labels, "labelled_at"),
        )
    )
    rows = duplicates = 0
    with progress_bar("Predictions") as advance:
        for week in sorted(predictions | labels):
            if week in predictions:
                duplicates += model.log(predictions[week], ids=False).duplicates
                rows += predictions[week].height
            if week in labels:
                model.log_labels(labels[week])
            advance(rows, rows / deployment.predictions.height)
            time.sleep(pace)
    if duplicates:
        say(f"An earlier run had stored {duplicates:,} of them; each counts once.")


def _show_months(model: Model) -> None:
    heading("Month by month")
    rows = []
    for month in range(DEPLOYED.month, 13):
        start = datetime(DEPLOYED.year, month, 1, tzinfo=UTC)
        end = datetime(DEPLOYED.year + month // 12, month % 12 + 1, 1, tzinfo=UTC)
        report = model.report(start, end)
        assert report.performance
        assert report.calibration
        curve = report.calibration.curve
        predicted = sum(point.predicted * point.rows for point in curve) / report.labelled_rows
        late = (
            sum((point.observed.value or 0) * point.rows for point in curve) / report.labelled_rows
        )
        rows.append(
            [
                f"{start:%b}",
                f"{predicted:.0%}",
                f"{late:.0%}",
                figure(report.performance.roc_auc),
                figure(report.calibration.ece, interval=False),
                next(iter(report.drift)),
            ]
        )
    show_table(["Month", "Predicted late", "Were late", "ROC AUC", "ECE", "Worst feature"], rows)


def _show_incidents(model: Model) -> None:
    incidents = sorted(model.incidents(), key=lambda incident: incident.opened_at)
    counts = Counter(incident.severity for incident in incidents)
    heading("Incidents: " + ", ".join(f"{counts[name]} {name}" for name in reversed(SEVERITIES)))
    # The first of each kind, with the most severe at the top.
    incidents.sort(key=lambda incident: -SEVERITIES.index(incident.severity))
    firsts: dict[str, Incident] = {}
    for incident in incidents:
        firsts.setdefault(incident.kind, incident)
    show_incidents(list(firsts.values())[:3])


def _suggest_commands(url: str, settings: Settings, id: str) -> None:
    script = Path(sys.argv[0])
    firetower = shlex.quote(str(script)) if script.stem == "firetower" else "firetower"
    file = shlex.quote(str(token_file(settings.home)))
    token = "$FIRETOWER_ADMIN_TOKEN" if settings.admin_token else f"$(cat {file})"
    heading(f"Serving at {url} until you press Ctrl-C. In another terminal, try:")
    say(f"  {firetower} report {NAME} --start 2013-12-01 --where carrier=EV")
    say(f"  {firetower} incidents {NAME}")
    say(f"  {firetower} explain {NAME} {id}")
    say(f'  curl -H "Authorization: Bearer {token}" {url}/metrics')
