"""For a model without exact trees: what its surrogate says that it would output."""

import numpy as np
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.checks.surrogate.fitting import fitted_to, imitated_column, known_rows, surrogate_of
from firetower.stats import empirical
from firetower.stats.summaries import Floats
from firetower.tables.sampling import fixed_stream
from firetower.trees.explaining.engine import ForestEngine

_FEWEST_ROWS = 50


class Surrogate:
    """Of the column `output` or, if the reference has only decisions, of their chance."""

    def __init__(self, baseline: Baseline, engine: ForestEngine, column: str) -> None:
        self._engine, self.column = engine, column
        self._chances = column == "prediction" and bool(baseline.schema.classes)
        features = baseline.reference.features
        self._sample = features.gather_every(len(features) // empirical.IMPACT_ROWS + 1)

    def ignores(self, feature: int) -> bool:
        """Whether the reference shows that the model barely uses it. Of a feature that does not
        vary there, or a model that trees imitate badly, it shows nothing."""
        values, fidelity = self._sample.to_series(feature).alias(""), self._engine.forest.fidelity
        if not fidelity or fidelity.r2 < empirical.FAITHFUL_STAND_IN or values.n_unique() < 2:
            return False
        fitted = self.predict(self._sample)
        others = values.gather(fixed_stream().permutation(len(values)))
        others = others.alias(self._sample.columns[feature])
        shuffled = self.predict(self._sample.clone().replace_column(feature, others))
        least = min(empirical.USED_VARIANCE, empirical.USED_OF_EQUAL_SHARE / self._sample.width)
        # Two independent values differ by twice the variance of one.
        return bool(np.square(shuffled - fitted).mean() / 2 < least * fitted.var(axis=0).mean())

    def predict(self, features: pl.DataFrame) -> Floats:
        found = self._engine.predict(features)
        return found.clip(0, 1) if self._chances else found


def surrogate(baseline: Baseline) -> Surrogate | None:
    """The one that explains or, where the reference does not allow that, a rougher one.

    None if the reference has too few outputs and decisions, or if they do not vary.
    """
    if engine := surrogate_of(baseline, fit=True):
        return Surrogate(baseline, engine, imitated_column(baseline))
    for column in ("output", "prediction"):
        if len(rows := known_rows(baseline.completed_reference, column)) >= _FEWEST_ROWS:
            forest = fitted_to(baseline, rows, column)
            return Surrogate(baseline, ForestEngine(forest), column) if forest else None
    return None
