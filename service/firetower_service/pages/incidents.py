"""A model's incidents, and one of them with the predictions that show it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import orjson
from fastapi import Request
from starlette.responses import Response

from firetower.checks.registry import INCIDENT_KINDS, incident_kind
from firetower.contract.alerts.incidents import Incident
from firetower.contract.errors import InvalidInputError, NotFoundError
from firetower.contract.settings import rules
from firetower.contract.settings.schema import Schema
from firetower.store.jobs.advice_schedule import has_remedies
from firetower.store.jobs.evidently_reports import has_report
from firetower.tables.values.microseconds import HOUR, SECOND, to_micros
from firetower.tables.values.times import parse_instant
from firetower_service.auth.authenticator import allow
from firetower_service.pages.authorisation import page_router
from firetower_service.pages.charts.remedies import remedies_view
from firetower_service.pages.filters import count, number, share, value
from firetower_service.pages.page_context import MODEL_PAGE, Context, PageContext
from firetower_service.pages.responses import page, redirect, root_of
from firetower_service.pages.search import Query
from firetower_service.routing import Running
from firetower_service.status_text import harm_figures
from firetower_workers.clock import now

router = page_router()

_INCIDENTS_A_PAGE = 50
_EXAMPLES = 8
_SHOWN_ELSEWHERE = {
    *("findings", "conditions", "since", "until", "resolved_because", "inhibited_by"),
    *("row", "first_row", "last_row", "since_row", "where"),
}


@router.get(MODEL_PAGE + "/incidents")
@allow("read")
def incidents_page(
    request: Request,
    runtime: Running,
    context: Context,
    kind: str = "",
    open: bool = False,
    cursor: str | None = None,
) -> Response:
    kinds = list(INCIDENT_KINDS)
    if kind and kind not in kinds:
        raise InvalidInputError(f"An incident's kind is one of {', '.join(kinds)}.")
    incidents, following = runtime.store.incidents.page(
        *(context.model, context.version),
        kind=kind or None,
        open_only=open,
        cursor=cursor,
        limit=_INCIDENTS_A_PAGE,
    )
    return page(
        request,
        "incidents.html",
        context=context,
        incidents=incidents,
        following=following,
        windows=runtime.store.maintenance.windows(context.model, now=now()),
        kinds=kinds,
        kind=kind,
        open=open,
    )


@router.get(MODEL_PAGE + "/incidents/{id}")
@allow("read")
def incident_page(model: str, id: str, request: Request, runtime: Running) -> Response:
    store = runtime.store
    incident = store.incidents.get(model, id)
    info = store.registry.info(model, incident.version)
    since = incident.evidence.get("since")
    start = None if since is None else parse_instant(since)
    context = PageContext(root_of(request), info, incident.version, start, _end(incident))
    query, examples = _segment(incident, info.columns), None
    if incident.examples:
        examples = store.predictions.with_ids(model, incident.version, incident.examples)
    elif incident_kind(incident.kind).about != "arrivals":
        # The settings may have lost the incident's group since.
        with suppress(InvalidInputError):
            search = query.search(context)
            examples = store.predictions.search(model, incident.version, search, limit=_EXAMPLES)
    windows = [] if incident.resolved_at else store.maintenance.windows(model, now=now())
    remedies = None
    if incident.advice:
        with suppress(NotFoundError):  # erasure or retention has taken the result
            remedies = remedies_view(store.remedies.get(model, incident.advice.job))
    return page(
        request,
        "incident.html",
        context=context,
        # Whole hours, which stored summaries cover.
        period=replace(context, start=start and start // HOUR * HOUR),
        incident=incident,
        windows=[window for window in windows if window.covers(incident)],
        figures=harm_figures(incident.harm) | _figures(incident, info.columns),
        by_own_clock=incident_kind(incident.kind).about == "arrivals",
        query=query,
        examples=examples,
        has_remedies=has_remedies(incident.kind, incident.evidence),
        remedies=remedies,
        until_its_end=replace(context, start=None),
        has_report=has_report(incident),
        feature=_feature(incident, info.columns),
    )


@router.post(MODEL_PAGE + "/incidents/{id}/acknowledge")
@allow("admin")
def acknowledge_incident(model: str, id: str, request: Request, runtime: Running) -> Response:
    incident = runtime.store.incidents.acknowledge(model, id, now=now())
    return redirect(request, f"models/{model}/incidents/{incident.id}")


def _end(incident: Incident) -> int | None:
    """None while it is open; else just after the rows that the evidence is about, to a second."""
    if incident.resolved_at is None:
        return None
    until = incident.evidence.get("until")
    last = max(parse_instant(until or incident.opened_at), to_micros(incident.opened_at))
    if last < parse_instant(incident.evidence.get("since") or incident.opened_at):
        # It was restated after it opened.
        last = max(parse_instant(incident.evidence["since"]), to_micros(incident.resolved_at))
    return (last // SECOND + 1) * SECOND


def _feature(incident: Incident, schema: Schema) -> str | None:
    about_input = incident_kind(incident.kind).about == "feature"
    named = any(column.name == incident.subject for column in schema.features)
    return incident.subject if about_input and named else None


def _segment(incident: Incident, schema: Schema) -> Query:
    evidence = incident.evidence
    conditions = evidence.get("conditions", [])
    if evidence.get("fault") in ("missing", "invalid"):
        conditions = [{"feature": incident.subject, "missing": True}]
    elif evidence.get("fault"):
        known = (c.categories for c in schema.features if c.name == incident.subject)
        conditions = [{"feature": incident.subject, "not_in": c} for c in known if 0 < len(c) <= 50]
    where = [{incident.subject: evidence["groups"]}] if "groups" in evidence else []
    if incident.kind == rules.KIND:
        where = [{column: values} for column, values in evidence.get("where", {}).items()]
    return Query(
        condition=[orjson.dumps(condition).decode() for condition in conditions],
        where=[orjson.dumps(clause).decode() for clause in where],
    )


def _figures(incident: Incident, schema: Schema) -> dict[str, str]:
    def spelt(name: str, figure: Any) -> str:
        rate = name in ("predicted", "expected", "observed") and "quantity" in incident.evidence
        if isinstance(figure, list):
            return " and ".join(map(str, figure))
        if isinstance(figure, float):
            is_share = name.endswith("share") or (rate and schema.classes and 0 <= figure <= 1)
            return share(figure) if is_share else number(figure)
        return count(figure) if isinstance(figure, int) else value(str(figure))

    return {
        name: spelt(name, figure)
        for name, figure in incident.evidence.items()
        if name not in _SHOWN_ELSEWHERE and figure is not None
    }
