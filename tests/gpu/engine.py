"""One table, asked through the engine's entry on a device or, without one, on the CPU."""

from functools import partial

import numpy as np

from srgrad_engine import api
from srgrad_engine.backends.cpu.backend import CpuBackend
from srgrad_engine.backends.cpu.runtime import Runtime
from srgrad_engine.backends.gpu.backend import GpuBackend
from srgrad_engine.backends.threads import ThreadPool
from srgrad_engine.deadline import Deadline
from srgrad_engine.losses.choosing import named_loss
from srgrad_engine.optimizers.states import Settings
from tests.engine.direct import items_of, model_of, table_of

RUNTIME = Runtime(threads=ThreadPool(2))


class Engine:
    def __init__(self, gpu, data, deadline=None):
        self.table = table_of(np.array(data, float)) if isinstance(data, np.ndarray | list) else data
        self.declined = set()
        cpu = CpuBackend(RUNTIME, self.table, deadline or Deadline())
        self.backend = GpuBackend(gpu, cpu, self.declined) if gpu else cpu

    def _items(self, models, own):
        items = items_of(self.table, [model_of(self.table, *model) for model in models])
        return items._replace(own=own or {})

    def evaluate(self, models, loss="mse", float32=False, own=None, **options):
        """For each model, its gradient and then its loss."""
        loss = named_loss(self.table.schema, loss, partial(api.summary, self.backend), **options)
        work = api.evaluations(self._items(models, own), loss, True, False, float32=float32)
        return [one for _, found in work.run(self.backend) for one in found.evaluations.numbers.lists()]

    def fit(self, models, loss="mse", float32=False, own=None, method="auto", steps=2000):
        settings = Settings(steps, 1e-10, 0, 64, 0.1, float32)
        options = api.FitOptions(method, "local", settings, 0, False, False, False, None)
        work = api.fits(self._items(models, own), named_loss(self.table.schema, loss), options)
        [(_, found)] = work.run(self.backend)
        return found.fitted
