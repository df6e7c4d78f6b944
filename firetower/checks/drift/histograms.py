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
            sides = np.stack(own.paired(own.from_summary(feature_sums(sums, index))))
            found[feature.name] = (
                _numbers(own.bins.edges, sides)
                if isinstance(own, NumericHistogram)
                else _categories(own.bins.categories, sides[:, :, 0])
            )
    return report.model_copy(update={"distributions": found})


def _numbers(edges: Floats, sides: Floats) -> Distribution:
    shares = sides[:, :, 0]
    seen = edges[shares[0, 1::2] > 0]
    first, last = 2 * edges.searchsorted(seen[[0, -1]])
    between = shares[:, first + 2 : last + 1 : 2]
    # A new whole number lies between two edges, and a cut halfway to it keeps it in one bin.
    whole = bool((seen == seen.round()).all() and not between.any())
    curves = [_cumulative(edges, side, margin=0.5 * whole) for side in sides]
    tails = np.array([np.interp([_TAIL, 1 - _TAIL], below, places) for places, below in curves])
    low, high = (round(end) if whole else end for end in (tails.min(), tails.max()))
    width = max((high - low) / _BINS, abs(high) * 1e-9) if high > low else max(abs(low) * 1e-9, 1)
    steps = _ROUND_STEPS * 10.0 ** np.floor(np.log10(width))
    step = float(steps[steps.searchsorted(width * (1 - 1e-9))])
    step = max(step, 1.0) if whole else step
    multiples = np.arange(np.floor(low / step), np.floor(high / step) + 2)
    cuts = np.array([float(f"{cut:.12g}") for cut in multiples * step])
    reference, current = (
        np.diff(np.interp(cuts - 0.5 * whole, *curve), prepend=0, append=1).clip(0).tolist()
        for curve in curves
    )
    single = (whole and step == 1) or None
    return Distribution(edges=cuts.tolist(), single=single, reference=reference, current=current)


def _cumulative(edges: Floats, side: Floats, margin: float) -> tuple[Floats, Floats]:
    """Places, and the share of values below each.

    Between two edges, values are taken to be spread evenly around their mean, and a `margin` away
    from either edge. Beyond the reference such a bin is wide, and its values may fill little of it.
    """
    shares, offsets = side[2:-1:2].T
    means = (edges[:-1] + offsets / np.where(shares > 0, shares, 1)).clip(edges[:-1], edges[1:])
    reach = (np.minimum(means - edges[:-1], edges[1:] - means) - margin).clip(0)
    starts, stops = np.repeat(edges, 2)[:-1], np.repeat(edges, 2)[:-1]
    starts[1::2], stops[1::2] = means - reach, means + reach
    # A value on an edge belongs to the drawn bin that begins there.
    stops[::2] = np.nextafter(edges, np.inf)
    places = np.maximum.accumulate(np.column_stack([starts, stops]).ravel())
    return places, np.repeat(side[:-1, 0].cumsum(), 2)[1:-1]


def _categories(names: tuple[str, ...], shares: Floats) -> Distribution:
    unseen, named = shares[:, 0], shares[:, 1 : 1 + len(names)]
    largest = np.argsort(-named.max(axis=0), kind="stable")[:_CATEGORIES]
    others = (1 - named[:, largest].sum(axis=1) - unseen).clip(0)
    reference, current = np.column_stack([named[:, largest], others, unseen]).tolist()
    return Distribution(
        categories=[names[index] for index in largest], reference=reference, current=current
    )
