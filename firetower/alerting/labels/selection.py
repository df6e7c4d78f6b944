"""Whether labels are missing because of their value, so that those which came would mislead.

Selection by outcome shows without the missing labels. Scores follow outcomes, so it moves the
labelled rows' mean score away from that of all rows, by the bias of their mean outcome times the
correlation of the two. A change in the world moves outcomes and leaves that gap at zero.
"""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from firetower.alerting.log.steps import Steps
from firetower.checks.baseline import Baseline
from firetower.checks.concept_drift.change_tests import concept_tolerance
from firetower.stats import empirical
from firetower.stats.kernels import LARGEST, compiled, subroutine
from firetower.stats.summaries import Floats
from firetower.tables.rows import Rows

# A step's sums, for each class. Outcomes and scores are in the reference's standard deviations.
# `_MOST_UP` and `_MOST_DOWN` are the greatest bias that its missing labels allow, and `_DISCORD` is
# the correlation that labels and scores have lost.
_LABELS, _MISSING, _MOST_UP, _MOST_DOWN, _OUTCOME, _SURPRISE = range(6)
_GAP, _GAP_PER_BIAS, _DISCORD = range(6, 9)
_SURPRISE_VARIANCE, _GAP_VARIANCE, _DISCORD_VARIANCE, _SUMS = range(9, 13)
_USUAL, _PAST = -2, -1
_NOTHING, _RULED_OUT, _SUSPECTED, _SHOWN = range(4)
_WILD = 100  # standard deviations: one absurd score must not fill the windows for good


class _Outcomes:
    """What the reference says of each class's indicator, or of the value, and of its score."""

    def __init__(self, baseline: Baseline) -> None:
        count = len(baseline.schema.classes)
        self._classes = np.arange(1 if count == 2 else 0, count)
        rows = baseline.completed_reference
        rows = rows.filter(rows.facts["label"].is_not_null())
        self._source = "prediction" if rows.facts["output"].null_count() else "output"
        self.width = max(len(self._classes), 1)
        self._range = (0.0, 1.0)
        if not count and len(rows):
            values = rows.facts["label"].to_numpy().clip(-LARGEST, LARGEST)
            self._range = tuple(np.quantile(values, [0.01, 0.99]))
        self._mean, self._spread = np.zeros((2, 1, self.width)), np.ones((2, 1, self.width))
        correlation = np.zeros(self.width)
        if len(rows):
            self._mean = np.nan_to_num(self._values(rows)).mean(axis=1, keepdims=True)
            self._spread = self.standardised(rows).std(axis=1, keepdims=True).clip(1e-12)
            correlation = self.standardised(rows).prod(axis=0).mean(axis=0)
        self.correlation = correlation
        mean, spread = self._mean[0, 0], self._spread[0, 0]
        unit = spread if count else np.sqrt((1 - correlation**2).clip(0))
        low, high = ((end - mean) / spread for end in self._range)
        enough = empirical.LEARNING_LABELS / (4 * spread**2 if count else np.ones(1))
        self.limits = np.column_stack([low, high, concept_tolerance(baseline) * unit, enough])
        """By class: the least and the greatest outcome, the bias that concept drift tolerates, and
        the labels that would have shown such a bias."""

    def standardised(self, rows: Rows) -> Floats:
        """Outcomes and scores, by row and class. One that is null counts as the mean."""
        return np.asarray(np.nan_to_num((self._values(rows) - self._mean) / self._spread))

    def _values(self, rows: Rows) -> Floats:
        both = []
        for name in ("label", self._source):
            values = rows.facts[name].to_numpy().reshape(len(rows), -1)
            if len(self._classes) and name != "output":
                values = np.where(np.isnan(values), np.nan, values == self._classes)
            both.append(values.clip(*self._range) if name == "label" else values)
        return np.array(both).clip(-LARGEST, LARGEST)


def _step_sums(steps: Steps, absent: NDArray[np.bool_], outcomes: _Outcomes) -> Floats:
    def by_step(values: NDArray[np.bool_] | Floats) -> Floats:
        return np.add.reduceat(values, steps.starts, dtype=np.float64)

    known = steps.rows.facts["label"].is_not_null().to_numpy()[:, None]
    labels, missing = by_step(known), by_step(absent[:, None])
    sums = np.zeros((_SUMS, len(labels), outcomes.width))
    sums[_LABELS] = sums[_SURPRISE_VARIANCE] = labels
    sums[_MISSING] = missing
    if missing.any():
        begins = absent & ~np.r_[False, absent[:-1]]
        begins[steps.starts] = absent[steps.starts]
        runs, rows = by_step(begins[:, None]), (labels + missing).clip(1)
        outcome, score = outcomes.standardised(steps.rows)
        score = score.clip(-_WILD, _WILD) * (known | absent[:, None])
        mean = by_step(score) / rows
        spread = labels * (by_step(score**2) / rows - mean**2).clip(0)
        # Neighbouring rows have like scores, so a run of missing labels tells less than its length.
        design_effect = (missing * (labels + 1) / rows / runs.clip(1)).clip(1, empirical.RUN_ROWS)
        sums[_OUTCOME] = by_step(outcome * known) * (missing > 0)
        # Runs over the places for one is the share missing if they are scattered, and next to
        # nothing for an outage.
        share, (low, high) = np.minimum(missing / rows, runs / (labels + 1)), outcomes.limits.T[:2]
        sums[_MOST_UP] = share * (sums[_OUTCOME] - labels * low)
        sums[_MOST_DOWN] = share * (labels * high - sums[_OUTCOME])
        sums[_SURPRISE] = sums[_OUTCOME] - labels * mean * outcomes.correlation * (missing > 0)
        sums[_GAP] = (by_step(score * known) - labels * mean) * (missing > 0)
        sums[_GAP_PER_BIAS] = spread * outcomes.correlation * (missing > 0)
        sums[_GAP_VARIANCE] = spread * missing / (rows - 1).clip(1) * design_effect
        sizes = np.diff(steps.ends, prepend=0)
        residual = score - mean.repeat(sizes, axis=0) - outcomes.correlation * outcome
        discord = -np.sign(outcomes.correlation) * residual * outcome * known
        sums[_DISCORD] = by_step(discord) * (missing > 0)
        sums[_DISCORD_VARIANCE] = by_step(discord**2) * (missing > 0)
    sums[_GAP_PER_BIAS] += labels * outcomes.correlation * (missing == 0)
    return np.ascontiguousarray(sums.transpose(1, 2, 0))


@subroutine
def _verdict(sums: Floats, limits: Floats, classes: int, usual: Floats, past: Floats) -> int:
    """Whether selection has biased the labels, in one window and for one class."""
    low, high, tolerance, enough = limits[0], limits[1], limits[2], limits[3]
    z = np.sqrt(empirical.SELECTION_Z**2 + 2 * np.log(classes))
    labels, mean = sums[_LABELS], sums[_OUTCOME] / sums[_LABELS]
    side, surprise = np.sign(sums[_SURPRISE]), abs(sums[_SURPRISE]) / labels
    if surprise <= tolerance / 2:
        return _NOTHING
    # The most bias that missing labels allow even in runs, and the bias that the scores show.
    reach = mean - low if side > 0 else high - mean
    share = sums[_MISSING] / (labels + sums[_MISSING])
    bias, error = 0.0, np.inf
    if sums[_GAP_PER_BIAS] != 0:
        bias = side * sums[_GAP] / sums[_GAP_PER_BIAS]
        error = np.sqrt(sums[_GAP_VARIANCE]) / abs(sums[_GAP_PER_BIAS])
    if bias > z * error and min(bias, share * reach) > tolerance:
        return _SHOWN
    variance = sums[_SURPRISE_VARIANCE] / labels**2
    if surprise <= np.sqrt((empirical.SURPRISE_Z**2 + 2 * np.log(classes)) * variance):
        return _NOTHING
    if bias + z * error < surprise / 2:
        return _RULED_OUT
    # Scores show selection more slowly than labels raise an alarm. So while missing labels are
    # new, they are taken for the cause of any surprise of which they might explain half.
    odds = usual[_MISSING] / max(usual[_LABELS], 1.0)
    if sums[_MISSING] <= odds * labels + empirical.SURPRISE_Z * np.sqrt(labels * odds * (1 + odds)):
        before = max(past[_LABELS], 1.0)
        rise = surprise - side * past[_SURPRISE] / before
        if before >= enough or rise > z * np.sqrt(variance + 1 / before):
            return _NOTHING
        # Selection by outcome leaves each outcome's scores as they were.
        discord, noise = sums[_DISCORD], np.sqrt(sums[_DISCORD_VARIANCE])
        if discord > max(empirical.SURPRISE_Z * noise, tolerance * labels):
            return _NOTHING
    most = min(sums[_MOST_UP if side > 0 else _MOST_DOWN] / labels, bias + z * error)
    return _SUSPECTED if min(surprise, most) > tolerance and most > surprise / 2 else _NOTHING


@subroutine
def _add(sums: Floats, step: Floats, decay: float) -> None:
    for part in range(_SUMS):
        sums[part] = sums[part] * (decay**2 if part >= _SURPRISE_VARIANCE else decay) + step[part]


@compiled
def _follow(steps: Floats, sums: Floats, limits: Floats, biased: bool) -> NDArray[np.bool_]:
    found = np.empty(len(steps), np.bool_)
    classes, lengths = steps.shape[1], np.array(empirical.SELECTION_WINDOWS)
    usual, past = sums[_USUAL], sums[_PAST]
    for step in range(len(steps)):
        # A step without labels says nothing of which rows get them.
        labels = steps[step, 0, _LABELS]
        if labels > 0:
            biased = False
            for own in range(classes):
                suspected = False
                for window, length in enumerate(lengths):
                    recent = sums[window, own]
                    _add(recent, steps[step, own], np.exp(-labels / length))
                    verdict = _verdict(recent, limits[own], classes, usual[own], past[own])
                    biased = biased or verdict == _SHOWN
                    # A longer window has seen more scores.
                    suspected = verdict == _SUSPECTED or (suspected and verdict != _RULED_OUT)
                biased = biased or suspected
            for own in range(0 if biased else classes):
                _add(usual[own], steps[step, own], np.exp(-2 * labels / empirical.LEARNING_LABELS))
                _add(past[own], steps[step, own], 1.0)
        found[step] = biased
    return found


class LabelSelection(BaseModel):
    """Sums over the judged steps. A step's verdict rests on it and on those before it."""

    sums: list[list[list[float]]] = []
    """By window and class. The last two windows hold only steps that were not biased: the recent
    ones, and all."""
    biased: bool = False

    @property
    def labels(self) -> float:
        return self.sums[_PAST][0][_LABELS] if self.sums else 0

    @property
    def missing_share(self) -> float:
        usual = self.sums[_USUAL][0] if self.sums else [0.0] * _SUMS
        return usual[_MISSING] / max(usual[_LABELS] + usual[_MISSING], 1)

    def follow(
        self, steps: Steps, absent: NDArray[np.bool_], baseline: Baseline
    ) -> NDArray[np.bool_]:
        """Move past the steps, and say of each whether leaving out absent labels may mislead."""
        outcomes, sums = baseline.prepared(_Outcomes), np.array(self.sums)
        if sums.shape != (shape := (len(empirical.SELECTION_WINDOWS) + 2, outcomes.width, _SUMS)):
            sums = np.zeros(shape)
        by_step = _step_sums(steps, absent[: len(steps.rows)], outcomes)
        biased = _follow(by_step, sums, outcomes.limits, self.biased)
        self.sums, self.biased = sums.tolist(), bool(biased[-1])
        return biased
