"""Asking an estimator about the reference and rows around it, for a surrogate of its own."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.options import Options
from firetower.contract.settings.schema import EstimatorFacts
from firetower.tables.formats.arrays import is_sparse
from firetower.tables.parse import parse_predictions
from firetower.tables.schema.column_names import find_columns
from firetower.tables.schema.inference import infer_schema
from firetower.trees.calibration import Floats
from firetower.trees.estimators.calling import EstimatorCall
from firetower.trees.forest import Forest
from firetower.trees.surrogate.fitting import FEWEST_ROWS, Mixed, Positions, fit_surrogate

QUERY_SECONDS = 60.0
_MIXED_FOR_EACH, _MOST_MIXED = 25, 100_000
_FIRST_BATCH, _BATCH_VALUES = 16, 500_000


class SchemaReader:
    """Reads features as the service does, which is how a surrogate gets them."""

    def __init__(self, reference: pl.DataFrame, options: Options, facts: EstimatorFacts) -> None:
        self._schema = schema = infer_schema(reference, options, facts)[0]
        self.reference = parse_predictions(reference, schema, now=0, reference=True).rows.features

    def features(self, table: pl.DataFrame) -> pl.DataFrame:
        return parse_predictions(table, self._schema, now=0, numbered=True).rows.features


class Queries:
    """Of one estimator, within one budget of time."""

    def __init__(self, call: EstimatorCall, clock: Callable[[], float] = time.monotonic) -> None:
        self._call, self._clock, self._left = call, clock, QUERY_SECONDS

    def surrogate(self, features: pl.DataFrame, outputs: Floats | None = None) -> Forest:
        """`features` are the table's as the service reads them, and `outputs` the estimator's."""
        model, rows = self._call.model, np.arange(features.height)
        if outputs is None:
            rows = np.random.default_rng(0).permutation(rows)
            batches = self._batches(len(rows), self._left / 2)
            outputs = np.concatenate([self._call.outputs(rows[batch]) for batch in batches])
            rows = rows[: len(outputs)]

        def mix(parents: Positions, room: int) -> Mixed:
            count = min(room, _MIXED_FOR_EACH * len(parents), _MOST_MIXED)
            random = np.random.default_rng(0)
            pairs = random.choice(parents, (count, 2))
            # Each row has its own share of the second parent, so that some stay near the first.
            chances = random.random((count, features.width), np.float32)
            second = chances < random.random((count, 1))
            answers = self._answers(features.columns, rows[pairs], second)
            return Mixed(pairs[: len(answers)], second[: len(answers)], self._explained(answers))

        forest = fit_surrogate(
            features[rows],
            self._explained(outputs),
            model.classes,
            probabilities=bool(model.classes) and model.has_scores,
            mix=mix,
        )
        if forest is None:
            raise InvalidInputError(
                f"A surrogate needs {FEWEST_ROWS} reference rows, whose features and outputs vary."
            )
        return forest

    def _explained(self, outputs: Floats) -> Floats:
        return outputs[:, 1:] if len(self._call.model.classes) == 2 else outputs

    def _answers(self, names: list[str], parents: Positions, second: Any) -> Floats:
        """For as many of the mixed rows as the time allows, or up to a batch that it refuses."""
        table, answers = self._call.table, [np.empty((0, len(self._call.model.classes) or 1))]
        places = {
            own: names.index(n) for n, own in find_columns(names, table.frame.columns).items()
        }
        with suppress(InvalidInputError):
            for batch in self._batches(len(parents), self._left):
                first, other = parents[batch].T
                donors = {
                    name: np.where(second[batch, places[name]], other, first)
                    if name in places
                    else first
                    for name in table.frame.columns
                }
                answers.append(self._mixed_call(donors).outputs())
        return np.concatenate(answers)

    def _mixed_call(self, donors: dict[str, Positions]) -> EstimatorCall:
        """In the user's own kind of table, with its types, which is what the estimator takes."""
        table = self._call.table
        frame = pl.DataFrame(
            [own.alias("")[donors[own.name]].alias(own.name) for own in table.frame]
        )
        held = None if table.is_file else table.held
        if held is None:
            return self._call.on(None, frame)
        columns = {name: table.select([name], rows) for name, rows in donors.items()}
        parts = [column for column in columns.values() if column is not None]
        if is_sparse(held):
            from scipy import sparse

            return self._call.on(sparse.hstack(parts, format="csr"), frame)
        if table.is_array:
            return self._call.on(np.hstack(parts), frame)
        if table.is_polars:
            return self._call.on(pl.DataFrame([part.to_series() for part in parts]), frame)
        return self._call.on(pd.concat([p.reset_index(drop=True) for p in parts], axis=1), frame)

    def _batches(self, rows: int, seconds: float) -> Iterator[slice]:
        """They grow while the last one's pace leaves the next twice the time that it needs."""
        start, size, end = 0, _FIRST_BATCH, self._left - seconds
        largest = max(_BATCH_VALUES // self._call.table.frame.width, _FIRST_BATCH)
        while start < rows and size:
            began = self._clock()
            yield slice(start, start := start + size)
            taken = max(self._clock() - began, 1e-9)
            self._left -= taken
            affordable = int(size * (self._left - end) / (2 * taken))
            size = min(4 * size, largest, affordable) if affordable >= _FIRST_BATCH else 0
