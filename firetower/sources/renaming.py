"""Reading columns under a source's names, and giving them the model's."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import polars as pl

from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.schema import Schema
from firetower.tables.formats.nesting import Wanted
from firetower.tables.problems import listing
from firetower.tables.schema.column_names import find_columns, suggestion
from firetower.tables.schema.columns import expected_columns, wanted_by


def check_renames(renames: Mapping[str, str], schema: Schema, known: Collection[str] = ()) -> None:
    """`known` are the columns of other versions, for which a name may be meant."""
    if len(set(renames.values())) < len(renames):
        raise InvalidInputError("Two columns are renamed to one name. Rename only one of them.")
    names = [*expected_columns(schema), *known]
    for new in renames.values():
        if not find_columns([new], names):
            raise InvalidInputError(
                f"A column is renamed to {new!r}, which the model does not have. Write the "
                f"source's name first. {suggestion(new, names)}"
            )


def absent_renames(
    renames: Mapping[str, str], present: Collection[str]
) -> InvalidInputError | None:
    """`present` are the columns after renaming. A misspelt name would leave one empty for good."""
    if absent := [old for old, new in renames.items() if not find_columns([new], present)]:
        return InvalidInputError(
            f"The source has no column {listing(absent)} to rename. "
            + suggestion(absent[0], present)
        )
    return None


def source_names(names: Collection[str], renames: Mapping[str, str]) -> list[str]:
    olds = {new: old for old, new in renames.items()}
    found = find_columns(names, olds)
    return [olds[found[name]] if name in found else name for name in names]


def source_wanted(schema: Schema, renames: Mapping[str, str]) -> Wanted:
    """So that a header is found, and an object split, by the source's names."""
    if not renames:
        return wanted_by(schema)
    inputs = [*(column.name for column in schema.features + schema.context), *schema.id]
    vectors = [column.name for column in schema.features if column.dimensions]
    encoded = [column.name for column in schema.features if column.levels]
    names, inputs, vectors, encoded = (
        source_names(own, renames) for own in (expected_columns(schema), inputs, vectors, encoded)
    )
    wanted = Wanted.of(names, inputs, only=True, decoded=schema.decodes_extensions, vectors=vectors)
    return replace(wanted, verbatim=lambda name: bool(find_columns(encoded, [name])))


def new_names(present: Collection[str], renames: Mapping[str, str]) -> dict[str, str]:
    """For each column that is kept. One whose name is given to another is left out."""
    moved = {theirs: renames[old] for old, theirs in find_columns(renames, present).items()}
    staying = [name for name in present if name not in moved]
    displaced = find_columns(moved.values(), staying).values()
    return {n: moved.get(n, n) for n in present if n in moved or n not in displaced}


def renamed(frame: pl.DataFrame, renames: Mapping[str, str]) -> pl.DataFrame:
    if not renames:
        return frame
    names = new_names(frame.columns, renames)
    return pl.DataFrame([frame.get_column(old).alias(new) for old, new in names.items()])
