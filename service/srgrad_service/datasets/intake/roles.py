"""Which column is the target, and which are the features."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import filterfalse
from typing import NamedTuple

from srgrad_engine.data.schema import NO_TARGET, Schema
from srgrad_engine.errors import InvalidDataset, quoted
from srgrad_engine.parsing.vocabulary import nearest
from srgrad_service.datasets.intake.sheet import Sheet
from srgrad_service.datasets.intake.targets import target_and_sigma
from srgrad_service.wire.requests import Roles

# What pandas calls an index that has been saved and read again.
_SAVED_INDEX = re.compile(r"Unnamed: [0-9]+(\.[0-9]+)*|__index_level_[0-9]+__")
MOST_TARGETS = 64
_WELL = re.compile(r"[A-Pa-p]0?(?:[1-9]|1[0-9]|2[0-4])")
# A column of such a name is refused, and not left out, if it holds words.
_OUTCOMES = "y", "target", "response", "outcome", "output", "class"
_CENSORING = "\0censored"


class Assignment(NamedTuple):
    """A sheet's schema, whose `others` may yet prove not numeric, and the columns `ignored` unasked.

    The target is made of any `stacked` columns.
    """

    schema: Schema
    ignored: list[str]
    stacked: list[str]


def assign_roles(sheet: Sheet, roles: Roles, holds_no_numbers: Callable[[str], bool]) -> Assignment:
    names = [name for name in sheet.names if name]
    _check_names(names)
    targets, sigmas = _targets_and_sigmas(roles, names)
    # Beside `melt`, a target that is no column names the stacked one.
    new_name = targets.pop() if roles.melt and len(targets) == 1 and targets[0] not in names else None
    given = [name for name in (*filter(None, targets), roles.weights, *sigmas) if name is not None]
    features, categories = _listed(roles.features, names), _listed(roles.categories, names) or []
    rest = _without_a_role(names, [*given, *(features or ()), *categories])
    ignored = [name for name in rest if name in sheet.index or _SAVED_INDEX.fullmatch(name)]
    rest = _without(rest, ignored)
    if features is None or roles.melt:
        words = [name for name in rest if name.lower() not in _OUTCOMES and holds_no_numbers(name)]
        # What is left must make a model, or else the words are the likelier mistake.
        if len(rest) - len(words) >= 1 + (targets == [None]):
            ignored, rest = ignored + words, _without(rest, words)
    ignored = [""] * (sheet.names[0] == "") + ignored
    if roles.melt:
        features = _features_before_the_stack(rest) if features is None else features
        stacked = [name for name in targets if name] or _without(rest, features)
        roles_of_one = new_name or "value", roles.weights, sigmas[0], (), (*categories, roles.melt)
        return Assignment(
            _stacked_schema(Schema(tuple(features), *roles_of_one), stacked, roles), ignored, stacked
        )
    columns, pairs = _without(names, ignored), []
    for target, sigma in zip(targets, sigmas, strict=True):
        found = (
            (target, None)
            if target == NO_TARGET
            else target_and_sigma(columns, rest, target, sigma, sheet.units)
        )
        pairs.append(found)
        rest = [name for name in rest if name not in found]
    (target, sigma), *further = pairs
    if roles.censored and (further or target == NO_TARGET):
        raise InvalidDataset(
            "`censored` is for one target; stack several with `melt`, or register each alone"
        )
    used, others = (rest, []) if features is None else (features, rest)
    schema = Schema(
        tuple(used), target, roles.weights, sigma, tuple(others), tuple(categories), tuple(further)
    )
    return Assignment(_with_censoring(schema, roles), ignored, [])


def _without_a_role(names: Sequence[str], taken: Sequence[str]) -> list[str]:
    known = set(names)
    for name in taken:
        if name not in known:
            hint = nearest(name, names) or f"; the columns are {', '.join(map(quoted, names[:10]))}"
            raise InvalidDataset(f"there is no column {quoted(name)}{hint}")
    for name, count in Counter(taken).most_common(1):
        if count > 1:
            raise InvalidDataset(f"column {quoted(name)} is given two roles; each may have one")
    return _without(names, taken)


def _without(names: Sequence[str], others: Sequence[str]) -> list[str]:
    return list(filterfalse(set(others).__contains__, names))


def _features_before_the_stack(rest: Sequence[str]) -> list[str]:
    """The columns before the first that is named as a well is, or else the first column."""
    return list(rest[: next((place for place, name in enumerate(rest) if _WELL.fullmatch(name)), 1)])


def _stacked_schema(schema: Schema, stacked: Sequence[str], roles: Roles) -> Schema:
    if not stacked:
        raise InvalidDataset("no column is left for `melt` to stack")
    _check_names(schema.names, "; `melt` and `target` name the two new columns")
    return _with_censoring(schema, roles)


def _with_censoring(schema: Schema, roles: Roles) -> Schema:
    return replace(schema, censoring=_CENSORING) if roles.censored else schema


def _targets_and_sigmas(roles: Roles, names: Sequence[str]) -> tuple[list[str | None], list[str | None]]:
    """The targets that were named, and a sigma for each. None is left for the columns' names to settle."""

    def listed(given: str | Sequence[str | None] | None) -> list[str | None]:
        parts = [given] if given is None or isinstance(given, str) else list(given)
        if len(parts) == 1 and parts[0] and parts[0] not in names and "," in parts[0]:
            return [name.strip() for name in parts[0].split(",")]
        return parts

    targets, sigmas = listed(roles.target) or [NO_TARGET], listed(roles.sigma)
    if NO_TARGET in targets and (targets[1:] or roles.sigma or roles.melt):
        raise InvalidDataset("an empty `target` stands for none, and goes without others, `sigma` and `melt`")
    if roles.melt:
        if sigmas[1:]:
            raise InvalidDataset("beside `melt`, `sigma` names one column for all that are stacked")
        return targets, sigmas or [None]
    if len(targets) > MOST_TARGETS:
        raise InvalidDataset(f"`target` may name up to {MOST_TARGETS} columns, not {len(targets):,}")
    if roles.sigma is None:
        return targets, [None] * len(targets)
    if len(sigmas) != len(targets):
        raise InvalidDataset(
            f"`sigma` names {len(sigmas):,} columns, and needs one for each of the {len(targets)} targets;"
            " leave an entry empty for one that has none"
        )
    return targets, [sigma or None for sigma in sigmas] if targets[1:] else sigmas


def _check_names(names: Sequence[str], advice: str = "; give each column its own") -> None:
    if not names:
        raise InvalidDataset("the dataset has no named columns")
    for name, count in Counter(names).items():
        if count > 1:
            raise InvalidDataset(f"the name {quoted(name)} is a duplicate{advice}")
        if len(name) > 1000 or name != name.encode(errors="replace").decode():
            raise InvalidDataset(f"the name {quoted(name)} is not text of at most 1,000 characters")


def _listed(given: list[str] | None, names: Sequence[str]) -> list[str] | None:
    """Split a query's `features=a,b` into its names, unless a column has that very name."""
    if given and len(given) == 1 and given[0] not in names:
        return [name.strip() for name in given[0].split(",") if name]
    return given
