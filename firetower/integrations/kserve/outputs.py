"""Telling a model server's labels from its probabilities, and naming them as the schema does."""

from typing import Any

from firetower.contract.errors import InvalidInputError
from firetower.contract.schema import Schema
from firetower.integrations.kserve.bodies import Columns
from firetower.tables.categories import scalar_text
from firetower.tables.names import find_columns
from firetower.tables.problems import listing


def named_outputs(columns: Columns, schema: Schema, *, explains: bool) -> Columns:
    if schema.task is None:
        return {}
    if found := find_columns([*schema.score, schema.prediction], list(columns)):
        return {name: columns[theirs] for name, theirs in found.items()}
    by_class = {scalar_text(name): values for name, values in columns.items()}
    if schema.classes and by_class.keys() == set(schema.classes):
        return _scores(by_class, schema)
    named: Columns = {}
    for values in columns.values():
        own = _output(values, schema, explains)
        if not named.keys().isdisjoint(own):
            raise InvalidInputError(
                f"The response has the outputs {listing(columns)}, and nothing tells which one "
                "counts. Name it with the option score or prediction when registering."
            )
        named |= own
    return named


def _output(values: list[Any], schema: Schema, explains: bool) -> Columns:
    widths = {len(value) if isinstance(value, list) else 0 for value in values}
    if widths == {len(schema.classes)} and schema.classes:
        by_class = zip(_servers_order(schema.classes), zip(*values, strict=True), strict=True)
        return _scores({name: list(own) for name, own in by_class}, schema)
    if widths == {1}:
        values = [value[0] for value in values]
    elif widths != {0}:
        each = f", or a probability for each of {listing(schema.classes)}" if schema.classes else ""
        raise InvalidInputError(
            f"The response has {max(widths)} values a row. A {schema.task} model gives one{each}."
        )
    if schema.task != "binary" or _are_labels(values, schema, explains):
        return {schema.prediction: values}
    # A booster's one number is the probability of class 1, whichever class is the positive one.
    if schema.classes == ("1", "0"):
        values = [1 - value if type(value) in (int, float) else value for value in values]
    return _scores({schema.classes[1]: values}, schema)


def _are_labels(values: list[Any], schema: Schema, explains: bool) -> bool:
    if not any(type(value) is float for value in values):
        return True
    # 0.0 and 1.0 could be either. Taken as labels they lose nothing where trees give the score.
    decides = explains or bool(schema.decisions)
    return decides and all(scalar_text(value) in schema.classes for value in set(map(str, values)))


def _servers_order(classes: tuple[str, ...]) -> list[str]:
    """Sorted, as scikit-learn's `classes_` are. The schema's end in the positive class."""
    try:
        return sorted(classes, key=float)
    except ValueError:
        return sorted(classes)


def _scores(by_class: dict[Any, list[Any]], schema: Schema) -> Columns:
    if not schema.score:
        raise InvalidInputError(
            "The response has probabilities, and this version was registered without scores."
        )
    classes = schema.classes[-len(schema.score) :]
    return {column: by_class[name] for column, name in zip(schema.score, classes, strict=True)}
