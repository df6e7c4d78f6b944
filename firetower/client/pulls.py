"""Logging what is new in a folder, a bucket, a database or a topic."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from firetower.client.handle import WHOLE_MODEL, Handle
from firetower.contract.pulls import NewPull, Pull, PullResult, Pulls

if TYPE_CHECKING:
    from firetower.sources.base import Source

INTERVAL = 30.0


class PullMethods(Handle):
    def pull(
        self,
        source: str | os.PathLike[str] | Source,
        *,
        labels: bool = False,
        rename: Mapping[str, str] | None = None,
        follow: bool = False,
        interval: float = INTERVAL,
        from_start: bool = False,
        skip_bad: bool = False,
        make_ids: bool = False,
        stop: threading.Event | None = None,
        progress: Callable[[PullResult], object] | None = None,
    ) -> PullResult:
        """Store the predictions, or `labels`, that the source has gained since the last pull.

        `rename` maps the source's column names to the model's. With `follow`, look again every
        `interval` seconds, through outages, until `stop` is set. `skip_bad` goes on even where no
        row is valid. `make_ids` makes up ids for rows without the id column, even where another
        column looks like one. What is passed over is logged to `firetower.pull`.
        """
        from firetower.client.pulling.loop import Puller
        from firetower.client.pulling.passes import Job
        from firetower.client.pulling.tally import Tally
        from firetower.sources.addresses import open_source

        if isinstance(source, str | os.PathLike):
            source = open_source(os.fspath(source))
        tally = Tally(source.secrets)
        new = {
            "source": source.identity,
            "kind": source.kind,
            "log": "labels" if labels else "predictions",
            "interval": interval if follow else None,
            "from_start": from_start,
        }
        stop = stop or threading.Event()
        job = Job(source, labels, dict(rename or {}), skip_bad, make_ids, stop, tally, progress)
        Puller(job, self._request, NewPull.parse(new)).run()
        return tally.result()

    def pulls(self) -> list[Pull]:
        """Those of every version, with their lag, failures and what they passed over."""
        return Pulls.model_validate(self._request("GET", "/pulls", WHOLE_MODEL)).pulls

    def forget_pull(self, pull: Pull | int) -> None:
        """Delete its position, its series and so its alerts. The rows that it stored stay."""
        id = pull if isinstance(pull, int) else pull.id
        self._request("DELETE", f"/pulls/{id:d}", WHOLE_MODEL, repeatable=False)
