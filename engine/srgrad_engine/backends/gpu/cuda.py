"""Devices through CUDA's driver API, with the kernel compiled by NVRTC."""

import weakref
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from cuda.bindings import driver, nvrtc
from numpy.typing import NDArray

from srgrad_engine.backends.gpu.device import Buffer, Description, DeviceFull, DeviceLost
from srgrad_engine.backends.gpu.source import KERNEL, LANES, kernel_text
from srgrad_engine.errors import DeviceUnavailable


def _checked(outcome: tuple[Any, ...]) -> Any:
    """The value of a call, which the bindings give after its status."""
    status, *values = outcome
    if status:
        raise (DeviceFull if status.name.endswith("OUT_OF_MEMORY") else DeviceLost)(status.name)
    return values[0] if values else None


def _attribute(device: Any, name: str) -> int:
    attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(_checked(driver.cuDeviceGetAttribute(attribute, device)))


def _describe(device: Any) -> Description:
    return Description(
        _checked(driver.cuDeviceGetName(256, device)).partition(b"\0")[0].decode(),
        int(_checked(driver.cuDeviceTotalMem(device))),
        _attribute(device, "MULTIPROCESSOR_COUNT"),
        _attribute(device, "MAX_SHARED_MEMORY_PER_BLOCK"),
    )


def _devices() -> list[Any]:
    try:
        [status] = driver.cuInit(0)
    except RuntimeError:
        raise DeviceUnavailable("no NVIDIA driver is installed (libcuda.so.1 was not found)") from None
    count = 0 if status else _checked(driver.cuDeviceGetCount())
    if not count:
        raise DeviceUnavailable(f"CUDA has no device that it can use ({status.name})")
    return [_checked(driver.cuDeviceGet(index)) for index in range(count)]


def describe_devices() -> list[Description]:
    return list(map(_describe, _devices()))


def compile_kernel(float32: bool, architecture: str, *flags: bytes) -> tuple[bytes, str]:
    """Machine code for an architecture such as sm_90, and the assembler's report. It needs no device."""
    try:
        program = _checked(
            nvrtc.nvrtcCreateProgram(kernel_text(float32).encode(), b"interpreter.cu", 0, [], [])
        )
    except RuntimeError:
        raise DeviceUnavailable("CUDA's compiler NVRTC was not found: pip install 'srgrad[cuda]'") from None
    try:
        options = [f"--gpu-architecture={architecture}".encode(), *flags]
        [status] = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
        _checked(nvrtc.nvrtcGetProgramLog(program, log))
        report = log.rstrip(b"\0").decode()
        if status:
            raise DeviceUnavailable(f"NVRTC cannot compile the kernel for {architecture}: {report}")
        code = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, code))
        return bytes(code), report
    finally:
        nvrtc.nvrtcDestroyProgram(program)


class _Memory:
    """A `Buffer`."""

    def __init__(self, context: Any, size: int) -> None:
        self.address = _checked(driver.cuMemAlloc(size))
        weakref.finalize(self, _free, context, self.address).atexit = False


def _free(context: Any, address: Any) -> None:
    """A failure is that of a lost device, and its next use reports it."""
    driver.cuCtxSetCurrent(context)
    driver.cuMemFree(address)


class CudaDevice:
    """A `Device`: its primary context, and the kernel in both precisions. All runs on the default stream."""

    def __init__(self, device: Any) -> None:
        self.description = _describe(device)
        self._context = _checked(driver.cuDevicePrimaryCtxRetain(device))
        self._enter()
        major, minor = (_attribute(device, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self._kernels = []
        for float32 in (False, True):
            code, _ = compile_kernel(float32, f"sm_{major}{minor}")
            module = _checked(driver.cuModuleLoadData(code))
            self._kernels.append(_checked(driver.cuModuleGetFunction(module, KERNEL.encode())))

    def _enter(self) -> None:
        """Each thread has its own current context."""
        _checked(driver.cuCtxSetCurrent(self._context))

    def allocate(self, size: int) -> Buffer:
        self._enter()
        return _Memory(self._context, size)

    def write(self, buffer: Buffer, values: NDArray[Any]) -> None:
        self._enter()
        _checked(driver.cuMemcpyHtoD(cast(_Memory, buffer).address, values.ctypes.data, values.nbytes))

    def read(self, buffer: Buffer, values: NDArray[Any]) -> None:
        self._enter()
        _checked(driver.cuMemcpyDtoH(values.ctypes.data, cast(_Memory, buffer).address, values.nbytes))

    def launch(
        self, float32: bool, groups: int, local_bytes: int, buffers: Sequence[Buffer], mode: int
    ) -> None:
        self._enter()
        # The driver takes a list of pointers to the arguments, all of which have eight bytes here.
        arguments = np.array([*(int(cast(_Memory, buffer).address) for buffer in buffers), mode], np.uint64)
        pointers = arguments.ctypes.data + 8 * np.arange(len(arguments), dtype=np.uint64)
        shape = groups, 1, 1, LANES, 1, 1
        _checked(
            driver.cuLaunchKernel(self._kernels[float32], *shape, local_bytes, 0, pointers.ctypes.data, 0)
        )


def open_device(index: int) -> CudaDevice:
    return CudaDevice(_devices()[index])
