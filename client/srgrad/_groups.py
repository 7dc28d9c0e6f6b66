"""The fits of many groups, as columns."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from srgrad._options import Floats
from srgrad._results import Derived, Pruned, Report, derived_from, floats, pruned_from, report_from


@dataclass(frozen=True, kw_only=True, eq=False)
class GroupFits:
    """A fit for each of the `groups`, the labels of the category `by`. Matrices have a row for each.

    A group that was not fitted has NaN for its theta, and an infinite loss.
    """

    by: str
    groups: list[int | str]
    names: list[str]
    status: list[str]
    rows: list[int]
    theta: Floats
    loss: Floats
    iterations: list[int]
    stop: list[str | None]
    standard_errors: Floats | None
    chi_square: Floats | None
    warnings: list[Mapping[str, Any]]
    errors: list[Mapping[str, Any]]
    scale: Floats | None
    gradient: Floats | None
    validation_loss: Floats | None
    formula: list[str | None] | None
    cause: list[Mapping[str, Any] | None] | None
    report: list[Report | None] | None
    derived: list[Mapping[str, Derived] | None] | None
    pruned: list[Pruned | None] | None
    device: str | None

    def columns(self, intervals: bool = False) -> dict[str, Any]:
        """Give the table as a mapping of columns. A name that is taken already gets an underscore.

        With `intervals` it has the ends of each parameter's too, if the groups have reports.
        """
        listed: list[tuple[str, Any]] = [(self.by, self.groups), *zip(self.names, self.theta.T, strict=True)]
        if self.standard_errors is not None:
            listed += zip((f"{name}_error" for name in self.names), self.standard_errors.T, strict=True)
        for at, name in enumerate(self.names if intervals and self.report else ()):
            ends = floats([one.intervals[at] if one else [None] * 2 for one in self.report or ()])
            listed += zip((f"{name}_low", f"{name}_high"), ends.T, strict=True)
        for name in next(filter(None, self.derived or ()), {}):
            found = (of_one[name] if of_one else None for of_one in self.derived or ())
            rows = floats(
                [(one.value, one.standard_error, *one.interval) if one else [None] * 4 for one in found]
            )
            listed += zip((name, f"{name}_error", f"{name}_low", f"{name}_high"), rows.T, strict=True)
        if self.scale is not None:
            listed += zip(("scale.a", "scale.b"), self.scale.T, strict=True)
        listed += [
            (name, getattr(self, name))
            for name in ("loss", "chi_square", "validation_loss", "formula", "rows", "status", "stop")
        ]
        codes: dict[int | str, list[str]] = {}
        for note in [*self.warnings, *self.errors]:
            codes.setdefault(note["group"], []).append(note["code"])
        listed.append(("warnings", [" ".join(codes.get(group, ())) for group in self.groups]))
        seen, table = Counter[str](), {}
        for name, column in listed:
            if column is not None:
                table[name + "_" * seen[name]] = column
                seen[name] += 1
        return table

    def to_pandas(self) -> Any:
        """Give the table as a pandas frame, with the labels as its index."""
        import pandas

        return pandas.DataFrame(self.columns()).set_index(self.by)

    def to_polars(self) -> Any:
        """Give the table as a Polars frame, with the labels as its first column."""
        import polars

        return polars.DataFrame(self.columns())


def groups_from(by: str, replies: Sequence[Mapping[str, Any]]) -> GroupFits:
    """From the replies for consecutive ranges of the labels."""
    first, size = replies[0], len(replies[0]["names"])

    def joined(name: str) -> list[Any]:
        return [entry for reply in replies for entry in reply.get(name, ())]

    def numbers(name: str) -> Floats | None:
        return np.concatenate([floats(reply[name]) for reply in replies]) if name in first else None

    losses, thetas = numbers("loss"), numbers("theta")
    assert losses is not None
    assert thetas is not None
    return GroupFits(
        by=by,
        device=first.get("device"),
        names=first["names"],
        **{
            name: joined(name)
            for name in ("groups", "status", "rows", "iterations", "stop", "warnings", "errors")
        },
        theta=thetas,
        loss=np.where(np.isnan(losses), np.inf, losses),
        standard_errors=numbers("standard_errors"),
        chi_square=floats(
            [value for reply in replies for value in reply.get("chi_square", [None] * len(reply["loss"]))]
        )
        if any("chi_square" in reply for reply in replies)
        else None,
        scale=numbers("scale"),
        validation_loss=numbers("validation_loss"),
        gradient=floats([[None] * size if row is None else row for row in joined("gradient")])
        if "gradient" in first
        else None,
        formula=joined("formula") if "formula" in first else None,
        cause=joined("cause") if "cause" in first else None,
        report=[one and report_from(one) for one in joined("report")] if "report" in first else None,
        derived=[one and derived_from(one) for one in joined("derived")] if "derived" in first else None,
        pruned=[one and pruned_from(one) for one in joined("pruned")] if "pruned" in first else None,
    )
