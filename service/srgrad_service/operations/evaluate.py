"""/evaluate and /evaluate/batch."""

import math
from collections.abc import Sequence

from srgrad.wire.replies import Cause, EvaluateReply, EvaluateResults
from srgrad.wire.requests import EvaluateBatch, EvaluateOptions, EvaluateRequest, Item
from srgrad_engine.analysis.evaluate import Point, evaluate
from srgrad_engine.analysis.explain import explain
from srgrad_engine.losses.loss import Head, Loss
from srgrad_engine.parsing.printing import to_text
from srgrad_engine.runtime.scan import Scan
from srgrad_service.operations.batch import Sorted
from srgrad_service.operations.call import Call
from srgrad_service.operations.rows import chosen_rows

EXPLAINING_PASSES = 10


def evaluate_one(call: Call, request: EvaluateRequest) -> EvaluateReply:
    loss = call.bench.loss(call.dataset, request.loss, request.parameters)
    return _evaluated(call, request, loss, [call.point(request, request, loss)])[0]


def evaluate_batch(call: Call, request: EvaluateBatch) -> EvaluateResults:
    loss = call.bench.loss(call.dataset, request.loss, request.parameters)
    call.allowance.spend(len(request.items) * 2e-5)
    points = Sorted(request.items, Item, lambda item: call.point(request, item, loss))
    return {"results": points.merged(_evaluated(call, request, loss, points.sound))}


def _evaluated(
    call: Call, options: EvaluateOptions, loss: Loss, points: Sequence[Point]
) -> list[EvaluateReply]:
    scan = call.scan(chosen_rows(call, options.rows))
    call.charge(scan, points, loss, EXPLAINING_PASSES if options.explain else 1)
    call.rows_evaluated += scan.count * len(points)
    return replies_at(scan, options, loss, points)


def replies_at(
    scan: Scan, options: EvaluateOptions, loss: Loss, points: Sequence[Point]
) -> list[EvaluateReply]:
    replies = []
    with_gradient = options.gradient
    for point, (value, gradient, finite) in zip(
        points, evaluate(scan, loss, points, with_gradient), strict=True
    ):
        reply: EvaluateReply = {"status": "ok" if finite else "non_finite", "loss": value}
        if with_gradient:
            reply["gradient"] = gradient
        if not finite and options.explain:
            reply["cause"] = cause_of(scan, loss.head(len(point.theta)), point, math.isfinite(value))
        replies.append(reply)
    return replies


def cause_of(scan: Scan, head: Head, point: Point, gradient: bool) -> Cause:
    row, subtree, of = explain(scan, head, point, gradient)
    return Cause(row=row, expression=to_text(subtree, scan.schema), of=of)
