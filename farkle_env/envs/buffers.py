"""Allocation of output arrays that no later step overwrites."""

import functools
import itertools
import math
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from farkle_env._numba import Array, allocate_aligned

type Layout = tuple[tuple[int, ...], type]

_MIN_POOLED_BYTES = 1 << 18
_ROWS_PER_BLOCK = 128


def _create_allocator(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], Array]:
    byte_count = math.prod(shape) * dtype.itemsize
    if byte_count < _MIN_POOLED_BYTES:
        return functools.partial(np.empty, shape, dtype)
    released_buffers: deque[Array] = deque(maxlen=1)

    def acquire_array() -> Array:
        try:
            buffer = released_buffers.pop()
        except IndexError:
            buffer = allocate_aligned(byte_count, np.uint8)
        # The base of every view is the last array before the memoryview, so `owner` outlives all views.
        owner = np.frombuffer(buffer.data, dtype)
        weakref.finalize(owner, released_buffers.append, buffer).atexit = False
        return owner.reshape(shape)

    return acquire_array


class BufferPool:
    """Allocates arrays of fixed shapes and dtypes, each in its own buffer, so that keeping one retains no other.

    A large buffer is reused once it is unreferenced: page faults on a new one would take a quarter of a step's time.
    """

    def __init__(self, layouts: Sequence[Layout]) -> None:
        self._layouts = layouts
        self._allocators = [_create_allocator(shape, np.dtype(dtype)) for shape, dtype in layouts]

    def allocate(self) -> list[Array]:
        """Return one uninitialized array for each layout."""
        return [allocate() for allocate in self._allocators]

    def __reduce__(self) -> tuple[Any, ...]:
        return BufferPool, (self._layouts,)


class RowAllocator:
    """Allocates a single game's outputs: `next(allocator.rows)` returns one uninitialized array for each layout.

    Each is a row of a block that is never reused. No Python code runs, so it takes half the time of `np.empty` calls.
    """

    def __init__(self, layouts: Sequence[Layout]) -> None:
        self._layouts = layouts
        block_layouts = [((_ROWS_PER_BLOCK, *shape), np.dtype(dtype)) for shape, dtype in layouts]
        blocks = [itertools.starmap(np.empty, itertools.repeat(layout)) for layout in block_layouts]
        self.rows = itertools.chain.from_iterable(map(zip, *blocks, strict=False))

    def __reduce__(self) -> tuple[Any, ...]:
        return RowAllocator, (self._layouts,)
