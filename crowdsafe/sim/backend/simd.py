"""SIMD types and intrinsics, for use in compiled code only.

A SIMD value has `SIMD_WIDTH` lanes, usually one per world. Each lane of a `SimdFloat` is a
float32, of a `SimdVector` an (x, y) pair, and of a `SimdMask` a boolean. Kernels apply ordinary
operators to them; scalars broadcast to all lanes, and a `SimdFloat` to both components. Only
`has_true_lane` reads across lanes, so a world's result does not depend on the rest of its batch.

A *field* is the storage of a SIMD value: a contiguous float32 array of shape (SIMD_WIDTH,) for a
`SimdFloat`, or (2, SIMD_WIDTH) for a `SimdVector`.

The parameters of an `@intrinsic` are the Numba types of the arguments that a kernel passes. Its
docstring describes the call as the kernel sees it.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.core.types import Array, Type
from numba.core.types.containers import UniTuple
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from crowdsafe.sim.backend import SIMD_WIDTH
from crowdsafe.sim.backend.jit import Definition, Values, device_function

# These have no Python representation.
type SimdFloat = Any
type SimdVector = Any
type SimdMask = Any

# Takes an `IRBuilder` and LLVM vectors, emits one operation on them, and returns its result.
type _Emitter = Callable[..., Value]

_INT32 = ir.IntType(32)
_FLOATS = ir.VectorType(ir.FloatType(), SIMD_WIDTH)
_INTS = ir.VectorType(_INT32, SIMD_WIDTH)


class _SimdType(Type):
    """The Numba type of a SIMD value: `num_components` LLVM vectors of `element_type`."""

    def __init__(self, name: str, element_type: ir.Type, num_components: int) -> None:
        super().__init__(name)
        self.element_type, self.num_components = element_type, num_components


_FLOAT = _SimdType("SimdFloat", ir.FloatType(), 1)
_VECTOR = _SimdType("SimdVector", ir.FloatType(), 2)
_MASK = _SimdType("SimdMask", ir.IntType(1), 1)


@register_model(_SimdType)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: object, simd_type: _SimdType) -> None:
        lanes = ir.VectorType(simd_type.element_type, SIMD_WIDTH)
        super().__init__(manager, simd_type, ir.ArrayType(lanes, simd_type.num_components))


def _broadcast(
    context: BaseContext, builder: IRBuilder, value_type: Type, value: Value, axis: int
) -> Value:
    """Return component `axis` of a SIMD value or of a scalar, as an LLVM vector."""
    if isinstance(value_type, _SimdType):
        return builder.extract_value(value, min(axis, value_type.num_components - 1))
    scalar = context.cast(builder, value, value_type, types.float32)
    first_lane = builder.insert_element(_FLOATS(None), scalar, _INT32(0))
    return builder.shuffle_vector(first_lane, first_lane, _INTS(None))


def _emit_math(name: str, builder: IRBuilder, *values: Value) -> Value:
    """Emit a call to the LLVM intrinsic `llvm.<name>` on float vectors."""
    function_type = ir.FunctionType(_FLOATS, [_FLOATS] * len(values))
    symbol = f"llvm.{name}.v{SIMD_WIDTH}f32"
    return builder.call(builder.module.declare_intrinsic(symbol, fnty=function_type), values)


def _emit_comparison(symbol: str, builder: IRBuilder, a: Value, b: Value) -> Value:
    return builder.fcmp_ordered(symbol, a, b)


def _emit_extremum(symbol: str, builder: IRBuilder, a: Value, b: Value) -> Value:
    return builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


def _make_elementwise(emit: _Emitter) -> Callable[..., Value]:
    """Return a code generator that applies `emit` to each component of its broadcast arguments."""

    def generate(context: BaseContext, builder: IRBuilder, sig: Signature, args: Values) -> Value:
        operands = list(zip(sig.args, args, strict=True))
        components = [
            emit(builder, *(_broadcast(context, builder, *operand, axis) for operand in operands))
            for axis in range(sig.return_type.num_components)
        ]
        return cgutils.pack_array(builder, components)

    return generate


def _promote_types(*operand_types: Type) -> _SimdType:
    return _VECTOR if _VECTOR in operand_types else _FLOAT


def _define_elementwise(emit: _Emitter, *operand_types: Type) -> Definition:
    """Define an intrinsic that returns a `SimdVector` if any operand is one, else a `SimdFloat`."""
    return _promote_types(*operand_types)(*operand_types), _make_elementwise(emit)


def _register_binary(operation: object, emit: _Emitter, result_type: Type | None = None) -> None:
    def infer_type(a: Type, b: Type) -> Type | None:
        is_simd = isinstance(a, _SimdType) or isinstance(b, _SimdType)
        return (result_type or _promote_types(a, b)) if is_simd else None

    type_callable(operation)(lambda context: infer_type)
    for pair in ((_SimdType, _SimdType), (_SimdType, types.Number), (types.Number, _SimdType)):
        lower_builtin(operation, *pair)(_make_elementwise(emit))


def _register_unary(operation: object, emit: _Emitter) -> None:
    type_callable(operation)(lambda context: lambda a: a if isinstance(a, _SimdType) else None)
    lower_builtin(operation, _SimdType)(_make_elementwise(emit))


_register_binary(operator.add, IRBuilder.fadd)
_register_binary(operator.sub, IRBuilder.fsub)
_register_binary(operator.mul, IRBuilder.fmul)
_register_binary(operator.truediv, IRBuilder.fdiv)
_register_binary(operator.and_, IRBuilder.and_, _MASK)
_register_binary(operator.or_, IRBuilder.or_, _MASK)
_register_binary(operator.lt, partial(_emit_comparison, "<"), _MASK)
_register_binary(operator.le, partial(_emit_comparison, "<="), _MASK)
_register_binary(operator.gt, partial(_emit_comparison, ">"), _MASK)
_register_binary(operator.ge, partial(_emit_comparison, ">="), _MASK)
_register_unary(operator.neg, IRBuilder.fneg)
_register_unary(operator.invert, IRBuilder.not_)
_register_unary(abs, partial(_emit_math, "fabs"))


@intrinsic
def where(_: object, mask: Type, if_true: Type, if_false: Type) -> Definition:
    """Return `if_true` in the lanes where `mask` is true, and `if_false` in the rest."""
    return _define_elementwise(IRBuilder.select, mask, if_true, if_false)


@intrinsic
def minimum(_: object, a: Type, b: Type) -> Definition:
    """Return the elementwise minimum of `a` and `b`, or `b` where either is NaN."""
    return _define_elementwise(partial(_emit_extremum, "<"), a, b)


@intrinsic
def maximum(_: object, a: Type, b: Type) -> Definition:
    """Return the elementwise maximum of `a` and `b`, or `b` where either is NaN."""
    return _define_elementwise(partial(_emit_extremum, ">"), a, b)


@intrinsic
def sqrt(_: object, value: Type) -> Definition:
    """Return the elementwise square root of `value`."""
    return _define_elementwise(partial(_emit_math, "sqrt"), value)


@intrinsic
def round_nearest(_: object, value: Type) -> Definition:
    """Round `value` elementwise to the nearest integer, with ties to even."""
    return _define_elementwise(partial(_emit_math, "rint"), value)


@intrinsic
def multiply_add(_: object, a: Type, b: Type, c: Type) -> Definition:
    """Return `a * b + c`, as one fused instruction where the processor has it."""
    return _define_elementwise(partial(_emit_math, "fmuladd"), a, b, c)


@intrinsic
def splat(_: object, scalar: Type) -> Definition:
    """Return a `SimdFloat` with `scalar` in every lane."""
    return _define_elementwise(lambda builder, lanes: lanes, scalar)


@intrinsic
def make_vector(_: object, x: Type, y: Type) -> Definition:
    """Return the `SimdVector` with components `x` and `y`, each a `SimdFloat` or a scalar."""

    def generate(context: BaseContext, builder: IRBuilder, sig: Signature, args: Values) -> Value:
        components = [_broadcast(context, builder, sig.args[i], args[i], 0) for i in (0, 1)]
        return cgutils.pack_array(builder, components)

    return _VECTOR(x, y), generate


@intrinsic
def split_components(_: object, vector: Type) -> Definition:
    """Return the x and y components of `vector`, as two `SimdFloat` values."""

    def generate(context: BaseContext, builder: IRBuilder, sig: Signature, args: Values) -> Value:
        x, y = (cgutils.pack_array(builder, [builder.extract_value(args[0], i)]) for i in (0, 1))
        return context.make_tuple(builder, sig.return_type, [x, y])

    return UniTuple(_FLOAT, 2)(vector), generate


@intrinsic
def has_true_lane(_: object, mask: Type) -> Definition:
    """Return whether any lane of `mask` is true. Use it only to skip work that has no effect."""

    def generate(context: BaseContext, builder: IRBuilder, sig: Signature, args: Values) -> Value:
        bits = builder.bitcast(builder.extract_value(args[0], 0), ir.IntType(SIMD_WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(mask), generate


@intrinsic
def extract_lane(_: object, mask: Type, lane: Type) -> Definition:
    """Return the boolean at index `lane` of `mask`."""

    def generate(context: BaseContext, builder: IRBuilder, sig: Signature, args: Values) -> Value:
        return builder.extract_element(builder.extract_value(args[0], 0), args[1])

    return types.boolean(mask, lane), generate


def _get_value_type(field: Array) -> _SimdType:
    return _VECTOR if field.ndim == 2 else _FLOAT


def _get_addresses(context: BaseContext, builder: IRBuilder, field: Array, array: Value) -> Values:
    """Return a float pointer to each component of `array`, whose Numba type is `field`."""
    data = context.make_array(field)(context, builder, array).data
    return [builder.gep(data, [_INT32(axis * SIMD_WIDTH)]) for axis in range(field.ndim)]


@intrinsic
def load(_: object, field: Array) -> Definition:
    """Return the `SimdFloat` or `SimdVector` that is stored in `field`."""

    def generate(context: BaseContext, builder: IRBuilder, sig: Signature, args: Values) -> Value:
        components = [
            builder.load(builder.bitcast(address, _FLOATS.as_pointer()), align=4, typ=_FLOATS)
            for address in _get_addresses(context, builder, field, args[0])
        ]
        return cgutils.pack_array(builder, components)

    return _get_value_type(field)(field), generate


@intrinsic
def store(_: object, field: Array, value: Type) -> Definition:
    """Write `value`, broadcast as needed, to every lane of `field`."""

    def generate(context: BaseContext, builder: IRBuilder, sig: Signature, args: Values) -> None:
        for axis, address in enumerate(_get_addresses(context, builder, field, args[0])):
            component = _broadcast(context, builder, sig.args[1], args[1], axis)
            builder.store(component, builder.bitcast(address, _FLOATS.as_pointer()), align=4)

    return types.void(field, value), generate


@intrinsic
def gather(_: object, records: Array, first_field: Array, index: Type) -> Definition:
    """Load a field from a different record in each lane.

    Args:
        records: A contiguous structured array, shape (n,).
        first_field: The field to load, taken from `records[0]`.
        index: A `SimdFloat` of record indices. They are not checked against n.

    Returns:
        The SIMD value whose lane i is lane i of that field in `records[index[i]]`.
    """
    assert isinstance(records.dtype, types.Record)
    floats_per_record = records.dtype.size // 4

    def generate(context: BaseContext, builder: IRBuilder, sig: Signature, args: Values) -> Value:
        rows = builder.fptosi(builder.extract_value(args[2], 0), _INTS)
        offsets = builder.mul(rows, _INTS([floats_per_record] * SIMD_WIDTH))
        offsets = builder.add(offsets, _INTS(list(range(SIMD_WIDTH))))
        components = []
        for address in _get_addresses(context, builder, first_field, args[1]):
            component = _FLOATS(None)
            for lane in map(_INT32, range(SIMD_WIDTH)):
                element = builder.gep(address, [builder.extract_element(offsets, lane)])
                component = builder.insert_element(component, builder.load(element), lane)
            components.append(component)
        return cgutils.pack_array(builder, components)

    return _get_value_type(first_field)(records, first_field, index), generate


@device_function
def store_masked(field: np.ndarray, mask: SimdMask, value: SimdFloat | SimdVector) -> None:
    """Write `value` to the lanes of `field` where `mask` is true."""
    store(field, where(mask, value, load(field)))


@device_function
def add_masked(field: np.ndarray, mask: SimdMask, increment: SimdFloat | SimdVector) -> None:
    """Add `increment` to the lanes of `field` where `mask` is true."""
    store_masked(field, mask, load(field) + increment)
