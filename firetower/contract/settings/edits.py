"""Edits of the settings that rows keep."""

import json
from datetime import datetime
from typing import Any

from firetower.contract.results.base import Result, optional


class Change(Result):
    before: Any
    after: Any


class SettingsEdit(Result):
    """Rows that were logged before it keep the settings that it replaced."""

    at: datetime
    rows_before: int
    """How many predictions the version had logged."""
    rows_until: datetime
    """The latest of their times. A row that comes later, but is dated before it, is past too."""
    changes: dict[str, Change]
    """By option."""
    version: str | None = optional()
    """Given where the edits of several versions are listed."""

    @property
    def summary(self) -> str:
        """As in `threshold from 0.5 to 0.7`."""
        return ", ".join(
            f"{name} from {_spelt(change.before)} to {_spelt(change.after)}"
            for name, change in self.changes.items()
        )


def _spelt(value: Any) -> str:
    return "none" if value in (None, {}) else json.dumps(value, ensure_ascii=False)
