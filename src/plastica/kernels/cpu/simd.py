"""Vectors for Numba, as LLVM's portable vector types.

A vector may be wider than a register: LLVM splits it for whatever processor it finds (AVX2, AVX-512, NEON).
Arrays are addressed by flat element offset, with no bounds check.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

_FEATURES = binding.get_host_cpu_features().flatten() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 32 if "+avx512f" in _FEATURES else 16
"""Floats in a row of a register tile: six such rows, and their operands, fit the register file."""
PAIRS_PAY = "+avx512vnni" in _FEATURES if LANES == 32 else "+avx2" in _FEATURES
"""Whether `pair_products` is one instruction, with more products to the cycle than floats get."""

type Typed = tuple[Any, Callable[..., Any]]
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
    return builder.bitcast(builder.gep(data, [offset]), pointee.as_pointer())


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call the LLVM intrinsic `name`, specialised to the type of its first argument."""
    vector = arguments[0].type
    function = ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, function, name), arguments)


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(I32, len(lanes)), lanes))


@intrinsic
def peek(_: Any, array: Any, offset: Any) -> Typed:
    """One element."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, context.get_data_type(array.dtype)))

    return array.dtype(array, offset), build


@intrinsic
def peek_four(_: Any, array: Any, offset: Any) -> Typed:
    """Four unsigned integers from one load, which leaves the load ports to the vectors."""
    bits = array.dtype.bitwidth

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        wide = builder.load(_address(context, builder, signature, arguments, ir.IntType(4 * bits)), align=1)
        parts = [builder.trunc(builder.lshr(wide, wide.type(bits * i)), ir.IntType(bits)) for i in range(4)]
        return context.make_tuple(builder, signature.return_type, parts if sys.byteorder == "little" else parts[::-1])

    return types.UniTuple(array.dtype, 4)(array, offset), build


@intrinsic
def poke(_: Any, array: Any, offset: Any, value: Any) -> Typed:
    """Write one element."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments, arguments[2].type))

    return types.none(array, offset, array.dtype), build


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Typed:
    """Ask for a cache line. The offset may lie past the array's end."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments, ir.IntType(8))
        function = ir.FunctionType(ir.VoidType(), [address.type, I32, I32, I32])
        read, keep, data = I32(0), I32(3), I32(1)
        builder.call(
            cgutils.get_or_insert_function(builder.module, function, "llvm.prefetch.p0"), [address, read, keep, data]
        )

    return types.none(array, offset), build


@intrinsic
def successor(_: Any, counter: Any) -> Typed:
    """`counter + 1`, hidden from the optimiser so that it leaves the loop rolled.

    An unrolled loop has two exits to mispredict, which costs dearly where lengths are short and random.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = builder.add(arguments[0], arguments[0].type(1))
        return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], side_effect=False)

    return counter(counter), build


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, offset: Any, words: Any) -> Typed:
    """The vector that fills `words` 32-bit words: that many floats, or twice as many 16-bit integers."""
    vector = Vector(array.dtype, words.literal_value * 32 // array.dtype.bitwidth)

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, context.get_value_type(vector)), align=1)

    return vector(array, offset, words), build


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Typed:
    """Write a vector. Floats that go into an integer array must be whole."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = arguments[2]
        if vector.dtype != array.dtype:
            if isinstance(vector.dtype, types.Float):
                value = builder.fptosi(value, ir.VectorType(I32, vector.lanes))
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
            if isinstance(a.dtype, types.Float):
                return getattr(builder, on_floats)(*arguments, flags=["contract"])
            return getattr(builder, on_integers)(*arguments)

        return a(a, a), build

    overload(operation)(lambda a, b: (lambda a, b: lanewise(a, b)) if isinstance(a, Vector) else None)


_arithmetic(operator.add, "fadd", "add")
_arithmetic(operator.sub, "fsub", "sub")
_arithmetic(operator.mul, "fmul", "mul")
_arithmetic(operator.rshift, "", "lshr")


@intrinsic
def pair_products(_: Any, a: Any, b: Any) -> Typed:
    """a₀b₀ + a₁b₁, where each 32-bit lane holds two signed 16-bit integers."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * a.lanes) for bits in (16, 32))
        both = builder.mul(*(builder.sext(builder.bitcast(pairs, narrow), wide) for pairs in arguments))
        return builder.add(*(_shuffle(builder, both, both, list(range(odd, 2 * a.lanes, 2))) for odd in (0, 1)))

    return a(a, a), build


@intrinsic
def rounded(_: Any, vector: Any) -> Typed:
    """To the nearest whole number."""
    return vector(vector), lambda _, builder, __, arguments: _call(builder, "rint", arguments[0].type, arguments[0])


@intrinsic
def square_root(_: Any, vector: Any) -> Typed:
    """Negative lanes give 0."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, zero = arguments[0], ir.Constant(arguments[0].type, None)
        return _call(builder, "sqrt", value.type, builder.select(builder.fcmp_ordered(">", value, zero), value, zero))

    return vector(vector), build


@intrinsic
def as_floats(_: Any, vector: Any) -> Typed:
    """Unsigned integers as float32."""
    floats = Vector(types.float32, vector.lanes)
    return floats(vector), lambda context, builder, _, arguments: builder.uitofp(
        *arguments, context.get_value_type(floats)
    )


def _choice(comparison: str) -> Any:
    """`then if a compares so with b else otherwise`, lane by lane."""

    @intrinsic
    def choose(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Typed:
        def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *arguments[:2]), *arguments[2:])

        return then(a, a, then, then), build

    return choose


if_greater, if_equal = _choice(">"), _choice("==")


@intrinsic
def largest(_: Any, vector: Any) -> Typed:
    """The largest lane. No lane may be NaN."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        result = _call(builder, "vector.reduce.fmax", arguments[0].type.element, arguments[0])
        result.fastmath.add("nnan")
        return result

    return vector.dtype(vector), build


@intrinsic
def at_least(_: Any, a: Any, b: Any) -> Typed:
    """An integer with a bit for each lane, set where a ≥ b, lowest lane first."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(
            builder.bitcast(builder.fcmp_ordered(">=", *arguments), ir.IntType(a.lanes)), ir.IntType(64)
        )

    return types.int64(a, a), build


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
