"""The bounded sample of rows that an X-ray works on."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.isotonic import IsotonicRegression

from firetower.contract.settings.schema import Schema
from firetower.stats.summaries import Floats
from firetower.tables.rows import Rows

Indices = NDArray[np.integer[Any]]

_MOST_DRAWN_ROWS = 200_000
_MOST_DRAWN_VALUES = 12_000_000
_MOST_ROWS = 30_000
# However rare they are, the classes together keep this share of a thinned sample.
_RESERVED = 0.2


def most_drawn(schema: Schema) -> int:
    """How many rows to draw uniformly, before the common classes among them are thinned."""
    return min(_MOST_DRAWN_ROWS, _MOST_DRAWN_VALUES // (schema.width + len(schema.classes) + 1))


@dataclass(frozen=True)
class Part:
    """Some of a sample's rows, with weights that make them stand for all that they came from."""

    rows: Indices
    weights: Floats

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, keep: NDArray[np.bool_]) -> Self:
        """`keep` has an entry for each row of the whole sample."""
        return type(self)(self.rows[keep[self.rows]], self.weights[keep[self.rows]])

    def mean(self, values: Floats) -> Any:
        return np.average(values, axis=0, weights=self.weights)

    def variance(self, values: Floats) -> float:
        """Summed over any further axis."""
        return float(np.sum(self.mean((values - self.mean(values)) ** 2)))

    def thinned(self, most: int, strata: Indices) -> Self:
        """About `most` rows. Rare strata are kept, and the others weigh more to make up for it."""
        if len(self) <= most:
            return self
        own = strata[self.rows]
        counts = np.bincount(own)
        rare = _RESERVED * most / np.count_nonzero(counts)
        chance = np.maximum(most / len(self), rare / np.maximum(counts, rare))[own]
        keep = np.random.default_rng([most, len(self)]).random(len(self)) < chance
        return type(self)(self.rows[keep], (self.weights / chance)[keep])


class Sample:
    """Arrays of outputs have a column for each class of a multiclass model, and otherwise one."""

    def __init__(self, schema: Schema, rows: Rows) -> None:
        """`rows` are completed, and have a positive weight."""
        known = next(
            (c for c in ("output", "prediction") if rows.facts[c].null_count() < len(rows)), None
        )
        if known:
            rows = rows.filter(rows.facts[known].is_not_null())
        whole = Part(np.arange(len(rows)), rows.facts["weight"].to_numpy())
        kept = whole.thinned(_MOST_ROWS, _strata(rows, schema))
        self.schema = schema
        self.rows = rows = rows.take(kept.rows)
        self.everything = Part(np.arange(len(rows)), kept.weights / kept.weights.mean())
        self.strata = _strata(rows, schema)
        self.labels: Floats = rows.facts["label"].to_numpy()
        self.labelled = self.everything.where(np.isfinite(self.labels))
        self.targets = self._columns(self.labels)
        self.decisions: Floats = rows.facts["prediction"].to_numpy()
        self.outputs: Floats | None = None
        """As the model gave them; its decisions, if it logs no scores."""
        self.scores: Floats | None = None
        """On the scale of the outcomes: probabilities, or values."""
        if known == "output":
            self.outputs = rows.facts["output"].to_numpy().reshape(len(rows), -1)
        elif known:
            self.outputs = self._columns(self.decisions)
        self.rescaled = bool(schema.classes) and (
            known == "prediction" or schema.options.score_kind == "rank"
        )
        if self.outputs is not None:
            self.scores = self._probabilities(self.outputs) if self.rescaled else self.outputs

    def __len__(self) -> int:
        return len(self.rows)

    def calibrated(self, outputs: Floats) -> Floats:
        """The mean outcome at each output, which never falls as the output rises."""
        known, found = self.labelled, np.empty_like(outputs)
        for index, output in enumerate(outputs.T):
            # scikit-learn takes values within 1e-15 of each other for one, whatever their scale.
            ranks = np.unique(output, return_inverse=True)[1].astype(np.float64)
            curve = IsotonicRegression(out_of_bounds="clip")
            curve.fit(ranks[known.rows], self.targets[known.rows, index], known.weights)
            found[:, index] = curve.predict(ranks)
        return found

    def _columns(self, values: Floats) -> Floats:
        if self.schema.task == "multiclass":
            return np.equal.outer(values, np.arange(len(self.schema.classes))).astype(np.float64)
        return values[:, None]

    def _probabilities(self, outputs: Floats) -> Floats:
        """Ranks and decisions mean what the labels show; without labels, their percentile."""
        if len(np.unique(self.labels[self.labelled.rows])) > 1:
            found = self.calibrated(outputs)
        else:
            ordered = np.sort(outputs, axis=0)
            found = np.column_stack(
                [
                    np.searchsorted(every, own) + np.searchsorted(every, own, "right")
                    for every, own in zip(ordered.T, outputs.T, strict=True)
                ]
            ) / (2 * len(outputs))
        if found.shape[1] == 1:
            return found
        return np.asarray((found + 1e-9) / (found + 1e-9).sum(axis=1, keepdims=True))


def _strata(rows: Rows, schema: Schema) -> Indices:
    """Each class, or all labelled rows of a regression, and then the unlabelled."""
    labels = rows.facts["label"].to_numpy()
    return np.where(np.isfinite(labels), labels + 1 if schema.classes else 1, 0).astype(np.intp)
