"""Asking about logged predictions: searches, what-ifs and flips."""

import re
from datetime import datetime
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import ConfigDict, Field, ValidationError, model_validator

from firetower.contract.errors import InvalidInputError
from firetower.contract.results.base import Result, optional
from firetower.contract.results.explanations import Detail, Method, Value
from firetower.contract.settings.fields import Finite, Name, Scalar

MAX_CONDITIONS = 50
MAX_PAGE = 1_000

_COMPARISON = re.compile(r"(.+?)\s*(<=|>=|!=|==|<|>|=)\s*(.*)", re.DOTALL)
_GAP = re.compile(r"(.+) is (not )?missing", re.DOTALL)
_TERMS = {"<=": "at_most", ">=": "at_least", "<": "below", ">": "above", "=": "in", "!=": "not_in"}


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
    """On one feature or metadata column, as in a concept-drift incident's evidence. All terms hold.

    It may also be given as text: `carrier=DL`, `departs>1300`, `wind is missing`, or JSON.
    """

    feature: Name
    above: Finite | None = optional()
    at_least: Finite | None = optional()
    below: Finite | None = optional()
    at_most: Finite | None = optional()
    among: list[Scalar] | None = Field(None, alias="in", exclude_if=lambda value: value is None)
    not_in: list[Scalar] | None = optional()
    missing: bool | None = optional()
    """A missing or invalid value meets no other term."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        if given.startswith('{"'):
            return orjson.loads(given)
        if found := _GAP.fullmatch(given):
            return {"feature": found[1], "missing": not found[2]}
        if not (found := _COMPARISON.fullmatch(given)):
            raise ValueError(
                f"{given[:100]!r} must have a form such as carrier=DL, departs>1300 or "
                "`wind is missing`."
            )
        term, value = _TERMS[found[2].replace("==", "=")], found[3].strip()
        return {"feature": found[1], term: [value] if term in ("in", "not_in") else value}


class Search(_Request):
    """What a logged prediction must meet. Times are microseconds since 1970 in UTC."""

    start: int | None = None
    end: int | None = None
    where: dict[Name, Any] = Field(default_factory=dict)
    """Segments and groups, as in a report."""
    conditions: list[Condition] = Field(default_factory=list, max_length=MAX_CONDITIONS)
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
    limits: list[Condition] = Field(default_factory=list, max_length=MAX_CONDITIONS)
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
