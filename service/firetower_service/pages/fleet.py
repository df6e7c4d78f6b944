"""All models, the worst first."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from fastapi import Request
from starlette.responses import Response

from firetower.contract.alerts.incidents import SEVERITIES, Incident
from firetower.store.queries.newer_traffic import has_newer_traffic
from firetower.store.queries.overviews import Health
from firetower_service.auth.authenticator import allow, may_see
from firetower_service.pages.authorisation import page_router
from firetower_service.pages.charts.sparkline import drawing
from firetower_service.pages.filters import sentence
from firetower_service.pages.paging import paged
from firetower_service.pages.responses import page
from firetower_service.routing import Caller, Running
from firetower_service.status_text import most_severe_first, troubles
from firetower_workers.clock import now

router = page_router()

_VERDICTS = ("critical", "failing", "warning", "waiting", "healthy")
_MODELS_A_PAGE = 50


@dataclass(frozen=True)
class ModelStatus:
    """A model: its default version, all its versions, and their open incidents."""

    default: Health
    versions: list[Health]
    incidents: list[Incident]

    @property
    def failure(self) -> str | None:
        named = len(self.versions) > 1
        told = (
            f"Version {each.version}: " * named + sentence(trouble)
            for each in self.versions
            if each.default or each.state != "retired"
            for trouble in troubles(each.status)
        )
        return " ".join(told) or None

    @property
    def newer(self) -> Health | None:
        """The latest version with newer traffic than the default's."""
        others = (each for each in reversed(self.versions) if not each.default)
        return next((each for each in others if has_newer_traffic(each, self.default)), None)

    @property
    def awaited(self) -> str:
        """Why nothing is judged yet: what most of the detectors say."""
        status = self.default.status
        if not status.predictions:
            return "No prediction has been logged."
        waiting = (each for each in status.detectors.values() if each.state == "waiting")
        reasons = Counter(each.reason for each in waiting if each.reason)
        return reasons.most_common(1)[0][0] if reasons else "Workers have not judged it yet."

    @property
    def verdict(self) -> str:
        most_severe = self.incidents[0].severity if self.incidents else None
        if most_severe == "critical" or (most_severe == "warning" and not self.failure):
            return most_severe
        if self.failure:
            return "failing"
        watching = any(each.state == "watching" for each in self.default.status.detectors.values())
        return "healthy" if watching and self.default.status.predictions else "waiting"

    @property
    def counts(self) -> list[tuple[str, int]]:
        counts = Counter(incident.severity for incident in self.incidents)
        return [(name, counts[name]) for name in reversed(SEVERITIES) if counts[name]]


@router.get("/")
@allow("read", filters_by_model=True)
def models_page(
    request: Request, runtime: Running, caller: Caller, q: str = "", p: int = 1
) -> Response:
    versions = defaultdict(list)
    for health in runtime.store.overviews.health():
        if may_see(caller, health.model):
            versions[health.model].append(health)
    statuses = [
        ModelStatus(
            next(version for version in own if version.default),
            own,
            most_severe_first(incident for version in own for incident in version.open_incidents),
        )
        for own in versions.values()
    ]
    statuses.sort(key=lambda s: (_VERDICTS.index(s.verdict), -len(s.incidents), s.default.model))
    found = [each for each in statuses if q.strip().casefold() in each.default.model.casefold()]
    shown = paged(found, p, _MODELS_A_PAGE)
    trends = runtime.store.sparklines.of([each.default.model for each in shown.items])
    windows = runtime.store.maintenance.windows(now=now())
    return page(
        request,
        "models.html",
        models=shown,
        trends={name: drawing(own) for name, own in trends.items()},
        verdicts=Counter(each.verdict for each in statuses),
        q=q,
        windows=[each for each in windows if each.model is None or may_see(caller, each.model)],
        failing_channels=[each for each in runtime.store.channels.health() if each.error],
    )
