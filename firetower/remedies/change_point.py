"""Where a model's errors changed, in hindsight."""

import numpy as np
from numpy.typing import NDArray

from firetower.remedies.labelled import Labelled
from firetower.remedies.stand_in import MOST_ROWS, StandIn, drawn_places, encoded
from firetower.stats import empirical
from firetower.stats.batch_means import batch_starts, design_effect
from firetower.stats.summaries import Floats

_PLACES = 500


def change_point(classes: tuple[str, ...], live: Labelled, fewest: int) -> int:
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
    signed = [errors[:, 0]] if errors.shape[1] == 1 else []
    if live.source.is_raw()[live.positions].all():
        signed.append((errors * _corrections(classes, live)).sum(axis=1))
    series += [values.clip(*np.quantile(values, [0.001, 0.999])) for values in signed]
    steps = np.array([_steps(values, live.weights)[places - 1] for values in series])
    place = int(places[steps.sum(axis=0).argmax()])
    after = np.arange(len(live)) >= place
    rises, effects = zip(*(_around(values, live.weights, after) for values in series), strict=True)
    if (steps[:, places == place][:, 0] / effects).sum() < empirical.CHANGE_POINT_EVIDENCE:
        return 0
    # A short spell of smaller errors, such as a holiday, does not show that the model is well.
    if rises[0] < 0 and after.sum() / effects[0] < fewest / 2:
        return 0
    return place


def _corrections(classes: tuple[str, ...], live: Labelled) -> Floats:
    """Where the model errs and which way, since a change in one segment hardly moves all errors.

    They are learnt from rows of all times alike, so they favour no place.
    """
    examples, is_text = encoded(live)
    model = StandIn.fit(
        classes, examples.take(drawn_places(np.arange(len(live)), MOST_ROWS)), is_text
    )
    return model.predict(examples) - live.outputs


def _around(values: Floats, weights: Floats, after: NDArray[np.bool_]) -> tuple[float, float]:
    """The height of a step, and the design effect of what is left without it."""
    before, since = (np.average(values[side], weights=weights[side]) for side in (~after, after))
    return float(since - before), design_effect(values - np.where(after, since, before), weights)


def _steps(values: Floats, weights: Floats) -> Floats:
    """The squared z of a step after each row, were the rows independent."""
    terms = weights * (values - np.average(values, weights=weights))
    share = weights.cumsum()[:-1] / weights.sum()
    variance = np.maximum((terms @ terms) * share * (1 - share), 1e-300)
    return np.asarray(terms.cumsum()[:-1] ** 2 / variance)
