"""Vectors of 16 floats for numba kernels.

LLVM's loop vectoriser only pays off from 64 columns or so, and keeps no sum in a register across
an outer loop. These intrinsics emit its portable vector type directly, which it maps to the
registers of whatever CPU is present. They support ``+ - * /`` and exist inside kernels only.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16

_INT = ir.IntType(32)
_INTS = ir.VectorType(_INT, LANES)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(_INTS, lanes))


def _broadcast(builder: Any, scalar: Any) -> Any:
    blank = ir.Constant(ir.VectorType(scalar.type, LANES), None)
    return _shuffle(builder, builder.insert_element(blank, scalar, _INT(0)), blank, [0] * LANES)


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _access(context: Any, builder: Any, signature: Any, args: Any) -> tuple[Any, Any, Any, str]:
    """For ``matrix[row, column:]``: its address, whether it fills a vector, its mask, a tag."""
    kind = signature.args[0]
    matrix = context.make_array(kind)(context, builder, args[0])
    row, column = (context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2))
    width = builder.extract_value(matrix.shape, 1)
    address = builder.gep(matrix.data, [builder.add(builder.mul(row, width), column)])
    vector = context.get_value_type(Vector(kind.dtype))
    left = builder.trunc(builder.sub(width, column), _INT)
    mask = builder.icmp_signed(
        "<", ir.Constant(_INTS, list(range(LANES))), _broadcast(builder, left)
    )
    whole = builder.icmp_signed(">=", left, _INT(LANES))
    tag = f"v{LANES}f{kind.dtype.bitwidth}.p0"
    return builder.bitcast(address, vector.as_pointer()), whole, mask, tag


@intrinsic
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """``matrix[row, column:column + 16]`` of a C-contiguous matrix, zero past the row's end."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, whole, mask, tag = _access(context, builder, signature, args)
        vector = context.get_value_type(signature.return_type)
        out = cgutils.alloca_once(builder, vector)
        with builder.if_else(whole, likely=True) as (full, partial):
            with full:
                builder.store(builder.load(address, align=4, typ=vector), out)
            with partial:
                masked = address, _INT(4), mask, ir.Constant(vector, None)
                builder.store(_call(builder, f"llvm.masked.load.{tag}", vector, *masked), out)
        return builder.load(out)

    return Vector(matrix.dtype)(matrix, row, column), build


@intrinsic
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    """Writes what :func:`load` reads."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address, whole, mask, tag = _access(context, builder, signature, args)
        with builder.if_else(whole, likely=True) as (full, partial):
            with full:
                builder.store(args[3], address, align=4)
            with partial:
                masked = args[3], address, _INT(4), mask
                _call(builder, f"llvm.masked.store.{tag}", ir.VoidType(), *masked)

    return types.void(matrix, row, column, value), build


@intrinsic
def splat(_: Any, like: Any, scalar: Any) -> Any:
    """``scalar`` in every lane, with the dtype of the array or vector ``like``."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _broadcast(builder, context.cast(builder, args[1], scalar, like.dtype))

    return Vector(like.dtype)(like, scalar), build


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.v{LANES}f{a.dtype.bitwidth}", args[0].type, *args)

    return a(a, b, c), build


@intrinsic
def if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """``then if a > b else otherwise``, lane by lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[0], args[1]), args[2], args[3])

    return a(a, b, then, otherwise), build


@intrinsic
def greater_bits(_: Any, a: Any, b: Any) -> Any:
    """An integer whose bit ``i`` says whether ``a > b`` in lane ``i``."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", *args), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, b), build


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return bits(bits), build


@intrinsic
def total(_: Any, a: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        for step in (8, 4, 2, 1):
            partner = _shuffle(builder, value, value, [lane ^ step for lane in range(LANES)])
            value = builder.fadd(value, partner)
        return builder.extract_element(value, _INT(0))

    return a.dtype(a), build


@intrinsic
def rotate(_: Any, a: Any, b: Any) -> Any:
    """The complex product, where lanes ``2i`` and ``2i + 1`` are a real and an imaginary part."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        x, y = args
        real = _shuffle(builder, y, y, [lane & ~1 for lane in range(LANES)])
        imaginary = _shuffle(builder, y, y, [lane | 1 for lane in range(LANES)])
        turned = _shuffle(
            builder, x, builder.fneg(x), [i - 1 if i % 2 else LANES + i + 1 for i in range(LANES)]
        )
        return builder.fadd(builder.fmul(x, real), builder.fmul(turned, imaginary))

    return a(a, b), build


@intrinsic
def conjugate(_: Any, a: Any) -> Any:
    """The complex conjugate, in the layout of :func:`rotate`."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = [lane + LANES * (lane % 2) for lane in range(LANES)]
        return _shuffle(builder, args[0], builder.fneg(args[0]), lanes)

    return a(a), build


def _define(operation: Callable[..., Any], instruction: str) -> None:
    type_callable(operation)(lambda _: lambda a, b: a if isinstance(a, Vector) and a == b else None)
    lower_builtin(operation, Vector, Vector)(
        lambda context, builder, signature, args: getattr(builder, instruction)(*args)
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
