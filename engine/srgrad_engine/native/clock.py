"""The time, in native code."""

import time
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from srgrad_engine.native.jit import intrinsic

_INT64 = ir.IntType(64)


@intrinsic
def now(_: Any) -> Any:
    """The reading of `time.clock_gettime(time.CLOCK_MONOTONIC)`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int32, double = ir.IntType(32), ir.DoubleType()
        reading = cgutils.alloca_once(builder, ir.ArrayType(_INT64, 2))
        kind = ir.FunctionType(int32, [int32, reading.type])
        clock = cgutils.get_or_insert_function(builder.module, kind, "clock_gettime")
        builder.call(clock, [int32(time.CLOCK_MONOTONIC), reading])
        seconds, nanoseconds = cgutils.unpack_tuple(builder, builder.load(reading), 2)
        fraction = builder.fmul(builder.sitofp(nanoseconds, double), double(1e-9))
        return builder.fadd(builder.sitofp(seconds, double), fraction)

    return types.float64(), emit
