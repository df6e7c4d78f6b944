"""A hash table of Arrow's 16-byte string views, each taken as two integers."""

from typing import Any

import numpy as np

from firetower.trees.kernels.compiling import kernel, subroutine

ABSENT, LONG = -1, -2

_INLINE_BYTES = 12
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@subroutine
def _slot_of(head: np.uint64, tail: np.uint64, slots: Any) -> np.uint64:
    """Where a view is, or would go, in an open-addressed table of (head, tail, position + 1)."""
    mask = np.uint64(len(slots) - 1)
    mixed = (head ^ (head >> np.uint64(29)) ^ (tail * _MIXER) ^ (tail >> np.uint64(32))) * _MIXER
    slot = (mixed >> np.uint64(40)) & mask
    while (slots[slot, 0] != head or slots[slot, 1] != tail) and slots[slot, 2]:
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def fill_slots(views: Any, slots: Any) -> None:
    for row in range(len(views) // 2):
        head, tail = views[2 * row], views[2 * row + 1]
        if np.uint32(head) <= _INLINE_BYTES:
            slot = _slot_of(head, tail, slots)
            slots[slot, 0], slots[slot, 1], slots[slot, 2] = head, tail, row + 1


@kernel
def find_slots(views: Any, slots: Any, codes: Any) -> int:
    """Sets each view's position, `ABSENT` or `LONG`. Returns how many are long."""
    long = 0
    for row in range(len(codes)):
        head, tail = views[2 * row], views[2 * row + 1]
        if np.uint32(head) <= _INLINE_BYTES:
            codes[row] = np.int64(slots[_slot_of(head, tail, slots), 2]) - 1
        else:
            codes[row] = LONG
            long += 1
    return long
