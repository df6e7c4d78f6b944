"""How often the gate may be wrong, and the bounds and sample sizes that follow from that."""

from math import ceil, floor, log10

from firetower.stats.intervals import Z, normal_quantile

FALSE_PASS = 0.025
"""Of a version that is worse by exactly the margin: the end of the 95% interval that users see."""
POWER = 0.95
"""The chance of passing with the rows that a verdict asks for."""
FALSE_STOP = 0.01
"""Of an equal version, by all the guardrails together."""
GUARDRAIL = FALSE_STOP / 5
"""For each of recent performance, calibration, decisions, coverage and fairness."""


def one_sided(alpha: float) -> float:
    return normal_quantile(2 * alpha)


def reach(half_width: float, alpha: float) -> float:
    """From one side of a 95% interval to the distance of a one-sided bound."""
    return half_width / Z * one_sided(alpha)


def rows_for(rows: int, half_width: float, slack: float) -> int:
    """The rows with which a figure that is `slack` inside its limit shows it, with `POWER`."""
    needed = reach(half_width, FALSE_PASS) + reach(half_width, 1 - POWER)
    return ceil(rows * (needed / slack) ** 2)


def roughly(rows: int) -> int:
    """Rounded up to two digits.

    >>> roughly(7), roughly(12_345)
    (7, 13000)
    """
    step: int = 10 ** max(floor(log10(max(rows, 1))) - 1, 0)
    return ceil(max(rows, 1) / step) * step
