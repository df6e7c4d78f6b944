"""A team's own metrics, and the prices of mistakes, as options."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from firetower.contract.results.base import optional
from firetower.contract.settings.fields import Strict

MOST_METRICS = 50
LONGEST_EXPRESSION = 2_000
HIGHEST_PRICE = 1e15


def _text(value: Any) -> Any:
    """YAML reads `sum: 1` as a number."""
    return str(value) if isinstance(value, int | float) else value


def _metric_name(name: str) -> str:
    # It is a part of a figure's path, and a label's value.
    if not re.fullmatch(r"[^\W\d][\w-]{0,63}", name):
        raise ValueError(
            "a metric's name has up to 64 letters, digits, _ and -, and starts with a letter or _, "
            "as in money_lost"
        )
    return name


def _price(value: Any) -> Any:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        if not isinstance(value, str):
            raise ValueError("give a number, a column or an expression") from None
        if len(value) > LONGEST_EXPRESSION:
            raise ValueError(f"give at most {LONGEST_EXPRESSION:,} characters") from None
        return value
    if not 0 < number <= HIGHEST_PRICE:
        raise ValueError(f"a cost must be greater than 0, and at most {HIGHEST_PRICE:g}")
    return number


Expression = Annotated[
    str, Field(min_length=1, max_length=LONGEST_EXPRESSION), BeforeValidator(_text)
]
MetricName = Annotated[str, AfterValidator(_metric_name)]
Price = Annotated[float | str, BeforeValidator(_price)]


class MetricOptions(Strict):
    """One of `mean`, `sum` and `ratio`, over row-wise SQL."""

    mean: Expression | None = optional()
    sum: Expression | None = optional()
    ratio: Annotated[list[Expression], Field(min_length=2, max_length=2)] | None = optional()

    @model_validator(mode="before")
    @classmethod
    def _is_a_mapping(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.keys() - cls.model_fields.keys():
            raise ValueError("a metric is a mean, a sum or a ratio")
        if not isinstance(given, dict | cls):
            raise ValueError("say how rows add up, as in {mean: amount * score}")
        return given

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if [self.mean, self.sum, self.ratio].count(None) != 2:
            raise ValueError("give exactly one of mean, sum and ratio")
        return self

    @property
    def kind(self) -> Literal["mean", "sum", "ratio"]:
        return "ratio" if self.ratio else "sum" if self.sum else "mean"

    @property
    def expressions(self) -> tuple[str, ...]:
        return tuple(self.ratio or [self.sum or self.mean or ""])


class Costs(Strict):
    """Each is a number, or a column or an expression that gives it row by row."""

    false_positive: Price
    false_negative: Price

    @property
    def by_row(self) -> bool:
        return isinstance(self.false_positive, str) or isinstance(self.false_negative, str)
