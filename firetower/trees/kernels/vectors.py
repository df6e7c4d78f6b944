"""Eight floats that kernels add, multiply and compare as one value.

LLVM vectorises a plain loop only behind checks of its length and of overlap between its arrays.
Over the few lanes of a single row, those cost more than the arithmetic.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, overload, register_model

from firetower.trees.kernels.compiling import intrinsic

WIDTH = 8


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.llvm = ir.VectorType(element, WIDTH)
        super().__init__(f"Vector({element})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


_FLOATS, _FLAGS = _Vector(ir.DoubleType()), _Vector(ir.IntType(1))


def _spread(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    empty = ir.VectorType(value.type, WIDTH)(ir.Undefined)
    first = builder.insert_element(empty, value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _address(context: Any, builder: Any, signature: Any, given: Any) -> Any:
    """Of the place, in the first argument, that the second names."""
    array = context.make_array(signature.args[0])(context, builder, given[0])
    vector = ir.VectorType(context.get_data_type(signature.args[0].dtype), WIDTH)
    return builder.bitcast(builder.gep(array.data, [given[1]]), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """From a contiguous array of float64."""

    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.load(_address(context, builder, signature, given), align=8)

    return _FLOATS(array, types.uint64), build


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        address = _address(context, builder, signature, given)
        builder.store(_spread(builder, given[2]), address, align=8)
        return context.get_dummy_value()

    return types.void(array, types.uint64, value), build


@intrinsic
def within(_: Any, keys: Any, at: Any, low: Any, span: Any) -> Any:
    """`key - low <= span`, wrapping around."""

    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        own = builder.load(_address(context, builder, signature, given), align=8)
        past = builder.sub(own, _spread(builder, given[2]))
        return builder.icmp_unsigned("<=", past, _spread(builder, given[3]))

    return _FLAGS(keys, types.uint64, types.uint64, types.uint64), build


@intrinsic
def where(_: Any, flags: Any, yes: Any, no: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.select(*(_spread(builder, value) for value in given))

    return _FLOATS(flags, yes, no), build


def _define(symbol: Any, result: _Vector, instruction: str, *leading: str) -> None:
    """Either operand may be a float64, which then stands in every lane."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            return getattr(builder, instruction)(*leading, *(_spread(builder, v) for v in given))

        return result(left, right), build

    def choose(left, right):  # type: ignore[no-untyped-def]
        # Numba requires the same signature as the lambda's, annotations included.
        if _FLOATS in (left, right):
            return lambda left, right: apply(left, right)
        return None

    overload(symbol, jit_options={"forceinline": True})(choose)


_define(operator.add, _FLOATS, "fadd")
_define(operator.sub, _FLOATS, "fsub")
_define(operator.mul, _FLOATS, "fmul")
_define(operator.truediv, _FLOATS, "fdiv")
_define(operator.eq, _FLAGS, "fcmp_ordered", "==")
_define(operator.ge, _FLAGS, "fcmp_ordered", ">=")
