"""The types of what users give as options, and how they are parsed."""

import re
from collections.abc import Hashable
from datetime import date, timedelta
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from firetower.contract.errors import InvalidInputError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SHORT_DURATION = re.compile(
    r"(\d{1,9}(?:\.\d+)?) *(s|m|h|d|w|(?:sec|second|min|minute|hour|day|week)s?)", re.IGNORECASE
)


def _seconds(value: Any) -> Any:
    # Whoever writes 60 may mean days, and would silently get a minute.
    if value and re.fullmatch(r"[\d.]+", str(value).strip()):
        raise ValueError(f"give a unit, as in {value}d, {value}h or {value}s")
    match = _SHORT_DURATION.fullmatch(value.strip()) if isinstance(value, str) else None
    return float(match[1]) * _SECONDS[match[2][0].lower()] if match else value


def _plain(value: Any) -> Any:
    """Users pass NumPy values, such as `estimator.classes_[1]`, and pandas indexes."""
    return value.tolist() if hasattr(value, "tolist") else value


def listed(value: Any) -> Any:
    value = _plain(value)
    return [value] if isinstance(value, str | int | float | date | timedelta) else value


def _name(value: Any) -> Any:
    """pandas also names columns by numbers, dates and tuples. Tables spell those with `str`."""
    is_label = isinstance(value, Hashable) and not isinstance(value, str | None)
    return str(value) if is_label else value


def _printable(text: str) -> str:
    if not "".join(text.split()).isprintable():
        raise ValueError("must hold no control characters")
    return text


Note = Annotated[str, Field(max_length=1000), AfterValidator(_printable)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Scalar = Annotated[bool | int | Finite | str, BeforeValidator(_plain)]
Scalars = Annotated[list[Scalar], BeforeValidator(listed), Field(min_length=1)]
Name = Annotated[str, BeforeValidator(_name)]
Names = Annotated[list[Name], BeforeValidator(listed)]
Duration = Annotated[
    timedelta, BeforeValidator(_seconds), Field(ge=timedelta(0), le=timedelta(days=36500))
]


def problem_text(problem: ErrorDetails) -> str:
    if problem["type"] == "extra_forbidden":
        return "there is no such option"
    return problem["msg"].removeprefix("Value error, ")


def problem_location(problem: ErrorDetails) -> tuple[int | str, ...]:
    """Without pydantic's mark of a fault in a mapping's key."""
    return tuple(part for part in problem["loc"] if part != "[key]")


class Strict(BaseModel):
    """Input from users: a misspelt name is refused, never ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def parse(cls, given: Any) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problems = (
                f"{'.'.join(map(str, problem_location(one))) or 'options'}: {problem_text(one)}"
                for one in error.errors()[:5]
            )
            raise InvalidInputError("Invalid options. " + "; ".join(problems)) from None
