"""Vectors for Numba, as LLVM's portable vector types.

A vector may be wider than a register: LLVM splits it for whatever processor it finds (AVX2, AVX-512, NEON).
Arrays are addressed by flat element offset, with no bounds check.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 32 if "+avx512f" in _FEATURES else 16
"""Floats in a row of a register tile: six such rows, and their operands, fit the register file."""

Typed = tuple[Any, Callable[..., Any]]
I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, pointee: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    offset = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset], inbounds=True), pointee.as_pointer())


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call the LLVM intrinsic `name`, specialised to the type of its first argument."""
    vector = arguments[0].type
    function = ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, function, name), arguments)


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


def _is_float(vector: Vector) -> bool:
    return isinstance(vector.dtype, types.Float)


def _compare(builder: Any, vector: Vector, relation: str, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if _is_float(vector) else builder.icmp_signed)(relation, a, b)


@intrinsic
def peek(_: Any, array: Any, offset: Any) -> Typed:
    """One element."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, context.get_data_type(array.dtype)))

    return array.dtype(array, offset), build


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, words: Any) -> Typed:
    """The vector that fills `words` 32-bit words: that many floats, or twice as many 16-bit integers."""
    vector = Vector(array.dtype, words.literal_value * 32 // array.dtype.bitwidth)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, context.get_value_type(vector)), align=1)

    return vector(array, offset, words), build


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Typed:
    """Write a vector. Floats that go into an integer array are rounded to the nearest."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = arguments[2]
        if vector.dtype != array.dtype:
            value = builder.fptosi(_call(builder, "rint", value.type, value), ir.VectorType(I32, vector.lanes))
            value = builder.trunc(value, context.get_value_type(Vector(array.dtype, vector.lanes)))
        builder.store(value, _address(context, builder, signature, arguments, value.type), align=1)

    return types.none(array, offset, vector), build


@intrinsic
def splat(_: Any, value: Any, like: Any) -> Typed:
    """`value` in every lane of a vector of the same type as `like`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(arguments[1], context.cast(builder, arguments[0], value, like.dtype), I32(0))
        return _shuffle(builder, first, first, [0] * like.lanes)

    return like(value, like), build


def _arithmetic(operation: Any, on_floats: str, on_integers: str) -> None:
    @intrinsic
    def lanewise(_: Any, a: Any, b: Any) -> Typed:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            if _is_float(a):
                return getattr(builder, on_floats)(*arguments, flags=["contract"])
            return getattr(builder, on_integers)(*arguments)

        return a(a, a), build

    overload(operation)(lambda a, b: (lambda a, b: lanewise(a, b)) if isinstance(a, Vector) else None)


_arithmetic(operator.add, "fadd", "add")
_arithmetic(operator.mul, "fmul", "mul")


@intrinsic
def if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Typed:
    """`then if a > b else otherwise`, lane by lane."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(_compare(builder, a, ">", *arguments[:2]), *arguments[2:])

    return then(a, a, then, then), build


@intrinsic
def largest(_: Any, vector: Any) -> Typed:
    """The largest lane. No lane may be NaN."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = "vector.reduce.fmax" if _is_float(vector) else "vector.reduce.smax"
        result = _call(builder, name, arguments[0].type.element, arguments[0])
        if _is_float(vector):
            result.fastmath.add("nnan")
        return result

    return vector.dtype(vector), build


@intrinsic
def store_at_least(_: Any, array: Any, offset: Any, a: Any, b: Any) -> Typed:
    """Write one bit for each lane, set where a ≥ b, lowest lane first."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        bits = builder.bitcast(_compare(builder, a, ">=", *arguments[2:]), ir.IntType(a.lanes))
        builder.store(bits, _address(context, builder, signature, arguments, bits.type), align=1)

    return types.none(array, offset, a, a), build


@intrinsic
def transpose(_: Any, rows: Any) -> Typed:
    """Eight vectors of eight lanes, transposed."""
    rounds = [
        (1, [0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]),
        (2, [0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]),
        (4, [0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]),
    ]

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        v = cgutils.unpack_tuple(builder, arguments[0])
        for gap, low, high in rounds:
            v = [_shuffle(builder, v[i & ~gap], v[i | gap], high if i & gap else low) for i in range(8)]
        return context.make_tuple(builder, rows, [v[i] for i in (0, 2, 1, 3, 4, 6, 5, 7)])

    return rows(rows), build
