"""Warnings about what a schema had to assume."""

from collections.abc import Iterator, Mapping

import polars as pl

from firetower.contract.settings.schema import Schema
from firetower.tables.problems import listing, quoted
from firetower.tables.schema.column_kinds import mostly_numbers
from firetower.tables.values.categories import NULL_WORDS


def schema_warnings(reference: Mapping[str, pl.Series], schema: Schema) -> Iterator[str]:
    inputs = {column.name: column for column in schema.features + schema.context}
    words = {name: NULL_WORDS["usual"].intersection(c.categories) for name, c in inputs.items()}
    if worded := [name for name, found in words.items() if found]:
        yield (
            f"In {listing(worded)}, {listing(sorted(frozenset().union(*words.values())))} is kept "
            "as a category. If it means missing, list it in the option missing_values."
        )
    if dated := [column.name for column in schema.features if column.temporal]:
        yield (
            f"Dates or times are features, measured in seconds: {listing(dated)}. If one is the "
            "time of the prediction, name it in the option timestamp."
        )
    if schema.task in ("regression", "multiclass") and "score" in (c.name for c in schema.features):
        yield f"Column 'score' counts as a feature: a {schema.task} model has no single score."
    if (
        schema.task == "binary"
        and schema.options.score_kind == "rank"
        and schema.threshold is None
        and not schema.decisions
    ):
        yield "A rank score implies no decision. Set the option threshold, or log decisions."
    if schema.options.shadow and schema.prediction in schema.label_if:
        yield (
            "label_if goes by this version's own decisions, but nobody acts on a shadow's. Log the "
            "decision that was acted on in a column of its own, and name that in label_if."
        )
    for name, column in inputs.items():
        if column.kind != "categorical" or name in schema.options.categorical:
            continue
        values = reference[name].alias("")
        spellings = {category.casefold(): category for category in column.categories}
        if alike := [c for c in column.categories if spellings[c.casefold()] != c]:
            yield (
                f"Column {quoted(name)} holds {listing([alike[0], spellings[alike[0].casefold()]])}"
                ", which count as two categories. If they are one, spell them alike."
            )
        if column.null_words == "certain" and (word := mostly_numbers(values, schema.options)):
            yield (
                f"Column {quoted(name)} is categorical because of words such as {quoted(word)}. If "
                "it holds amounts, fix them or list them in the option missing_values."
            )
        elif name in schema.options.metadata:
            continue
        elif not column.categories and values.n_unique() == len(values) > 100:
            yield (
                f"Every row differs in {quoted(name)}, so every live value will be new. Name it in "
                "the option id, or leave it out of features."
            )
