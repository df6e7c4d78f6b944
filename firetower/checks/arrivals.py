"""Detectors that run on the clock and on counts of what arrives, where a `Detector` reads rows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal, NamedTuple

from pydantic import BaseModel

from firetower.checks.baseline import Baseline
from firetower.checks.detector import Event
from firetower.contract.alerts.incidents import DetectorStatus
from firetower.contract.models import RejectedRows
from firetower.stats.summaries import Integers

Stream = Literal["predictions", "labels"]


class Intake(NamedTuple):
    """All that a version has been sent."""

    predictions: int
    labels: int
    """Both as stored."""
    rejected: Sequence[RejectedRows]


class Obstacle(NamedTuple):
    """What keeps some detectors from judging, for as long as `progress` stays the same."""

    key: str
    stream: Stream
    subject: str
    detectors: tuple[str, ...]
    reason: str
    """Follows "because", says what to do, and names no value."""
    progress: int = 0
    needs_labels: bool = False
    usual_wait: int = 0
    """From when enough has arrived to judge."""
    usual_pause: int | None = None
    """Between deliveries of labels. None if another detector watches that."""
    explained: bool = False
    """Another incident has its cause."""


class Arrivals(NamedTuple):
    predictions: int
    label_changes: int
    """Both as far as the workers have taken them into the log."""
    awaits_labels: bool
    intake: Intake | None
    """None outside the service."""
    obstacles: Sequence[Obstacle] = ()


class ArrivalDetector(BaseModel, ABC):
    """There is one for each stream. Its fields are its saved state."""

    kind: ClassVar[str]
    default_tolerance: ClassVar[float]
    stored_keys: ClassVar[tuple[str, str]]
    """In the engine's saved state: of its incidents, whose ids follow from it, and of itself."""

    stream: Stream

    def prepare(self, baseline: Baseline) -> None:
        """Called first whenever it is loaded, for what it needs of the reference."""

    @abstractmethod
    def advance(self, arrivals: Arrivals, now: int, tolerance: float) -> Sequence[Event]:
        """The changes of verdict since the last call."""

    @abstractmethod
    def wake_at(self, tolerance: float) -> int | None:
        """When its verdict may change although nothing arrives."""

    @abstractmethod
    def reset(self) -> None:
        """Forget its evidence, as the version retires or returns."""

    def skip(self, arrivals: Arrivals) -> None:
        """Called in place of `advance` while the version is retired."""

    def replay(self, times: Integers, predictions: Integers, tolerance: float) -> Sequence[Event]:
        """The verdicts on a finished log, from its stream's and its predictions' sorted times."""
        return ()

    def status(self, *, retired: bool) -> DetectorStatus | None:
        """Asked of the one for predictions. None leaves it out of the list of detectors."""
        return None
