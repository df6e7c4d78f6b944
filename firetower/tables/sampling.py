"""Seeded draws that are the same in every release of NumPy.

Saved evidence and summaries belong to the bins and segments that a draw from the reference picked,
and each process draws again. NumPy promises to keep the streams of `PCG64` and `RandomState`, but
not those of `default_rng` or `Generator`; nor does Polars those of its samples and hashes. What
is drawn here must never change, or stored states lose their meaning.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from firetower.tables.rows import Rows


def fixed_stream() -> np.random.RandomState:
    return np.random.RandomState(np.random.PCG64(0))


def drawn(rows: Rows, most: int) -> Rows:
    """A uniform sample in the rows' own order, or all of them if they are no more than `most`."""
    return rows if len(rows) <= most else rows.take(drawn_positions(len(rows), most))


def drawn_positions(among: int, count: int) -> NDArray[np.int64]:
    """Ascending. The two methods, and the choice between them, are those of NumPy 2's `choice`."""
    words, last = _words(), range(among - count, among)
    if among > 10_000 and count > among // 50:  # the end of a Fisher-Yates shuffle
        moved: dict[int, int] = {}
        for at in reversed(last):
            other = _below(at + 1, words)
            moved[at], moved[other] = moved.get(other, other), moved.get(at, at)
        chosen = {moved[at] for at in last}
    else:  # Floyd's algorithm
        chosen = set()
        for at in last:
            other = _below(at + 1, words)
            chosen.add(at if other in chosen else other)
    return np.sort(np.fromiter(chosen, np.int64, count))


def _words() -> Iterator[int]:
    """Of 32 bits."""
    bits = np.random.PCG64(0)
    while True:
        yield from bits.random_raw(512).astype("<u8").view("<u4").tolist()


def _below(bound: int, words: Iterator[int]) -> int:
    """Lemire's method."""
    while True:
        value, rest = divmod(next(words) * bound, 2**32)
        if rest >= 2**32 % bound:
            return value
