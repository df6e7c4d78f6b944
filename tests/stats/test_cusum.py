"""The CUSUM against known run lengths: published ones, and those of a Markov chain."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import norm

from firetower.stats.cusum.bank import CusumBank
from firetower.stats.cusum.recursion import alarm_level, excursion_rate, update
from firetower.stats.false_alarm_budget import BUDGET, HORIZON
from firetower.stats.segments.kernels import LANES, run_cusums
from firetower.stats.variation import ReferenceVariation

STEP = 50
# (h, shift, average run length) of the one-sided chart of a normal mean with k = 0.5. Tables of the
# two-sided chart (Montgomery, "Introduction to Statistical Quality Control") halve those at 0.
PUBLISHED = [(4, 0, 336), (5, 0, 930), (4, 0.5, 26.6), (5, 0.5, 38.0), (4, 1, 8.38), (5, 2, 4.01)]


def chain_run_length(mean, deviation, level, states=300):
    """The average run length for normal increments, by the method of Brook and Evans (1972)."""
    width = level / (states - 0.5)
    centres = width * np.arange(states)
    deviation = np.sqrt(deviation**2 - width**2 / 12)  # Rounding to states adds this variance.
    below = norm.cdf(centres + width / 2 - centres[:, None], mean, deviation)
    moves = np.diff(below, axis=1, prepend=0)
    return np.linalg.solve(np.eye(states) - moves, np.ones(states))[0]


def rows_to_false_alarm(divergence, step, level):
    """With nothing changed, a normal log-likelihood ratio has mean -d and variance 2d."""
    return step * chain_run_length(-divergence * step, np.sqrt(2 * divergence * step), level)


def agrees(lengths, expected):
    return abs(np.mean(lengths) - expected) < 4 * np.std(lengths) / np.sqrt(len(lengths))


@pytest.mark.parametrize(("level", "shift", "published"), PUBLISHED)
def test_run_lengths_are_the_published_ones(level, shift, published):
    assert chain_run_length(shift - 0.5, 1, level) == pytest.approx(published, rel=0.005)
    increments = np.random.default_rng(level).normal(shift - 0.5, 1, round(800 * published))
    evidence, alarms = 0.0, [-1]
    for row, increment in enumerate(increments.tolist()):
        evidence, _ = update(evidence, 0, increment, row)
        if evidence >= level:
            evidence = 0.0
            alarms.append(row)
    assert agrees(np.diff(alarms), published)


def test_evidence_is_the_largest_sum_of_the_latest_rows_and_dates_from_their_first():
    increments = np.random.default_rng(0).normal(np.repeat([-0.5, 0.5, -1], 100))
    evidence, since = 0.0, -1
    for row, increment in enumerate(increments):
        evidence, since = update(evidence, since, increment, row)
        sums = increments[row::-1].cumsum()[::-1]
        assert evidence == pytest.approx(max(sums.max(), 0))
        assert evidence == 0 or since == sums.argmax()


@pytest.mark.parametrize("divergence", [0.002, 0.01, 0.03, 0.1, 0.5])
def test_the_excursion_rate_gives_the_rate_of_false_alarms_or_overstates_it(divergence):
    def overstated(step, told):
        rate = excursion_rate(np.array(divergence), told) * np.exp(-12)
        return rate * rows_to_false_alarm(divergence, step, 12)

    assert overstated(1, None) >= 1
    assert 0.95 < overstated(STEP, STEP) < (1.05 if STEP * divergence < 2 else np.inf)


@pytest.mark.parametrize(("rows", "budgets"), [(25_000, 0.7), (500_000, 3.05)])
def test_the_alarm_level_spends_the_stated_budget(rows, budgets):
    share, tests, divergence = 0.3, 20, np.array(0.01)
    positions = np.geomspace(HORIZON, HORIZON + rows, 4) - HORIZON
    levels = alarm_level(share, tests, positions) + np.log(excursion_rate(divergence, STEP))
    rates = [tests / rows_to_false_alarm(divergence, STEP, level) for level in levels]
    spent = np.trapezoid(rates * (HORIZON + positions), np.log(HORIZON + positions))
    assert spent == pytest.approx(budgets * share * BUDGET, rel=0.05)


def bank_of(count, mean, *, shares, budget):
    """Statistics that are known exactly and do not vary by day, each a group of its own."""
    none = np.zeros(count)
    known = ReferenceVariation(none + mean, none + 1e12, none, none, none, none, 0.0)
    kinds = np.full(count, shares)
    return CusumBank.of(known, kinds, np.arange(count), budget=budget, tolerance=0.125)


def alarms_of(bank, sums, step=STEP):
    positions = step * np.arange(1, len(sums) + 1)
    steps = SimpleNamespace(start=0, positions=positions, daily_rows=np.zeros(len(sums)))
    verdicts = bank.advance(bank.start(), steps, sums * 1.0, np.full(sums.shape, float(step)))
    return [verdict for verdict in verdicts if verdict.since >= 0]


@pytest.mark.parametrize("shift", [0.25, -0.25, 0.5])
def test_a_bank_finds_and_dates_a_shift_as_the_chain_predicts(shift):
    count, slope, divergence = 1_000, 2 * 0.125, 2 * 0.125**2
    sums = np.random.default_rng(1).normal(shift * STEP, np.sqrt(STEP), (100, count))
    alarms = alarms_of(bank_of(count, 0, shares=False, budget=0.2), sums)
    first = {verdict.group: verdict for verdict in reversed(alarms)}.values()
    level = np.log(2 * count * HORIZON * divergence / (0.2 * BUDGET))
    drift = slope * (abs(shift) - 0.125) * STEP
    expected = chain_run_length(drift, slope * np.sqrt(STEP), level)
    assert len(first) == count
    assert agrees([verdict.step + 1 for verdict in first], expected)
    assert np.median([verdict.since for verdict in first]) == 0


@pytest.mark.parametrize("share", [None, 0.5, 0.02])
def test_a_bank_keeps_its_budget(share):
    """The budget is raised until false alarms can be counted, and the looks are frequent."""
    count, step, allowed, rng = 400, 5, 100, np.random.default_rng(2)
    shape = (HORIZON // step, count)
    sums = rng.binomial(step, share, shape) if share else rng.normal(0, np.sqrt(step), shape)
    bank = bank_of(count, share or 0, shares=bool(share), budget=allowed / BUDGET / np.log(2))
    assert allowed / 5 < len(alarms_of(bank, sums, step)) <= allowed


def test_the_cusum_of_segments_has_the_published_run_length_under_a_design_effect():
    """One segment, whose rows are each worth a third of an independent one."""
    rows = 100_000
    values = np.zeros((rows, LANES), np.float32)
    values[:, 0], values[:, -1] = 3 * np.random.default_rng(3).normal(0.5, 1, rows), 1
    penalties, correlations, offsets = np.zeros((3, LANES), np.float32)
    penalties[:], correlations[:] = 3 * 0.5, 0.02
    evidence, since = np.zeros(LANES, np.float32), np.zeros(LANES, np.int64)
    everywhere = np.empty((0, rows), np.uint8), np.ones((1, 1, 1), np.uint64)
    tests = penalties, correlations, offsets, np.ones(1, np.float32)
    steps = np.arange(rows + 1), np.arange(rows + 1), np.full(rows, 4.0), np.full(rows, 100.0)
    scratch, alarms = np.empty((2, LANES), np.float32), [-1]
    while alarms[-1] < rows:
        evidence[:] = 0
        state = evidence, since, np.ones(1), np.array([-1.0, 0, 0, 0])
        alarms.append(
            run_cusums(*state, *everywhere, values, *tests, alarms[-1] + 1, *steps, scratch)
        )
    assert agrees(np.diff(alarms[:-1]), 26.6)
