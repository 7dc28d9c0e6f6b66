"""Opening a device, which serves only after it has given the CPU's answers."""

import numpy as np

from srgrad_engine.arrays import Floats, Ragged
from srgrad_engine.backends.base import GRAM, QR, SUM, Query
from srgrad_engine.backends.cpu.backend import CpuBackend
from srgrad_engine.backends.cpu.runtime import Runtime
from srgrad_engine.backends.gpu.backend import GpuBackend
from srgrad_engine.backends.gpu.device import DriverName, load_driver
from srgrad_engine.backends.gpu.gpu import Gpu
from srgrad_engine.backends.gpu.schedule import CHUNK
from srgrad_engine.compiler.pipeline import BY_THETA
from srgrad_engine.compiler.tree import Tree
from srgrad_engine.data.rows import RowSets
from srgrad_engine.data.schema import Schema
from srgrad_engine.data.table import Table
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import DeviceUnavailable
from srgrad_engine.losses.loss import MODEL
from srgrad_engine.operators.table import ARITIES, ON_THE_GPU
from srgrad_engine.operators.templates import tape_of
from srgrad_engine.operators.terms import PARAM, VAR, Term, leaf
from srgrad_engine.population import Population

# Against the largest entry of an answer, in float64 and in float32.
_TOLERANCES = 1e-10, 1e-3
# With these, every function has rows inside its domain, and some outside.
_THETAS = [1.0, 1.0, 1.0], [-1.0, 2.0, 0.5], [16.0, 1.0, 1.0]


def open_gpu(name: DriverName, turn: int, budget: int) -> Gpu:
    """The devices are dealt out by `turn`, which may be any number. `budget` is for tables, in bytes."""
    driver = load_driver(name)
    gpu = Gpu(driver.open_device(turn % len(driver.describe_devices())), budget)
    check_against_the_cpu(gpu)
    return gpu


def _every_primitive() -> tuple[list[str], Population]:
    names, trees, thetas = [], [], []
    for code, operator in ON_THE_GPU.items():
        operands = tuple(leaf(PARAM, place) * leaf(VAR, place) for place in range(ARITIES[code]))
        for theta in _THETAS:
            names.append(operator.name)
            trees.append(Tree.of(tape_of(Term(operator.name, operands))))
            thetas.append(theta)
    # The first item's rows are listed, and fill more than a chunk.
    rows = RowSets.of([range(3, 100), np.arange(CHUNK + 5) % 100])
    return names, Population(trees, Ragged.of(thetas), rows, (np.arange(len(trees)) == 0).astype(np.int64))


@np.errstate(all="ignore")
def _agree(found: Floats, expected: Floats, mode: int, tolerance: float) -> bool:
    if not np.isfinite(expected[-1]):
        return not np.isfinite(found[-1])
    if mode == QR:
        # A triangular factor is not unique, but its product with itself is.
        width = len(_THETAS[0]) + 1
        found, expected = (r.T @ r for r in (found.reshape(width, width), expected.reshape(width, width)))
    finite = np.isfinite(expected)
    return bool((abs(found - expected)[finite] <= tolerance * abs(expected[finite]).max(initial=0)).all())


def check_against_the_cpu(gpu: Gpu) -> None:
    """Every primitive and its derivatives, in every mode and both precisions."""
    # Both precisions hold these exactly, so they agree on which side of a step a row lies.
    columns = (2 * np.random.default_rng(0).integers(8, 56, (3, 100)) + 1) / 128
    cpu = CpuBackend(Runtime(), Table.of(Schema(("a", "b"), "c"), list(columns)), Deadline())
    names, population = _every_primitive()
    for mode in (SUM, GRAM, QR):
        expected = cpu.reduce(population, Query(MODEL, BY_THETA, mode))
        for float32 in (False, True):
            query = Query(MODEL, BY_THETA, mode, float32=float32)
            found = GpuBackend(gpu, cpu, set()).reduce(population, query)
            for item, name in enumerate(names):
                if not _agree(found[item], expected[item], mode, _TOLERANCES[float32]):
                    raise DeviceUnavailable(
                        f"{gpu.description.name} is not used, since it differs from the CPU"
                        f" on `{name}` in float{32 if float32 else 64}"
                    )
    gpu.release_memory()
