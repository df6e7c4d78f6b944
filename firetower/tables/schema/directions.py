"""Directions that a user declares, such as "risk never falls with asthma"."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.schema import Schema
from firetower.tables.problems import listing, quoted
from firetower.tables.schema.column_names import suggestion
from firetower.tables.values.categories import scalar_text
from firetower.tables.values.numbers import read_number

_ANSWERS = {"no": 0.0, "n": 0.0, "yes": 1.0, "y": 1.0}


class Slope(NamedTuple):
    sign: int
    output: int
    """The class's index in a multiclass model, and otherwise 0."""


def category_rank(category: str) -> float:
    """NaN for a category that has no place in an order."""
    return _ANSWERS.get(category.casefold(), read_number(category))


def read_slope(feature: str, direction: str, classes: Sequence[str]) -> Slope:
    """
    >>> read_slope("age", "decreasing:high", ["low", "medium", "high"])
    Slope(sign=-1, output=2)
    """
    way, _, name = direction.partition(":")
    sign = 1 if way == "increasing" else -1
    if not name and len(classes) <= 2:
        return Slope(sign, 0)
    if (name := scalar_text(name)) not in classes:
        remedy = (
            f"Name one of the classes {listing(classes)}, as in {way}:{classes[-1]}."
            if classes
            else f"A regression has no classes: write {way}."
        )
        raise InvalidInputError(
            f"The direction of {quoted(feature)} is {quoted(direction)}. {remedy}"
        )
    index = classes.index(name)
    return Slope(sign, index) if len(classes) > 2 else Slope(sign if index else -sign, 0)


def declared_slopes(schema: Schema) -> Mapping[str, Slope]:
    """Refuses a direction that could never be checked."""
    columns = {column.name: column for column in schema.features}
    for name in schema.options.directions:
        if name not in columns:
            raise InvalidInputError(
                f"directions: {quoted(name)} is not a feature. {suggestion(name, columns)}"
            )
        ranked = sum(math.isfinite(category_rank(c)) for c in columns[name].categories)
        if columns[name].kind != "numeric" and ranked < 2:
            raise InvalidInputError(
                f"directions: the categories of {quoted(name)} have no order. "
                "A direction needs numbers, true and false, or yes and no."
            )
    given = schema.options.directions
    return {name: read_slope(name, text, schema.classes) for name, text in given.items()}
