"""The functions and casts that an expression may use. Each reads its own row alone."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from firetower.contract.errors import InvalidInputError
from firetower.tables.expressions.terms import (
    NULL,
    Term,
    as_number,
    as_text,
    choice,
    combined,
    compare,
    constant,
    is_null,
    negation,
    numeric,
)
from firetower.tables.problems import listing, quoted
from firetower.tables.values.categories import exact_text

_MANY = 100
_LATEST_SECOND = 2.0**37  # past the year 6000, and well within what Polars can hold
_DATE_PARTS: dict[str, Callable[[Any], pl.Series]] = {
    **{
        name.upper(): lambda times, name=name: getattr(times, name)()
        for name in ("year", "quarter", "month", "week", "day", "hour", "minute")
    },
    "DOW": lambda times: times.weekday() % 7,
    "ISODOW": lambda times: times.weekday(),
    "DOY": lambda times: times.ordinal_day(),
    "EPOCH": lambda times: times.epoch("us") / 1e6,
}


class Function(NamedTuple):
    build: Callable[..., Term]
    fewest: int = 1
    most: int = 1


def missing(term: Term) -> Term:
    return combined("number", is_null, term)


def _coalesce(*terms: Term) -> Term:
    return reduce(lambda rest, term: choice(missing(term), rest, term), reversed(terms))


def _extreme(pick: np.ufunc, *terms: Term) -> Term:
    """As in PostgreSQL, it passes over NULL."""
    return reduce(partial(combined, "number", pick), map(as_number, terms))


def _round(values: Any, digits: Any = 0.0) -> Any:
    """Halves go away from zero, as in SQL."""
    scale = 10.0 ** np.trunc(digits)
    return np.copysign(np.floor(np.abs(values) * scale + 0.5), values) / scale


def _log(*arrays: Any) -> Any:
    base = np.log(arrays[0])
    return np.where(np.isfinite(base), np.log(arrays[1]) / base, np.nan)


def _of_text(kind: Any, compute: Callable[..., pl.Series], *terms: Term) -> Term:
    return combined(kind, lambda text, *more: compute(text.str, *more), *map(as_text, terms))


def _count(term: Term) -> int:
    if not isinstance(term.literal, float) or not 0 <= term.literal <= 1e6 or term.literal % 1:
        raise InvalidInputError("a position or a length in text must be a whole number, such as 3.")
    return int(term.literal)


def _substring(term: Term, start: Term, length: Term | None = None) -> Term:
    first, count = max(_count(start) - 1, 0), length and _count(length)
    return _of_text("text", lambda text: text.slice(first, count), term)


def _right(term: Term, length: Term) -> Term:
    count = _count(length)
    return _of_text("text", lambda text: text.tail(count), term)


def date_part(part: Term, term: Term) -> Term:
    """In UTC."""
    name = str(part.literal).upper()
    if name not in _DATE_PARTS:
        raise InvalidInputError(f"the parts of a time are {', '.join(_DATE_PARTS)}.")
    if term.kind != "time":
        raise InvalidInputError(f"{name} is a part of a time, such as the timestamp.")

    def compute(seconds: Any) -> pl.Series:
        micros = np.where(np.abs(seconds) < _LATEST_SECOND, (seconds * 1e6).round(), np.nan)
        times = pl.Series(micros, nan_to_null=True).cast(pl.Int64).cast(pl.Datetime("us"))
        return _DATE_PARTS[name](times.dt)

    return combined("number", compute, term)


def _math(compute: Callable[..., Any], fewest: int = 1, most: int | None = None) -> Function:
    return Function(partial(numeric, compute), fewest, most or fewest)


FUNCTIONS = {
    "ABS": _math(np.abs),
    "SIGN": _math(np.sign),
    "FLOOR": _math(np.floor),
    **dict.fromkeys(("CEIL", "CEILING"), _math(np.ceil)),
    "TRUNC": _math(np.trunc),
    "ROUND": _math(_round, 1, 2),
    "MOD": _math(np.fmod, 2),
    "SQRT": _math(np.sqrt),
    **dict.fromkeys(("POWER", "POW"), _math(np.power, 2)),
    "EXP": _math(np.exp),
    "LN": _math(np.log),
    "LOG": _math(_log, 2),
    "LOG2": _math(np.log2),
    "LOG10": _math(np.log10),
    "LOG1P": _math(np.log1p),
    "GREATEST": Function(partial(_extreme, np.fmax), 2, _MANY),
    "LEAST": Function(partial(_extreme, np.fmin), 2, _MANY),
    "COALESCE": Function(_coalesce, 1, _MANY),
    "IFNULL": Function(_coalesce, 2, 2),
    "NULLIF": Function(lambda term, other: choice(compare("=", term, other), NULL, term), 2, 2),
    "IF": Function(choice, 3, 3),
    "LOWER": Function(partial(_of_text, "text", lambda text: text.to_lowercase())),
    "UPPER": Function(partial(_of_text, "text", lambda text: text.to_uppercase())),
    "TRIM": Function(partial(_of_text, "text", lambda text: text.strip_chars())),
    "LENGTH": Function(partial(_of_text, "number", lambda text: text.len_chars())),
    "STARTS_WITH": Function(partial(_of_text, "number", lambda a, b: a.starts_with(b)), 2, 2),
    "ENDS_WITH": Function(partial(_of_text, "number", lambda a, b: a.ends_with(b)), 2, 2),
    **dict.fromkeys(("SUBSTR", "SUBSTRING"), Function(_substring, 2, 3)),
    "LEFT": Function(lambda term, length: _substring(term, constant(1.0), length), 2, 2),
    "RIGHT": Function(_right, 2, 2),
    "DATE_PART": Function(date_part, 2, 2),
}


def _to_number(term: Term) -> Term:
    """Text that is no number becomes NULL."""
    return combined("number", lambda values: values, term)


def _to_text(term: Term) -> Term:
    if term.kind == "text":
        return term
    return replace(combined("text", lambda v: exact_text(pl.Series(v)), term), categories=())


_CASTS: dict[str, Callable[[Term], Term]] = {
    **dict.fromkeys(("DOUBLE", "FLOAT", "FLOAT8", "REAL", "NUMERIC", "DECIMAL"), _to_number),
    **dict.fromkeys(
        ("INT", "INTEGER", "BIGINT", "SMALLINT", "TINYINT"),
        lambda term: numeric(np.trunc, _to_number(term)),
    ),
    **dict.fromkeys(("BOOLEAN", "BOOL"), lambda term: negation(negation(_to_number(term)))),
    **dict.fromkeys(("TEXT", "VARCHAR", "STRING"), _to_text),
}


def cast(term: Term, name: str) -> Term:
    if name not in _CASTS:
        raise InvalidInputError(
            f"there is no type {quoted(name)}. There are "
            f"{listing(['DOUBLE', 'INTEGER', 'BOOLEAN', 'TEXT'])}."
        )
    return _CASTS[name](term)
