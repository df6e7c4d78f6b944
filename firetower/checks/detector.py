"""What a detector is given, and what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from firetower.contract.alerts.incidents import Harm
from firetower.stats import empirical
from firetower.stats.expectation import RowTimes
from firetower.stats.summaries import Summary
from firetower.tables.rows import Rows

if TYPE_CHECKING:
    from firetower.checks.base import Aggregator, MetricGroup, Sample
    from firetower.checks.baseline import Baseline
    from firetower.checks.findings import Window

T = TypeVar("T")

State = dict[str, NDArray[Any]]
"""All that a detector remembers: arrays of numbers or of fixed-width text, and never rows."""


STEP_ROWS = empirical.STEP_ROWS
_VALUES_PER_READ = 4_000_000


def read_limit(features: int) -> int:
    """The most rows that are held at once."""
    return min(max(_VALUES_PER_READ // max(features, 1), 1_000), 32_000)


@dataclass(frozen=True)
class Chunk:
    """Consecutive whole steps. A verdict may fall only at the end of a step.

    A step has about 50 rows, and more where they share a batch or a timestamp or traffic is heavy.
    The order of rows within a step means nothing. How steps are grouped into chunks is an
    accident of timing, and must change no result.
    """

    baseline: "Baseline"
    rows: Rows
    """Completed. A batch too large to hold is thinned evenly."""
    ends: NDArray[np.int64]
    """For each step, one past its last index in `rows`."""
    positions: NDArray[np.int64]
    """For each step, one past its last position in the log."""
    start: int
    """The first step's first position in the log."""
    times: NDArray[np.int64]
    """For each step, its latest event time."""
    weights: NDArray[np.float64]
    """Sampling weights, scaled so that 1 is one row's worth of evidence."""
    daily_rows: NDArray[np.float64]
    """For each step, the recent number of rows a day; 0 for rows without timestamps."""
    history: Callable[[int, int], Rows]
    """Reads log positions [start, stop) again, to describe a finding; thinned evenly, if there
    are many. Rows come with the labels that the engine lets count, and null for the others."""
    unknown: NDArray[np.bool_]
    """For label detectors: rows whose label is missing, perhaps because of its value. Each counts
    as the outcome that most opposes a change of verdict, be it opening or clearing. Other rows with
    a null label have no outcome to see, and are left out."""
    siblings: Callable[[], Mapping[str, "Baseline"]] = dict
    """The model's other versions."""
    findings: Callable[[str], Sequence["Finding"]] = lambda _: ()
    """Those of a detector that held before this chunk."""
    thinning: float = 1.0
    """The live rows that each of `rows` stands for. `positions` also count any backfill."""
    live_rows: Callable[[int, int], int] = lambda start, stop: stop - start
    """Counts the log positions [start, stop) that are no backfill."""
    _shared: dict[object, object] = field(default_factory=dict)

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """For each step, its first index in `rows`."""
        return np.concatenate([[0], self.ends[:-1]])

    @cached_property
    def row_times(self) -> RowTimes:
        times, timed = (self.rows.facts[name].to_numpy(writable=True) for name in ("time", "timed"))
        return RowTimes(times, timed, self.weights, self.ends)

    def part(self, steps: slice) -> "Chunk":
        """Some consecutive steps."""
        first, ends = int(self.starts[steps][0]), self.ends[steps]
        rows = slice(first, int(ends[-1]))
        return replace(
            self,
            rows=self.rows.slice(first, rows.stop),
            ends=ends - first,
            positions=self.positions[steps],
            start=int(self.positions[steps.start - 1]) if steps.start else self.start,
            times=self.times[steps],
            weights=self.weights[rows],
            daily_rows=self.daily_rows[steps],
            unknown=self.unknown[rows],
            _shared={},
        )

    def ended(self, finding: "Finding") -> "Cleared":
        """For a finding about something that is no longer watched."""
        return Cleared(finding.key, int(self.positions[0]), int(self.times[0]))

    def summaries(self, aggregator: "Aggregator") -> list[Summary]:
        """A check's sums for each step, with `weights` in place of the rows' own."""
        return aggregator.by_step(self.baseline, self.rows, self.weights, self.ends)

    def shared(self, compute: Callable[["Chunk"], T]) -> T:
        """Compute once what several detectors need of these rows."""
        if compute not in self._shared:
            self._shared[compute] = compute(self)
        return cast(T, self._shared[compute])


@dataclass(frozen=True)
class Finding:
    """Something is wrong, until it is `Cleared`. The same key again replaces the finding.

    It reports effects, from which `firetower.alerting.policy` sets the severity. Findings of one
    kind that began at about the same row become one incident, led by the worst.
    """

    key: str
    """Names the finding within its detector."""
    kind: str
    subject: str
    summary: str
    evidence: dict[str, Any]
    """Plain JSON values."""
    position: int
    """`Chunk.positions` of the step at which the evidence sufficed."""
    time: int
    """`Chunk.times` of that step."""
    since: int
    """The position at which the change seems to have begun."""
    features: tuple[str, ...] = ()
    """Muting any of them mutes the finding."""
    size: float = 0.0
    """Orders findings of one kind and severity."""
    public_summary: str | None = None
    """For messages, in words that `firetower.contract.disclosure` allows. If it equals `summary`,
    the subject and the evidence leave too; if None, only the column and the share do."""
    harm: Harm = field(default_factory=Harm)
    started_at: int | None = None
    """The event time at `since`."""
    examples: tuple[str, ...] = ()
    """Ids of rows that show it."""
    broken: bool = False
    """A fault of the pipeline, such as a missing or stuck value, and not a change in the world."""
    abrupt: bool = False
    """A step from the level that the stream had just before, so it is news whatever is open."""
    ordinary: bool = False
    """The reference or the stream's past has stretches as bad."""
    minor: bool = False
    """Nothing depends on it, as with a feature that the model barely uses."""


@dataclass(frozen=True)
class Cleared:
    key: str
    position: int
    time: int


Event = Finding | Cleared


def budget_share(weight: float) -> float:
    """The part of a model's false-alarm budget that a weight buys.

    A weight is a percentage while all detectors together claim at most 100. Past that, every
    share shrinks in proportion, so that more detectors never mean more false alarms. Plugins'
    shares come on top, so that installing one moves no other detector's limits.
    """
    from firetower.checks.registry import DETECTORS  # which imports this module

    return weight / max(100, sum(each.budget_weight for each in DETECTORS if not each.plugin))


class Detector(ABC):
    """Built once per baseline and shared between threads: all that changes is in its `State`."""

    name: ClassVar[str]
    kind: ClassVar[str]
    """The name of an `IncidentKind` that a topic declares."""
    default_tolerance: ClassVar[float]
    budget_weight: ClassVar[float] = 1
    """Its claim on the model's false-alarm budget: see `budget_share`."""
    needs_labels: ClassVar[bool] = False
    settings: ClassVar[tuple[str, ...]] = ()
    """Editable options, besides its tolerance, whose change makes it start afresh."""
    metrics: ClassVar[tuple["MetricGroup", ...]] = ()
    """Declares what `samples` gives."""
    revision: ClassVar[int] = 1
    """Raise it when saved states lose their meaning."""
    plugin: ClassVar[str | None] = None
    """The plugin that it comes from. Loading sets it."""
    restarts_with_baseline: ClassVar[bool] = True
    """Whether a new reference discards its evidence, whatever `depends_on` gives."""
    stalls_by_waiting: ClassVar[bool] = True
    """Whether `waiting`, once it has judged, means that something is no longer logged."""

    def __init__(self, baseline: "Baseline") -> None:
        self.baseline = baseline
        self.tolerance = baseline.schema.options.tolerances.get(self.kind, self.default_tolerance)
        self.budget = budget_share(self.budget_weight)

    @classmethod
    def variants(cls, baseline: "Baseline") -> Sequence[type["Detector"]]:
        """The detectors that run in its place, where the model's options say how many there are."""
        return (cls,)

    @classmethod
    def depends_on(cls, baseline: "Baseline") -> list[object]:
        """It starts afresh when the `repr` of this changes."""
        return [getattr(baseline.schema.options, name) for name in cls.settings]

    @classmethod
    def warm_up_rows(cls, pace: float) -> float:
        """How many of the log's latest rows it asks for when it starts afresh.

        `pace` is the recent rows a microsecond.
        """
        return 0

    def unavailable(self) -> str | None:
        """Why it cannot watch this model at all. If so, nothing else is called."""
        return None

    @abstractmethod
    def start(self, previous: State | None) -> State:
        """`previous` is its state under the model's previous version, for label detectors."""

    @abstractmethod
    def advance(self, state: State, chunk: Chunk) -> Sequence[Event]:
        """Update `state` in place, and give the changes of verdict in order."""

    def review(self, finding: Finding, window: "Window") -> Finding | None:
        """A finding that still holds, restated for the latest rows. None leaves it as it is."""
        return None

    def carry(self, state: State, earlier: Self) -> State | None:
        """The state of `earlier`, whose baseline had a few rows more, as this detector's.

        None makes it start afresh, which it must if it could never clear an open finding.
        """
        fresh = self.start(None)
        return state if all(state[name].shape == fresh[name].shape for name in fresh) else None

    def renamed_keys(self, earlier: Self) -> Mapping[str, str]:
        """This detector's keys for those findings of `earlier` that it numbers otherwise."""
        return {}

    def waiting(self, state: State) -> str | None:
        """What it lacks to judge, beyond the rows and labels that the engine waits for."""
        return None

    def observation(self, state: State) -> str | None:
        """What it has seen so far, with which its status begins."""
        return None

    def samples(self, state: State) -> Sequence["Sample"]:
        """A few figures for /metrics."""
        return ()
