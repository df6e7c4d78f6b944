"""Conditions on features, tested on typed columns."""

import operator
from collections.abc import Sequence

import numpy as np
import polars as pl

from firetower.contract.errors import InvalidInputError
from firetower.contract.results.search import Condition
from firetower.contract.settings.fields import Scalar
from firetower.contract.settings.schema import Column
from firetower.tables.problems import Mask, nulls, quoted
from firetower.tables.values.categories import scalar_text
from firetower.tables.values.times import read_seconds


def meets(values: pl.Series, column: Column, condition: Condition) -> Mask:
    numeric = column.kind == "numeric"
    present = np.isfinite(values.to_numpy()) if numeric else ~nulls(values)
    tests = [] if condition.missing is None else [present != condition.missing]
    for bound, compare in (
        (condition.above, operator.gt),
        (condition.at_least, operator.ge),
        (condition.below, operator.lt),
        (condition.at_most, operator.le),
    ):
        if bound is None:
            continue
        if not numeric:
            raise InvalidInputError(
                f"{quoted(column.name)} holds categories, which have no order. Use = or !=."
            )
        tests.append(present & compare(values.to_numpy(), bound))
    for listed, inside in ((condition.among, True), (condition.not_in, False)):
        if listed is not None:
            tests.append(present & (_among(values, column, listed) == inside))
    return np.asarray(np.logical_and.reduce([np.ones(len(values), np.bool_), *tests]))


def _among(values: pl.Series, column: Column, listed: Sequence[Scalar]) -> Mask:
    if column.is_content:
        raise InvalidInputError(
            f"{quoted(column.name)} holds free text or vectors. Ask only whether it is missing."
        )
    texts = [scalar_text(value) for value in listed]
    if column.kind == "categorical":
        return (
            values.alias("")
            .is_in(pl.Series(texts, dtype=pl.String).implode())
            .fill_null(False)
            .to_numpy()
        )
    numbers = np.array([read_seconds(text) for text in texts])
    if np.isnan(numbers).any():
        text = texts[np.isnan(numbers).argmax()]
        raise InvalidInputError(f"{quoted(column.name)} takes a number, not {quoted(text)}.")
    return np.isin(values.to_numpy(), numbers)
