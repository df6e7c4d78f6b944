"""How kernels are compiled.

Callers pass in every array, scratch included. That lets Numba leave out reference counting, whose
atomic operations would sit in the inner loops, and it shortens a cold start.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numba.extending
import numpy as np
from numpy.typing import NDArray

from firetower.trees.kernels.caching import cached

T = TypeVar("T", bound=np.generic)
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}

intrinsic: Decorator = numba.extending.intrinsic
subroutine: Decorator = numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    compiled: Callable[..., Any] = cached(numba.njit(nogil=True, **_OPTIONS)(function))
    return compiled


def frozen(values: NDArray[T]) -> NDArray[T]:
    """Numba compiles once per layout and writability, so it is always given the same."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view
