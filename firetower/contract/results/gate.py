"""The promotion gate: its options, and its verdict on whether one version may replace another."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from firetower.contract.errors import ConflictError, InvalidInputError
from firetower.contract.results.base import Estimate, Result, optional
from firetower.contract.settings.fields import Finite, Strict

FailOn = Literal["worse"]
Outcome = Literal["passed", "failed", "inconclusive", "skipped"]

DEFAULT_ROWS, FEWEST_ROWS, MOST_ROWS = 20_000, 100, 1_000_000


def _share(margin: float) -> float:
    if not 0 <= margin < 1:
        raise ValueError("give a share from 0 up to 1, such as 0.02 for 2% of RMSE")
    return margin


class GateOptions(Strict):
    fail_on: FailOn = "worse"
    margin: Annotated[Finite, AfterValidator(_share)] | None = None
    rows: int | None = Field(None, ge=FEWEST_ROWS, le=MOST_ROWS)

    @classmethod
    def given(
        cls, fail_on: str | None, margin: float | None, rows: int | None
    ) -> "GateOptions | None":
        """None where no gate is asked for. A margin alone would look like one, so it is refused."""
        if fail_on is not None:
            return cls.parse({"fail_on": fail_on, "margin": margin, "rows": rows})
        if margin is not None or rows is not None:
            raise InvalidInputError('margin and rows need fail_on="worse" (--fail-on worse).')
        return None


class Criterion(Result):
    name: str
    """Such as `performance`, `fairness: sex` or `rule: approvals`."""
    outcome: Outcome
    """`inconclusive` is too little evidence, and fails the gate. `skipped` does not apply."""
    summary: str
    figure: str | None = optional()
    a: Estimate | None = optional()
    b: Estimate | None = optional()
    difference: Estimate | None = optional()
    """b minus a, with its 95% interval."""
    limit: float | None = optional()
    """By how much the figure may be worse, in its own units; or a rule's limit."""
    rows_needed: int | None = optional()
    """About how many more labelled rows would settle it."""

    @property
    def blocks(self) -> bool:
        return self.outcome in ("failed", "inconclusive")


class Verdict(Result):
    """Whether `b` may replace `a`."""

    a: str
    b: str
    passed: bool
    paired: bool
    """False for two files that hold different rows."""
    margin: float
    labelled_rows: int
    start: datetime | None = None
    end: datetime | None = None
    """The times of the first and the last of those rows."""
    rows_needed: int | None = None
    """The most that any criterion needs."""
    criteria: list[Criterion]
    warnings: list[str] = Field(default_factory=list)

    def __bool__(self) -> bool:
        """So that `if verdict:` and `assert verdict` cannot wave a failure through."""
        return self.passed

    @property
    def reasons(self) -> list[str]:
        return [f"{one.name}: {one.summary}" for one in self.criteria if one.blocks]


class GateFailedError(ConflictError):
    """A promotion was refused, and nothing changed."""

    title = "The version did not pass the gate"

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict)
        self.verdict = verdict

    def __str__(self) -> str:
        a, b, reasons = self.verdict.a, self.verdict.b, " ".join(self.verdict.reasons)
        return f"Version {b} was not promoted, and {a} is still the default. {reasons}"
