"""For a model without trees: an additive model of what it said about the reference's rows."""

from itertools import combinations

import numpy as np
import polars as pl
from scipy.special import logit

from firetower.checks.baseline import Baseline
from firetower.checks.columns import has_probabilities
from firetower.checks.concept_drift.expectation.expected_outcome import additive_term
from firetower.checks.concept_drift.expectation.labelled_reference import explained
from firetower.checks.drift.nonstationary import nonstationary_features
from firetower.stats import empirical
from firetower.stats.additive import Link, fit_additive
from firetower.stats.binning.bins import assign_columns
from firetower.stats.binning.rule_bins import rule_bins
from firetower.stats.kernels import LARGEST
from firetower.stats.summaries import Floats
from firetower.tables.rows import Rows

_FEWEST_ROWS, _MOST_ROWS, _MOST_VALUES = 50, 10_000, 2_000_000
_TERM_BUDGET, _FEWEST_TERMS = 120, 10
"""Over all classes, and for each."""
_PAIRED_FEATURES = 5


def logged_values(baseline: Baseline, rows: Rows, column: str) -> Floats:
    """(rows, outputs) of `output`, or of `prediction` as a 0 or 1 for each class. NaN if absent."""
    schema, values = baseline.schema, rows.facts[column].to_numpy()
    width = len(schema.classes) if schema.task == "multiclass" else 1
    if column == "prediction" and width > 1:
        return np.where(np.isnan(values)[:, None], np.nan, values[:, None] == np.arange(width))
    return np.asarray(values.reshape(len(rows), width).clip(-LARGEST, LARGEST))


class Surrogate:
    """Of the column `output` or, if the reference has only decisions, of their chance."""

    def __init__(self, baseline: Baseline, rows: Rows, column: str) -> None:
        self.column, targets = column, logged_values(baseline, rows, column)
        weights = rows.facts["weight"].to_numpy()
        weights = weights / weights.mean()
        bins = [rule_bins(values) for values in rows.features]
        codes = assign_columns(bins, rows.features)
        self._ranges = [
            (own[own > 0].min(), own.max()) if values.dtype != pl.String and own.any() else (0, 255)
            for own, values in zip(codes, rows.features, strict=True)
        ]
        schema = baseline.schema
        chances = has_probabilities(schema) or (column == "prediction" and bool(schema.classes))
        link: Link = "logit" if chances else "identity"
        most = max(_TERM_BUDGET // targets.shape[1], _FEWEST_TERMS)
        # A date would take the credit for all that moves with it, so such features come last.
        moving = baseline.prepared(nonstationary_features)
        self._fits, self._bins = [], bins
        for target in np.ascontiguousarray(targets.T):
            strength = [(i in moving, -explained(own, target)) for i, own in enumerate(codes)]
            ranked = sorted(range(len(bins)), key=strength.__getitem__)
            pairs = [(one, one) for one in ranked[: most - most // _FEWEST_TERMS]]
            pairs += combinations(ranked[:_PAIRED_FEATURES], 2)
            terms = [additive_term(bins, codes, *pair) for pair in pairs[:most]]
            mean = np.average(target, weights=weights)
            base = float(logit(np.clip(mean, 1e-6, 1 - 1e-6)) if chances else mean)
            shifted = target if chances else target - base
            start = np.full(len(rows), base if chances else 0.0)
            fit = fit_additive(link, shifted, weights, start, codes, terms)
            self._fits.append((fit, start[0], 0.0 if chances else base))
        self._sample = rows.features.gather_every(len(rows) // empirical.IMPACT_ROWS + 1)
        errors = np.square(targets - self.predict(rows.features)).mean(axis=0).sum()
        self.fidelity = float(1 - errors / max(targets.var(axis=0).sum(), 1e-300))
        """The share of the outputs' variance that it explains."""

    def ignores(self, feature: int) -> bool:
        """Whether the reference shows that the model barely uses it. Of a feature that does not
        vary there, or a model that is far from additive, it shows nothing."""
        values = self._sample.to_series(feature).alias("")
        if self.fidelity < empirical.FAITHFUL_STAND_IN or values.n_unique() < 2:
            return False
        fitted = self.predict(self._sample)
        others = values.shuffle(seed=0).alias(self._sample.columns[feature])
        shuffled = self.predict(self._sample.clone().replace_column(feature, others))
        least = min(empirical.USED_VARIANCE, empirical.USED_OF_EQUAL_SHARE / len(self._bins))
        # Two independent values differ by twice the variance of one.
        return bool(np.square(shuffled - fitted).mean() / 2 < least * fitted.var(axis=0).mean())

    def predict(self, features: pl.DataFrame) -> Floats:
        codes = assign_columns(self._bins, features)
        # Nothing was fitted beyond the reference's range, where the nearest value says most.
        for own, (low, high) in zip(codes, self._ranges, strict=True):
            own[own > 0] = own[own > 0].clip(low, high)
        return np.column_stack(
            [fit.mean(np.full(len(features), at), codes) + mean for fit, at, mean in self._fits]
        )


def surrogate(baseline: Baseline) -> Surrogate | None:
    """None if the reference has too few outputs and decisions."""
    rows = baseline.completed_reference
    most = min(_MOST_ROWS, _MOST_VALUES // max(rows.features.width, 1))
    for column in ("output", "prediction"):
        known = np.flatnonzero(rows.facts[column].is_not_null() & (rows.facts["weight"] > 0))
        if len(known) >= _FEWEST_ROWS:
            return Surrogate(baseline, rows.take(known[:: len(known) // most + 1]), column)
    return None
