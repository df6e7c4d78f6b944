"""Which of the larger, optional results a report is asked for."""

from collections.abc import Iterable
from contextlib import suppress
from math import isfinite
from typing import Any, NamedTuple, Self

from firetower.contract.errors import InvalidInputError

MOST_THRESHOLDS = 200
AUTO = "auto"

Thresholds = bool | float | Iterable[float]


def read_threshold(given: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if isfinite(number := float(given)):
            return number
    raise InvalidInputError("A threshold must be a finite number, such as 0.7.")


class Curves(NamedTuple):
    thresholds: bool | tuple[float, ...] = False
    """True leaves their choice to the report."""
    group_calibration: bool = False

    @classmethod
    def of(cls, thresholds: Thresholds | str, group_calibration: bool = False) -> Self:
        """Text is as in a URL: `auto`, or numbers between commas."""
        if isinstance(thresholds, bool):
            return cls(thresholds, group_calibration)
        if isinstance(thresholds, str) and thresholds in ("", AUTO):
            return cls(thresholds == AUTO, group_calibration)
        given: Any = thresholds.split(",") if isinstance(thresholds, str) else thresholds
        numbers = tuple(map(read_threshold, given if isinstance(given, Iterable) else [given]))
        if len(numbers) > MOST_THRESHOLDS:
            raise InvalidInputError(f"A report takes at most {MOST_THRESHOLDS} thresholds.")
        return cls(numbers, group_calibration)

    @property
    def checks(self) -> list[str]:
        """Those whose sums they follow from."""
        return ["costs"] * bool(self.thresholds) + ["fairness"] * self.group_calibration

    def query(self) -> dict[str, object]:
        given = self.thresholds
        text = AUTO if given is True else ",".join(map(repr, given or ()))
        return {"thresholds": text or None, "group_calibration": self.group_calibration or None}


NO_CURVES = Curves()
