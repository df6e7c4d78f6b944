"""From text to positions in a fixed list of names."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.checks.kernels import ABSENT, LONG, fill_slots, find_slots, frozen
from firetower.checks.summaries import Integers
from firetower.tables.problems import nulls


class Vocabulary:
    """Arrow holds text of up to 12 bytes within a 16-byte view. Looking views up as two integers
    is several times faster than hashing the text, which is left for longer names.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._enum = pl.Enum(self.names)
        self._slots = np.zeros((max(4 << len(self.names).bit_length(), 512), 3), np.uint64)
        fill_slots(_views(pl.Series(self.names, dtype=pl.String)), self._slots)

    def codes(self, values: pl.Series) -> Integers:
        """Each value's position among the names; `ABSENT`, which is -1, for others and null."""
        codes = np.empty(len(values), np.int64)
        long = find_slots(_views(values), self._slots, codes)
        if long:
            places = np.flatnonzero(codes == LONG)
            found = values.alias("").gather(places).cast(self._enum, strict=False).to_physical()
            codes[places] = found.cast(pl.Int64).fill_null(ABSENT).to_numpy()
        if values.null_count():
            codes[nulls(values)] = ABSENT
        return codes


def _views(values: pl.Series) -> NDArray[np.uint64]:
    if values.dtype != pl.String:
        raise TypeError(f"expected text, not {values.dtype}")
    if not len(values):
        return frozen(np.zeros(0, np.uint64))
    array = values.rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
    return frozen(np.frombuffer(array.buffers()[1], np.uint64, 2 * len(array), 16 * array.offset))
