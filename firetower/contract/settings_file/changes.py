"""How a service differs from a file of models' settings."""

from typing import Any

from firetower.contract.results.base import Result


class SettingChange(Result):
    model: str
    version: str | None
    """None for the retention, which all versions share."""
    setting: str
    before: Any
    """None is the default, here and in `after`."""
    after: Any
    drops_data: bool = False
    """Whether it shortens the retention."""


class Applied(Result):
    dry_run: bool
    changes: list[SettingChange]
    unlisted: list[str]
    """The service's models that the file does not name. They stay as they are."""
