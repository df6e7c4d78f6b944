"""What every result has in common."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field


class Result(BaseModel):
    """An immutable result whose `to_dict()` is the JSON that the HTTP API sends."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def optional() -> Any:
    """A field that is left out of the JSON while it is None."""
    return Field(default=None, exclude_if=lambda value: value is None)


class Estimate(Result):
    """A figure with its 95% interval, or the reason why it is undefined."""

    value: float | None
    low: float | None = optional()
    high: float | None = optional()
    reason: str | None = optional()

    @classmethod
    def undefined(cls, reason: str) -> Self:
        return cls(value=None, reason=reason)


class MetricEstimate(Estimate):
    """One of the option `metrics`."""

    rows: int = 0
    """Those that it sums."""
    rows_without_value: int = 0
    """Those in which an expression is NULL or not finite. They are in none of its sums."""
    rows_left_out: int = 0
    """Those whose columns retention had dropped before the metric was set."""
    support: int = 0
    """Of `rows`, those whose own values the figure could give away, for the rule on disclosure."""
