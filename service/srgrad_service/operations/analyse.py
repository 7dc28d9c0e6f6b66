"""/predict, /derivatives and /report. Their arrays stay NumPy's until the reply is written."""

from collections.abc import Callable
from typing import Any

import numpy as np

from srgrad.wire.requests import DerivativesRequest, PredictRequest, ReportRequest
from srgrad_engine.analysis import curvature, predict
from srgrad_engine.analysis.report import report
from srgrad_engine.arrays import Floats
from srgrad_engine.errors import InvalidRequest
from srgrad_engine.losses.loss import MODEL, Head, Loss
from srgrad_engine.runtime.run import Run
from srgrad_engine.runtime.scan import Scan
from srgrad_engine.runtime.table import Rows, Table
from srgrad_engine.schema import Schema
from srgrad_service.operations.call import Call
from srgrad_service.operations.evaluate import cause_of
from srgrad_service.operations.rows import chosen_rows

_FEWER_ROWS = "ask for part of it with `rows`"


def _reply(**arrays: Floats) -> dict[str, Any]:
    finite = all(np.isfinite(array).all() for array in arrays.values())
    return {"status": "ok" if finite else "non_finite"} | {
        key: np.ascontiguousarray(a) for key, a in arrays.items()
    }


def predict_rows(call: Call, request: PredictRequest) -> dict[str, Any]:
    point = call.point(request, request, None)
    if request.X is not None and (request.rows is not None or request.targets):
        raise InvalidRequest("`rows` and `targets` are of the dataset's own rows, so they cannot go with `X`")
    scan = call.scan(chosen_rows(call, request.rows)) if request.X is None else _new_rows(call, request.X)
    call.check_reply(scan.count * (1 + request.targets), _FEWER_ROWS)
    call.charge(scan, [point], None)
    call.rows_evaluated += scan.count
    reply = _reply(predictions=predict.predict(scan, point))
    if request.targets:
        reply["targets"] = np.ascontiguousarray(predict.targets(scan))
    if request.explain and reply["status"] != "ok":
        reply["cause"] = cause_of(scan, MODEL, point, gradient=False)
    return reply


def _new_rows(call: Call, rows: list[list[float]]) -> Scan:
    schema = call.dataset.columns
    for number, row in enumerate(rows):
        if len(row) != len(schema.features):
            raise InvalidRequest(
                f"X[{number}] has {len(row)} values, and the dataset has {len(schema.features)} features"
            )
    features = np.array(rows, np.float64).reshape(len(rows), len(schema.features)).T
    table = Table.of(Schema(schema.features, schema.target), [*features, np.zeros(len(rows))])
    return Run(call.bench.engine, Rows(table), call.deadline)


def _residual(loss: Loss) -> Head:
    if loss.residual is None:
        raise InvalidRequest(f"residuals belong to a least-squares loss, which {loss.name} is not")
    return loss.residual


def derivatives(call: Call, request: DerivativesRequest) -> dict[str, Any]:
    loss = call.bench.loss(call.dataset, request.loss, request.parameters)
    point, scan = call.point(request, request, loss), call.scan(chosen_rows(call, request.rows))
    count, rows = len(point.theta), scan.count

    def vector(key: str, length: int, of: str) -> Floats:
        values = getattr(request, key)
        if len(values) != length:
            raise InvalidRequest(
                f"{key} has {len(values):,} values, and needs one for each of the {length:,} {of}"
            )
        return np.array(values, np.float64)

    # For each key: the numbers in its answer, the passes that it costs, and how it is found.
    offered: dict[str, tuple[int, int, Callable[[], Floats]]] = {
        "hessian": (count**2, 4 * count, lambda: curvature.hessian(scan, loss, point)),
        "hvp": (
            count,
            4,
            lambda: curvature.hessian_times(scan, loss, point, vector("hvp", count, "parameters")[None])[0],
        ),
        "jacobian": (rows * count, 4, lambda: predict.jacobian(scan, point)),
        "jvp": (
            rows,
            4 + count,
            lambda: predict.jacobian_times(scan, point, vector("jvp", count, "parameters")),
        ),
        "vjp": (count, 4 + count, lambda: predict.times_jacobian(scan, point, vector("vjp", rows, "rows"))),
        "inputs": (rows * len(scan.schema.features), 4, lambda: predict.input_slopes(scan, point)),
        "residuals": (rows, 1, lambda: predict.predict(scan, point, _residual(loss))),
        "residual_jacobian": (rows * count, 4, lambda: predict.jacobian(scan, point, _residual(loss))),
    }
    asked = {key: answer for key, answer in offered.items() if getattr(request, key) not in (None, False)}
    if not asked:
        raise InvalidRequest(f"ask for at least one of {', '.join(offered)}")
    call.check_reply(sum(numbers for numbers, _, _ in asked.values()), _FEWER_ROWS)
    call.charge(scan, [point], loss, sum(passes for _, passes, _ in asked.values()))
    call.rows_evaluated += rows * len(asked)
    return _reply(**{key: find() for key, (_, _, find) in asked.items()})


def report_on(call: Call, request: ReportRequest) -> dict[str, Any]:
    loss = call.bench.loss(call.dataset, request.loss, request.parameters)
    point, scan = call.point(request, request, loss), call.scan(chosen_rows(call, request.rows))
    count = len(point.theta)
    call.allowance.wait()
    call.allowance.spend(count**3 * 1e-9)
    call.check_reply(count * (count + 3), "use fewer parameters")
    call.charge(scan, [point], loss, 10 + 5 * count)
    call.rows_evaluated += scan.count
    fields = report(scan, loss, point, request.confidence)._asdict()
    status = "ok" if fields.pop("finite") else "non_finite"
    return {"status": status} | {
        key: np.ascontiguousarray(value) if isinstance(value, np.ndarray) else value
        for key, value in fields.items()
    }
