"""/fit and /fit/batch."""

import math
from collections.abc import Sequence
from typing import cast

from srgrad.wire.replies import EvaluateReply, Failure, FitReply, FitResults
from srgrad.wire.requests import Bound, FitBatch, FitItem, FitOptions, FitRequest
from srgrad_engine.analysis.evaluate import Point, evaluate
from srgrad_engine.analysis.fit import Fit, Search, Start, fit
from srgrad_engine.errors import DeadlineExceeded, InvalidRequest
from srgrad_engine.parsing.printing import to_text
from srgrad_engine.runtime.scan import Scan, extent
from srgrad_service.operations.batch import Sorted, failure
from srgrad_service.operations.call import Call
from srgrad_service.operations.evaluate import replies_at
from srgrad_service.operations.rows import chosen_rows, other_rows

# After the search has stopped, a fit has this long to measure what it has reached.
_GRACE = 1.0
_OWN_RESTARTS = 4
_USUAL_PASSES = 200


def usual_passes(options: FitOptions, starts: int) -> int:
    return starts * (min(options.max_iterations, _USUAL_PASSES) + 2)


def fit_one(call: Call, request: FitRequest) -> FitReply:
    fitting = _Fitting(call, request)
    [reply] = fitting.run([fitting.start(request)])
    if reply is None:
        raise DeadlineExceeded
    return reply


def fit_batch(call: Call, request: FitBatch) -> FitResults:
    fitting = _Fitting(call, request)
    call.allowance.spend(len(request.items) * 1e-4)
    starts = Sorted(request.items, FitItem, fitting.start)
    late = failure(DeadlineExceeded("the timeout passed before this item's start could be evaluated"))
    replies: list[FitReply | Failure] = [reply or late for reply in fitting.run(starts.sound)]
    return {"results": starts.merged(replies)}


class _Fitting:
    def __init__(self, call: Call, options: FitOptions) -> None:
        # A fit's length is not known beforehand, so none runs on the event loop.
        call.allowance.wait()
        self._stop, call.deadline = call.deadline, call.deadline.extended(_GRACE)
        self._call, self._options = call, options
        self._loss = call.bench.loss(call.dataset, options.loss, options.parameters)

    def start(self, item: FitItem) -> Start:
        options, loss = self._options, self._loss
        model = self._call.model(options, item, loss)
        theta = item.theta
        guessed: list[int] = []
        if theta is None:
            written = model.tree.parameters - len(model.defaults)
            theta = [1.0] * (max(model.tree.parameters, loss.parameters) + loss.trailing)
            theta[written : model.tree.parameters] = model.defaults
            guessed = [*range(written), *range(model.tree.parameters, len(theta))]
        point = self._call.at(model, theta, loss)
        restarts = _OWN_RESTARTS * bool(guessed) if options.restarts is None else options.restarts
        bounds = options.bounds if item.bounds is None else item.bounds
        fixed = options.fixed if item.fixed is None else item.fixed
        if bounds is None and not fixed:
            return Start(point, restarts)
        box = _box(bounds, len(point.theta))
        for index in guessed:
            low, high = box[index]
            if not low < 1 < high:
                theta[index] = (
                    low / 2 + high / 2 if math.isfinite(high - low) else low + 1 if low >= 1 else high - 1
                )
        for index in fixed or ():
            if index >= len(box):
                raise InvalidRequest(f"fixed: theta has no entry {index}; it has {len(box)}")
            if index in guessed:
                raise InvalidRequest(f"fixed: entry {index} has no value to keep; give `theta`")
            box[index] = point.theta[index], point.theta[index]
        return Start(point, restarts, box)

    def run(self, starts: Sequence[Start]) -> list[FitReply | None]:
        call, options = self._call, self._options
        held_out = chosen_rows(call, options.validation_rows, "validation_rows")
        chosen = chosen_rows(call, options.rows)
        scan = call.scan(other_rows(call, held_out) if chosen is None and held_out is not None else chosen)
        points = [start.point for start in starts]
        call.check_reply(sum(len(point.theta) for point in points), "send fewer items")
        call.charge(
            scan, points, self._loss, usual_passes(options, 1 + max((s.restarts for s in starts), default=0))
        )
        validation = None if held_out is None else call.scan(held_out)
        if validation:
            call.charge(validation, points, self._loss)
            extent(validation, self._loss)
        search = Search(*(getattr(options, field) for field in Search._fields))
        fits = fit(scan, self._loss, starts, search, self._stop)
        reached = [
            (Point(point.tree, found.theta), _reply(found))
            for point, found in zip(points, fits, strict=True)
            if found
        ]
        call.rows_evaluated += scan.count * sum(found.evaluations for found in fits if found)
        self._add_extras(scan, validation, reached)
        replies = (reply for _, reply in reached)
        return [found and next(replies) for found in fits]

    def _add_extras(
        self, scan: Scan, validation: Scan | None, reached: Sequence[tuple[Point, FitReply]]
    ) -> None:
        """Each costs one pass, which is little beside the finished fits, so it has time of its own."""
        options, points = self._options, [point for point, _ in reached]
        deadline = self._call.deadline.extended(self._call.bench.settings.timeout)
        if options.gradient or options.explain:
            for (_, reply), more in zip(
                reached, replies_at(scan.until(deadline), options, self._loss, points), strict=True
            ):
                cast(EvaluateReply, reply).update(more)
        if validation:
            losses = evaluate(validation.until(deadline), self._loss, points, gradient=False)
            for (_, reply), held_out in zip(reached, losses, strict=True):
                reply["validation_loss"] = held_out.loss
        for point, reply in reached if options.formula else ():
            reply["formula"] = to_text(point.tree.tape, scan.schema, point.theta)


def _box(bounds: Sequence[Bound | None] | None, length: int) -> list[tuple[float, float]]:
    if bounds is not None and len(bounds) != length:
        raise InvalidRequest(f"bounds has {len(bounds)} entries, and theta has {length}")
    box = []
    for index, bound in enumerate(bounds or [None] * length):
        low, high = bound or (None, None)
        low, high = -math.inf if low is None else low, math.inf if high is None else high
        if not low <= high or low == math.inf or high == -math.inf:
            raise InvalidRequest(f"bounds[{index}]: no number lies between {low} and {high}")
        box.append((low, high))
    return box


def _reply(found: Fit) -> FitReply:
    return {
        "status": "ok" if math.isfinite(found.loss) else "non_finite",
        "theta": found.theta,
        "loss": found.loss,
        "iterations": found.iterations,
        "evaluations": found.evaluations,
        "stop": found.stop,
    }
