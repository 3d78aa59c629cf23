"""numba vector types of 8 float64 or 64 float32 lanes, which keep long sums in SIMD registers.

The solver sums over rolls with one turn total per lane, and a network sums over inputs with one unit per lane.
numba vectorizes only innermost loops, which would send every partial sum through memory.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from farkle_env._numba.intrinsics import allocate_aligned, emit_data_pointer, typed_intrinsic
from farkle_env._numba.jit import Array

LANE_COUNT = 8
FLOAT32_LANE_COUNT = 64


def allocate_vectors(row_count: int, dtype: type = np.float64) -> Array:
    """Allocate zeros with one vector in each row, and each row at a cache line boundary."""
    lane_count = FLOAT32_LANE_COUNT if dtype is np.float32 else LANE_COUNT
    return allocate_aligned(row_count * lane_count, dtype).reshape(row_count, lane_count)


class _VectorType(types.Type):  # type: ignore[misc]
    """A class of its own, because numba selects a data model by class."""

    def __init__(self, scalar_type: Any) -> None:
        is_float32 = scalar_type == types.float32
        self.dtype = types.float32 if is_float32 else types.float64
        self.lane_count = FLOAT32_LANE_COUNT if is_float32 else LANE_COUNT
        super().__init__(f"Vector({self.dtype})")

    @property
    def llvm_type(self) -> ir.VectorType:
        return ir.VectorType(ir.FloatType() if self.dtype == types.float32 else ir.DoubleType(), self.lane_count)


register_model(_VectorType)(lambda manager, vector: models.PrimitiveModel(manager, vector, vector.llvm_type))


def _emit_row_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    rows = signature.args[0]
    data = emit_data_pointer(context, builder, rows, arguments[0], _VectorType(rows.dtype).llvm_type)
    return builder.gep(data, [arguments[1]])


@typed_intrinsic
def load_vector(typing_context: Any, rows: Any, index: Any) -> Any:
    """Load the vector at `rows[index]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_row_pointer(context, builder, signature, arguments), align=4)

    return _VectorType(rows.dtype)(rows, types.intp), emit


@typed_intrinsic
def load_vector_at(typing_context: Any, array: Any, offset: Any) -> Any:
    """Load the vector that starts at `array[offset]`. This is `load_vector(array[offset:], 0)` without the slicing."""
    vector = _VectorType(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = emit_data_pointer(context, builder, array, arguments[0], vector.llvm_type.element)
        return builder.load(builder.bitcast(builder.gep(data, [arguments[1]]), vector.llvm_type.as_pointer()), align=4)

    return vector(array, types.intp), emit


@typed_intrinsic
def store_vector(typing_context: Any, rows: Any, index: Any, vector: Any) -> Any:
    """Store a vector at `rows[index]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _emit_row_pointer(context, builder, signature, arguments), align=4)

    return types.void(rows, types.intp, _VectorType(rows.dtype)), emit


@typed_intrinsic
def broadcast_scalar(typing_context: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane: float32 if `scalar` is, and float64 otherwise."""
    vector = _VectorType(scalar)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(vector.llvm_type(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.lane_count)(None))

    return vector(vector.dtype), emit


@typed_intrinsic
def multiply_add(typing_context: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend`, fused where the CPU supports it."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        product = builder.fmul(*arguments[:2], flags=["contract"])
        return builder.fadd(product, arguments[2], flags=["contract"])

    return left(left, left, left), emit


@typed_intrinsic
def select_greater(typing_context: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
    """Return `np.where(left > right, if_true, if_false)`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments[:2]), *arguments[2:])

    return left(left, left, left, left), emit


@typed_intrinsic
def find_nonzero_lanes(typing_context: Any, vector: Any) -> Any:
    """Return an int64 in which bit i is set if lane i is not zero."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        is_nonzero = builder.fcmp_unordered("!=", arguments[0], vector.llvm_type(None))
        return builder.zext(builder.bitcast(is_nonzero, ir.IntType(vector.lane_count)), ir.IntType(64))

    return types.int64(vector), emit


@typed_intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    """Return the sum of the lanes, in an order that is fixed at compile time."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scalar_type = vector.llvm_type.element
        function_type = ir.FunctionType(scalar_type, [scalar_type, vector.llvm_type])
        name = f"llvm.vector.reduce.fadd.v{vector.lane_count}{scalar_type.intrinsic_name}"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, [scalar_type(-0.0), arguments[0]], fastmath=["reassoc"])

    return vector.dtype(vector), emit
