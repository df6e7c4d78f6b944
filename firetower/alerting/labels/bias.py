"""Whether selection by outcome, or a change in the world, better explains the labels that came.

Selection biases the labels' mean, and three things measure that bias independently: the *surprise*
of outcomes given their scores, the *gap* between labelled rows' scores and all rows', and the move
in the *share* of rows with a label. A change in the world moves only the first. Each explanation's
*fit* is the chi-square that it takes away, which is twice its log likelihood ratio.
"""

import numpy as np
from numpy.typing import NDArray

from firetower.stats import empirical
from firetower.stats.kernels import compiled, subroutine
from firetower.stats.summaries import Floats

# A step's sums, for each class. Outcomes and scores are in the reference's standard deviations.
LABELS, MISSING, OUTCOME, SURPRISE, GAP, GAP_PER_BIAS = range(6)
LABELS_VARIANCE, GAP_VARIANCE, SUMS = range(6, 9)
NOTHING, UNCLEAR, RULED_OUT, SUSPECTED, STRONGLY_SUSPECTED, SHOWN = range(6)
EXACT = 1e-9  # the least variance, so that what is known exactly can be weighed too
_USUAL = -1


@subroutine
def _pooled(first: float, variance: float, second: float, other: float) -> tuple[float, float]:
    """Two independent estimates as one, with its variance."""
    weight = 1 / (variance + EXACT), 1 / (other + EXACT)
    total = weight[0] + weight[1]
    return (first * weight[0] + second * weight[1]) / total, 1 / total


@subroutine
def _means(sums: Floats) -> tuple[float, float, float]:
    """The surprise, the share of rows with a label, and one over the effective count of labels."""
    labels = sums[LABELS]
    share = labels / (labels + sums[MISSING])
    return sums[SURPRISE] / labels, share, sums[LABELS_VARIANCE] / labels**2


@subroutine
def _gap(sums: Floats) -> tuple[float, float]:
    """The bias that the scores show, and its variance."""
    if sums[GAP_PER_BIAS] == 0:
        return 0.0, np.inf
    return sums[GAP] / sums[GAP_PER_BIAS], sums[GAP_VARIANCE] / sums[GAP_PER_BIAS] ** 2


@subroutine
def _most(sums: Floats, limits: Floats, side: float) -> float:
    """The greatest bias to this side that the missing labels allow."""
    end = limits[0] if side > 0 else limits[1]
    return float((1 - _means(sums)[1]) * side * (sums[OUTCOME] / sums[LABELS] - end))


@subroutine
def _is_shown(sums: Floats, limits: Floats, classes: int) -> bool:
    tolerance, unexplained = limits[2], limits[3]
    gap, variance = _gap(sums)
    side = np.sign(gap)
    in_outcomes = unexplained * _means(sums)[0] + (1 - unexplained) * gap
    return bool(
        gap**2 > (empirical.SELECTION_Z**2 + 2 * np.log(classes)) * variance
        and min(abs(gap), _most(sums, limits, side), 2 * side * in_outcomes) > tolerance
    )


@subroutine
def _fits(sums: Floats, usual: Floats, limits: Floats) -> tuple[float, float, float]:
    """The size of the surprise, and the fits of selection and of a change."""
    surprise, share, noise = _means(sums)
    tolerance, unexplained = limits[2], limits[3]
    if abs(surprise) <= empirical.LEAST_SURPRISE * tolerance:
        return 0.0, 0.0, 0.0
    side, variance = np.sign(surprise), noise / unexplained
    gap, gap_variance = _gap(sums)
    seen, seen_variance = _pooled(surprise, variance, gap, gap_variance)
    seen = max(side * seen, 0.0)
    selection = seen**2 / seen_variance
    beyond = max(seen - _most(sums, limits, side), 0.0) ** 2 / seen_variance
    if usual[LABELS] == 0:
        return abs(surprise), selection - beyond, surprise**2 / variance

    before, usual_share, usual_noise = _means(usual)
    ratio = share / usual_share
    ratio_variance = ratio**2 * ((1 - share) * noise + (1 - usual_share) * usual_noise) + EXACT
    misfit = np.inf
    for end in limits[:2]:
        # Labels at this end were lost or gained, and the others come as they did. A bias may also
        # be as old as the usual share.
        reach = side * (sums[OUTCOME] / sums[LABELS] - end)
        excess = seen - side * before - reach * (1 - ratio)
        own = excess**2 / (seen_variance + reach**2 * ratio_variance + usual_noise / unexplained)
        misfit = min(misfit, own if excess > 0 else min(own, empirical.SAMPLING_CHANGE))
    moved = min((1 - ratio) ** 2 / ratio_variance, empirical.SAMPLING_CHANGE)
    return abs(surprise), selection + moved - max(misfit, beyond), surprise**2 / variance


@subroutine
def _may_be_selection(selection: float, change: float) -> bool:
    """The noise in a difference of fits grows with their root."""
    return bool(change - selection <= empirical.CHANGE_MARGIN * np.sqrt(change))


@subroutine
def _verdict(fits: Floats, classes: int) -> int:
    """From the `_fits` of every window and class."""
    verdict, luck = NOTHING, 2 * np.log(classes)
    for own in range(len(fits)):
        size, selection, change = fits[own]
        if change <= empirical.SUSPICION_FIT + luck:
            if change > empirical.CALM_FIT + luck:
                verdict = max(verdict, UNCLEAR)
            continue
        if _may_be_selection(selection, change):
            # Each explanation gets its best window, of those that are about this surprise.
            for other in range(len(fits)):
                if fits[other, 0] > size / 2:
                    selection, change = max(selection, fits[other, 1]), max(change, fits[other, 2])
            if _may_be_selection(selection, change):
                if change > empirical.ALARMING_FIT:
                    return STRONGLY_SUSPECTED
                verdict = SUSPECTED
        verdict = max(verdict, RULED_OUT)
    return verdict


@subroutine
def _add(sums: Floats, step: Floats, length: float) -> None:
    decay = np.exp(-step[LABELS] / length)
    for part in range(SUMS):
        sums[part] = sums[part] * (decay**2 if part >= LABELS_VARIANCE else decay) + step[part]


@compiled
def verdicts(steps: Floats, sums: Floats, limits: Floats, last: int) -> NDArray[np.int64]:
    """Adds the steps to `sums`, which are by window and class. `last` is the verdict before."""
    found, classes = np.empty(len(steps), np.int64), steps.shape[1]
    fits = np.empty(((len(sums) - 1) * classes, 3))
    for step in range(len(steps)):
        # A step without labels says nothing of which rows get them.
        if steps[step, 0, LABELS] > 0:
            shown = False
            for window, length in enumerate(empirical.SELECTION_WINDOWS):
                for own in range(classes):
                    recent = sums[window, own]
                    _add(recent, steps[step, own], length)
                    fits[window * classes + own] = _fits(recent, sums[_USUAL, own], limits[own])
                    # The shortest window has too few scores for their mean to be normal.
                    shown = shown or (window > 0 and _is_shown(recent, limits[own], classes))
            verdict = SHOWN if shown else _verdict(fits, classes)
            last = verdict if verdict in (NOTHING, RULED_OUT) else max(last, verdict)
            for own in range(classes if last < SUSPECTED else 0):
                # A surprise that is not selection's must not pass for an old bias later.
                if last == RULED_OUT:
                    steps[step, own, SURPRISE] = 0
                _add(sums[_USUAL, own], steps[step, own], empirical.LEARNING_LABELS)
        found[step] = last
    return found
