"""Which column is the target, and which holds its errors, where only their names say so."""

import re
from collections.abc import Mapping, Sequence
from typing import NoReturn

from srgrad_engine.errors import InvalidDataset, quoted

_UNIT = re.compile(r"(?P<name>.+?)\s*[(\[](?P<unit>.*)[)\]]")
_ERROR = (
    r"err(?:or)?s?|sig(?:ma)?|σ|e?s\.?d\.?|s\.?e\.?m\.?|std|unc(?:ert(?:ainty)?)?"
    r"|st(?:d|andard)?[\W_]{0,2}(?:dev(?:iation)?|err(?:or)?)\.?"
)
_BARE_ERROR = re.compile(rf"{_ERROR}|s\.?e\.?")
# These are also the names of many quantities.
_SYMBOLS = "sig", "sigma", "σ", "se"
# Around the name of a column, these say that they are its error.
_BEFORE, _AFTER = (
    re.compile(rf"(?:(?:{_ERROR})[\W_]?|e_)(.+)"),
    re.compile(rf"(.+?)(?:[\W_]?(?:{_ERROR})|[\W_]se)"),
)
_AVERAGE = re.compile(r"\A(?:mean|avg)[\W_]|[\W_](?:mean|avg)\Z")
# These may be an error too, or a derivative, a bound or a weight.
_PERHAPS_BEFORE = re.compile(r"(?:[desuδ]|delta)[_ ]?[(\[]?(.+?)[)\]]?")
_PERHAPS_AN_ERROR = re.compile(
    rf"(?:.*[\W\d_])?(?:{_ERROR}|weights|[a-z]*err|err[a-z]+|ci|lower|upper|rsd|variance|ivar|stat|syst)"
    r"(?:[\W\d_].*)?|e_.+|.*(?:±|\+/?-).*"
)
_PERHAPS_TARGETS = "response", "outcome", "output", "label", "y"
_ABSCISSAS = "t", "time", "x", "q", "z", "wl", "wave", "wavelength", "freq", "frequency", "dose"


def _name_and_unit(column: str) -> tuple[str, str | None]:
    parted = _UNIT.fullmatch(column)
    return (parted["name"].lower(), parted["unit"]) if parted else (column.strip("<>").lower(), None)


class _Names:
    """A sheet's columns, which of them are `free` to be its target, and the `units` in a row below them."""

    def __init__(self, columns: Sequence[str], free: Sequence[str], units: Mapping[str, str]) -> None:
        self._before = dict(zip(columns[1:], columns, strict=False))
        self._free, self._units = set(free), units
        self._by_stem: dict[str, list[str]] = {}
        for column in free:
            self._by_stem.setdefault(_AVERAGE.sub("", _name_and_unit(column)[0]), []).append(column)

    def _unit(self, column: str) -> str | None:
        return _name_and_unit(column)[1] or self._units.get(column, "").strip("()[]") or None

    def _called(self, stem: str, error: str) -> str | None:
        """The free column of this stem. Of two such as t and T, the one spelt as in the error's name."""
        found = [column for column in self._by_stem.get(stem, ()) if column != error]
        found = found if len(found) < 2 else [column for column in found if column in error]
        return found[0] if len(found) == 1 else None

    def owner(self, error: str) -> str | None:
        """The free column whose errors this column holds, going by its name and by an equal unit."""
        (name, bracketed), unit = _name_and_unit(error), self._unit(error)
        stems = [match[1] for pattern in (_AFTER, _BEFORE) if (match := pattern.fullmatch(name))]
        found = next(filter(None, (self._called(stem, error) for stem in stems)), None)
        if _BARE_ERROR.fullmatch(name):
            before = self._before.get(error)
            found = before if before in self._free else found
            # Brackets may name the owner, as in sd(I), unless they are the owner's too, as in I(q),sd(q).
            named = self._called(bracketed.lower(), error) if bracketed else None
            if named and not (found and self._unit(found) == unit):
                return named
        return found if found and (unit is None or self._unit(found) == unit != "%") else None

    def perhaps_the_owner(self, column: str) -> str | None:
        """The column whose error this one may be, by a weaker sign than `owner` needs."""
        name = _name_and_unit(column)[0]
        prefixed = filter(None, map(_PERHAPS_BEFORE.fullmatch, (name, column.lower())))
        found = next(filter(None, (self._called(match[1], column) for match in prefixed)), None)
        if not found and (_BARE_ERROR.fullmatch(name) or _PERHAPS_AN_ERROR.fullmatch(name)):
            return self._before.get(column)
        return found


def target_and_sigma(
    columns: Sequence[str],
    rest: Sequence[str],
    target: str | None,
    sigma: str | None,
    units: Mapping[str, str],
) -> tuple[str, str | None]:
    """Find the target and sigma, where not given, among the `rest` without a role. Doubt is refused."""
    names = _Names(columns, [*rest, *filter(None, [target])], units)
    target = target or _target(names, rest, sigma, len(columns))
    errors = [column for column in rest if column != target and names.owner(column) == target]
    if sigma is None and len(errors) > 1:
        raise InvalidDataset(
            f"both {quoted(errors[0])} and {quoted(errors[1])} may hold the errors of {quoted(target)};"
            " name one as `sigma`, or list both in `features`"
        )
    return target, sigma or next(iter(errors), None)


def _target(names: _Names, rest: Sequence[str], sigma: str | None, width: int) -> str:
    """Guess the target from the columns' names, or refuse if they leave it in doubt."""
    if not rest:
        raise InvalidDataset("no column is left to be the target")
    by_name = {_name_and_unit(column)[0]: column for column in rest}
    first, last = rest[0], rest[-1]
    if "target" in by_name:
        return by_name["target"]
    if first == by_name.get("y"):
        return first
    owner = names.owner(sigma or last)
    target = owner or last
    name = _name_and_unit(target)[0]
    doubted = owner if width == 2 and not sigma else None if owner else names.perhaps_the_owner(last)
    if doubted and rest[1:]:
        _refuse(
            f"the last column, {quoted(last)}, may hold the errors of {quoted(doubted)}. If so, name it as"
            f" `sigma`, or as `weights` if it holds those; if not, name it as `target`"
        )
    if name not in _PERHAPS_TARGETS and (rivals := _rivals(names, rest, by_name, target, bool(owner))):
        _refuse(f"it may be {quoted(rivals[0])} or {quoted(target)}; name one as `target`")
    return target


def _rivals(
    names: _Names, rest: Sequence[str], by_name: Mapping[str, str], target: str, has_errors: bool
) -> list[str]:
    """The other columns that may well be the target."""
    called = (other for other in _PERHAPS_TARGETS if other != "y" or "z" not in by_name)
    rivals = [by_name[other] for other in called if other in by_name]
    measured = {names.owner(column) for column in rest if _name_and_unit(column)[0] not in _SYMBOLS}
    if not has_errors:
        return rivals + [column for column in rest[:-1] if column in measured]
    # A later one with errors of its own, or any later one if the errors are those of a time or a place.
    later = [column for column in rest[rest.index(target) + 1 :] if not names.owner(column)]
    abscissa = _name_and_unit(target)[0] in _ABSCISSAS
    return rivals + [column for column in later if abscissa or column in measured]


def _refuse(doubt: str) -> NoReturn:
    raise InvalidDataset(f"the names leave the target in doubt: {doubt}")
