"""Asking about logged predictions: searches, what-ifs and flips."""

from datetime import datetime
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import ConfigDict, Field, PlainValidator, ValidationError

from firetower.contract.errors import InvalidInputError
from firetower.contract.results.base import Result, optional
from firetower.contract.results.explanations import Detail, Method, Value
from firetower.contract.settings.fields import Finite, Name, Scalar

MAX_CONDITIONS = 50
MAX_CONDITION_TEXT = 10_000
MAX_CONDITION_DEPTH = 10
MAX_PAGE = 1_000


class _Request(Result):
    model_config = ConfigDict(extra="forbid", validate_by_name=True, serialize_by_alias=True)

    @classmethod
    def parse(cls, given: Any) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or cls.__name__.lower()
            message = first["msg"].removeprefix("Value error, ")
            raise InvalidInputError(f"{place}: {message}") from None


class Condition(_Request):
    """On one column, as in a concept-drift incident's evidence. All terms hold."""

    feature: Name
    above: Finite | None = optional()
    at_least: Finite | None = optional()
    below: Finite | None = optional()
    at_most: Finite | None = optional()
    among: list[Scalar] | None = Field(None, alias="in", exclude_if=lambda value: value is None)
    not_in: list[Scalar] | None = optional()
    missing: bool | None = optional()
    """A missing or invalid value meets no other term."""


def condition_or_text(given: Any) -> Condition | str:
    """Text, such as `20 < debt <= 44`, is read where the version's columns are known."""
    if isinstance(given, str):
        if not given.startswith('{"'):
            return given
        try:
            given = orjson.loads(given)
        except orjson.JSONDecodeError:
            raise InvalidInputError(f"The condition {given[:100]!r} is not valid JSON.") from None
    return Condition.parse(given)


GivenCondition = Annotated[
    Condition | str, PlainValidator(condition_or_text, json_schema_input_type=Condition | str)
]


class Search(_Request):
    """What a logged prediction must meet. Times are microseconds since 1970 in UTC."""

    start: int | None = None
    end: int | None = None
    where: dict[Name, Any] = Field(default_factory=dict)
    """Segments and groups, as in a report."""
    conditions: list[GivenCondition] = Field(default_factory=list, max_length=MAX_CONDITIONS)
    min_score: Finite | None = None
    max_score: Finite | None = None
    """Both included. The score is `LoggedPrediction.output`."""
    wrong: bool = False
    """The label contradicts the decision."""
    confidence: Annotated[float, Field(ge=0, le=1)] | None = None
    """The least probability of the class decided on. With `wrong`: confident and wrong."""
    top_feature: Name | None = None
    """The feature with the largest absolute contribution."""


class _RowRequest(_Request):
    id: Annotated[str, Field(coerce_numbers_to_str=True)] | None = None
    """The logged prediction to start from. Without it, `values` is the whole row."""
    values: dict[str, bool | int | float | str | None] = Field(default_factory=dict)


class WhatIfRequest(_RowRequest):
    method: Method = "paths"
    include: list[Detail] = Field(default_factory=list)


class FlipRequest(_RowRequest):
    changeable: list[str]
    limits: list[GivenCondition] = Field(default_factory=list, max_length=MAX_CONDITIONS)
    to: Scalar | None = None


class LoggedPrediction(Result):
    id: str
    timestamp: datetime
    output: float | None
    """The positive class's score, the likeliest class's, or the regression value."""
    decision: str | None
    label: Value
    top_feature: str | None = optional()
    top_value: Value = optional()
    top_contribution: float | None = optional()
    method: Literal["surrogate"] | None = optional()
    """Where those three come from a surrogate. A row that it does not follow lacks them."""
    metadata: dict[str, Value] | None = optional()


class PredictionPage(Result):
    predictions: list[LoggedPrediction]
    """The last logged first."""
    next: str | None
    """A request reads a bounded number of rows, so a short or empty page may still have a next."""
    searched: int
    """The rows that this request looked at."""
