"""Serial Numba code. It checks no bounds, so it only ever sees a validated forest."""
