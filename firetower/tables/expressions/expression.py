"""An expression, checked against a version's columns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.metrics import MetricOptions
from firetower.contract.settings.schema import Schema
from firetower.tables.expressions.columns import DECISION, Source, sources
from firetower.tables.expressions.parser import Parser
from firetower.tables.expressions.terms import NULL, Term, as_number, constant
from firetower.tables.expressions.tokens import Token, tokenise
from firetower.tables.problems import quoted
from firetower.tables.rows import Rows
from firetower.tables.schema.column_names import find_columns, suggestion


@dataclass(frozen=True)
class Expression:
    term: Term
    columns: frozenset[str]
    """The features, groups, segments and metadata that it reads."""
    roles: frozenset[str]
    """What else it reads, such as `label`."""
    meaning: tuple[tuple[str, str], ...]
    """Its tokens, whatever their spacing, case and quoting, and whatever a role's column is."""

    @classmethod
    def parse(cls, text: str, known: dict[str, Source], otherwise: Term = NULL) -> Self:
        tokens = tokenise(text)
        read: dict[Token, tuple[str, str]] = {}

        def column(token: Token) -> Term:
            name = _find(token, known)
            term, role = known[name]
            read[token] = ("role", role) if role else ("column", name)
            return replace(term, column=name)

        term = as_number(Parser(tokens, column).parse(otherwise))
        return cls(
            term,
            frozenset(name for kind, name in read.values() if kind == "column"),
            frozenset(name for kind, name in read.values() if kind == "role"),
            tuple(read.get(token, (token.kind, token.keyword or token.value)) for token in tokens),
        )

    def evaluate(self, rows: Rows) -> NDArray[np.float64]:
        """For completed rows. NaN where there is no finite value."""
        with np.errstate(all="ignore"):
            return np.asarray(self.term.values(rows), np.float64)


def _find(token: Token, known: dict[str, Source]) -> str:
    name = token.value
    if found := find_columns([name], known):
        return found[name]
    hint = suggestion(name, known)
    if spaced := [own for own in known if own.casefold().startswith(f"{name.casefold()} ")]:
        hint = f'Put a name with spaces in double quotes: "{spaced[0]}".'
    elif not hint.endswith("?"):
        hint += " A column that is no input is stored if the option metadata names it."
        hint += " Text goes in single quotes." if token.kind == "name" else ""
    raise InvalidInputError(f"there is no column {quoted(name)}. {hint}")


def _parsed(place: str, text: str, known: dict[str, Source], otherwise: Term = NULL) -> Expression:
    try:
        return Expression.parse(text, known, otherwise)
    except InvalidInputError as error:
        raise InvalidInputError(f"{place}: in {quoted(text)}, {error}") from None


def metric_expressions(
    schema: Schema, metrics: Mapping[str, MetricOptions] | None = None
) -> dict[str, tuple[Expression, ...]]:
    """Of the version's metrics, or of others. Refuses those that are not valid."""
    metrics = schema.options.metrics if metrics is None else metrics
    known = sources(schema) if metrics else {}

    def parse(name: str, metric: MetricOptions) -> tuple[Expression, ...]:
        # SQL's SUM(CASE WHEN ... END) passes over the other rows, which is to add 0 for them.
        otherwise = NULL if metric.kind == "mean" else constant(0.0)
        return tuple(_parsed(f"metrics.{name}", t, known, otherwise) for t in metric.expressions)

    return {name: parse(name, metric) for name, metric in metrics.items()}


def metric_meanings(
    schema: Schema, metrics: Mapping[str, MetricOptions] | None = None
) -> dict[str, object]:
    """Equal for definitions that differ only in their spelling."""
    metrics = schema.options.metrics if metrics is None else metrics
    return {
        name: (metrics[name].kind, [expression.meaning for expression in expressions])
        for name, expressions in metric_expressions(schema, metrics).items()
    }


def cost_expressions(schema: Schema) -> tuple[Expression, ...]:
    """The prices of a false positive and of a false negative, if there are any."""
    costs = dict(schema.options.costs or {})
    known = sources(schema) if costs else {}
    found = tuple(_parsed(f"costs.{name}", str(price), known) for name, price in costs.items())
    if any(expression.roles & {DECISION, "prediction"} for expression in found):
        raise InvalidInputError(
            "costs: a mistake's price cannot read the decision, which another threshold changes."
        )
    return found
