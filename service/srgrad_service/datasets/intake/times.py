"""Dates as days since 1970, and durations as seconds, from Arrow's own types and from text."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from srgrad_engine.arrays import Floats
from srgrad_service.datasets.intake.sheet import Cells, NotANumber

DAYS, SECONDS = "days since 1970-01-01 UTC", "seconds"
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_DAY = 86_400
_CLOCK = (
    r"(?P<hours>\d+):(?P<minutes>[0-5]\d(?:[.,]\d+)?)(?::(?P<seconds>[0-6]\d(?:[.,]\d+)?))?"
    r"\s*(?P<half>[AaPp][Mm])?"
)
_DURATION = rf"^(?P<sign>-?)(?:(?P<days>\d+)(?: days?,? |\.))?{_CLOCK}$"
_WORDS = {
    "days": "d|days?",
    "hours": "h|hrs?|hours?",
    "minutes": "mins?|minutes?",
    "seconds": "s|secs?|seconds?",
}
_AMOUNTS = "".join(rf"(?:(?P<{part}>\d+(?:[.,]\d+)?) ?(?:{words}) ?)?" for part, words in _WORDS.items())
_IN_WORDS = f"^(?P<sign>-?){_AMOUNTS}$"
_STAMP = rf"^(?P<date>.+?)(?:[ T,]+{_CLOCK}\s*(?:Z|UTC|(?P<east>[-+]\d\d):?(?P<rest>\d\d)?)?)?$"
_DATE = (
    r"\d{1,4}([-/.])\d\d?(?:\1\d{1,4})|\d{4}-\d\d|\d\d?[- ][A-Za-z]{3,9}[- ]\d+|[A-Za-z]{3,9} \d\d?,? \d{4}"
)
is_a_date = re.compile(rf"(?:{_DATE})(?:[ T,]+\d+:\d\d.*)?").fullmatch
is_a_duration = re.compile(f"{_DURATION}|-?{re.sub('[?]P<[a-z]+>', '', _AMOUNTS)}").fullmatch
_FORMATS = (
    *(order.replace("/", mark) for order in ("%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y") for mark in "-/."),
    *("%Y-%m", "%d-%b-%Y", "%d %b %Y", "%d-%b-%y", "%b %d, %Y", "%b %d %Y"),
)
# An earlier date has a year of two digits, which could stand anywhere in it.
_YEAR_1000 = -354_285


def of_a_temporal_type(cells: Cells) -> tuple[Floats, str]:
    """The numbers of an Arrow array of dates, time stamps, durations or times of day, and their unit."""
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    is_a_stamp, ticks = pa.types.is_timestamp(cells.type), _TICKS_A_SECOND[cells.type.unit]
    integers = cells.cast(pa.int32() if pa.types.is_time32(cells.type) else pa.int64()).cast(pa.int64())
    # In two parts, so that every unit of ticks gives the same float.
    ticks *= _DAY if is_a_stamp else 1
    whole, rest = np.divmod(pc.fill_null(integers, 0).to_numpy(), ticks)
    return np.where(_nulls(cells), np.nan, whole + rest / ticks), DAYS if is_a_stamp else SECONDS


def _nulls(cells: Cells) -> Any:
    return cells.is_null().to_numpy(zero_copy_only=False)


def _require(text: Cells, read: Cells, cause: str) -> None:
    """Refuse the first cell that has a text, and of which nothing was `read`."""
    for row in np.flatnonzero(_nulls(read) & ~_nulls(text))[:1].tolist():
        raise NotANumber(row, text[row].as_py(), cause)


def _part(parts: Cells, name: str) -> Floats:
    """The numbers in one group of a pattern: 0 where it matched nothing, and NaN for a missing cell."""
    text = pc.replace_substring(pc.struct_field(parts, name), ",", ".")
    values: Floats = (
        pc.if_else(pc.equal(text, ""), "0", text).cast(pa.float64()).to_numpy(zero_copy_only=False)
    )
    return values


def _is(parts: Cells, name: str, pattern: str) -> Any:
    return pc.fill_null(pc.match_substring_regex(pc.struct_field(parts, name), pattern), False).to_numpy(
        False
    )


def _clock_seconds(parts: Cells) -> Floats:
    hours = _part(parts, "hours")
    hours = np.where(_is(parts, "half", "."), hours % 12 + 12 * _is(parts, "half", "[Pp]"), hours)
    return 3600 * hours + 60 * _part(parts, "minutes") + _part(parts, "seconds")


def durations(text: Cells, form: str | None) -> Floats:
    """Read H:MM:SS, perhaps after days, or the like of 2 h 30 min. Two parts need their `form`."""
    if (parts := pc.extract_regex(text, _DURATION)).null_count == len(text):
        _require(text, parts := pc.extract_regex(text, _IN_WORDS), "is no duration")
        seconds = 3600 * _part(parts, "hours") + 60 * _part(parts, "minutes") + _part(parts, "seconds")
    else:
        _require(text, parts, "is no duration, as others in its column are")
        short, seconds = _is(parts, "seconds", "^$") & _is(parts, "half", "^$"), _clock_seconds(parts)
        if form and form.startswith("%M"):
            seconds = np.where(short, 60 * _part(parts, "hours") + _part(parts, "minutes"), seconds)
        elif not (form and form.startswith("%H")):
            doubt = "could be hours and minutes, or minutes and seconds; set date_format to %H:%M or %M:%S"
            _require(text, pc.if_else(short, None, text), doubt)
    return np.where(_is(parts, "sign", "-"), -1, 1) * (_DAY * _part(parts, "days") + seconds)


def _parsed(text: Cells, form: str) -> Cells:
    return pc.strptime(text, form, "s", error_is_null=True)


def have_the_form(text: Cells, form: str) -> bool:
    """Whether all these cells are dates of a format, even if they could be numbers too."""
    return "%d" in form and _parsed(text, form).null_count == text.null_count < len(text)


class Dates:
    """Reads one column's dates, by those formats that have suited every cell so far."""

    def __init__(self, given: str | None) -> None:
        self._given, self._formats = given, _FORMATS

    def __call__(self, text: Cells) -> Floats:
        if self._given and have_the_form(text, self._given):
            # Arrow would take 20 for the year 20.
            days = of_a_temporal_type(_parsed(text, self._given))[0]
            _require(text, pc.if_else(days < _YEAR_1000, None, text), "needs %y in date_format for its year")
            return days
        for zone in (None, "UTC") if not (self._given or "").startswith("%Y-%d") else ():
            with suppress(pa.ArrowInvalid):
                return of_a_temporal_type(text.cast(pa.timestamp("us", zone)))[0]
        _require(text, parts := pc.extract_regex(text, _STAMP), "is no date")
        east = 3600 * _part(parts, "east") + 60 * _part(parts, "rest") * np.where(
            _is(parts, "east", "-"), -1, 1
        )
        whole, seconds = np.divmod(_clock_seconds(parts) - east, _DAY)
        return self._days(text, pc.struct_field(parts, "date").dictionary_encode()) + whole + seconds / _DAY

    def _days(self, text: Cells, dates: Cells) -> Floats:
        def days_by(form: str) -> Cells:
            days = of_a_temporal_type(_parsed(dates.dictionary, form))[0]
            return pa.array(days, mask=~(days >= _YEAR_1000)).take(dates.indices)

        own = re.split("[ T,]*%[HI]", self._given or "")[0]
        if own and (days := days_by(own)).null_count < len(days):
            _require(text, days, "is no date of the date_format")
            return np.asarray(days.to_numpy(zero_copy_only=False))
        readings = {form: days_by(form) for form in self._formats}
        best = min(readings.values(), key=lambda days: days.null_count)
        _require(text, best, "is no date of a known form; set date_format, such as %d/%m/%y")
        self._formats = tuple(form for form, days in readings.items() if days.null_count == best.null_count)
        for form in self._formats[1:]:
            doubt = f"could be read in two ways; set date_format to {self._formats[0]} or {form}"
            _require(text, pc.if_else(pc.equal(best, readings[form]), text, None), doubt)
        return np.asarray(best.to_numpy(zero_copy_only=False))
