"""Filling the kernel cache on a first start, in two processes at once."""

import hashlib
import logging
import os
import subprocess
import sys
from pathlib import Path

import llvmlite.binding as llvm

from srgrad_engine.native.cache import cache_folder, source_digest

# Importing a module compiles its kernels. Each list goes to one process, and they take about as long.
_GROUPS = (
    ("backends.stepping", "uncertainty.bases", "uncertainty.bordered", "uncertainty.description_length"),
    (
        "backends.cpu.programs",
        "backends.cpu.batch",
        "backends.cpu.driver",
        "backends.cpu.extent",
        "backends.cpu.side_by_side",
        "linalg.householder",
        "optimizers.roles",
        "parsing.parse",
    ),
)
_log = logging.getLogger(__name__)


def warm_kernels() -> None:
    """Nothing depends on this but speed: whatever it leaves undone is compiled on import."""
    target = sys.version, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    chosen = os.environ.get("NUMBA_CPU_NAME"), os.environ.get("NUMBA_CPU_FEATURES")
    # numba keeps code by the path and the time of its source, so a new installation starts cold.
    installed = __file__, Path(__file__).stat().st_mtime
    sources = [source_digest(f"srgrad_engine.{module}") for group in _GROUPS for module in group]
    key = repr((target, chosen, installed, sources))
    marker = cache_folder() / hashlib.sha256(key.encode()).hexdigest()[:16]
    if marker.exists():
        return
    _log.warning("compiling the kernels for this processor, which happens once and takes a minute or two")
    imports = ["import " + ", ".join(f"srgrad_engine.{module}" for module in group) for group in _GROUPS]
    compilers = [subprocess.Popen([sys.executable, "-P", "-c", statement]) for statement in imports]
    if {compiler.wait() for compiler in compilers} == {0}:
        marker.touch()
