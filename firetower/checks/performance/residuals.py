"""The errors of a regression model, overall and by bin of the prediction."""

from math import exp, sqrt

import numpy as np

from firetower.checks.base import Aggregator, Totals
from firetower.checks.baseline import Baseline
from firetower.checks.columns import Facts, float_bins, label_cache_key, origin
from firetower.contract.results.base import Estimate
from firetower.contract.results.report import CurvePoint
from firetower.stats.intervals import ALPHA, Mass, Mean, around, mapped, student_quantile
from firetower.stats.summaries import Floats, Integers, SparseSums, Summary, factorise
from firetower.tables.rows import Rows

ERROR_WIDTH = 12
TIERS = range(30)

_CURVE_BITS = 5
_CURVE_POINTS = 10
_TIER_KEYS = 32


def tiers(sizes: Floats) -> Integers:
    """Each size's power of 256.

    Sums are kept apart by tier. When a label of 1e12 is corrected, the rounding residue of
    subtracting it stays in a cell without rows, and does not swamp the others.
    """
    return ((float_bins(sizes, 0) - 1023 + 32) >> 3).clip(min=0)


def error_sums(facts: Facts, errors: Floats, keys: Integers, size: int) -> Floats:
    return facts.means_by(keys, size, errors, np.abs(errors), errors**2)


class Errors:
    """Reads one row of `error_sums`."""

    def __init__(self, sums: Floats) -> None:
        values = sums.tolist()
        self.mass = Mass(*values[:3])
        self.signed, self.absolute, self.squared = (
            Mean(*values[:3], *values[start : start + 3]) for start in (3, 6, 9)
        )

    def bias(self, empty: str, alpha: float = ALPHA) -> Estimate:
        return self.signed.signed(empty, alpha)

    def mae(self, empty: str, alpha: float = ALPHA) -> Estimate:
        return self.absolute.loss(empty, alpha)

    def rmse(self, empty: str) -> Estimate:
        return mapped(self.squared.loss(empty), sqrt)


def _summarise(baseline: Baseline, rows: Rows) -> Summary:
    facts = Facts(rows, "prediction")
    predicted, labels = facts.numbers("prediction"), facts.numbers("label")
    errors = predicted - labels
    predicted, labels = predicted - origin(baseline), labels - origin(baseline)
    tier = tiers(np.maximum(np.abs(errors), np.abs(labels)))

    keys, positions = factorise(tier)
    # The moments of the label, its square and its product with the error give R² and its variance.
    spread = facts.means_by(positions, len(keys), labels, labels**2, labels * errors)
    squares = facts.weights**2
    mixed = [
        np.bincount(positions, squares * labels * one**2, len(keys)) for one in (labels, errors)
    ]
    points, places = factorise(float_bins(predicted, _CURVE_BITS) * _TIER_KEYS + tier)
    return {
        "errors": SparseSums(keys, error_sums(facts, errors, positions, len(keys))),
        "labels": SparseSums(keys, np.column_stack([spread, *mixed])),
        "curve": SparseSums(points, facts.means_by(places, len(points), labels, predicted)[:, :7]),
    }


def _cache_key(baseline: Baseline) -> object:
    if baseline.schema.task != "regression":
        return None
    return [origin(baseline), label_cache_key(baseline)]


RESIDUALS = Aggregator("residuals", _summarise, _cache_key, needs_labels=True)


def errors_of(totals: Totals) -> Errors:
    return Errors(totals.part(RESIDUALS, "errors", ERROR_WIDTH).sums.sum(axis=0))


def r_squared(totals: Totals, errors: Errors, empty: str) -> Estimate:
    """The delta method, on the logarithm of the unexplained share of the variance."""
    if not errors.mass.rows:
        return Estimate.undefined(empty)
    sums = totals.part(RESIDUALS, "labels", 14).sums.sum(axis=0).tolist()
    _, weight, squares, total, y1, _, second, y2, y4, _, _, e2y2, y3, e2y = sums
    mean = total / weight
    variance = second / weight - mean**2
    if variance <= 1e-12 * mean**2:
        return Estimate.undefined("every label is the same")
    unexplained = errors.squared.value / variance
    if unexplained <= 0:
        return around(1.0, 1.0, 1.0)
    # Sums, with squared weights, of d⁴ and of e²d², where d is the label minus its mean.
    d4 = y4 - 4 * mean * y3 + 6 * mean**2 * y2 - 4 * mean**3 * y1 + mean**4 * squares
    e2d2 = e2y2 - 2 * mean * e2y + mean**2 * errors.squared.cross
    mse = errors.squared.value
    influence = errors.squared.second / mse / mse - 2 * e2d2 / mse / variance + d4 / variance**2
    half = min(student_quantile(errors.mass.effective) * sqrt(max(influence, 0.0)) / weight, 50.0)
    # As for RMSE, allow for one large error that the sample missed.
    missed = 4 * errors.squared.second / errors.squared.cross / mse / errors.mass.effective
    low = 1 - unexplained * (exp(half) + missed)
    return around(1 - unexplained, low, 1 - unexplained * exp(-half))


def regression_curve(baseline: Baseline, totals: Totals) -> list[CurvePoint]:
    """Mean label against mean prediction, in about ten bins of equal weight."""
    summed = totals.part(RESIDUALS, "curve", 7)
    fine = SparseSums.of(summed.keys // _TIER_KEYS, list(summed.sums.T)).sums
    if not len(fine):
        return []
    middles = (fine[:, 1].cumsum() - fine[:, 1] / 2) / fine[:, 1].sum()
    places = np.minimum((middles * _CURVE_POINTS).astype(np.int64), _CURVE_POINTS - 1)
    points = SparseSums.of(places, list(fine.T))
    centre = origin(baseline)
    return [
        CurvePoint(
            bin=place,
            predicted=sums[6] / sums[1] + centre,
            observed=mapped(Mean(*sums[:6]).signed(""), lambda value: value + centre),
            rows=round(sums[0]),
        )
        for place, sums in zip(points.keys.tolist(), points.sums.tolist(), strict=True)
    ]
