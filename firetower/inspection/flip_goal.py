"""What a flip must reach, and how near an output is to it."""

import numpy as np
from numpy.typing import NDArray

from firetower.checks.baseline import Baseline
from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.fields import Scalar
from firetower.formatting import value_text
from firetower.inspection.lookups import decisions
from firetower.stats.summaries import Floats
from firetower.tables.problems import listing
from firetower.tables.values.categories import scalar_text
from firetower.trees.encoding import number


class Goal:
    """A class, any class but the present one, or a value for a regression model to reach."""

    def __init__(self, baseline: Baseline, before: Floats, to: Scalar | None) -> None:
        self._schema = schema = baseline.schema
        self._start = float(decisions(before[None], schema)[0])
        if not schema.classes:
            self._wanted = number(None if to is None else scalar_text(to))
            if not np.isfinite(self._wanted):
                raise InvalidInputError(
                    "A regression model decides nothing. Give a number in `to`."
                )
            return
        if np.isnan(self._start):
            raise InvalidInputError("No decision follows from this model's score. Set a threshold.")
        others = [name for index, name in enumerate(schema.classes) if index != self._start]
        if to is not None and scalar_text(to) not in others:
            names = [name for name in schema.class_names if name != self.name(before)]
            raise InvalidInputError(
                f"The decision is {self.name(before)}, so `to` takes {listing(names)}."
            )
        self._classes = [
            schema.classes.index(n) for n in (others if to is None else [scalar_text(to)])
        ]

    def name(self, output: Floats) -> str:
        decided = decisions(output[None], self._schema)[0]
        if self._schema.classes:
            return self._schema.class_names[int(decided)]
        rising, reached = self._start < self._wanted, self.reached(output[None])[0]
        sides = ("below", "at least") if rising else ("at least", "below")
        return f"{sides[int(reached)]} {value_text(self._wanted)}"

    def reached(self, outputs: Floats) -> NDArray[np.bool_]:
        if self._schema.classes:
            return np.isin(decisions(outputs, self._schema), self._classes)
        return np.asarray((outputs[:, 0] < self._wanted) != (self._start < self._wanted))

    def nearness(self, outputs: Floats) -> Floats:
        if outputs.shape[1] > 1:
            logs = np.log(np.maximum(outputs, 1e-300))
            rivals = np.delete(logs, self._classes, axis=1)
            return np.asarray(logs[:, self._classes].max(axis=1) - rivals.max(axis=1))
        rising = self._start == 0 if self._schema.classes else self._start < self._wanted
        return outputs[:, 0] if rising else -outputs[:, 0]
