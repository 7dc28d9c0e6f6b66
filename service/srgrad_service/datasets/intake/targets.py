"""Which column is the target, and which holds its errors, where only their names say so."""

import re
from collections.abc import Sequence
from typing import NoReturn

from srgrad_engine.errors import InvalidDataset, quoted

_UNIT = re.compile(r"(?P<name>.+?)\s*[(\[](?P<unit>.*)[)\]]")
_ERROR = r"err(?:or)?s?|sig(?:ma)?|σ|sd|std(?:[\W_]?(?:dev|err))?|stdev|sem|unc(?:ert(?:ainty)?)?"
_BARE_ERROR = re.compile(rf"{_ERROR}|se|standard[\W_](?:error|deviation)")
# Around the name of a column, these say that they are its error.
_BEFORE, _AFTER = (
    re.compile(rf"(?:(?:{_ERROR})[\W_]?|e_)(.+)"),
    re.compile(rf"(.+?)(?:[\W_]?(?:{_ERROR})|[\W_]se)"),
)
_AVERAGE = re.compile(r"\A(?:mean|avg)[\W_]|[\W_](?:mean|avg)\Z")
# These may be an error too, or a derivative, a bound or a weight.
_PERHAPS_BEFORE = re.compile(r"(?:[desuδ]|delta)_?(.+)")
_PERHAPS_AN_ERROR = re.compile(rf"(?:.*[\W_])?(?:{_ERROR}|weights)(?:[\W_].*)?|.+err|e_.+")
_PERHAPS_TARGETS = "response", "outcome", "output", "label", "y"


def _name_and_unit(column: str) -> tuple[str, str | None]:
    parted = _UNIT.fullmatch(column)
    return (parted["name"].lower(), parted["unit"]) if parted else (column.lower(), None)


class _Names:
    """A sheet's columns, and which of them are `free` to be its target."""

    def __init__(self, columns: Sequence[str], free: Sequence[str]) -> None:
        self._before = dict(zip(columns[1:], columns, strict=False))
        self.free = free
        self._by_stem: dict[str, list[str]] = {}
        for column in free:
            self._by_stem.setdefault(_AVERAGE.sub("", _name_and_unit(column)[0]), []).append(column)

    def _called(self, stem: str, error: str) -> str | None:
        """Of two that differ in case alone, such as t and T, the one that is spelt as in the error's name."""
        found = [column for column in self._by_stem.get(stem, ()) if column != error]
        found = found if len(found) < 2 else [column for column in found if column in error]
        return found[0] if len(found) == 1 else None

    def owner(self, error: str) -> str | None:
        """The free column whose error this one's name says that it is, in the same unit."""
        name, unit = _name_and_unit(error)
        stems = [match[1] for pattern in (_AFTER, _BEFORE) if (match := pattern.fullmatch(name))]
        if unit and _BARE_ERROR.fullmatch(name) and (found := self._called(unit.lower(), error)):
            return found
        found = next(filter(None, (self._called(stem, error) for stem in stems)), None)
        if _BARE_ERROR.fullmatch(name) and self._before.get(error) in self.free:
            found = self._before[error]
        return (
            found
            if found and (unit is None or (_name_and_unit(found)[1] in (unit, None) and unit != "%"))
            else None
        )

    def may_be_an_error(self, column: str) -> bool:
        name = _name_and_unit(column)[0]
        prefixed = _PERHAPS_BEFORE.fullmatch(name)
        of_another = prefixed and self._called(prefixed[1], column)
        return bool(of_another or _BARE_ERROR.fullmatch(name) or _PERHAPS_AN_ERROR.fullmatch(name))


def target_and_sigma(
    columns: Sequence[str], rest: Sequence[str], target: str | None, sigma: str | None
) -> tuple[str, str | None]:
    """Those that are not given are found among the `rest`, which have no role. Doubt is refused."""
    names = _Names(columns, [*rest, *filter(None, [target])])
    target = target or _target(names, rest, sigma, len(columns))
    errors = [column for column in rest if column != target and names.owner(column) == target]
    if sigma is None and len(errors) > 1:
        raise InvalidDataset(
            f"both {quoted(errors[0])} and {quoted(errors[1])} may hold the errors of {quoted(target)};"
            " name one as `sigma`, or list both in `features`"
        )
    return target, sigma or next(iter(errors), None)


def _target(names: _Names, rest: Sequence[str], sigma: str | None, width: int) -> str:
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
    rivals = [
        by_name[other]
        for other in _PERHAPS_TARGETS
        if other in by_name and (other != "y" or "z" not in by_name)
    ]
    # A column that has errors of its own is a rival too, unless the target has some and stands after it.
    measured = {
        names.owner(column) for column in rest if not _BARE_ERROR.fullmatch(_name_and_unit(column)[0])
    }
    rivals += [
        column for column in (rest[rest.index(target) + 1 :] if owner else rest[:-1]) if column in measured
    ]
    if name not in _PERHAPS_TARGETS and rivals:
        _refuse(f"it may be {quoted(rivals[0])} or {quoted(target)}; name one as `target`")
    if (owner and width == 2 and not sigma) or (not owner and rest[1:] and names.may_be_an_error(last)):
        _refuse(
            f"the last column, {quoted(last)}, may hold the errors of {quoted(rest[-2])}. If so, name it as"
            f" `sigma`, or as `weights` if it holds those; if not, name it as `target`"
        )
    return target


def _refuse(doubt: str) -> NoReturn:
    raise InvalidDataset(f"the names leave the target in doubt: {doubt}")
