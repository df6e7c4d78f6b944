"""Numba's cache on disk, made optional: a full or read-only disk costs a compilation, no more."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError:
            # The index is written first, and may now name a file that holds an older kernel.
            with suppress(OSError):
                Path(self._cache_file._index_path).unlink()


def cached(dispatcher: Any) -> Any:
    """What `cache=True` does, for a function that `numba.njit` has wrapped."""
    with suppress(RuntimeError):  # no folder can be written to
        dispatcher._cache = _OptionalCache(dispatcher.py_func)
    return dispatcher
