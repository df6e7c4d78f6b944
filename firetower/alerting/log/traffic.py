"""Running measures of a stream of rows: its pace, and what one sampling weight is worth."""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from firetower.alerting.log.steps import Steps
from firetower.stats import empirical
from firetower.stats.kernels import compiled
from firetower.tables.limits import SLIGHTLY_AHEAD
from firetower.tables.values.microseconds import DAY


@compiled
def _decayed_ratio(
    above: NDArray[np.float64],
    below: NDArray[np.float64],
    decay: NDArray[np.float64],
    sums: NDArray[np.float64],
    least: float,
) -> NDArray[np.float64]:
    ratios = np.empty(len(above))
    for step in range(len(above)):
        sums[0] = sums[0] * decay[step] + above[step]
        sums[1] = sums[1] * decay[step] + below[step]
        ratios[step] = sums[0] / max(sums[1], least)
    return ratios


@compiled
def _steadied(times: NDArray[np.int64], previous: int) -> NDArray[np.int64]:
    """No time passes when a sender with a slower clock follows one with a faster."""
    for step in range(len(times)):
        if 0 < previous - times[step] < SLIGHTLY_AHEAD:
            times[step] = previous
        previous = times[step]
    return times


class Traffic(BaseModel):
    last_time: int | None = None
    pace: list[float] = [0.0, 0.0]
    """Decayed sums of rows and of the time that they took."""
    moments: list[float] = [0.0, 0.0]
    """Decayed sums of the weights' squares and cubes."""

    def daily_rows(self, steps: Steps, times: NDArray[np.int64]) -> NDArray[np.float64]:
        timed = np.logical_and.reduceat(steps.rows.facts["timed"].to_numpy(), steps.starts)
        first = steps.rows.facts["time"][0]
        previous = first if self.last_time is None else self.last_time
        times = _steadied(times.copy(), previous)
        # Days without rows do not count, and a file may run from the newest to the oldest.
        days = steps.rows.facts["time"].to_numpy() // DAY
        changes = np.diff(days, prepend=days[0]) != 0
        changes[steps.starts] = True
        longest = DAY * np.add.reduceat(changes, steps.starts, dtype=np.int64)
        elapsed = np.minimum(abs(np.diff(times, prepend=previous)), longest) * timed.astype(float)
        rows = np.diff(steps.ends, prepend=0) * steps.thinning * timed
        sums = np.array(self.pace)
        decay = (1 - elapsed / empirical.TRAFFIC_WINDOW).clip(0)
        pace = _decayed_ratio(rows, elapsed, decay, sums, float(empirical.SHORTEST_TRAFFIC_SPAN))
        self.last_time, self.pace = int(times[-1]), sums.tolist()
        return np.asarray(pace * DAY * timed)

    def weights(self, steps: Steps) -> NDArray[np.float64]:
        """Times the recent steps' `evidence_scale`: one step's own would bias shares."""
        weights = steps.rows.facts["weight"].to_numpy()
        squares = np.add.reduceat(weights * weights, steps.starts)
        cubes = np.add.reduceat(weights * weights * weights, steps.starts)
        sums = np.array(self.moments)
        decay = np.full(len(cubes), empirical.WEIGHT_DECAY)
        scale = _decayed_ratio(squares, cubes, decay, sums, 1e-300)
        self.moments = sums.tolist()
        return np.asarray(weights * np.repeat(scale, np.diff(steps.ends, prepend=0)))
