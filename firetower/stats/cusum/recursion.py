"""The CUSUM (Page, 1954): the one sequential test behind every detector.

Its evidence is the largest sum of log-likelihood ratios over the latest rows, however many. The row
at which that sum begins is the maximum-likelihood estimate of the change point. A detector supplies
the ratios, alarms when the evidence reaches `alarm_level`, and decides when an alarm is over.
"""

import numpy as np
from numba.extending import register_jitable
from numpy.typing import ArrayLike
from scipy import special

from firetower.stats import empirical
from firetower.stats.false_alarm_budget import BUDGET, HORIZON
from firetower.stats.summaries import Floats


def update(evidence: float, since: int, increment: float, start: int) -> tuple[float, int]:
    """The evidence and the change point, after rows from `start` on that add `increment`.

    Compiled loops may call it too.
    """
    total = evidence + increment
    return max(total, type(total)(0)), since if evidence > 0 else start


register_jitable(update)


def alarm_level(share: float, tests: ArrayLike, positions: ArrayLike) -> Floats:
    """The evidence at which one of so many `tests` alarms, if they spend `share` of the budget.

    By Lorden's bound (1971) a CUSUM reaches level h at most once in exp(h) rows. One whose
    `excursion_rate` is known may add its logarithm.
    """
    rows = HORIZON + np.asarray(positions, dtype=np.float64)
    return np.asarray(np.log(np.maximum(tests, 1) * rows / (BUDGET * share)))


def excursion_rate(divergence: Floats, step_rows: int | None = None) -> Floats:
    """With nothing changed, a CUSUM reaches a high level h `rate * exp(-h)` times a row.

    This is Siegmund's approximation (1985), for an alternative that lies `divergence` nats a row
    from the null. Given the rows between two looks, it credits what they overshoot the level by.
    """
    if step_rows is None:
        return np.minimum(divergence, 1)
    half = np.sqrt(step_rows * divergence / 2)
    below, density = special.ndtr(half), np.exp(-(half**2) / 2) / np.sqrt(2 * np.pi)
    overshoot = (below - 0.5) / half / (half * below + density)
    return np.where(half > 1, empirical.MOST_EXCURSIONS / step_rows, divergence * overshoot**2)
