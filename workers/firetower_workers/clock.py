"""The wall clock. The library never reads it: `now` is always an argument there."""

import time


def now() -> int:
    """Microseconds since 1970 in UTC."""
    return time.time_ns() // 1000
