"""A request that has been checked and priced."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from srgrad_engine.backends import cost
from srgrad_engine.backends.base import Backend
from srgrad_engine.backends.dynamics import DynamicsBackend
from srgrad_engine.backends.labelled import LabelledBackend
from srgrad_engine.backends.variances import VariancesBackend
from srgrad_engine.data.choices import listed_count
from srgrad_engine.errors import Refusal
from srgrad_engine.losses.loss import MODEL, Loss
from srgrad_engine.uncertainty.intervals import Uncertainty
from srgrad_engine.validation import Batch
from srgrad_engine.waves import Wave, waves

Result = TypeVar("Result")


@dataclass(slots=True)
class Work(Generic[Result]):
    """A request that is ready to run. It takes one core about `seconds`, and bytes of `memory`.

    Its results hold `numbers`, and `rows` counts each item's rows. `refusals` is by place, and running may
    add to it.
    """

    seconds: float
    memory: int
    numbers: int
    rows: int
    refusals: dict[int, Refusal]
    run: Callable[[Backend], Iterator[tuple[Sequence[int], Result]]]
    """Gives, a wave at a time, the places of some items, in order, and their results as columns."""


def backend_for(backend: Backend, batch: Batch, loss: Loss | None) -> Backend:
    """Wrap a back end as far as systems, parameters for each label, or a variance for each target need it."""
    if batch.integration and not isinstance(backend, DynamicsBackend):
        backend = DynamicsBackend.around(backend, batch.integration)
    backend = LabelledBackend(backend) if batch.cells else backend
    return VariancesBackend(backend, loss) if loss and loss.formula.variances else backend


def each_wave(
    backend: Backend, batch: Batch, loss: Loss | None, matrices: bool
) -> Iterator[tuple[Backend, Wave]]:
    """The batch's waves, each with the back end that can run it."""
    backend = backend_for(backend, batch, loss)
    for wave in waves(backend, batch, loss, matrices):
        backend.deadline.check()
        yield backend, wave


def places_of(batch: Batch, wave: Wave) -> list[int]:
    """Where the wave's items stand in the request."""
    return (
        batch.places
        if len(wave.positions) == len(batch.places)
        else [batch.places[at] for at in wave.positions]
    )


def work_of(
    batch: Batch,
    loss: Loss | None,
    passes: float,
    numbers: int,
    answer: Callable[[Backend, Wave], tuple[Wave, Result]],
    matrices: bool = False,
    uncertainty: Uncertainty | None = None,
) -> Work[Result]:
    """`answer` gives the results of a wave, and which of its items they belong to."""

    def run(backend: Backend) -> Iterator[tuple[Sequence[int], Result]]:
        for holder, whole in each_wave(backend, batch, loss, matrices):
            wave, results = answer(holder, whole)
            yield places_of(batch, wave), results

    counts, listed = _row_counts(batch), listed_count(batch.split.rows)
    at_once = listed + listed_count(batch.split.held_out or ())
    own = [listed_count(split.rows) + listed_count(split.held_out or ()) for split in batch.splits.values()]
    listed, at_once, words = listed + sum(own), at_once + max(own, default=0), sum(own)
    seconds = cost.running_seconds(batch.trees, counts, loss.head if loss else MODEL, passes)
    rows = counts * len(batch.trees) if isinstance(counts, int) else sum(counts)
    if batch.cells:
        seconds += cost.cell_seconds(batch.cells, rows, passes)
    if batch.systems:
        seconds += cost.integrating_seconds(batch.systems, rows, passes)
    longest = counts if isinstance(counts, int) else max(counts)
    if matrices:
        sizes = written_sizes(batch)
        entries = sum([size**2 for size in sizes])
        seconds += passes * cost.matrix_seconds(entries, max(sizes, default=0), longest)
        words += sum(map(cost.fit_words, sizes))
    if uncertainty and uncertainty.method == "bootstrap":
        # A resample lists its rows, beside those that it is drawn from.
        at_once += 3 * longest // 2
    memory = cost.peak_bytes(at_once, longest if batch.cells else 0, numbers, words)
    memory += cost.integrating_bytes(longest, max(written_sizes(batch), default=0)) if batch.systems else 0
    return Work(seconds + cost.handling_seconds(listed, numbers), memory, numbers, rows, batch.refusals, run)


def written_sizes(batch: Batch) -> list[int]:
    sizes: list[int] = batch.thetas.lengths.tolist()
    if not batch.cells:
        return sizes
    pairs = zip(batch.trees, sizes, strict=True)
    return [size - tree.spread.extra if tree.spread else size for tree, size in pairs]


def _row_counts(batch: Batch) -> int | list[int]:
    if not batch.splits:
        return len(batch.split.rows)
    return [len(batch.splits.get(position, batch.split).rows) for position in range(len(batch.trees))]


def total_rows(batch: Batch) -> int:
    counts = _row_counts(batch)
    return counts * len(batch.trees) if isinstance(counts, int) else sum(counts)
