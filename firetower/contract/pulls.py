"""Pulls: what the service keeps of each, and what a pull and the service say to each other."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from firetower.contract.errors import InvalidInputError
from firetower.contract.models import Receipt
from firetower.contract.results.base import Result, optional

MAX_PULLS = 100
"""Of one model."""
MAX_SOURCE_LENGTH = 2_000
MAX_POSITION_BYTES = 1 << 20
MAX_MARKS = 5_000
"""In one request."""
MAX_NAMES = 20
MAX_NAME_LENGTH = 1_200
MAX_INTERVAL = 86_400

Kind = Literal["files", "sql", "kafka"]
Unit = Literal["file", "row", "message"]
Failure = Literal["source_unavailable", "invalid_input", "no_valid_rows", "error"]
"""The message itself may quote a row or a credential, so only the pull's own log has it."""

_NO_NUL = r"^[^\x00]*$"
_Short = Annotated[str, Field(max_length=200, pattern=_NO_NUL)]
_Count = Annotated[int, Field(ge=0, le=2**40)]


class _Request(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, given: bytes | dict[str, Any]) -> Self:
        try:
            if isinstance(given, bytes):
                return cls.model_validate_json(given)
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            where = first["loc"][0] if first["loc"] else "The body"
            raise InvalidInputError(f"{where}: {first['msg']}.") from None


class BadInput(_Request):
    """Where something lies that was passed over."""

    unit: Unit
    name: Annotated[str, Field(max_length=MAX_NAME_LENGTH, pattern=_NO_NUL)]


class NewPull(_Request):
    source: Annotated[str, Field(min_length=1, max_length=MAX_SOURCE_LENGTH, pattern=_NO_NUL)]
    kind: Kind
    log: Literal["predictions", "labels"] = "predictions"
    interval: Annotated[float, Field(gt=0, le=MAX_INTERVAL)] | None = None
    """Seconds between a follower's passes. None for a pull that runs once."""
    from_start: bool = False


class MarkKeys(_Request):
    keys: Annotated[list[_Short], Field(max_length=MAX_MARKS)]


class Progress(_Request):
    lag_items: _Count | None = None
    lag_seconds: Annotated[float, Field(ge=0)] | None = None
    named: Annotated[list[BadInput], Field(max_length=MAX_NAMES)] = []


class PullReport(Progress):
    """News that moves no position."""

    state: Literal["reading", "caught_up", "stopped"] | Failure


class PullStep(Progress):
    """What commits with a batch's rows, if `revision` is still the pull's."""

    revision: _Short
    version: _Short
    """The one under whose columns the rows were read."""
    settings: _Short
    """A digest of what decides how rows are read."""
    position: dict[str, Any]
    marks: Annotated[dict[_Short, _Short], Field(max_length=MAX_MARKS)] = {}
    passed_over: dict[Unit, _Count] = {}
    wrong_columns: bool = False
    """Whether some were passed over for lacking the model's columns."""
    mode: Literal["store", "skip_bad", "dry_run"] = "store"


class Checkpoint(Result):
    id: int
    revision: str
    position: dict[str, Any]
    settings: str | None
    """Those under which rows were last stored."""


class StepReceipt(Result):
    receipt: Receipt
    valid: int
    revision: str | None
    """None if nothing was stored, and the position has not moved."""


class Pull(Result):
    id: int
    model: str
    source: str
    kind: Kind
    log: Literal["predictions", "labels"]
    version: str | None = optional()
    """Unless it goes by the model's default."""
    interval: float | None = optional()
    """Seconds between passes, if it follows its source."""
    seen_at: datetime
    rows: int
    """New ones that it has stored."""
    passed_over: dict[Unit, int]
    named: list[BadInput]
    """The latest of those."""
    lag_items: int | None = optional()
    lag_seconds: float | None = optional()
    failure: Failure | None = optional()
    """Of the last pass."""
    failures: int


class Pulls(Result):
    pulls: list[Pull]


class PullResult(Result):
    """What one call of `pull` did."""

    accepted: int = 0
    duplicates: int = 0
    expired: int = 0
    erased: int = 0
    passed_over: dict[Unit, int] = Field(default_factory=dict)
    named: list[BadInput] = Field(default_factory=list)
    """The latest of those."""
    waiting: int = 0
    """Files, rows or messages that are left for a later pull, such as a file being written."""
    warnings: list[str] = Field(default_factory=list)
