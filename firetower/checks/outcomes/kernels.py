"""The loops over rows. They live in one file because Numba's cache notices only its own file."""

from typing import Any

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

Array = NDArray[Any]

LANES = 8
"""Columns of values are summed this many at a time, so their number is padded to a multiple."""


@njit(cache=True, nogil=True, error_model="numpy")
def add_tables(linear: Array, cells: Array, columns: Array, tables: Array) -> None:
    for term in range(len(tables)):
        first, second, table = cells[columns[term, 0]], cells[columns[term, 1]], tables[term]
        for row in range(len(linear)):
            linear[row] += table[first[row], second[row]]


@njit(cache=True, nogil=True, error_model="numpy")
def gather_term(
    first: Array, second: Array, level: Array, levels: int, gradient: Array, curvature: Array
) -> tuple[Array, Array]:
    pull, mass = np.zeros(levels), np.zeros(levels)
    for row in range(len(gradient)):
        index = level[first[row], second[row]]
        pull[index] += gradient[row]
        mass[index] += curvature[row]
    return pull, mass


@njit(cache=True, nogil=True, error_model="numpy")
def shift_term(
    first: Array, second: Array, steps: Array, linear: Array, gradient: Array, curvature: Array
) -> None:
    for row in range(len(linear)):
        step = steps[first[row], second[row]]
        linear[row] += step
        gradient[row] -= curvature[row] * step


@njit(cache=True, nogil=True, error_model="numpy")
def add_by_segment(
    sums: Array, cells: Array, masks: Array, values: Array, start: int, stop: int
) -> None:
    """Add each row's `values` to the `sums` of every segment that holds the row.

    `masks[feature, cell]` has a bit for each segment that allows that cell.
    """
    words = masks.shape[2]
    members = np.empty(words, np.uint64)
    listed = np.empty(len(sums), np.uint64)
    flat, width = sums.reshape(-1), np.uint64(sums.shape[1])
    for row in range(start, stop):
        members[:] = masks[-1, 0]
        for feature in range(len(masks) - 1):
            allowed = masks[feature, cells[feature, row]]
            for word in range(words):
                members[word] &= allowed[word]
        count = 0
        for word in range(words):
            bits = members[word]
            while bits:
                listed[count] = (np.uint64(64 * word) + trailing_zeros(bits)) * width
                bits &= bits - np.uint64(1)
                count += 1
        for lane in range(0, values.shape[1], LANES):
            # Spelt out so that the row's values stay in registers.
            v = values[row, lane : lane + LANES]
            v0, v1, v2, v3, v4, v5, v6, v7 = v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]
            for member in range(count):
                at = listed[member] + np.uint64(lane)
                flat[at] += v0
                flat[at + np.uint64(1)] += v1
                flat[at + np.uint64(2)] += v2
                flat[at + np.uint64(3)] += v3
                flat[at + np.uint64(4)] += v4
                flat[at + np.uint64(5)] += v5
                flat[at + np.uint64(6)] += v6
                flat[at + np.uint64(7)] += v7


@njit(cache=True, nogil=True, error_model="numpy")
def run_cusums(
    evidence: Array,
    since: Array,
    lead: Array,
    cells: Array,
    masks: Array,
    values: Array,
    handicaps: Array,
    crowding: Array,
    offsets: Array,
    first: int,
    ends: Array,
    positions: Array,
    levels: Array,
    volumes: Array,
) -> int:
    """Advance one CUSUM for each segment and alternative, from step `first` to a change of verdict.

    `evidence` and `since` (where each run began) are flat, as are the `handicaps` charged for each
    row, the `crowding` by which a day's volume discounts evidence, and the `offsets` of each test's
    alarm level. The last column of `values` is the row's weight. `ends` and `positions` begin with
    the start of the first step. `lead` holds the index of the leading test (-1 if all is well), its
    highest evidence over its offset, the height at which that is next worth telling, and the
    position at which it was highest.

    Returns the step at which the lead is worth telling or is lost, else the number of steps.
    """
    width = values.shape[1]
    sums = np.empty((len(evidence) // width, width), values.dtype)
    gains = sums.reshape(-1)
    for step in range(first, len(levels)):
        gains[:] = 0
        add_by_segment(sums, cells, masks, values, ends[step], ends[step + 1])
        for segment in range(len(sums)):
            weight = sums[segment, width - 1]
            for lane in range(width):
                sums[segment, lane] -= weight * handicaps[segment * width + lane]
        volume, position = np.float32(volumes[step]), positions[step + 1]
        record = np.float32(max(levels[step], lead[1]))
        records = 0
        for test in range(len(evidence)):
            total = evidence[test] + gains[test] / (np.float32(1) + crowding[test] * volume)
            evidence[test] = max(total, np.float32(0))
            since[test] = since[test] if total > 0 else position
            records += total - offsets[test] > record
        if records:
            leader = int(np.argmax(evidence - offsets))
            lead[0], lead[1], lead[3] = leader, evidence[leader] - offsets[leader], position
            if lead[1] >= lead[2]:
                return step
        elif lead[0] >= 0:
            leader = int(lead[0])
            peak, level = lead[1] + offsets[leader], levels[step] + offsets[leader]
            if evidence[leader] <= max(peak - 2 * level, 0):
                lead[0] = -1
                return step
    return len(levels)
