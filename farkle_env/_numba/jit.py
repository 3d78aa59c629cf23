"""Decorators that compile functions with numba and cache them on disk."""

import contextlib
import functools
import hashlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import caching
from numpy.typing import NDArray

type Array = NDArray[Any]
type Record = Any
"""One element of a structured array. Kernels access its fields as attributes."""

# Kernels allocate nothing, so they need no reference counting, which would cost more than the game logic.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


@functools.cache
def _hash_sources(package: str) -> str:
    paths = sorted(Path(sys.modules[package].__path__[0]).rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()[:8]


@functools.cache
def _print_compilation_notice() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print("farkle: compiling the kernels; this happens once and takes some seconds", file=sys.stderr)


class _KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Loads a kernel without initializing numba's compiler and runtime, which would double the start-up time."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            if (overload := self._load_overload(signature, context)) is not None:
                return overload
        _print_compilation_notice()
        return None

    def save_overload(self, signature: Any, overload: Any) -> None:
        with contextlib.suppress(OSError):  # a full or read-only disk only costs the next process a compilation
            super().save_overload(signature, overload)


def _compile_with_cache[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    # numba invalidates its cache only on edits to a kernel's own file, not to the functions that it inlines.
    packages = {"farkle_env", function.__module__.partition(".")[0]}
    function.__qualname__ += "_" + "".join(map(_hash_sources, sorted(packages)))
    dispatcher = numba.njit(**_OPTIONS, **options)(function)
    # The hook scans every installed distribution for numba extensions. A compilation loads them in any case.
    dispatcher._compilation_chain_init_hook = lambda: None
    with contextlib.suppress(RuntimeError):  # no cache directory is writable, so each process compiles
        dispatcher._cache = _KernelCache(function)
    return cast(Function, dispatcher)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a function into each kernel that calls it. Python cannot call it."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a short-running function that Python calls."""
    return _compile_with_cache(function)


def batch_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a long-running function that Python calls, and release the GIL while it runs."""
    return _compile_with_cache(function, nogil=True)


class DirectKernel:
    """A kernel whose `call` bypasses numba's type dispatch, which costs more than a short kernel does.

    The first call fixes the argument types, and later calls are not checked: pass only this package's own arrays.
    """

    __slots__ = ("call",)
    call: Callable[..., Any]

    def __init__(self, dispatcher: Any) -> None:
        def compile_and_call(*arguments: Any) -> Any:
            self.call = dispatcher.compile(tuple(map(numba.typeof, arguments)))
            return self.call(*arguments)

        self.call = compile_and_call


def direct_kernel(function: Callable[..., Any]) -> DirectKernel:
    """Compile a function as a `DirectKernel`."""
    return DirectKernel(kernel(function))
