"""What remedies need of the rows, and what a reader should know about them."""

import numpy as np

from firetower.contract.settings.schema import Schema
from firetower.formatting import percent
from firetower.remedies.backtest import FEWEST_ROWS
from firetower.remedies.labelled import Labelled
from firetower.remedies.sample import stands_for
from firetower.tables.rows import Rows
from firetower.xray.requirements import MissingRequirementError

_FEWEST_OF_OTHER_CLASSES = 10


def with_features(every: Labelled, expired: int, warnings: list[str]) -> Labelled:
    """Those that retention has left their features, if they are enough; otherwise all."""
    raw = np.flatnonzero(every.source.is_raw()[every.positions])
    if len(raw) < FEWEST_ROWS:
        return every
    if left_out := expired + len(every) - len(raw):
        warnings.append(f"Rows past their retention are left out: at least {left_out:,}.")
    return every.take(raw)


def check_labels(schema: Schema, every: Labelled, rows: int, settled: int, expired: int) -> None:
    """Of the period's `rows`, `settled` are no longer waiting for labels."""
    if len(every) >= FEWEST_ROWS:
        return
    need = f"Needs {FEWEST_ROWS} labelled rows, and has {len(every):,}"
    if expired:
        need += f": {expired:,} rows of the period are past their retention"
    elif not rows:
        need += ": the period has no predictions"
    elif settled < rows:
        need += f": {rows - settled:,} rows are younger than label_delay"
    elif every.source.facts["label"].count() >= FEWEST_ROWS:
        need += ": the others lack a weight, or the model's probability or decision"
    elif schema.label_if:
        need += " where label_if holds"
    raise MissingRequirementError(f"{need}.")


def check_classes(schema: Schema, test: Labelled) -> None:
    if not schema.classes:
        return
    others = len(test) - int(np.bincount(test.labels.astype(np.intp)).max())
    if others < _FEWEST_OF_OTHER_CLASSES:
        have = f"all but {others}" if others else "all"
        raise MissingRequirementError(
            f"Needs {_FEWEST_OF_OTHER_CLASSES} labels of a second class: {have} of the newest "
            f"{len(test):,} labelled rows have one class."
        )


def caveats(rows: Rows, unpriced: float) -> list[str]:
    found, observable = [], rows.facts["observable"].to_numpy()
    counts, labelled = stands_for(rows), rows.facts["label"].is_not_null().to_numpy()
    if not observable.all():
        seen = counts[observable].sum() / counts.sum()
        found.append(
            f"Gains are those of the {percent(seen)} of rows where label_if holds. "
            "What a remedy does to the others cannot be seen."
        )
    if (share := counts[labelled].sum() / counts[observable].sum()) < 0.9:
        found.append(
            f"Only {percent(share)} of the rows have a label. Gains are those of the labelled "
            "rows, which may differ from the rest."
        )
    if unpriced:
        found.append(f"{percent(unpriced)} of the labelled rows have no price by the option costs.")
    return found
