"""How well a surrogate follows the model that it explains."""

from typing import Annotated, Literal

from pydantic import Field

from firetower.contract.results.base import Result
from firetower.contract.settings.fields import Finite

FAITHFUL = 0.8
"""Empirical: the least fidelity at which reasons are given. Lower gives more, and more wrong."""
FEWEST_LIVE_ROWS = 200
"""Empirical: a smaller window's fidelity is too uncertain to withhold every row's reasons."""


class Fidelity(Result):
    """Measured on reference rows that the surrogate was not fitted to."""

    fitted_to: Literal["queries", "scores"]
    """The estimator's answers on and around the reference, or the reference's logged outputs."""
    r2: Annotated[Finite, Field(le=1)]
    """The share of the outputs' variance that it reproduces; for a classifier, in log-odds."""
    rows: Annotated[int, Field(gt=0)]
    spread: Annotated[Finite, Field(gt=0)]
    """The outputs' standard deviation, on the same scale."""
    floor: Annotated[float, Field(gt=0, lt=0.5)] | None = None
    """Stands for a probability of exactly 0, which has no log-odds. None on other scales."""
    of_decisions: bool = False
    """The classifier has no scores, so it imitates the decision for each class, as 0 or 1."""

    @property
    def faithful(self) -> bool:
        return self.r2 >= FAITHFUL

    @property
    def statement(self) -> str:
        """To follow "a surrogate, which"."""
        # Rounded down, so that it never reads as perfect, or as the limit that it misses.
        share = f"{min(max(int(100 * self.r2), 0), 99)}% of the model's variance on held-out rows"
        if self.faithful:
            return f"reproduces {share}"
        return f"reproduces only {share}, where reasons need a fidelity of {FAITHFUL:.0%}"


class Lapsed(Fidelity):
    """That of a surrogate which did well on the reference, and does badly on live traffic."""

    @property
    def faithful(self) -> bool:
        return False

    @property
    def statement(self) -> str:
        return f"has a fidelity of under {FAITHFUL:.0%} on the latest traffic, too low for reasons"
