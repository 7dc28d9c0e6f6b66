"""The ways to declare native code.

None uses fastmath, which breaks NaN tests, or numba's own threads, which break under concurrent callers.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, wraps
from typing import Any, ClassVar, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types
from numba.core.caching import UserProvidedCacheLocator
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic as numba_intrinsic
from numba.extending import register_jitable

from srgrad_engine.native.cache import verified_folder

Function = TypeVar("Function", bound=Callable[..., Any])

# The types of a kernel's arguments. One that is `READ_ONLY` may be mapped from a file or lie in `bytes`.
INT, FLOAT, FLAG = types.int64, types.float64, types.boolean
INTS, FLOATS, FLAGS, BYTES = INT[::1], FLOAT[::1], FLAG[::1], types.uint8[::1]
MATRIX = FLOAT[:, ::1]
READ_ONLY_MATRIX = MATRIX.copy(readonly=True)
_NO_LIMIT = 2**32 - 1


@cache
def processor() -> tuple[str, str, str]:
    """The triple, name and features of the one that numba compiles for, which NUMBA_CPU_NAME can set."""
    triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    return triple, name, features


def records(dtype: np.dtype[Any], dimensions: int = 1) -> Any:
    """The type of an array of a structured dtype."""
    return types.Array(numba.from_dtype(dtype), dimensions, "C")


def structure(**fields: Any) -> np.dtype[Any]:
    """A structured dtype, which gives a name to each piece of native code's state."""
    return np.dtype(list(fields.items()), align=True)


@contextmanager
def _compiling(function: Callable[..., Any], short_loops: bool) -> Iterator[None]:
    """Set numba and LLVM up for one kernel, and then give the host program numba's settings back.

    Meanwhile no loop is unrolled: for AMD's processors that makes the code much longer, and slower.
    """
    config = numba.config
    with global_compiler_lock, verified_folder(function.__module__, function.__name__) as folder:
        previous = config.CACHE_DIR, config.LOOP_VECTORIZE, config.CACHE_LOCATOR_CLASSES
        config.CACHE_DIR, config.LOOP_VECTORIZE = str(folder), not short_loops
        config.CACHE_LOCATOR_CLASSES = f"{__name__}.{Locator.__name__}"
        llvm.set_option("srgrad", "-unroll-max-count=1")
        try:
            yield
        finally:
            config.CACHE_DIR, config.LOOP_VECTORIZE, config.CACHE_LOCATOR_CLASSES = previous
            llvm.set_option("srgrad", f"-unroll-max-count={_NO_LIMIT}")


class Locator(UserProvidedCacheLocator):  # type: ignore[misc]
    """Has numba keep a kernel in its own folder, wherever the source lies, so that environments share it."""

    def get_cache_path(self) -> str:
        return str(numba.config.CACHE_DIR)

    def get_source_stamp(self) -> None:
        """The folder's name stands for the source already."""


class Native:
    """A function that is compiled, or loaded from the cache, when it is first needed.

    `short_loops` run over a few nodes or parameters, and lose time by being vectorised.
    """

    # All that have been declared, by their full names.
    declared: ClassVar[dict[str, "Native"]] = {}

    def __init__(
        self, function: Callable[..., Any], decorator: Callable[..., Any], short_loops: bool
    ) -> None:
        self.function, self._decorator, self.short_loops = function, decorator, short_loops
        self.declared[f"{function.__module__}.{function.__name__}"] = self
        self._compiled: Any = None

    @cached_property
    def compiled(self) -> Any:
        with _compiling(self.function, self.short_loops):
            # numba frees a callback's code with its object, so two threads must not make one each.
            self._compiled = self._compiled or self._decorator(self.function)
        return self._compiled

    @cached_property
    def address(self) -> int:
        return int(self.compiled.address)


def intrinsic(typing: Callable[..., Any]) -> Callable[..., Any]:
    """numba's decorator for a function whose body is LLVM IR."""
    decorated: Callable[..., Any] = numba_intrinsic(typing)
    return decorated


def _for_native_callers(function: Function, **options: bool) -> Function:
    return cast(Function, register_jitable(error_model="numpy", no_cfunc_wrapper=True, **options)(function))


def inner(function: Function) -> Function:
    """A function that only other native code calls; it is compiled into its callers."""
    return _for_native_callers(function, _nrt=True)


def inner_on_views(function: Function) -> Function:
    """An `inner` function that allocates nothing. It is spared the cost of counting references."""
    return _for_native_callers(function, _nrt=False)


def inlined(function: Function) -> Function:
    """An `inner_on_views` function that is never called apart. A call copies seven words for each array."""
    return _for_native_callers(function, _nrt=False, forceinline=True)


def kernel(*arguments: Any, short_loops: bool = False) -> Callable[[Function], Function]:
    """A `Native` function that Python calls. It runs without the GIL."""

    def declare(function: Function) -> Function:
        options = {"cache": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
        native = Native(function, numba.njit([arguments], **options), short_loops)
        return cast(Function, wraps(function)(lambda *given: native.compiled(*given)))

    return declare


def callback(function: Callable[..., int], short_loops: bool = False) -> Native:
    """A C function of 64-bit integers, which native code calls by its `address`.

    That keeps large code from being compiled again into every caller.
    """
    signature = numba.int64(*[numba.int64] * function.__code__.co_argcount)
    return Native(function, numba.cfunc(signature, cache=True, error_model="numpy"), short_loops)
