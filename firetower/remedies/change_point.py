"""Where a model's errors changed, in hindsight."""

import numpy as np

from firetower.remedies.labelled import Labelled
from firetower.stats import empirical
from firetower.stats.batch_means import batch_starts, design_effect
from firetower.stats.summaries import Floats

_PLACES = 500


def change_point(live: Labelled, fewest: int) -> int:
    """The first row after the clearest step in the errors or their squares; 0 without one.

    At least `fewest` rows follow it.
    """
    places = batch_starts(len(live), _PLACES)
    places = places[(places >= fewest // 4) & (places <= len(live) - fewest)]
    if not len(places):
        return 0
    errors = live.targets - live.outputs
    # Ranks, so that one wild outcome is not taken for a step.
    sizes = np.unique(np.square(errors).sum(axis=1), return_inverse=True, return_counts=True)
    series = [(sizes[2].cumsum() - sizes[2] / 2)[sizes[1]]]
    if errors.shape[1] == 1:
        series.append(errors[:, 0].clip(*np.quantile(errors, [0.001, 0.999])))
    steps = np.array([_steps(values, live.weights)[places - 1] for values in series])
    place = int(places[steps.sum(axis=0).argmax()])
    after, evidence = np.arange(len(live)) >= place, 0.0
    for values, step in zip(series, steps[:, places == place][:, 0], strict=True):
        before, since = (np.average(values[s], weights=live.weights[s]) for s in (~after, after))
        evidence += step / design_effect(values - np.where(after, since, before), live.weights)
    return place if evidence >= empirical.CHANGE_POINT_EVIDENCE else 0


def _steps(values: Floats, weights: Floats) -> Floats:
    """The squared z of a step after each row, were the rows independent."""
    terms = weights * (values - np.average(values, weights=weights))
    share = weights.cumsum()[:-1] / weights.sum()
    variance = np.maximum((terms @ terms) * share * (1 - share), 1e-300)
    return np.asarray(terms.cumsum()[:-1] ** 2 / variance)
