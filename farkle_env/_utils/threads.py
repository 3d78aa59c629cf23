"""Thread-parallel maps for kernels that release the GIL. numba's parallel mode is not fork-safe."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait

MAX_THREADS = 64


@functools.cache
def _get_executor(process_id: int) -> ThreadPoolExecutor:
    """Return the executor of one process: a forked child inherits its parent's, but none of the threads."""
    return ThreadPoolExecutor(MAX_THREADS, thread_name_prefix="farkle")


def map_unordered[T, R](function: Callable[[T], R], items: Sequence[T], thread_count: int) -> list[R]:
    """Apply `function` to `items`, which `thread_count` threads take from a shared queue. Results are unordered."""
    pending = iter(items)
    by_thread = map_concurrently(lambda _: [function(item) for item in pending], range(min(thread_count, len(items))))
    return [result for results in by_thread for result in results]


def map_concurrently[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply `function` to each item on its own thread, and return the results in order."""
    # The calling thread takes the first item. With `Executor.map` instead, two-thread throughput drops by 18%.
    futures = [_get_executor(os.getpid()).submit(function, item) for item in items[1:]]
    try:
        return [function(items[0]), *(future.result() for future in futures)]
    finally:
        wait(futures)
