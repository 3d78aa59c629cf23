"""JIT decorators and LLVM intrinsics."""

from farkle_env._numba.intrinsics import (
    allocate_aligned,
    allocate_on_stack,
    count_trailing_zeros,
    prefetch,
    view_as_record,
)
from farkle_env._numba.jit import Array, DirectKernel, Record, batch_kernel, direct_kernel, inline, kernel
from farkle_env._numba.simd import (
    FLOAT32_LANE_COUNT,
    LANE_COUNT,
    allocate_vectors,
    broadcast_scalar,
    find_nonzero_lanes,
    load_vector,
    load_vector_at,
    multiply_add,
    select_greater,
    store_vector,
    sum_lanes,
)
