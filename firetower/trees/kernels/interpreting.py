"""Running a kernel as plain Python until compiling it is worth the wait.

A detector's loop takes seconds to compile, and milliseconds to interpret over a few hundred rows.
So a kernel that is not in the cache gets a budget of lines to interpret. A call that exceeds it, or
that raises, is undone and made again compiled. Calls of compiled code never pass through here.
"""

import os
import sys
from collections.abc import Callable
from functools import cached_property
from types import CodeType, FrameType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from numba.extending import is_jitted

EAGER = "FIRETOWER_EAGER_KERNELS"
"""Set to 1, each kernel is compiled at its first call."""

# Empirical: a kernel's budget for each byte of its bytecode takes half as long as compiling it. A
# process stops interpreting once about three seconds went on kernels that it then compiled.
_LINES_A_BYTE = 500
_MOST_WASTED_LINES = 6_000_000
_MOST_UNDONE_BYTES = 2**22
_INTERPRETED = "__interpreted__"  # marks the globals of a kernel's copy


class _BudgetSpentError(Exception):
    pass


class Interpreter:
    wasted_lines = 0

    def __init__(self, dispatcher: Any, is_cached: Callable[[tuple[Any, ...]], bool]) -> None:
        self._dispatcher, self._is_cached = dispatcher, is_cached
        self._compile = dispatcher._compile_for_args
        self._uncached: set[tuple[Any, ...]] = set()
        self._lines, self._wasted, self._budget, self._gave_up = 0, 0, 0, False

    def choose(self, *arguments: Any) -> Any:
        """What Numba is to call, when it has no code for the types of these arguments."""
        spent = self._gave_up or Interpreter.wasted_lines > _MOST_WASTED_LINES
        if spent or os.environ.get(EAGER) == "1" or not can_interpret(arguments):
            self._note_waste()
            return self._compile(*arguments)
        signature = tuple(map(self._dispatcher.typeof_pyval, arguments))
        if signature not in self._uncached and self._is_cached(signature):
            return self._compile(*arguments)
        self._uncached.add(signature)
        return self._call

    def interpret(self, *arguments: Any) -> Any:
        """Raises wherever Python may part from compiled code, such as where an integer wraps."""
        function, tracer = self._function, sys.gettrace()
        with np.errstate(all="ignore", over="raise"):
            sys.settrace(self._enter)
            try:
                return _unboxed(function(*arguments))
            finally:
                sys.settrace(tracer)

    def _call(self, *arguments: Any) -> Any:
        before = [(array, array.copy()) for array in _arrays(arguments) if array.flags.writeable]
        try:
            return self.interpret(*arguments)
        except Exception:  # a true error comes again from the compiled code
            self._gave_up = True
            self._note_waste()
        for array, values in before:
            array[...] = values
        return self._dispatcher(*arguments)

    def _note_waste(self) -> None:
        """Each line counts once, though several threads or types may lead to a compilation."""
        before, self._wasted = self._wasted, self._lines
        Interpreter.wasted_lines += self._wasted - before

    def _enter(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        """A finaliser or a signal's handler may run amid a kernel, and must not be cut short."""
        return self._count if _INTERPRETED in frame.f_globals else None

    def _count(self, _frame: FrameType, _event: str, _argument: Any) -> Any:
        self._lines += 1
        if self._lines > self._budget:
            raise _BudgetSpentError
        return self._count

    @cached_property
    def _function(self) -> Callable[..., Any]:
        found: dict[Any, FunctionType] = {}
        function = _uncompiled(self._dispatcher.py_func, found)
        self._budget = _LINES_A_BYTE * sum(len(own.__code__.co_code) for own in found)
        return function


def can_interpret(arguments: tuple[Any, ...]) -> bool:
    """A float32 and a Python float give a float32 in NumPy, and a float64 in Numba."""
    arrays = _arrays(arguments)
    written = sum(array.nbytes for array in arrays if array.flags.writeable)
    return written <= _MOST_UNDONE_BYTES and all(array.dtype != np.float32 for array in arrays)


def _arrays(value: Any) -> list[Any]:
    if isinstance(value, tuple):
        return [array for each in value for array in _arrays(each)]
    return [value] if isinstance(value, np.ndarray | np.generic) else []


def _uncompiled(function: Any, found: dict[Any, FunctionType]) -> FunctionType:
    """A copy of the function that calls the source of the kernels and subroutines that it names.

    Python must not call a compiled subroutine, which has no entry for it.
    """

    def source(value: Any) -> Any:
        if isinstance(value, ModuleType) and value.__name__.startswith("firetower."):
            return SimpleNamespace(**sources(vars(value)))
        value = value.py_func if is_jitted(value) else value
        return _uncompiled(value, found) if isinstance(value, FunctionType) else value

    def sources(scope: dict[str, Any]) -> dict[str, Any]:
        return {name: source(scope[name]) for name in scope.keys() & _names(function.__code__)}

    if function not in found:
        scope = {**function.__globals__, _INTERPRETED: True}
        code, defaults, closure = function.__code__, function.__defaults__, function.__closure__
        found[function] = FunctionType(code, scope, None, defaults, closure)
        scope |= sources(scope)
    return found[function]


def _names(code: CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def _unboxed(result: Any) -> Any:
    """Compiled code returns Python's numbers, and not NumPy's."""
    if isinstance(result, tuple | list):
        return type(result)(map(_unboxed, result))
    return result.item() if isinstance(result, np.generic) else result
