"""The method of `Model` that saves a periodic review."""

import os
from pathlib import Path

from firetower.client.handle import WHOLE_MODEL, Handle
from firetower.client.parameters import Instant, period


class ReviewMethods(Handle):
    def save_review(
        self, path: str | os.PathLike[str], start: Instant | None = None, end: Instant | None = None
    ) -> Path:
        """Write a period's figures, incidents and changes, of all versions, as a file to print."""
        return self._download("/review.html", period(start, end) | WHOLE_MODEL, path)
