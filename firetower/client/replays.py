"""The method of `Model` that replays stored rows."""

from collections.abc import Callable

from firetower.client.handle import WHOLE_MODEL
from firetower.client.parameters import Instant, period
from firetower.client.xrays import XRayMethods
from firetower.contract.alerts.incidents import Replay, ReplayResult
from firetower.contract.jobs import Job
from firetower.contract.settings.options import Options
from firetower.contract.settings.rules import GivenRules


class ReplayMethods(XRayMethods):
    def replay(
        self,
        start: Instant | None = None,
        end: Instant | None = None,
        *,
        rules: GivenRules | None = None,
        timeout: float = 900.0,
        progress: Callable[[Job], object] | None = None,
    ) -> Replay:
        """The incidents that the stored rows of a period would raise under today's settings.

        With `rules`, only these run, and they need not be saved. Nothing is stored or sent.
        """
        asked = period(start, end)
        if rules is not None:
            asked |= Options.parse({"rules": rules}).model_dump(mode="json", include={"rules"})
        job = Job.model_validate(self._request("POST", "/replays", json=asked))
        self._await_job(job.id, "replay", timeout, progress)
        found = ReplayResult.model_validate(self._request("GET", f"/replays/{job.id}", WHOLE_MODEL))
        return Replay(found.incidents, found.detectors)
