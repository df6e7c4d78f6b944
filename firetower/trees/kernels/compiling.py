"""How kernels are compiled.

Callers pass in every array, scratch included. That lets Numba leave out reference counting, whose
atomic operations would sit in the inner loops, and it shortens a cold start.
"""

from collections.abc import Callable
from typing import Any

import numba
import numba.extending

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

kernel: Decorator = numba.njit(cache=True, nogil=True, **_OPTIONS)
intrinsic: Decorator = numba.extending.intrinsic
subroutine: Decorator = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
