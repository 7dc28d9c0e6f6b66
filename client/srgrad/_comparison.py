"""A comparison of rival fits to the same rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from srgrad._channel import encode
from srgrad._errors import error_for
from srgrad._options import Floats
from srgrad._results import Fit, Report, floats
from srgrad._tails import chi_square_tail, f_tail

# A probability of a count and a density of a measurement cannot be held against each other.
_KINDS = {"poisson": "counts", "negative_binomial": "counts", "bernoulli": "outcomes", "density": "events"}
_SQUARES = "mse", "sse", "rmse", "gaussian"


def _fields_of(fit: Fit) -> dict[str, Any]:
    assert fit._origin is not None
    return {**fit._origin.shared, **fit._origin.own}


def require_rivals(fits: Sequence[Fit], dataset: str) -> None:
    """Refuse anything but finite fits to the same rows and target of this dataset."""
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise error_for("invalid_request", "compare takes the Fits of some models")
    for place, fit in enumerate(fits):
        if fit.status != "ok":
            raise fit.error or error_for("invalid_request", f"fit {place} has no finite loss")
        if fit._origin is None or fit._origin.dataset != dataset:
            raise error_for("invalid_request", f"fit {place} was not made on this dataset")
    if (
        len(
            {
                encode([_fields_of(fit).get(name) for name in ("rows", "validation_rows", "target")])
                for fit in fits
            }
        )
        > 1
    ):
        raise error_for(
            "invalid_request", "the fits differ in their rows or target, so their AICs do not compare"
        )


def _noise(fit: Fit, report: Report) -> tuple[str, bytes]:
    """What a fit takes the noise to be, and its loss's options. One test holds only within one of these."""
    loss = _fields_of(fit).get("loss")
    options = {key: value for key, value in loss.items() if key != "name"} if isinstance(loss, dict) else {}
    known = math.isfinite(report.chi_square) or report.names[-1:] == ["loss.sigma"]
    name = "squares" if report.loss_name in _SQUARES and not known else report.loss_name
    return name, encode(options)


def _test(smaller: tuple[Fit, Report], larger: tuple[Fit, Report]) -> tuple[str, float, float] | None:
    """Test whether the larger model gains more than chance would. Gives a name, a statistic and a p-value."""
    (noise, options), (other, other_options) = _noise(*smaller), _noise(*larger)
    few, many = smaller[1], larger[1]
    added, gain = (many.rank or 0) - (few.rank or 0), many.log_likelihood - few.log_likelihood
    dispersed = (noise, other) == ("poisson", "negative_binomial")
    if added < 1 or options != other_options or not (noise == other or dispersed) or not gain > -1e-6:
        return None
    gain = max(gain, 0)
    if noise in ("squares", "log10"):
        if many.dof < 1:
            return None
        statistic = math.expm1(min(2 * gain / (many.dof + (many.rank or 0)), 700)) * many.dof / added
        return "F", statistic, f_tail(statistic, added, many.dof)
    p_value = chi_square_tail(2 * gain, added)
    if dispersed:
        # α cannot be negative, so in half the samples of Poisson counts it gains nothing.
        p_value = (p_value + chi_square_tail(2 * gain, added - 1)) / 2
    return "likelihood ratio", 2 * gain, p_value


@dataclass(frozen=True, kw_only=True, eq=False)
class Comparison:
    """A column for each figure, with an entry for each fit in the order that they were given.

    `parameters` counts those that the data determine. `weight` is Akaike's: the share of the evidence. Each
    `test` is `against` the best of the next smaller models, and holds only if that is a special case of this
    one.
    """

    model: list[str]
    parameters: list[int]
    log_likelihood: Floats
    aic: Floats
    delta_aic: Floats
    weight: Floats
    bic: Floats
    against: list[str | None]
    test: list[str | None]
    statistic: Floats
    p_value: Floats

    @classmethod
    def of(cls, names: Sequence[str] | None, fits: Sequence[Fit], reports: Sequence[Report]) -> Self:
        """Compare some fits by their reports."""
        for report in reports:
            if report.error or math.isnan(report.aic):
                detail = f"the {report.loss_name} loss has no AIC; use least squares or a likelihood"
                raise report.error or error_for("invalid_request", detail)
        kinds = {
            _KINDS.get(name, "measurements") for report in reports if (name := report.loss_name) != "custom"
        }
        if len(kinds) > 1:
            raise error_for(
                "invalid_request", f"the losses are for {' and '.join(sorted(kinds))}, and do not compare"
            )
        names = list(map(str, names or map(_name, fits)))
        sizes, aic = [report.rank or 0 for report in reports], floats([report.aic for report in reports])
        pairs, rivals, tests = list(zip(fits, reports, strict=True)), list[str | None](), []
        for pair, size in zip(pairs, sizes, strict=True):
            smaller = [at for at, other in enumerate(sizes) if other < size]
            rival = max(smaller, key=lambda at: (sizes[at], -aic[at]), default=None)
            found = None if rival is None else _test(pairs[rival], pair)
            rivals.append(None if rival is None or found is None else names[rival])
            tests.append(found or (None, math.nan, math.nan))
        kinds_of_test, statistics, p_values = zip(*tests, strict=True)
        excess = np.subtract(aic, aic.min(), out=np.zeros_like(aic), where=aic > aic.min())
        return cls(
            model=names,
            parameters=sizes,
            log_likelihood=floats([report.log_likelihood for report in reports]),
            aic=aic,
            delta_aic=excess,
            weight=np.exp(-excess / 2) / np.exp(-excess / 2).sum(),
            bic=floats([report.bic for report in reports]),
            against=rivals,
            test=list(kinds_of_test),
            statistic=floats(statistics),
            p_value=floats(p_values),
        )

    @property
    def best(self) -> int:
        """The place of the fit with the least AIC."""
        return int(self.aic.argmin())

    def columns(self) -> dict[str, Any]:
        """Give the table as a mapping of columns."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __len__(self) -> int:
        return len(self.model)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Each fit's row, as a mapping."""
        columns = self.columns()
        return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))

    def to_pandas(self) -> Any:
        """Give the table as a pandas frame."""
        import pandas

        return pandas.DataFrame(self.columns())

    def __repr__(self) -> str:
        """The table, from the smallest model up. Fits are numbered from 1."""
        lines = [["", "parameters", "AIC", "ΔAIC", "weight", "test", "p", "model"]]
        for at in sorted(range(len(self)), key=lambda at: (self.parameters[at], self.aic[at])):
            test = p_value = ""
            if rival := self.against[at]:
                kind = "F" if self.test[at] == "F" else "χ²"
                test = f"{kind} = {self.statistic[at]:.4g} against {self.model.index(rival) + 1}"
                p_value = f"{self.p_value[at]:.3g}"
            figures = f"{self.aic[at]:.2f}", f"{self.delta_aic[at]:.2f}", f"{self.weight[at]:.3f}"
            name = self.model[at] if self.model[at].isprintable() else repr(self.model[at])
            lines.append([str(at + 1), str(self.parameters[at]), *figures, test, p_value, name])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def _name(fit: Fit) -> str:
    """A fit's expression, with its loss if that was named."""
    assert fit._origin is not None
    model, loss = fit._origin.model, _fields_of(fit).get("loss")
    loss = " ".join(map(str, loss.values())) if isinstance(loss, dict) else loss
    return f"{getattr(model, 'expression', model)}" + f" ({loss})" * bool(loss)
