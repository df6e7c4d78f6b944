"""Rows that combine their features' values as the reference's rows do not.

A row's distance is Mahalanobis's, on the normal scores of the numbers that the model uses, without
the one feature that adds most to it. A fault in a single feature is weighed by that feature's use
instead, in `support.py`.
"""

import numpy as np
from numpy.typing import NDArray

from firetower.checks.baseline import Baseline
from firetower.checks.concept_drift.expectation.feature_use import feature_use
from firetower.checks.concept_drift.expectation.labelled_reference import labelled_reference
from firetower.stats import empirical
from firetower.stats.binning import Codes

_FEWEST_FEATURES = 3
_MOST_ROWS = 20_000
_BLOCK_ROWS = 4_096  # which stay in the processor's cache
# On this grain every product and sum is exact in float32, so batching cannot move a row's verdict.
_GRAIN = 64


class Novelty:
    def __init__(self, baseline: Baseline) -> None:
        use, codes = baseline.prepared(feature_use), baseline.prepared(labelled_reference).codes
        used = use.shares * len(use.shares) >= empirical.USED_OF_EQUAL_SHARE
        codes = codes[:, :: 1 + codes.shape[1] // _MOST_ROWS]
        scores = np.take_along_axis(use.scores, codes, axis=1)
        self.features = np.flatnonzero(used & (np.ptp(scores, axis=1) > 0))
        rows, self._limit = codes.shape[1], np.inf
        self.usual_share = empirical.NOVEL_SHARE + 1 / rows
        if not _FEWEST_FEATURES <= len(self.features) <= rows / 2:
            return
        scores = scores[self.features]
        means, deviations = scores.mean(axis=1)[:, None], scores.std(axis=1)[:, None]
        self._scores = _rounded((use.scores[self.features] - means) / deviations)
        ridge = empirical.NOVELTY_RIDGE * np.eye(len(scores))
        self._precision = _rounded(np.linalg.inv(np.corrcoef(scores) + ridge))
        far = np.quantile(self._distances(codes), 1 - empirical.NOVEL_SHARE, method="higher")
        # As far as that row would have been, had it been left out of the fit.
        self._limit = float(far / max(1 - far / rows, 0.1))

    def __call__(self, codes: Codes) -> NDArray[np.bool_]:
        if self._limit == np.inf:
            return np.zeros(codes.shape[1], np.bool_)
        return np.asarray(self._distances(codes) > self._limit)

    def _distances(self, codes: Codes) -> NDArray[np.float32]:
        distances = np.empty(codes.shape[1], np.float32)
        starts = (np.arange(len(self._scores)) * self._scores.shape[1])[:, None]
        for first in range(0, len(distances), _BLOCK_ROWS):
            block = slice(first, first + _BLOCK_ROWS)
            scores = self._scores.take(starts + codes[self.features, block])
            residuals = self._precision @ scores
            scores *= residuals
            residuals *= residuals
            residuals /= self._precision.diagonal()[:, None]
            distances[block] = scores.sum(axis=0, dtype=np.float64) - residuals.max(axis=0)
        return distances


def _rounded(values: NDArray[np.floating]) -> NDArray[np.float32]:
    return np.asarray((values * _GRAIN).round() / _GRAIN, np.float32)
