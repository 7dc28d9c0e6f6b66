"""Fitting a population: what the native methods are given, and how the work is spread."""

import ctypes
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from srgrad_engine.analysis.evaluate import Point, used_parameters
from srgrad_engine.arrays import Floats, address_of
from srgrad_engine.errors import DeadlineExceeded, InvalidRequest
from srgrad_engine.fitting.problem import ADAM, LBFGS, LM, Plan
from srgrad_engine.fitting.restarts import UNMEASURED, fit_items
from srgrad_engine.kernels.measure import MEASURE
from srgrad_engine.kernels.task import CHUNK, DONE, EXPIRED, FAILED, SAMPLE
from srgrad_engine.losses.loss import Loss
from srgrad_engine.runtime.deadline import Deadline, require_done
from srgrad_engine.runtime.routine import GRADIENT, NORMAL_EQUATIONS, VALUE, Question
from srgrad_engine.runtime.run import Run
from srgrad_engine.runtime.scan import Scan, extent, total

_METHODS = {"lm": LM, "lbfgs": LBFGS, "adam": ADAM}
Stop: TypeAlias = Literal["converged", "max_iterations", "no_progress", "deadline"]
_STOPS: tuple[Stop, ...] = get_args(Stop)
_USUAL_PASSES = 30
_PARTS_A_HAND = 16
# A thread has so many floats for the static columns of the fit in hand. Unlike a cached column, they cost
# no look-up and no fresh memory.
_SCRATCH = 1 << 20
_Measure = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 6)


class Search(NamedTuple):
    method: str
    max_iterations: int
    tolerance: float
    seed: int
    batch_size: int
    learning_rate: float


class Start(NamedTuple):
    """Without `bounds`, as (low, high) for every entry of theta, all parameters are free."""

    point: Point
    restarts: int = 0
    bounds: Sequence[tuple[float, float]] | None = None


class Fit(NamedTuple):
    theta: list[float]
    loss: float
    iterations: int
    evaluations: int
    stop: Stop


def fit(scan: Scan, loss: Loss, starts: Sequence[Start], options: Search, stop: Deadline) -> list[Fit | None]:
    """The search ends at `stop`. A start whose loss is unknown at the scan's own deadline gives None."""
    method = _method(loss, options.method)
    plan = Plan(
        MEASURE,
        CHUNK,
        stop.address,
        scan.count,
        extent(scan, loss).weight,
        loss.formula.reduction,
        loss.formula.kinks,
        method,
        options.max_iterations,
        options.tolerance,
        options.seed,
        options.batch_size,
        options.learning_rate,
    )
    if not starts:
        return []
    batch = _Batch(loss, starts, plan)
    if not isinstance(scan, Run) or batch.better_by_rows(scan):
        batch.fit_by_rows(scan, scan.until(stop))
    else:
        batch.fit_by_trees(scan, scan.until(stop))
    return batch.results()


def _method(loss: Loss, name: str) -> int:
    if name == "auto":
        return LM if loss.residual else LBFGS
    if name == "lm" and not loss.residual:
        raise InvalidRequest(
            f'lm needs a least-squares loss, which {loss.name} is not; use "lbfgs" or "auto"'
        )
    return _METHODS[name]


class _Batch:
    def __init__(self, loss: Loss, starts: Sequence[Start], plan: Plan) -> None:
        self._plan = plan
        self._questions: list[Question] = []
        thetas: list[float] = []
        items: list[int] = []
        for (tree, theta), restarts, _ in starts:
            head = loss.head(len(theta))
            by_residuals = plan.method == LM and loss.residual
            slope = (
                Question(tree, by_residuals, NORMAL_EQUATIONS)
                if by_residuals
                else Question(tree, head, GRADIENT)
            )
            items += (
                len(self._questions),
                len(self._questions) + 1,
                len(thetas),
                len(thetas) + len(theta),
                restarts,
            )
            self._questions += Question(tree, head, VALUE), slope
            thetas += theta
        self._items = np.array(items, np.int64).reshape(-1, 5)
        self._boxes = np.empty((3, len(thetas)))
        self._boxes[0], self._boxes[1], self._boxes[2] = thetas, -math.inf, math.inf
        for start, begin in zip(starts, items[2::5], strict=True):
            if start.bounds or start.restarts:
                _confine(self._boxes[:, begin : begin + len(start.point.theta)], loss, start)
        self._losses = np.full(len(starts), np.nan)
        self._counts = np.full((len(starts), 3), UNMEASURED, np.int64)

    def _lengths(self) -> list[int]:
        """Of each question's result."""
        lengths: list[int] = np.repeat(self._items[:, 3] - self._items[:, 2] + 1, 2).tolist()
        return lengths

    def _fit(self, plan: Plan, some: slice, scratch: int = 0) -> int:
        items, losses, counts = self._items[some], self._losses[some], self._counts[some]
        return fit_items(tuple(plan), items, self._boxes, losses, counts, np.empty(scratch))

    def better_by_rows(self, run: Run) -> bool:
        """Whether there are too few trees to keep the threads busy, and enough rows to."""
        if len(self._items) != 1 or run.count <= CHUNK or self._plan.method == ADAM:
            return False
        return run.engine.crew.hands_for(run.routine(*self._questions[1]).cost * run.count / 8) > 1

    def fit_by_trees(self, run: Run, search: Run) -> None:
        """Each fit runs on one thread, wholly in native code."""
        passes = min(self._plan.max_iterations + 1, _USUAL_PASSES)
        records: list[int] = []
        offsets, cost = [], 0
        for number, (question, length) in enumerate(zip(self._questions, self._lengths(), strict=True)):
            routine = run.routine(*question)
            offsets.append(len(records))
            records += search.task(routine, length, passes) if number % 2 else run.task(routine, length, 2)
            cost += routine.cost
        tasks = np.array(records, np.int64)
        self._items[:, :2] = address_of(tasks) + 8 * np.array(offsets, np.int64).reshape(-1, 2)
        crew, count = run.engine.crew, len(self._items)
        hands = crew.hands_for(cost * passes * run.count / 8)
        step = -(-count // (_PARTS_A_HAND * hands)) if hands > 1 else count
        # Adam picks its rows, and so reads no static column.
        scratch = 0 if self._plan.method == ADAM else _SCRATCH

        def fit_part(part: int) -> None:
            require_done(self._fit(self._plan, slice(part * step, (part + 1) * step), scratch))

        crew.share(-(-count // step), hands, fit_part)

    def fit_by_rows(self, scan: Scan, search: Scan) -> None:
        """The same native method calls back for each pass, which threads or shards then share."""
        lengths = self._lengths()
        failures: list[BaseException] = []

        def measure(number: int, mode: int, theta: int, first: int, last: int, out: int) -> int:
            if failures:
                return FAILED
            try:
                length = lengths[number]
                picks = _array_at(first, last).view(np.int64).copy() if mode == SAMPLE else None
                inputs = _array_at(theta, length - 1).copy()
                result = total(
                    search if number % 2 else scan, self._questions[number], mode, inputs, length, picks
                )
                _array_at(out, result.size)[:] = result.ravel()
            except DeadlineExceeded:
                return EXPIRED
            except BaseException as error:  # It cannot cross the native frames, so it is raised after them.
                failures.append(error)
                return FAILED
            return DONE

        callback = _Measure(measure)
        address = ctypes.cast(callback, ctypes.c_void_p).value or 0
        outcome = self._fit(self._plan._replace(measure=address, stride=scan.count), slice(None))
        if failures:
            raise failures[0]
        require_done(outcome)

    def results(self) -> list[Fit | None]:
        thetas = self._boxes[0].tolist()
        return [
            None
            if stop == UNMEASURED
            else Fit(thetas[begin:end], loss, iterations, evaluations, _STOPS[stop])
            for (begin, end), loss, (iterations, evaluations, stop) in zip(
                self._items[:, 2:4].tolist(), self._losses.tolist(), self._counts.tolist(), strict=True
            )
        ]


def _confine(box: Floats, loss: Loss, start: Start) -> None:
    """Set the bounds. Entries that nothing reads are fixed, so that a restart leaves them as they were."""
    if start.bounds:
        box[1:] = np.transpose(start.bounds)
    unused = np.ones(box.shape[1], np.bool_)
    unused[used_parameters(loss, start.point)] = False
    box[1:, unused] = box[0].clip(box[1], box[2])[unused]


def _array_at(address: int, length: int) -> Floats:
    return np.asarray((ctypes.c_double * length).from_address(address), np.float64)
