"""A version's history: its incidents' events, edits, baselines and remedies in one list."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from fastapi import Request
from starlette.responses import Response

from firetower.contract.alerts.incidents import Incident
from firetower.contract.errors import InvalidInputError
from firetower.store import Store
from firetower.store.jobs.remedies import KIND as REMEDIES
from firetower.tables.values.microseconds import from_micros
from firetower_service.auth.authenticator import allow
from firetower_service.pages.authorisation import page_router
from firetower_service.pages.filters import count, moment, title
from firetower_service.pages.page_context import MODEL_PAGE, Context, PageContext
from firetower_service.pages.paging import paged
from firetower_service.pages.responses import page
from firetower_service.routing import Running

router = page_router()

MOST_INCIDENTS = 200
_ENTRIES_A_PAGE = 50


class Entry(NamedTuple):
    at: datetime
    tone: str
    """The class of its badge."""
    badge: str
    heading: str
    text: str = ""
    link: str | None = None


@router.get(MODEL_PAGE + "/history")
@allow("read")
def history_page(
    request: Request, runtime: Running, context: Context, of: str = "", p: int = 1
) -> Response:
    store, version = runtime.store, context.info.version
    incidents, older = store.incidents.page(context.model, version, limit=MOST_INCIDENTS)
    sources = {
        "incidents": (entry for each in incidents for entry in _events(context, each)),
        "edits": _edits(context),
        "baselines": _baselines(store, context),
        "remedies": _remedies(store, context, incidents),
    }
    if of and of not in sources:
        raise InvalidInputError(f"A history is of one of {', '.join(sources)}.")
    entries = [entry for name in sources if of in ("", name) for entry in sources[name]]
    return page(
        *(request, "details/history.html"),
        context=context,
        entries=paged(sorted(entries, key=lambda entry: entry.at)[::-1], p, _ENTRIES_A_PAGE),
        kinds=list(sources),
        of=of,
        cut_at=MOST_INCIDENTS if older and of in ("", "incidents") else None,
    )


def _events(context: PageContext, incident: Incident) -> Iterator[Entry]:
    name = f"{title(incident.kind)}: {incident.subject}"
    link = context.path(f"/incidents/{incident.id}")
    for event in incident.history:
        tone = "healthy" if event.event == "resolved" else event.severity
        by = f"By {event.by}. " if event.by else ""
        text = by + (event.note or ("" if by else event.summary))
        yield Entry(event.at, tone, title(event.event), name, text, link)
    if not incident.history:  # stored before incidents kept one
        yield Entry(incident.opened_at, incident.severity, "Opened", name, incident.summary, link)
        if incident.resolved_at:
            yield Entry(incident.resolved_at, "healthy", "Resolved", name, "", link)


def _edits(context: PageContext) -> Iterator[Entry]:
    for edit in context.info.edits:
        before = f"{count(edit.rows_before, 'row')}, until {moment(edit.rows_until)}"
        yield Entry(edit.at, "waiting", "Edit", edit.summary, f"Before it: {before}.")


def _baselines(store: Store, context: PageContext) -> Iterator[Entry]:
    for own in store.overviews.baselines(context.model, context.info.version):
        how = "registered with the version" if own.number == 1 else "adopted"
        text = f"{count(own.rows, 'row')}." + " In use." * (own.number == context.info.baseline)
        heading = f"Baseline {own.number} {how}"
        yield Entry(from_micros(own.adopted_at), "waiting", "Baseline", heading, text)


def _remedies(store: Store, context: PageContext, incidents: list[Incident]) -> Iterator[Entry]:
    """Advice stays with its incidents after erasure or retention has taken its job."""
    advice = {each.advice.job: each.advice for each in incidents if each.advice}
    for job in store.jobs.list(context.model, context.info.version, REMEDIES):
        given = advice.pop(job.id, None)
        heading = "Remedies tried" if job.state == "done" else f"Remedies: {job.state}"
        text, link = given.summary if given else job.error, context.link("/remedies", job=job.id)
        yield Entry(
            job.finished_at or job.requested_at, "info", "Remedies", heading, text or "", link
        )
    for given in advice.values():
        yield Entry(given.at, "info", "Remedies", "Remedies tried", given.summary)
