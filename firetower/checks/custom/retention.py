"""What retention leaves of a row while its label may still come."""

import polars as pl

from firetower.checks.baseline import Baseline
from firetower.checks.concept_drift.expectation.coarsening import coarsened
from firetower.checks.custom.redefinitions import every_definition
from firetower.checks.performance.row_costs import price_columns
from firetower.tables.contents import content_name
from firetower.tables.rows import Rows, context_column
from firetower.tables.schema.perishable_columns import always_kept, kept_mark, perishable_columns


def stripped_for_labels(baseline: Baseline, rows: Rows) -> Rows:
    """Features become their bins and metadata goes, but for what a late label is summed with.

    Marks on the rows tell which stayed, since a metric that is added later must not read the rest.
    """
    schema, options = baseline.schema, baseline.schema.options
    read = [metric.columns for metric in every_definition(baseline, labelled=True)]
    needed = always_kept(schema) | price_columns(baseline)
    kept = perishable_columns(schema) & needed.union(*read)
    dropped = [context_column(name) for name in options.metadata if name not in kept]
    # A metric reads no more of a vector than whether it is there.
    dropped += [content_name(c.name) for c in schema.contents if c.dimensions or c.name not in kept]
    facts = rows.facts.with_columns(
        *(rows.facts.get_column(name).clear(len(rows)) for name in dropped),
        *(pl.lit(True).alias(kept_mark(name)) for name in sorted(kept)),
        coarse=True,
        unparsed=pl.lit(None, pl.String),
    )
    return Rows(facts, coarsened(baseline, rows.features, kept))
