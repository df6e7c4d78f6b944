"""The columns that retention may drop from a row before the row itself."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from firetower.contract.settings.schema import Schema
from firetower.tables.rows import Rows
from firetower.tables.schema.column_names import find_columns


def perishable_columns(schema: Schema) -> set[str]:
    context = {column.name for column in schema.context}
    return {c.name for c in schema.features if c.name not in context} | {*schema.options.metadata}


def always_kept(schema: Schema) -> set[str]:
    """Those by which a late label must find its segment, or learn whether it counts."""
    return {*schema.options.segments, *schema.options.groups, *schema.label_if}


def reads_perishable(schema: Schema, where: Collection[str]) -> bool:
    """Whether a filter on these columns can judge only the rows that are whole."""
    return bool(find_columns(where, set(schema.options.metadata) - always_kept(schema)))


def kept_mark(name: str) -> str:
    """The name in `Rows.facts` of a column that is true where a coarse row has kept this one."""
    return f"kept:{name}"


def still_have(rows: Rows, schema: Schema, names: Collection[str]) -> NDArray[np.bool_]:
    """Which rows have all these columns as they were logged."""
    raw = rows.is_raw()
    kept = np.ones(len(rows), np.bool_)
    for name in () if raw.all() else perishable_columns(schema).intersection(names):
        mark = rows.facts.get_column(kept_mark(name), default=None)
        kept &= False if mark is None else mark.is_not_null().to_numpy()
    return raw | kept
