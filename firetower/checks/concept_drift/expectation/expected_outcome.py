"""The outcome to expect of a row, given its features and what the model said of it.

Each class has an additive model of its own, which starts from the model's score for that class.
Regression has one for the value and two for the size of the error. Its residuals are then banded,
and the bands treated as classes, so that no test assumes a shape for the errors.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from firetower.checks.baseline import Baseline
from firetower.checks.concept_drift.expectation.labelled_reference import (
    explained,
    labelled_reference,
)
from firetower.contract.settings.schema import Schema
from firetower.stats.additive import Additive, Link, Term, fit_additive, mean_and_variance
from firetower.stats.binning import Codes
from firetower.stats.binning.bins import Bins, NumericBins
from firetower.stats.binning.rule_bins import numeric_rule_bins
from firetower.stats.summaries import Floats
from firetower.tables.rows import Rows

Classes = NDArray[np.intp]

BAND_QUANTILES = np.array([0.1, 0.3, 0.7, 0.9])
_TERM_BUDGET = 110
"""Terms on features, over all classes: this bounds the cost of a model with many classes."""
_SCREENING_ROWS = 25_000
_ROWS_PER_OUTLIER = 5_000
_PAIRED_FEATURES = 5
_COARSE_LEVELS = 6
_RANK_KNOTS = np.linspace(0.002, 0.998, 167)


@dataclass(frozen=True)
class Expectation:
    shares: Floats
    """(rows, classes): the chance of each class, or of each band of the residual."""
    mean: Floats | None = None
    scale: Floats | None = None
    """Regression: the expected value, and the expected absolute error of the prediction."""


class _Curve:
    """One additive model, whose base is also cut into bins so that the fit may bend it."""

    def __init__(
        self, link: Link, target: Floats, base: Floats, known: "_Known", terms: int
    ) -> None:
        self._base_bins = numeric_rule_bins("", base)
        codes = self._with_base(base, known.codes)
        layout = [*known.features, self._base_bins]
        own = len(known.features)
        columns = list(range(own))
        if 0 < terms < own:
            # With room for only a few features, those that explain what the base gets wrong.
            stride = 1 + len(base) // _SCREENING_ROWS
            errors = (target - mean_and_variance(link, base)[0])[::stride]
            columns.sort(key=lambda column: -explained(codes[column, ::stride], errors))
        chosen = [(own, own), *((column, column) for column in columns)]
        chosen += combinations([own, *range(min(own, _PAIRED_FEATURES))], 2)
        built = [additive_term(layout, codes, *pair) for pair in chosen[: 1 + terms]]
        self._fit: Additive = fit_additive(link, target, known.weights, base, codes, built)

    def _with_base(self, base: Floats, codes: Codes) -> Codes:
        return np.ascontiguousarray(np.vstack([codes, self._base_bins.assign(base)]))

    def mean(self, base: Floats, codes: Codes) -> Floats:
        return self._fit.mean(base, self._with_base(base, codes))


@dataclass(frozen=True)
class _Known:
    features: tuple[Bins, ...]
    codes: Codes
    weights: Floats


class ClassModel:
    def __init__(self, schema: Schema, rows: Rows, source: str | None, known: _Known) -> None:
        self._source, self._count = source, len(schema.classes)
        self._columns = len(known.features)
        labels = self._labels(rows)
        self._modelled = [1] if self._count == 2 else list(range(self._count))
        if source == "output":
            scores = self._scores(rows)
            ranked = schema.options.score_kind == "rank"
            self._knots = np.quantile(scores, _RANK_KNOTS, axis=0) if ranked else None
            # Scores of exactly 0 or 1 are put just beyond the others, not at infinity.
            tails = np.minimum(scores, 1 - scores)
            tails = tails[tails > 0]
            self._margin = max(np.quantile(tails, 0.01) / 2, 1e-9) if len(tails) else 0.01
        else:
            confusion = np.full((self._count, self._count), 0.5 / self._count)
            np.add.at(confusion, (self._decisions(rows), labels), known.weights)
            self._by_decision = logit(confusion / confusion.sum(axis=1, keepdims=True))
        terms = _TERM_BUDGET // len(self._modelled)
        self._curves = [
            _Curve("logit", (labels == index).astype(float), base, known, terms)
            for index, base in zip(self._modelled, self._bases(rows), strict=True)
        ]

    def expect(self, rows: Rows, codes: Codes) -> Expectation:
        bases = zip(self._curves, self._bases(rows), strict=True)
        means = [curve.mean(base, codes[: self._columns]) for curve, base in bases]
        return Expectation(_shares([1 - means[0], *means] if self._count == 2 else means))

    def classes(self, rows: Rows, expectation: Expectation) -> Classes:
        return self._labels(rows)

    def ranking(self, rows: Rows) -> Floats | None:
        """(modelled classes, rows): scores in log-odds, if the reference had any."""
        return self._bases(rows) if self._source == "output" else None

    def _labels(self, rows: Rows) -> Classes:
        return rows.facts["label"].fill_null(0).to_numpy().astype(np.intp)

    def _scores(self, rows: Rows) -> Floats:
        return rows.facts["output"].to_numpy().reshape(len(rows), len(self._modelled))

    def _decisions(self, rows: Rows) -> Classes:
        if self._source is None:
            return np.zeros(len(rows), np.intp)
        return rows.facts["prediction"].to_numpy().astype(np.intp)

    def _bases(self, rows: Rows) -> Floats:
        """(modelled classes, rows), in log-odds."""
        if self._source != "output":
            return np.ascontiguousarray(self._by_decision[self._decisions(rows)].T[self._modelled])
        scores = np.ascontiguousarray(self._scores(rows).T)
        if self._knots is not None:
            pairs = zip(scores, self._knots.T, strict=True)
            scores = np.array([_ranks(column, knots) for column, knots in pairs])
        scores = scores.clip(self._margin, 1 - self._margin)
        return np.log(scores / (1 - scores))


class ValueModel:
    def __init__(self, rows: Rows, source: str | None, known: _Known) -> None:
        self._source, self._columns = source, len(known.features)
        labels = rows.facts["label"].to_numpy()
        self._middle = float(np.median(labels))
        self._unit = float(np.ptp(np.quantile(labels, [0.05, 0.95])) or np.ptp(labels) or 1.0)
        base = self._base(rows)
        self._range = float(base.min()), float(base.max())
        errors = (labels - self._middle) / self._unit - base
        # A few outliers must not move what is expected of all the others.
        outliers = 1 + len(errors) // _ROWS_PER_OUTLIER
        winsorised = errors.clip(*np.sort(errors)[[outliers, -1 - outliers]])
        terms = _TERM_BUDGET // 2
        self._value = _Curve("identity", base + winsorised, base, known, terms)
        self._size = float(np.abs(winsorised).mean()) or 1e-9
        self._absolute = _Curve(
            "log", np.abs(winsorised) / self._size, self._held(base), known, terms
        )
        mean, scale = self._centre(rows, known.codes)
        self._squared_size = float(np.square(errors).mean()) or 1e-18
        squares = np.square(errors) / self._squared_size
        self._squared = _Curve("log", squares, 2 * self._log(scale), known, terms // 6)
        residuals = (labels - mean) / scale
        self._edges = np.quantile(residuals, BAND_QUANTILES) + 1e-6
        bands = np.searchsorted(self._edges, residuals)
        self._bands = [
            _Curve("logit", (bands == band).astype(float), self._held(base), known, terms // 6)
            for band in range(len(self._edges) + 1)
        ]

    def expect(self, rows: Rows, codes: Codes) -> Expectation:
        codes, base = codes[: self._columns], self._held(self._base(rows))
        shares = _shares([curve.mean(base, codes) for curve in self._bands])
        return Expectation(shares, *self._centre(rows, codes))

    def classes(self, rows: Rows, expectation: Expectation) -> Classes:
        assert expectation.mean is not None
        residuals = rows.facts["label"].fill_null(0).to_numpy() - expectation.mean
        return np.asarray(np.searchsorted(self._edges, residuals / expectation.scale))

    def errors(self, rows: Rows, codes: Codes) -> tuple[Floats, Floats]:
        """The expected absolute and squared error of each prediction."""
        _, scale = self._centre(rows, codes)
        squared = self._squared.mean(2 * self._log(scale), codes) * self._squared_size
        return scale, squared * self._unit**2

    def _base(self, rows: Rows) -> Floats:
        if self._source is None:
            return np.zeros(len(rows))
        base: Floats = (rows.facts[self._source].to_numpy() - self._middle) / self._unit
        return base

    def _held(self, base: Floats) -> Floats:
        """The value may be extrapolated beyond the reference's predictions; its spread is not."""
        low, high = self._range
        return np.asarray((base.clip(low, high) - low) / (high - low or 1.0) / 10)

    def _log(self, scale: Floats) -> Floats:
        return np.log(scale / (self._size * self._unit))

    def _centre(self, rows: Rows, codes: Codes) -> tuple[Floats, Floats]:
        base = self._base(rows)
        mean = self._middle + self._unit * self._value.mean(base, codes)
        relative = self._absolute.mean(self._held(base), codes).clip(1e-3)
        return mean, relative * self._size * self._unit


OutcomeModel = ClassModel | ValueModel


def expected_outcome(baseline: Baseline) -> OutcomeModel:
    reference = baseline.prepared(labelled_reference)
    known = _Known(reference.features, reference.codes, reference.weights)
    return _fit(baseline.schema, reference.rows, reference.source, known)


def held_out_forecast(baseline: Baseline, days: NDArray[np.int64]) -> tuple[Floats, Classes]:
    """The reference's shares and classes, each pair of days forecast from the pairs around it.

    Features that a day's rows share, such as the weather, let a fit mistake luck for their effect.
    """
    reference, classes = baseline.prepared(labelled_reference), np.empty(len(days), np.intp)
    shares = np.empty((len(days), len(baseline.schema.classes) or len(BAND_QUANTILES) + 1))
    fold = np.unique(days, return_inverse=True)[1] // 2 % 2 == 0
    for held in (fold, ~fold):
        known = _Known(reference.features, reference.codes[:, ~held], reference.weights[~held])
        model = _fit(baseline.schema, reference.rows.filter(~held), reference.source, known)
        rows = reference.rows.filter(held)
        expectation = model.expect(rows, reference.codes[:, held])
        shares[held], classes[held] = expectation.shares, model.classes(rows, expectation)
    return shares, classes


def recalibration(schema: Schema, rows: Rows, weights: Floats) -> OutcomeModel:
    """The outcome to expect from the model's output alone."""
    return _fit(schema, rows, "output", _Known((), np.empty((0, len(rows)), np.uint8), weights))


def _fit(schema: Schema, rows: Rows, source: str | None, known: _Known) -> OutcomeModel:
    if schema.classes:
        return ClassModel(schema, rows, source, known)
    return ValueModel(rows, source, known)


def _shares(means: list[Floats]) -> Floats:
    stacked = np.array(means)
    return np.ascontiguousarray((stacked / stacked.sum(axis=0)).T)


def _ranks(scores: Floats, knots: Floats) -> Floats:
    distinct, tie = np.unique(knots, return_inverse=True)
    return np.interp(scores, distinct, np.bincount(tie, _RANK_KNOTS) / np.bincount(tie))


def additive_term(layout: list[Bins], codes: Codes, first: int, second: int) -> Term:
    """The effect of one column of rule bins, if `first` is `second`, or else of the pair."""
    if first == second:
        size = layout[first].size
        level = np.repeat(np.arange(size, dtype=np.uint8)[:, None], size, axis=1)
        return Term(first, second, level, _prior(layout[first], codes[first]))
    across, down = (_coarse(layout[column], codes[column]) for column in (first, second))
    level = (across[:, None] * _COARSE_LEVELS + down).astype(np.uint8)
    return Term(first, second, level, np.eye(_COARSE_LEVELS**2))


def _ranks_of_bins(feature: Bins, codes: NDArray[np.uint8]) -> Floats:
    counts = np.bincount(codes[:: 1 + len(codes) // 5000], minlength=feature.size)[1:]
    return np.asarray(np.r_[0.0, (counts.cumsum() - counts / 2) / max(counts.sum(), 1)])


def _prior(feature: Bins, codes: NDArray[np.uint8]) -> Floats:
    """Neighbouring bins of a number tend to have like effects. Categories have no neighbours."""
    if not isinstance(feature, NumericBins):
        return np.eye(feature.size)
    place = logit(_ranks_of_bins(feature, codes).clip(0.002, 0.998))
    prior: Floats = 0.9 * np.exp(-np.abs(place[:, None] - place) / 4)
    prior[0] = prior[:, 0] = 0
    np.fill_diagonal(prior, 1)
    return prior


def _coarse(feature: Bins, codes: NDArray[np.uint8]) -> Classes:
    if not isinstance(feature, NumericBins):
        index = np.arange(feature.size) - 1
        return np.where((index > 0) & (index < _COARSE_LEVELS), index, 0)
    fifth = (_ranks_of_bins(feature, codes) * (_COARSE_LEVELS - 1)).astype(np.intp)
    return np.asarray(np.r_[0, 1 + fifth[1:].clip(max=_COARSE_LEVELS - 2)])
