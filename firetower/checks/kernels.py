"""The loops behind drift: values into cells, and distances between two sets of cells."""

from collections.abc import Callable
from math import log, log2, sqrt
from typing import TypeVar, cast

import numba
import numpy as np

from firetower.checks.columns import LARGEST
from firetower.checks.summaries import Floats, Integers

F = TypeVar("F", bound=Callable[..., object])

PSI_FLOOR = 1e-4
"""The least share that PSI sees, which keeps it finite where a bin is empty."""

_BLOCK = 256


def _compiled(function: F) -> F:
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


@_compiled
def fill_cells(values: Floats, weights: Floats, cuts: Floats, edges: Floats, table: Floats) -> None:
    """Add each value's mass, and its offset from the edge below, to its row of `table`.

    `cuts` is padded with infinity to a power of two. What is not finite goes to the last row.
    """
    cells = np.zeros(_BLOCK, np.uint64)
    one = np.uint64(1)
    invalid = np.uint64(len(table) - 1)
    for start in range(0, len(values), _BLOCK):
        block = values[start : start + _BLOCK]
        block_weights = weights[start : start + _BLOCK]
        cells[:] = 0
        # A block's binary searches advance together and without branches, so their loads overlap.
        step = np.uint64(len(cuts) // 2)
        while step:
            ahead = cuts[step - one :]
            for row in range(len(block)):
                cells[row] += step * np.uint64(ahead[cells[row]] < block[row])
            step >>= one
        for row in range(len(block)):
            value, weight, cell = block[row], block_weights[row], cells[row]
            if np.isfinite(value):
                edge = edges[(max(cell, one) - one) >> one]
                table[cell, 3] += weight * (min(max(value, -LARGEST), LARGEST) - edge)
            else:
                cell = invalid
            table[cell, 0] += 1.0
            table[cell, 1] += weight
            table[cell, 2] += weight * weight


@_compiled
def ordered_distances(
    edges: Floats, reference: Floats, current: Floats, reference_size: float, size: float
) -> tuple[float, float, float]:
    """KS, Wasserstein, and the integral of the standard error of the gap between the two CDFs.

    Both tables hold each cell's share, and its share times its mean offset. A cell's values count
    as lying at their mean, which is exact unless they differ and the CDFs cross among them.
    """
    before = after = ks = area = noise = 0.0
    last = len(current) - 1
    for cell in range(last + 1):
        p, q = reference[cell, 0], current[cell, 0]
        if cell in (0, last):
            area += abs(current[cell, 1])
            if q > 0:
                noise += abs(current[cell, 1]) * sqrt(1 / (q * size))
        elif cell % 2 == 0:
            width = edges[cell // 2] - edges[cell // 2 - 1]
            at_p = min(max(reference[cell, 1] / p, 0.0), width) if p > 0 else 0.0
            at_q = min(max(current[cell, 1] / q, 0.0), width) if q > 0 else 0.0
            gap = before - after
            area += abs(gap) * min(at_p, at_q) + abs(gap + p - q) * (width - max(at_p, at_q))
            area += abs(gap + p if at_p < at_q else gap - q) * abs(at_p - at_q)
            f = min(before + p * (1 - at_p / width), 1.0)
            g = min(after + q * (1 - at_q / width), 1.0)
            # A few rows say little about their own spread, so borrow some from the reference.
            spread = (size * g * (1 - g) + 20 * f * (1 - f)) / (size + 20)
            noise += width * sqrt(f * (1 - f) / reference_size + spread / size)
        before += p
        after += q
        ks = max(ks, abs(before - after))
    return min(ks, 1.0), area, noise


@_compiled
def binned_distances(
    bins: Integers, reference: Floats, current: Floats, reference_size: float, size: float
) -> tuple[float, float, float, float, int]:
    """Over cells pooled into `bins`: PSI, a smoothed PSI, its standard error, JS, bins in use."""
    count = bins.max() + 1
    before, after = np.zeros(count), np.zeros(count)
    for cell in range(len(bins)):
        before[bins[cell]] += reference[cell, 0]
        after[bins[cell]] += current[cell, 0]
    psi = smoothed = divergence = mean_p = mean_q = square_p = square_q = 0.0
    used = 0
    for index in range(count):
        p, q = before[index], after[index]
        if p <= 0 and q <= 0:
            continue
        used += 1
        divergence += p * log2(2 * p / (p + q)) if p > 0 else 0.0
        divergence += q * log2(2 * q / (p + q)) if q > 0 else 0.0
        floor_p, floor_q = max(p, PSI_FLOOR), max(q, PSI_FLOOR)
        psi += (floor_q - floor_p) * log(floor_q / floor_p)
        # Half a row on either side, so that a bin left empty by chance is no evidence.
        soft_p, soft_q = floor_p + 0.5 / reference_size, floor_q + 0.5 / size
        ratio = log(soft_q / soft_p)
        smoothed += max((floor_q - floor_p) * ratio, 0.0)
        slope_p, slope_q = 1 - ratio - soft_q / soft_p, 1 + ratio - soft_p / soft_q
        mean_p += p * slope_p
        mean_q += q * slope_q
        square_p += soft_p * slope_p**2
        square_q += soft_q * slope_q**2
    variance = (square_p - mean_p**2) / reference_size + (square_q - mean_q**2) / size
    distance = sqrt(min(max(divergence / 2, 0.0), 1.0))
    return psi, smoothed, sqrt(max(variance, 0.0)), distance, used
