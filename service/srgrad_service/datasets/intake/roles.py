"""Which column is the target, and which are the features."""

import re
from collections import Counter
from collections.abc import Sequence

from srgrad_engine.data.schema import Schema
from srgrad_engine.errors import InvalidDataset, quoted
from srgrad_engine.parsing.vocabulary import nearest
from srgrad_service.datasets.intake.sheet import Sheet
from srgrad_service.datasets.intake.targets import target_and_sigma
from srgrad_service.wire.requests import Roles

# What pandas calls an index that has been saved and read again.
_SAVED_INDEX = re.compile(r"Unnamed: [0-9]+(\.[0-9]+)*|__index_level_[0-9]+__")
MOST_TARGETS = 64


def assign_roles(sheet: Sheet, roles: Roles) -> tuple[Schema, list[str]]:
    """Make a sheet's schema, whose `others` may yet prove not numeric, and list the row labels left out."""
    names = [name for name in sheet.names if name]
    _check_names(names)
    targets, sigmas = _targets_and_sigmas(roles, names)
    given = [name for name in (*targets, roles.weights, *sigmas) if name is not None]
    features = _listed(roles.features, names)
    categories = _listed(roles.categories, names) or []
    taken = [*given, *(features or ()), *categories]
    known = set(names)
    for name in taken:
        if name not in known:
            hint = nearest(name, names) or f"; the columns are {', '.join(map(quoted, names[:10]))}"
            raise InvalidDataset(f"there is no column {quoted(name)}{hint}")
    for name, count in Counter(taken).most_common(1):
        if count > 1:
            raise InvalidDataset(f"column {quoted(name)} is given two roles; each may have one")
    unassigned = known.difference(taken)
    labels = [
        name for name in names if name in unassigned and (name in sheet.index or _SAVED_INDEX.fullmatch(name))
    ]
    unassigned.difference_update(labels)
    rest = [name for name in names if name in unassigned]
    columns, pairs = [name for name in names if name not in labels], []
    for target, sigma in zip(targets, sigmas, strict=True):
        pairs.append(target_and_sigma(columns, rest, target, sigma, sheet.units))
        rest = [name for name in rest if name not in pairs[-1]]
    (target, sigma), *further = pairs
    used, others = (rest, []) if features is None else (features, rest)
    schema = Schema(
        tuple(used), target, roles.weights, sigma, tuple(others), tuple(categories), tuple(further)
    )
    return schema, [""] * (sheet.names[0] == "") + labels


def _targets_and_sigmas(roles: Roles, names: Sequence[str]) -> tuple[list[str | None], list[str | None]]:
    """The targets that were named, and a sigma for each. None is left for the columns' names to settle."""

    def listed(given: str | Sequence[str | None] | None) -> list[str | None]:
        parts = [given] if given is None or isinstance(given, str) else list(given)
        if len(parts) == 1 and parts[0] and parts[0] not in names and "," in parts[0]:
            return [name.strip() for name in parts[0].split(",")]
        return parts

    targets, sigmas = listed(roles.target), listed(roles.sigma)
    if not 1 <= len(targets) <= MOST_TARGETS:
        raise InvalidDataset(f"`target` may name from 1 to {MOST_TARGETS} columns, not {len(targets):,}")
    if roles.sigma is None:
        return targets, [None] * len(targets)
    if len(sigmas) != len(targets):
        raise InvalidDataset(
            f"`sigma` names {len(sigmas):,} columns, and needs one for each of the {len(targets)} targets;"
            " leave an entry empty for one that has none"
        )
    return targets, [sigma or None for sigma in sigmas] if targets[1:] else sigmas


def _check_names(names: Sequence[str]) -> None:
    if not names:
        raise InvalidDataset("the dataset has no named columns")
    for name, count in Counter(names).items():
        if count > 1:
            raise InvalidDataset(f"the name {quoted(name)} is a duplicate; give each column its own")
        if len(name) > 1000 or name != name.encode(errors="replace").decode():
            raise InvalidDataset(f"the name {quoted(name)} is not text of at most 1,000 characters")


def _listed(given: list[str] | None, names: Sequence[str]) -> list[str] | None:
    """Split a query's `features=a,b` into its names, unless a column has that very name."""
    if given and len(given) == 1 and given[0] not in names:
        return [name.strip() for name in given[0].split(",") if name]
    return given
