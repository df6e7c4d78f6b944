"""What several pages read from the store."""

from dataclasses import replace

from firetower.store import Store
from firetower.store.queries.history import Span
from firetower_service.pages.charts.over_time import Marks
from firetower_service.pages.charts.timeline import Timeline, timeline
from firetower_service.pages.page_context import MONTH, WEEK, PageContext
from firetower_service.pages.report.view import ReportView
from firetower_workers.clock import now

_INCIDENTS_DRAWN = 200
# Empirical, in predictions. Higher gives narrower intervals, and dilutes a recent change more.
_BUSY_WEEK, _FEWEST_RECENT = 10_000, 300


def stored_view(store: Store, context: PageContext) -> ReportView:
    version = context.info.version
    report = store.overviews.report(context.model, version, context.start, context.end, now=now())
    return ReportView(
        report, context.info.columns, store.overviews.reference(context.model, version)
    )


def shown_range(store: Store, asked: PageContext, logged: Span | None) -> PageContext:
    """Recent traffic, unless the address names a range that is the right way round."""
    context = replace(asked, start=None, end=None) if asked.is_reversed else asked
    return context if context.bounded or context.all_time else recent(store, context, logged)


def recent(store: Store, context: PageContext, logged: Span | None) -> PageContext:
    """The last week if it is busy, or else the last 30 days, unless those have too few rows."""
    starts, model, version = dict(context.presets(logged)), context.model, context.info.version
    week, month = starts.get(WEEK), starts.get(MONTH)
    if week is not None and store.overviews.rows_since(model, version, week) >= _BUSY_WEEK:
        return replace(context, start=week)
    if month is None:
        return context
    enough = store.overviews.report(model, version, month, None, now=now()).rows >= _FEWEST_RECENT
    return replace(context, start=month) if enough else context


def stored_timeline(store: Store, model: str, version: str, asked: Span, logged: Span) -> Timeline:
    """The newest incidents of the range, and every open one however old."""
    before = f"{asked[1]}_"
    newest, _ = store.incidents.page(model, version, cursor=before, limit=_INCIDENTS_DRAWN)
    unresolved, _ = store.incidents.page(model, version, open_only=True, limit=_INCIDENTS_DRAWN)
    return timeline({each.id: each for each in newest + unresolved}.values(), asked, logged)


def stored_marks(store: Store, context: PageContext) -> Marks:
    """What a chart of the range marks. Its links are relative to the service's root."""
    model, version, span = context.model, context.info.version, context.span
    return Marks(
        stored_timeline(store, model, version, span, span).incidents,
        store.overviews.events(model, version, span),
        lambda incident: f"models/{model}/incidents/{incident.id}",
    )
