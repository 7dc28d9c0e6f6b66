"""The doubts of a fit or a report, as warnings."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from srgrad_engine.arrays import Ragged
from srgrad_engine.optimizers import protocol
from srgrad_engine.uncertainty.goodness import Goodness
from srgrad_service.wire.replies import FitWarning, WarningCode

_WARNINGS: dict[int, tuple[WarningCode, str]] = {
    protocol.PLATEAU: ("plateau", "the model does not change with {} here; another start may do better"),
    protocol.DIVERGING: (
        "diverging",
        "the loss keeps falling on the way to infinity in {}; simplify the model or add bounds",
    ),
    protocol.AT_BOUND: ("at_bound", "a bound holds {}"),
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
_LONGEST_REMEMBERED = 200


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


def warnings_by_item(doubts: Ragged, names: Sequence[Sequence[str]]) -> dict[int, list[FitWarning]]:
    """The lists may be shared, and must not be changed."""
    codes = doubts.values.astype(np.uint8).tobytes()
    offsets = doubts.offsets.tolist()
    # A population repeats a few patterns of doubts, but names may be of any size.
    distinct = {id(own): own for own in names}.values()
    short = all(sum(map(len, own)) <= _LONGEST_REMEMBERED for own in distinct)
    write = _remembered if short else _written
    return {
        item: write(codes[offsets[item] : offsets[item + 1]], tuple(names[item]))
        for item in np.flatnonzero(np.bincount(doubts.owners, doubts.values != 0)).tolist()
    }


def _written(codes: bytes, names: tuple[str, ...]) -> list[FitWarning]:
    warnings = []
    for doubt in sorted(set(codes) - {0}):
        doubted = [name for name, found in zip(names, codes, strict=True) if found == doubt]
        code, detail = _WARNINGS[doubt]
        more = f" and {len(doubted) - _MOST_NAMED:,} more" * (len(doubted) > _MOST_NAMED)
        warnings.append(FitWarning(code=code, detail=detail.format(", ".join(doubted[:_MOST_NAMED]) + more)))
    return warnings


_remembered = lru_cache(1024)(_written)
