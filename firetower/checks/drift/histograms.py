"""Each feature's histogram, in the reference and in a range, coarse enough to draw."""

import numpy as np

from firetower.checks.base import Totals
from firetower.checks.baseline import Baseline
from firetower.checks.drift.features import HISTOGRAMS, feature_histograms, feature_sums
from firetower.contract.results.report import Distribution, Report
from firetower.stats.binning.histograms import WIDTH, CategoryHistogram, NumericHistogram
from firetower.stats.summaries import Floats

_BINS = 24
_CATEGORIES = 12
_TAIL = 0.005
_ROUND_STEPS = np.array([1, 2, 5, 10])


def with_distributions(report: Report, baseline: Baseline, totals: Totals) -> Report:
    """Features without a usable value, on either side, are left out."""
    if not any(drift.rows for drift in report.drift.values()):
        return report.model_copy(update={"distributions": {}})
    found, sums = {}, totals.part(HISTOGRAMS, "cells", WIDTH)
    for index, feature in enumerate(baseline.schema.features):
        drift = report.drift.get(feature.name)
        binned = drift and drift.rows and not feature.is_content
        own = baseline.prepared(feature_histograms)[index] if binned else None
        if isinstance(own, NumericHistogram | CategoryHistogram) and own.mass.weight:
            shares = np.stack(own.paired(own.from_summary(feature_sums(sums, index))))[:, :, 0]
            found[feature.name] = (
                _numbers(own.bins.edges, shares)
                if isinstance(own, NumericHistogram)
                else _categories(own.bins.categories, shares)
            )
    return report.model_copy(update={"distributions": found})


def _numbers(edges: Floats, shares: Floats) -> Distribution:
    """Within one of the summary's fine bins, values are taken to be spread evenly."""
    below = shares.cumsum(axis=1)[:, :-1]
    places = np.column_stack([edges, np.nextafter(edges, np.inf)]).ravel()
    ends = np.repeat(edges, 2)
    low = ends[min(int(side.searchsorted(_TAIL)) for side in below)]
    high = ends[min(max(int(side.searchsorted(1 - _TAIL)) for side in below), len(ends) - 1)]
    width = max((high - low) / _BINS, abs(high) * 1e-9) if high > low else max(abs(low) * 1e-9, 1)
    steps = _ROUND_STEPS * 10.0 ** np.floor(np.log10(width))
    step = float(steps[steps.searchsorted(width * (1 - 1e-9))])
    seen = edges[shares[0, 1::2] > 0]
    first, last = 2 * edges.searchsorted(seen[[0, -1]])
    between = shares[:, first + 2 : last + 1 : 2]
    # A new whole number lies between two edges, and a cut halfway to it keeps it in one bin.
    whole = (seen == seen.round()).all() and not between.any() and len(seen) > 1
    step = max(step, 1.0) if whole else step
    multiples = np.arange(np.floor(low / step), np.floor(high / step) + 2)
    cuts = np.array([float(f"{cut:.12g}") for cut in multiples * step])
    reference, current = (
        np.diff(np.interp(cuts - 0.5 * whole, places, side), prepend=0, append=1).clip(0).tolist()
        for side in below
    )
    return Distribution(edges=cuts.tolist(), reference=reference, current=current)


def _categories(names: tuple[str, ...], shares: Floats) -> Distribution:
    unseen, named = shares[:, 0], shares[:, 1 : 1 + len(names)]
    largest = np.argsort(-named.max(axis=0), kind="stable")[:_CATEGORIES]
    others = (1 - named[:, largest].sum(axis=1) - unseen).clip(0)
    reference, current = np.column_stack([named[:, largest], others, unseen]).tolist()
    return Distribution(
        categories=[names[index] for index in largest], reference=reference, current=current
    )
