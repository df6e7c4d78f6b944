"""What the engine reads: one version's predictions in order of arrival."""

from typing import Protocol

from firetower.tables.rows import Rows


class Ledger(Protocol):
    """Must not change during a call to `Engine.advance`. Only `rows` may be costly."""

    def __len__(self) -> int: ...

    def rows(self, start: int, stop: int) -> Rows:
        """Completed rows, with the labels known so far. Positions count from 0."""

    @property
    def labels(self) -> int:
        """A count that grows whenever a label of one of these rows arrives or is corrected."""

    @property
    def labelled_until(self) -> int:
        """One past the last position that has a label."""

    @property
    def label_clock(self) -> int | None:
        """The greatest `labelled_at` among the model's labels that `rows` reflects."""
