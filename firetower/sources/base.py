"""What a pull needs of a source.

The service stores a batch's rows and the position after it in one transaction, and only if the
position before it is still the one that it holds. So a source that yields each row once from a
given position has it counted once, wherever the process dies.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import polars as pl

from firetower.contract.settings.schema import Schema

Position: TypeAlias = dict[str, Any]
"""JSON of at most 1 MB, and empty at the start. Erasure does not reach it, so it names no id."""


class PassedOver(NamedTuple):
    """Something that could not be read as rows."""

    unit: Literal["file", "row", "message"]
    name: str
    """Where it is, such as `partition 3, offset 17`. The service keeps this, so it is no id."""
    detail: str
    """What is wrong with it. This may quote it, so only the pull's own log shows it."""


class Lag(NamedTuple):
    """What the source holds beyond a position. None where that is not known."""

    items: int | None = None
    """Files, rows or messages."""
    seconds: float | None = None
    """The age of the oldest of them."""


@dataclass(frozen=True)
class Batch:
    rows: pl.DataFrame | list[dict[str, Any]]
    """Under the source's own column names. May be empty, to move the position alone."""
    position: Position
    """Where to go on from, once these rows are stored."""
    place: Callable[[int], str] = lambda row: f"row {row + 1}"
    """Names a row of this batch that the service rejects, as `PassedOver.name` does."""
    keys: Callable[[], pl.Series] | None = None
    """For each row, a text that is the same whenever it is read, and that no other row of the
    source has. Rows without ids get a hash of it. Without keys their ids are random, so a source
    that may yield a row twice needs them."""
    passed_over: Sequence[PassedOver] = ()
    lag: Lag = field(default_factory=Lag)
    marks: Mapping[str, str] = field(default_factory=dict)
    """The position within each of very many parts, such as files. Only changes are given."""
    warnings: Sequence[str] = ()
    renamed: bool = False
    """Whether the source had to apply the renames itself, in order to read the rows."""
    made_up_ids: bool = False
    """Whether it has given them ids of its own making."""


@dataclass(frozen=True)
class Reading:
    """What one pass over a source is given."""

    position: Position
    schema: Schema
    max_rows: int
    """Of one batch."""
    columns: Sequence[str] = ()
    """The columns that the model reads, under the source's names. It need not have them all."""
    renames: Mapping[str, str] = field(default_factory=dict)
    """From the source's names to the model's. The pull applies them."""
    marks: Callable[[Collection[str]], dict[str, str]] = lambda names: {}
    """Looks up those of some parts that have one."""
    stopping: Callable[[], bool] = lambda: False
    """For a source that may wait long between batches."""
    labels: bool = False
    """Whether the rows are labels rather than predictions."""
    skip_bad: bool = False
    make_ids: bool = False
    """Whether the user has said that rows without the id column have no ids."""


class Source(ABC):
    """Creating one connects to nothing, so that a follower can start during an outage."""

    kind: ClassVar[Literal["files", "sql", "kafka"]]

    identity: str
    """Names what is read, to people and as the key of its position. It holds no credential."""
    secrets: Collection[str] = ()
    """Texts that the pull strikes from every error and log line."""

    @abstractmethod
    def read(self, reading: Reading) -> Iterator[Batch]:
        """Yield what lies beyond the position, in bounded memory, and end on catching up.

        Batches are stored in order, but a few may be asked for ahead. A pass may be abandoned at
        any batch, and the next may start from any position. An outage or a denied credential raises
        `UnavailableError`, and a mistake in the arguments `InvalidInputError`: neither is ever
        passed over.
        """

    def close(self) -> None:  # noqa: B027
        """Release connections. A later pass opens them again."""
