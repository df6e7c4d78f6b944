"""Sequential tests of many segments, each against its own past and against the other segments.

A row has a few scores in [0, 1] for each subject (a feature, the prediction, the label). It adds
them to its own segment's run and to one total, so its cost does not depend on the number of
segments. A run is a CUSUM's excursion: the rows since the segment last looked usual. One that comes
to nothing refines the segment's level.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from firetower.stats import empirical
from firetower.stats.binning import Codes
from firetower.stats.cusum.recursion import alarm_level
from firetower.stats.kernels import compiled, subroutine
from firetower.stats.segments.evidence import (
    EXCESS,
    FIGURES,
    SHIFT,
    Sizes,
    compare,
    evidence_of_change,
    evidence_of_return,
)
from firetower.stats.segments.levels import FIRST_SCORE, ROWS, UNKNOWN, Levels, Scores
from firetower.stats.summaries import Floats, Integers

Verdict = tuple[int, int, int, int, int, float]
"""The step, the segment, the subject, where the change began or -1 if it is over, the score that
shows it, and its signed size."""

_NEW_ROWS, _LOOKED_AT, _LAPSES_AT, _SEEN_AT = range(4)
_LEVEL_STEPS, _SUM_STEPS = 2.0**16, 2.0**6
"""Levels and learnt sums are rounded to these parts of 1, so that saved states compress."""


class Runs(NamedTuple):
    """All that is remembered of one column."""

    sums: Floats
    """(segments, subjects, the columns of `Scores.table`)"""
    since: Integers
    """(segments, subjects): the position at which the run began."""
    total: Floats
    """(subjects, 1 + scores): all segments' rows, and their scores less their segments' levels."""
    marks: Floats
    """(segments, subjects, 1 + scores): `total` when the run began."""
    learnt: Floats
    """(segments, subjects, 1 + scores): the rows and sums of past runs, which add to `Levels`."""
    alarms: NDArray[np.float32]
    """(segments, subjects, 2): the signed size of the change in alarm, or 0; and its score."""
    looks: Integers
    """(segments, 4): rows since the last look; its position; where its alarms lapse, or 0; and the
    position of its last row's step."""

    @classmethod
    def start(cls, levels: Levels, width: int, position: int) -> "Runs":
        segments, subjects, scores = levels.means.shape
        return cls(
            np.zeros((segments, subjects, width)),
            np.full((segments, subjects), position),
            np.zeros((subjects, 1 + scores)),
            np.zeros((segments, subjects, 1 + scores)),
            np.zeros((segments, subjects, 1 + scores)),
            np.zeros((segments, subjects, 2), np.float32),
            np.tile([0, position, 0, position], (segments, 1)),
        )


class _Scratch(NamedTuple):
    """Made outside the compiled loop, since each way of making an array is slow to compile."""

    means: Floats
    known: Floats
    """The levels with what has been learnt, and the rows that they are worth."""
    opening: Floats
    """`Runs.total` when the step began."""
    due: Integers
    found: Floats
    others: Floats
    """What `compare` finds at a look."""
    changes: Floats
    """(subjects, 3): the last three parts of a look's verdicts; NaN for none."""


def run_levels(budget: float, tests: int, positions: Integers) -> Floats:
    """The evidence at which a run alarms, if each row takes part in so many `tests`.

    A run can begin only at a look. The chance that a G statistic passes 2h on either side is about
    exp(-h) / sqrt(pi h), and the factor pi is left to pay for a run's further looks.
    """
    levels = alarm_level(budget, tests, positions) - np.log(empirical.SEGMENT_LOOK_ROWS)
    return np.asarray(levels - np.log(levels) / 2)


def advance(
    runs: Runs,
    levels: Levels,
    scores: Scores,
    segments: Codes,
    weights: Floats,
    steps: tuple[Integers, Integers, Floats, Floats],
) -> list[Verdict]:
    """`steps` has each step's end in the rows; the first position, and each step's last; each
    step's alarm level; and its rows a day."""
    count, subjects, width = levels.means.shape
    scratch = _Scratch(
        np.empty(levels.means.shape),
        np.empty(levels.rows.shape),
        np.empty(runs.total.shape),
        np.empty(count, np.int64),
        np.empty((subjects, FIGURES, width)),
        np.empty(subjects),
        np.empty((subjects, 3)),
    )
    return _advance(runs, levels, scores, segments, weights, steps, scratch)


@compiled
def _advance(
    runs: Runs,
    levels: Levels,
    scores: Scores,
    segments: Codes,
    weights: Floats,
    steps: tuple[Integers, Integers, Floats, Floats],
    scratch: _Scratch,
) -> list[Verdict]:
    sums, since, total, marks, learnt, alarms, looks = runs
    table, offsets, codes = scores
    ends, positions, alarm_levels, daily_rows = steps
    means, known, opening, due, _, _, changes = scratch
    first, lapsing = 0, False
    for segment in range(len(means)):
        _set_levels(means, known, levels, learnt, segment)
        lapsing |= looks[segment, _LAPSES_AT] > 0
    verdicts = [(0, 0, 0, 0, 0, 0.0)][:0]  # Numba needs the type
    for step in range(len(ends)):
        start, position, waiting = positions[step], positions[step + 1], 0
        absence = int(empirical.SEGMENT_RUN_DAYS * daily_rows[step])
        for subject in range(len(total)):
            for column in range(total.shape[1]):
                opening[subject, column] = total[subject, column]
        for row in range(first, ends[step]):
            segment, weight, counted = segments[row], weights[row], False
            # The others of a year ago, or of the months between, are no comparison.
            if 0 < absence < start - looks[segment, _SEEN_AT]:
                _clear(sums[segment])
                looks[segment, _NEW_ROWS] = 0
            looks[segment, _SEEN_AT] = position
            for subject in range(len(offsets) if weight > 0 else 0):
                entry = np.uint64(offsets[subject] + (codes[subject, row] if len(codes) else row))
                if table[entry, ROWS] == 0:
                    continue
                counted = True
                if sums[segment, subject, ROWS] == 0:
                    since[segment, subject] = start
                    for column in range(total.shape[1]):
                        marks[segment, subject, column] = opening[subject, column]
                for column in range(table.shape[1]):
                    sums[segment, subject, column] += weight * table[entry, column]
                # A segment whose level is unknown says nothing of how the others have moved.
                if known[segment, subject] >= empirical.SEGMENT_LOOK_ROWS / 2:
                    total[subject, 0] += weight
                    for score in range(means.shape[2]):
                        excess = table[entry, FIRST_SCORE + score] - means[segment, subject, score]
                        total[subject, 1 + score] += weight * excess
            looks[segment, _NEW_ROWS] += counted
            if counted and looks[segment, _NEW_ROWS] == empirical.SEGMENT_LOOK_ROWS:
                due[waiting] = segment
                waiting += 1
        first = ends[step]

        for segment in due[:waiting]:
            now = position, alarm_levels[step], daily_rows[step]
            _look(runs, levels, scratch, segment, now)
            alarmed = False
            for subject in range(len(total)):
                onset, size = changes[subject, 0], changes[subject, 2]
                if not np.isnan(onset):
                    leader = int(changes[subject, 1])
                    verdicts.append((step, segment, subject, int(onset), leader, size))
                alarmed |= alarms[segment, subject, 0] != 0
            _set_levels(means, known, levels, learnt, segment)
            pause = empirical.SEGMENT_LAPSE_LOOKS * (position - looks[segment, _LOOKED_AT])
            looks[segment, _NEW_ROWS], looks[segment, _LOOKED_AT] = 0, position
            looks[segment, _LAPSES_AT] = (position + max(pause, absence)) * alarmed
            lapsing |= alarmed

        # A segment that no longer has rows could never show that it is well.
        for gone in range(len(means) if lapsing else 0):
            if 0 < looks[gone, _LAPSES_AT] <= position:
                for subject in range(len(total)):
                    if alarms[gone, subject, 0]:
                        verdicts.append((step, gone, subject, -1, 0, 0.0))
                    alarms[gone, subject, 0] = alarms[gone, subject, 1] = 0
                looks[gone, _LAPSES_AT] = 0
    return verdicts


@subroutine
def _clear(table: Floats) -> None:
    for row in range(table.shape[0]):
        for column in range(table.shape[1]):
            table[row, column] = 0


@subroutine
def _look(
    runs: Runs, levels: Levels, scratch: _Scratch, segment: int, now: tuple[int, float, float]
) -> None:
    """Test one segment's runs, and end those that have alarmed, cleared or come to nothing."""
    position, level, daily_rows = now
    means, known, daily = (
        scratch.means[segment],
        scratch.known[segment],
        levels.day_variance[segment],
    )
    found, others, changes = scratch.found, scratch.others, scratch.changes
    sums, since, marks = runs.sums[segment], runs.since[segment], runs.marks[segment]
    learnt, alarms, total = runs.learnt[segment], runs.alarms[segment], runs.total
    for subject in range(len(means)):
        _clear(found[subject])
        others[subject], changes[subject, 0] = 0, np.nan
    compare(sums, means, known, total, marks, levels.overall, found, others)
    for subject in range(len(means)):
        rows, past = sums[subject, ROWS], known[subject]
        if rows <= 0:
            continue
        days = max((position - since[subject]) / daily_rows, 1.0) if daily_rows > 0 else 1.0
        trusted = past if learnt[subject, 0] > 0 else past * empirical.SEGMENT_FIRST_TRUST
        sizes = Sizes(rows, sums[subject, UNKNOWN] / rows, trusted, others[subject], days)
        goes_on, evidence, score, size = False, 0.0, 0, 0.0
        if alarms[subject, 0] != 0:
            size, score = float(alarms[subject, 0]), int(alarms[subject, 1])
            evidence = evidence_of_return(found[subject], sizes, daily[subject, score], score, size)
            goes_on = 0 < evidence < level
            if evidence >= level:
                changes[subject, 0], changes[subject, 1], changes[subject, 2] = -1, score, 0
                alarms[subject, 0] = alarms[subject, 1] = 0
        else:
            if past >= empirical.SEGMENT_LOOK_ROWS / 2:
                goes_on, evidence, score, size = evidence_of_change(
                    found[subject], sizes, levels, segment, subject
                )
            # A run that can gather no more evidence would only dilute a later change.
            longest = min(4 * past, empirical.SEGMENT_LEARNING_ROWS)
            if goes_on and rows >= max(longest, empirical.SLOW_ONSET_ROWS):
                goes_on = daily[subject].any() and days < empirical.SEGMENT_RUN_DAYS
            if evidence >= level:
                changes[subject, 0] = since[subject]
                changes[subject, 1], changes[subject, 2] = score, size
                goes_on, alarms[subject, 0], alarms[subject, 1] = False, size, score
            elif not goes_on and past < empirical.SEGMENT_LEARNING_ROWS:
                _learn(learnt[subject], sums[subject], found[subject])
        if not goes_on:
            for column in range(sums.shape[1]):
                sums[subject, column] = 0


@subroutine
def _learn(learnt: Floats, run: Floats, found: Floats) -> None:
    """Add a run, less what the others moved by; unless that is much, or labels are missing."""
    rows = run[ROWS]
    for shift in found[SHIFT]:
        if abs(shift) >= empirical.SEGMENT_GROSS_SHIFT or run[UNKNOWN] > 0:
            return
    learnt[0] += rows
    for score in range(found.shape[1]):
        net = run[FIRST_SCORE + score] - rows * found[EXCESS, score]
        learnt[1 + score] += np.rint(net * _SUM_STEPS) / _SUM_STEPS


@subroutine
def _set_levels(means: Floats, known: Floats, levels: Levels, learnt: Floats, segment: int) -> None:
    """From the reference's rows and the live ones."""
    for subject in range(means.shape[1]):
        prior = levels.rows[segment, subject]
        rows = known[segment, subject] = prior + learnt[segment, subject, 0]
        for score in range(means.shape[2]):
            total = prior * levels.means[segment, subject, score]
            total += learnt[segment, subject, 1 + score]
            mean = total / rows if rows > 0 else 0.0
            means[segment, subject, score] = np.rint(mean * _LEVEL_STEPS) / _LEVEL_STEPS
