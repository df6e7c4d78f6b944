"""The compiled loop of a `CusumBank`: gathering evidence, alarming, and clearing."""

import numpy as np
from numpy.typing import NDArray

from firetower.stats import empirical
from firetower.stats.cusum.design import RIGHT_ANGLE, Tests
from firetower.stats.cusum.recursion import update
from firetower.stats.kernels import compiled, subroutine
from firetower.stats.summaries import Floats, Integers


@subroutine
def _refinement(sample: Floats, hits: float, rows: float) -> float:
    """How much nearer the break-even point may lie, given live rows that showed no change.

    A rare share is known only roughly from the reference, and they are a second sample of it. They
    never move the point out, or a slow drift would be learnt as normal. They weigh at most as much
    as the reference, and take at most half of the margin, so that a return to it is no alarm.
    """
    share, size, tolerance, z = sample[0], sample[1], sample[2], sample[3]
    if min(size, rows) <= 0:
        return 0.0
    added = min(rows, size)
    pooled = min(max((share * size + hits * added / rows) / (size + added), 0.0), 1.0)
    before = np.arcsin(np.sqrt(share)) + max(tolerance, z / np.sqrt(size)) / 2
    after = np.arcsin(np.sqrt(pooled)) + max(tolerance, z / np.sqrt(size + added)) / 2
    old, new = np.sin(min(before, RIGHT_ANGLE)) ** 2, np.sin(min(after, RIGHT_ANGLE)) ** 2
    return float(min(max(old - new, 0.0), (old - share) / 2))


@subroutine
def _at_most_weeks(rows: float, daily_rows: float) -> float:
    """A wait that is counted in rows would last for years on a sparse stream."""
    return min(rows, empirical.LONGEST_WAIT_DAYS * daily_rows) if daily_rows > 0 else rows


@compiled
def run(
    tests: Tests,
    sums: Floats,
    counts: Floats,
    expected: Floats,
    starts: Integers,
    positions: Integers,
    rises: Floats,
    daily_rows: Floats,
    running: Floats,
    since: Integers,
    opened: NDArray[np.bool_],
    groups: Integers,
    seen: Floats,
) -> list[tuple[int, int, int]]:
    statistic, sign, slope, even, recovery, level, allowance = tests[:7]
    least_days, recovery_days, group_ends, sample, _, cycle = tests[7:]
    evidence, window_sum, window_rows, drain = running[0], running[1], running[2], running[3]
    reported, alarmed_until, hold = groups[0], groups[1], groups[2]
    # Rows count as ordinary once the evidence that they gave has come to nothing.
    run_hits, run_rows, usual_hits, usual_rows = seen[:, 0], seen[:, 1], seen[:, 2], seen[:, 3]
    refinements, refines = seen[:, 4], len(seen) > 0
    verdicts = []
    for step in range(len(starts)):
        first = 0
        for group in range(len(group_ends)):
            alarms, onset = 0, -1
            for test in range(first, group_ends[group]):
                total, rows = (
                    sign[test] * sums[step, statistic[test]],
                    counts[step, statistic[test]],
                )
                if cycle[test] >= 0:
                    usual = expected[step, cycle[test]]
                    total = 0.0 if np.isnan(usual) else total - sign[test] * rows * usual
                refinement = refinements[test] if refines else 0.0
                if not opened[test]:
                    change = slope[test] * (total - rows * (even[test] - refinement))
                    grown, since[test] = update(evidence[test], since[test], change, starts[step])
                    if refines:
                        if evidence[test] == 0:
                            run_hits[test] = run_rows[test] = 0
                        run_hits[test] += total + rows * (sign[test] < 0)
                        run_rows[test] += rows
                        if grown <= 0:
                            usual_hits[test] += run_hits[test]
                            usual_rows[test] += run_rows[test]
                            refinements[test] = _refinement(
                                sample[test], usual_hits[test], usual_rows[test]
                            )
                    evidence[test] = grown
                    if grown <= 0:
                        continue
                steady = rises[step] + level[test]
                limit = steady + allowance[test] * daily_rows[step]
                if opened[test]:
                    change = slope[test] * (
                        total - rows * (recovery[test] - empirical.HYSTERESIS * refinement)
                    )
                    mostly_allowance = limit > 2 * steady
                    if not mostly_allowance:
                        change *= drain[first]
                    evidence[test] = min(evidence[test] + change, limit)
                    window_sum[test] += change
                    window_rows[test] += rows
                    fewest = _at_most_weeks(empirical.RECOVERY_ROWS, daily_rows[step])
                    window = max(recovery_days[test] * daily_rows[step], fewest)
                    slow = mostly_allowance or fewest < empirical.RECOVERY_ROWS
                    if slow and window_rows[test] >= window:
                        evidence[test] *= window_sum[test] >= 0
                        window_sum[test] = window_rows[test] = 0
                    if evidence[test] <= 0:
                        opened[test] = False
                        evidence[test] = window_sum[test] = window_rows[test] = 0
                elif evidence[test] >= limit:
                    evidence[test] = limit
                    if positions[step] - since[test] < least_days[test] * daily_rows[step]:
                        continue
                    opened[test] = True
                    onset = max(onset, since[test])
                    speed = empirical.SLOW_ONSET_ROWS / (positions[step] - since[test])
                    drain[first] = max(drain[first], min(speed, empirical.FASTEST_DRAIN), 1.0)
                alarms += opened[test]
            pause = positions[step] - alarmed_until[group]
            if onset >= 0 and reported[group] == 0 and alarmed_until[group] > 0:
                recent = max(
                    _at_most_weeks(empirical.RELAPSE_ROWS, daily_rows[step]),
                    empirical.RELAPSE_DAYS * daily_rows[step],
                )
                hold[group] = 2 * max(pause, hold[group]) if pause < recent + hold[group] else 0
                hold[group] = min(hold[group], int(empirical.LONGEST_HOLD * recent))
            if alarms > 0:
                alarmed_until[group] = positions[step]
            if onset >= 0 and alarms >= 2 * reported[group]:
                reported[group] = alarms
                verdicts.append((step, group, onset))
            elif alarms == 0 and reported[group] > 0 and pause >= hold[group]:
                reported[group] = drain[first] = 0
                verdicts.append((step, group, -1))
            first = group_ends[group]
    return verdicts
