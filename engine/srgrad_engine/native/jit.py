"""Three ways to declare native code.

None uses fastmath, which breaks NaN tests, or numba's own threads, which break under concurrent callers.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from srgrad_engine.native.cache import verified_folder

Function = TypeVar("Function", bound=Callable[..., Any])

# numba frees a callback's code with the object that owns it.
_callbacks: list[object] = []


@contextmanager
def _cached(function: Callable[..., Any]) -> Iterator[None]:
    """Point numba at our folder for one kernel, without moving the cache of the host program."""
    previous = numba.config.CACHE_DIR
    with verified_folder(function.__name__) as folder:
        numba.config.CACHE_DIR = str(folder)
        try:
            yield
        finally:
            numba.config.CACHE_DIR = previous


def inner(function: Function) -> Function:
    """A function that only other native code calls; it is compiled into its callers."""
    return cast(Function, register_jitable(error_model="numpy", no_cfunc_wrapper=True)(function))


def kernel(signature: str) -> Callable[[Function], Function]:
    """A function that Python calls. It is compiled or loaded on import, and runs without the GIL."""

    def build(function: Function) -> Function:
        with _cached(function):
            options = {"cache": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
            return cast(Function, numba.njit(signature, **options)(function))

    return build


def callback(function: Callable[..., int]) -> int:
    """The address of a C function of 64-bit integers, for `memory.call`.

    Calling large code through its address keeps it from being compiled again into every caller.
    """
    signature = numba.int64(*[numba.int64] * function.__code__.co_argcount)
    with _cached(function):
        compiled = numba.cfunc(signature, cache=True, error_model="numpy")(function)
    _callbacks.append(compiled)
    return int(compiled.address)
