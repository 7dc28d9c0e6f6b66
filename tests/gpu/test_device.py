"""Memory, launches and failures. A faulty device is the real one, with a fault laid over it."""

import re
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.workload import dataset, finite_trees
from srgrad_engine.backends.gpu import passes
from srgrad_engine.backends.gpu.device import DeviceFull, DeviceLost
from srgrad_engine.backends.gpu.gpu import Gpu
from srgrad_engine.backends.gpu.opening import check_against_the_cpu
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import DeadlineExceeded, DeviceUnavailable
from srgrad_engine.validation import Scope
from tests.gpu.engine import Engine

DATA = dataset(10_000)
MODELS = [(tree.text, tree.theta) for tree in finite_trees("mixed", 12, DATA)]


def rows(**choice):
    return Scope(SimpleNamespace(**dict.fromkeys(("start", "stop", "indices", "sample", "seed")) | choice))


OWN = {1: rows(start=5, stop=5000), 2: rows(sample=6000, seed=1), 3: rows(indices=[9, 9, 4])}


class Watched:
    """It counts launches, and calls `before` ahead of each method with the method's name and arguments."""

    def __init__(self, gpu, before=lambda *_: None):
        self._device, self._before = gpu.device, before
        self.description, self.launches = gpu.description._replace(units=1), 0

    def __getattr__(self, name):
        def call(*arguments):
            self.launches += name == "launch"
            self._before(name, *arguments)
            return getattr(self._device, name)(*arguments)

        return call


@pytest.mark.parametrize("float32", [False, True])
def test_the_bits_depend_on_no_batch_launch_or_budget(gpu, monkeypatch, float32):
    def bits(device, models=MODELS, own=OWN):
        engine = Engine(device, DATA)
        fitted = engine.fit(models, float32=float32, own=own, steps=3)
        return engine.evaluate(models, float32=float32, own=own), fitted.thetas.lists()

    expected = bits(gpu)
    assert bits(Gpu(gpu.device, 0)) == expected
    for item in range(4):
        alone = bits(gpu, [MODELS[item]], {0: OWN[item]} if item in OWN else {})
        assert alone == tuple([column[item]] for column in expected)
    monkeypatch.setattr(passes, "_GROUPS", 5)
    monkeypatch.setattr(passes, "_MUCH_LOCAL_MEMORY", 6000)
    assert bits(gpu) == expected


def test_each_items_rows_are_the_cpus(gpu):
    found, expected = (Engine(device, DATA).evaluate(MODELS, own=OWN) for device in (gpu, None))
    assert np.concatenate(found) == pytest.approx(np.concatenate(expected), rel=1e-8, abs=1e-10)


def test_tables_stay_within_the_budget(gpu):
    sent = []
    device = Watched(gpu, lambda name, *arguments: name == "write" and sent.append(arguments[1].nbytes))
    small, engines = Gpu(device, 2 * DATA.nbytes + 9000), []
    for _ in range(3):
        engines.append(Engine(small, DATA))
        engines[-1].evaluate(MODELS[:1])
    assert small.tables.keys() == [engine.table.serial for engine in engines[1:]]
    sent.clear()
    engines[1].evaluate(MODELS[:1])
    assert 0 < sum(sent) < 5000


def test_what_the_kernel_cannot_take_runs_on_the_cpu(gpu):
    long = " + ".join(f"sin(t0*x0 + {number})" for number in range(2000)), [1.0]
    wide = " + ".join(f"t{number}*sin({number}*x0)" for number in range(1, 150)), [1.0] * 150
    engine, cpu = Engine(gpu, DATA[:300]), Engine(None, DATA[:300])
    found = engine.evaluate([long, MODELS[0], wide])
    assert [found[0], found[2]] == cpu.evaluate([long, wide])
    fitted = engine.fit([long, MODELS[0], wide], steps=2).thetas.lists()
    assert [fitted[0], fitted[2]] == cpu.fit([long, wide], steps=2).thetas.lists()
    assert len(engine.declined) == 2


def test_a_deadline_is_met_between_launches(gpu):
    deadline = Deadline()
    device = Watched(gpu, lambda name, *_: name == "read" and deadline.cancel())
    small = Gpu(device, 1 << 30)
    small.allowance = 1
    with pytest.raises(DeadlineExceeded):
        Engine(small, DATA, deadline).evaluate(MODELS)
    assert device.launches == 1


def test_launches_grow_and_shrink_to_their_time(gpu):
    paced = Gpu(gpu.device, 0)
    for rate in (1e12, 1e6):
        for _ in range(12):
            paced.learn(paced.allowance, paced.allowance / rate)
        assert paced.allowance / rate == pytest.approx(0.05)


def test_a_table_that_finds_no_room_is_streamed(gpu):
    def refuse_the_table(name, *arguments):
        if name == "allocate" and arguments[0] == engine.table.matrix.nbytes:
            raise DeviceFull("no room")

    engine = Engine(Gpu(Watched(gpu, refuse_the_table), 1 << 30), DATA)
    assert engine.evaluate(MODELS) == Engine(gpu, DATA).evaluate(MODELS)


def test_the_driver_tells_a_full_device(gpu):
    with pytest.raises(DeviceFull, match="memory is full"):
        gpu.device.allocate(1 << 50)
    assert Engine(gpu, [[2, 1]]).evaluate([("t0*x0", [1])]) == [[4, 1]]


def test_a_population_that_is_stepped_on_threads_gives_the_same_bits(gpu):
    models = [(tree.text, tree.theta) for tree in finite_trees("mixed", 500, DATA[:100])]
    engine = Engine(gpu, DATA[:100])
    one = np.concatenate([engine.fit(some, steps=3).losses for some in (models[:250], models[250:])])
    two = engine.fit(models, steps=3).losses
    assert np.isfinite(one).all()
    assert one.tobytes() == two.tobytes()


def test_a_lost_device_is_not_used_again(gpu):
    def fail(name, *_):
        if name == "launch":
            raise DeviceLost("it fell off the bus")

    device = Watched(gpu, fail)
    engine = Engine(Gpu(device, 1 << 30), DATA)
    for ask in (engine.fit, engine.evaluate):
        with pytest.raises(DeviceUnavailable, match="fell off the bus"):
            ask(MODELS)
    assert device.launches == 1


def test_a_device_that_differs_from_the_cpu_is_refused(gpu):
    class Drifting(Watched):
        def read(self, buffer, values):
            gpu.device.read(buffer, values)
            values *= 1 + 1e-8

    with pytest.raises(DeviceUnavailable, match="differs from the CPU on `add` in float64"):
        check_against_the_cpu(Gpu(Drifting(gpu), 1 << 30))


@pytest.mark.parametrize("float32", [False, True])
def test_the_cuda_kernel_compiles_without_spills(float32):
    pytest.importorskip("cuda.bindings")
    from srgrad_engine.backends.gpu.cuda import compile_kernel

    # With a driver present NVRTC has a cache, and a hit comes without a report.
    code, report = compile_kernel(float32, "sm_90", b"--ptxas-options=--verbose", b"--no-cache")
    assert code.startswith(b"\x7fELF")
    spills = re.search(
        r"properties for reduce_groups\n.* (\d+) bytes spill stores, (\d+) bytes spill loads", report
    )
    assert spills.groups() == ("0", "0"), report
