"""Operations that numba lacks: aligned and stack allocation, prefetching, bit scanning and record views of buffers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from farkle_env._numba.jit import Array

CACHE_LINE_BYTES = 64


def allocate_aligned(count: int, dtype: Any) -> Array:
    """Allocate zeros at a cache line boundary, so that SIMD loads and stores do not span two lines."""
    memory = np.zeros(count * np.dtype(dtype).itemsize + CACHE_LINE_BYTES, np.uint8)
    return np.frombuffer(memory, dtype, count, offset=-memory.ctypes.data % CACHE_LINE_BYTES)


def typed_intrinsic(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Apply numba's `intrinsic` with literal typing, so that constant arguments are known at compile time."""
    typed: Callable[..., Any] = intrinsic(prefer_literal=True)(definition)
    return typed


def emit_data_pointer(context: Any, builder: Any, array_type: Any, array: Any, pointee: ir.Type) -> Any:
    """Emit a pointer to the data of a contiguous array."""
    assert array_type.layout == "C", "vector loads need a contiguous array"
    return builder.bitcast(context.make_array(array_type)(context, builder, array).data, pointee.as_pointer())


@typed_intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Prefetch two cache lines from `array[index]`. It is only a hint, so any index is safe."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        stride = builder.extract_value(context.make_array(array)(context, builder, arguments[0]).strides, 0)
        memory = emit_data_pointer(context, builder, array, arguments[0], ir.IntType(8))
        start = builder.gep(memory, [builder.mul(stride, arguments[1])])
        read_access, level_2_locality, data_cache = (ir.IntType(32)(hint) for hint in (0, 2, 1))
        function_type = ir.FunctionType(ir.VoidType(), [start.type, *[data_cache.type] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [start.type], function_type)
        for offset in (0, CACHE_LINE_BYTES):
            address = builder.gep(start, [stride.type(offset)])
            builder.call(function, [address, read_access, level_2_locality, data_cache])

    return types.void(array, types.intp), emit


@typed_intrinsic
def view_as_record(typing_context: Any, buffer: Any, dtype: Any) -> Any:
    """Return a record of the structured `dtype` that shares the memory of `buffer`, whose size is not checked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return emit_data_pointer(context, builder, buffer, arguments[0], context.get_data_type(dtype.dtype))

    return dtype.dtype(buffer, dtype), emit


@typed_intrinsic
def allocate_on_stack(typing_context: Any, count: Any, dtype: Any = None) -> Any:
    """Return an uninitialized array, by default of uint32, of constant length. It lives until the caller returns."""
    array_type = types.Array(getattr(dtype, "dtype", types.uint32), 1, "C")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array, element = context.make_array(array_type)(context, builder), context.get_data_type(array_type.dtype)
        size = context.get_constant(types.intp, context.get_abi_sizeof(element))
        memory = cgutils.alloca_once(builder, ir.ArrayType(element, count.literal_value))
        data = builder.bitcast(memory, array.data.type)
        context.populate_array(array, data=data, shape=arguments[:1], strides=[size], itemsize=size, meminfo=None)
        return array._getvalue()

    return array_type(count, dtype or types.Omitted(None)), emit


@typed_intrinsic
def count_trailing_zeros(typing_context: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of a nonzero int64."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), emit
