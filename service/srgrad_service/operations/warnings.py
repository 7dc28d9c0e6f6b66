"""The warnings of a fit or a report, in words."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from srgrad_engine.arrays import Ragged
from srgrad_engine.optimizers import protocol
from srgrad_engine.uncertainty.goodness import Goodness
from srgrad_service.wire.replies import FitWarning, WarningCode
from srgrad_service.wire.results import Coded

_WARNINGS: dict[int, tuple[WarningCode, str]] = {
    protocol.PLATEAU: ("plateau", "the model does not change with {} here; another start may do better"),
    protocol.DIVERGING: (
        "diverging",
        "the loss keeps falling on the way to infinity in {}; simplify the model or add bounds",
    ),
    protocol.AT_BOUND: ("at_bound", "a bound holds {}"),
    protocol.AT_EDGE: ("at_bound", "the edge of the domain, beyond which the loss is undefined, holds {}"),
    protocol.UNDETERMINED: ("undetermined", "other values of {} fit the data as well"),
    protocol.FIXED: ("fixed", "there is no error for {}, which the fit kept fixed"),
    protocol.NOT_FINITE: (
        "non_finite",
        "there is no error for {}, since the loss or a derivative is not finite",
    ),
    protocol.NOT_SMOOTH: (
        "not_smooth",
        "there is no standard error for {}, since the loss has kinks; use the bootstrap",
    ),
    protocol.NO_FREEDOM: ("too_few_rows", "there is no error for {}, since no row is left to show the noise"),
    protocol.NO_END: ("no_end", "the data and the bounds give no end to the interval of {}"),
}
_MOST_NAMED = 8
_LEAST_P_VALUE = 0.001


def lack_of_fit(goodness: Goodness) -> dict[int, FitWarning]:
    """By item, for those whose χ² is too large to be chance."""
    dof, chi_square, p_value = goodness
    if chi_square is None or p_value is None:
        return {}
    return {
        item: FitWarning(
            code="lack_of_fit",
            detail=f"chi-square is {chi_square[item]:.5g} on {dof[item]:g} degrees of freedom: the model"
            " misses the data, or they are noisier than the loss assumes, so the errors are too small",
        )
        for item in np.flatnonzero(p_value < _LEAST_P_VALUE).tolist()
    }


def residual_pattern(feature: str) -> FitWarning:
    return FitWarning(
        code="residual_pattern",
        detail=f"the residuals have a pattern along {feature} that noise would not give: the model lacks a"
        " term, or another optimum is better",
    )


def warnings_by_item(warnings: Ragged, names: Coded) -> dict[int, list[FitWarning]]:
    """Put each item's warnings into words. The lists may be shared, and must not be changed."""
    codes, offsets, namings = (
        warnings.values.astype(np.uint8).tobytes(),
        warnings.offsets.tolist(),
        names.codes.tolist(),
    )
    # A population repeats a few patterns of warnings.
    write = cache(lambda pattern, naming: in_words(pattern, names.values[naming]))
    return {
        item: write(codes[offsets[item] : offsets[item + 1]], namings[item])
        for item in np.flatnonzero(np.bincount(warnings.owners, warnings.values != 0)).tolist()
    }


def in_words(codes: bytes, names: Sequence[str]) -> list[FitWarning]:
    """The warnings about some named values, each of which has a code or 0."""
    warnings = []
    for kind in sorted(set(codes) - {0}):
        named = [name for name, found in zip(names, codes, strict=True) if found == kind]
        code, detail = _WARNINGS[kind]
        more = f" and {len(named) - _MOST_NAMED:,} more" * (len(named) > _MOST_NAMED)
        warnings.append(FitWarning(code=code, detail=detail.format(", ".join(named[:_MOST_NAMED]) + more)))
    return warnings
