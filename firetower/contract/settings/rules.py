"""A team's own limits on the figures of a report."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    WithJsonSchema,
    model_validator,
)

from firetower.contract.alerts.incidents import Severity
from firetower.contract.results.base import Estimate, Result, optional
from firetower.contract.settings.fields import Duration, Finite, Name, Scalar, Strict

KIND = "rule"
MOST_RULES = 100
WINDOW_ROWS = 20, 100_000_000
WINDOW_SPANS = timedelta(minutes=1), timedelta(days=366)


def detector_name(rule: str) -> str:
    """A rule's key in `Status.detectors`."""
    return f"{KIND} {rule}"


def rule_of(detector: str) -> str | None:
    kind, _, name = detector.partition(" ")
    return name if kind == KIND else None


def _window(given: Any) -> int | timedelta:
    is_count = re.fullmatch(r"-?\d{1,18}(\.0)?", str(given).strip())
    try:
        window = int(float(given)) if is_count else TypeAdapter(Duration).validate_python(given)
    except ValueError:
        raise ValueError("give a number of rows, such as 1000, or a duration, such as 1d") from None
    if isinstance(window, int) and not WINDOW_ROWS[0] <= window <= WINDOW_ROWS[1]:
        raise ValueError(
            f"give from {WINDOW_ROWS[0]} to {WINDOW_ROWS[1]:,} rows, or a duration, such as 7d"
        )
    if isinstance(window, timedelta) and not WINDOW_SPANS[0] <= window <= WINDOW_SPANS[1]:
        raise ValueError("give a duration from 1m to 366d, or a number of rows")
    return window


def _one_line(name: str) -> str:
    if not name.isprintable() or name != name.strip():
        raise ValueError("give one line of text, without spaces at its ends")
    return name


def _limit(given: Any) -> Any:
    """
    >>> _limit("30%"), _limit("0.7 %")
    (0.3, 0.007)
    """
    percent = isinstance(given, str) and re.fullmatch(r"(-?\d+(?:\.\d+)?) ?%", given.strip())
    return float(f"{percent[1]}e-2") if percent else given


def _conditions(given: Any) -> Any:
    if not isinstance(given, Mapping):
        raise ValueError("give columns and their values, as in {region: north, plan: [a, b]}")
    return given


Limit = Annotated[Finite, BeforeValidator(_limit, json_schema_input_type=float | str)]
Conditions = Annotated[
    dict[Name, Scalar | list[Scalar | None] | None],
    Field(max_length=20),
    BeforeValidator(_conditions),
]
Window = Annotated[
    int | timedelta, BeforeValidator(_window), WithJsonSchema({"type": ["integer", "string"]})
]


class Rule(Strict):
    name: Annotated[Name, Field(min_length=1, max_length=100), AfterValidator(_one_line)] = Field(
        description="The subject of its incidents"
    )
    metric: str = Field(
        max_length=1000, description="A figure's path in the report, such as performance.recall"
    )
    above: Limit | None = Field(None, description="It is breached above this")
    below: Limit | None = Field(None, description="It is breached below this")
    window: Window | None = Field(
        None, description="The latest rows that the figure is of: a number, or a duration"
    )
    where: Conditions = Field({}, description="{column: values} of the rows, as in a report")
    severity: Severity = Field("warning", description="Of its incidents")

    @model_validator(mode="before")
    @classmethod
    def _has_known_fields(cls, given: Any) -> Any:
        for name in given if isinstance(given, Mapping) else ():
            if name not in cls.model_fields:
                known = ", ".join(cls.model_fields)
                raise ValueError(f"a rule has no {str(name)[:100]!r}. It takes {known}")
        return given

    @model_validator(mode="after")
    def _has_one_limit(self) -> Self:
        if (self.above is None) == (self.below is None):
            raise ValueError("give either above or below. A range takes two rules")
        return self

    @property
    def side(self) -> Literal["above", "below"]:
        return "below" if self.above is None else "above"

    @property
    def limit(self) -> float:
        return float(getattr(self, self.side))

    def excess(self, value: float) -> float:
        """How far past the limit it is; negative on the safe side."""
        return self.limit - value if self.above is None else value - self.limit


def _named_once(rules: list[Rule]) -> list[Rule]:
    for name, count in Counter(rule.name for rule in rules).items():
        if count > 1:
            raise ValueError(f"{count} rules are named {name!r}. Give each its own name")
    return rules


Rules = Annotated[
    list[Rule],
    Field(max_length=MOST_RULES),
    BeforeValidator(lambda given: [given] if isinstance(given, Mapping | Rule) else given),
    AfterValidator(_named_once),
]


GivenRules = Rule | Mapping[str, Any] | Sequence[Rule | Mapping[str, Any]]


class RuleVerdict(Result):
    """What one range of rows says of a rule."""

    rule: Rule
    state: Literal["breached", "holds", "too_few_rows"]
    """The last while the figure is undefined, or its interval holds the limit."""
    estimate: Estimate
    more_rows_factor: float | None = optional()
    """About how many times as many rows would settle it, if the figure stayed where it is."""

    @property
    def past_limit(self) -> bool:
        """Whether the figure itself is, surely or not."""
        return self.estimate.value is not None and self.rule.excess(self.estimate.value) > 0
