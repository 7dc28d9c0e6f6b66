"""The options that give parameters their starts, bounds, fixed values and priors, by place or by name."""

import math
import re
from typing import Any

import click

from srgrad_service.cli.options import together

_OPEN = ("?", "null", "")


def _number(word: str) -> float | None:
    try:
        number = None if word.strip() in _OPEN else float(word)
    except ValueError:
        number = math.nan
    if number is not None and math.isnan(number):
        raise click.BadParameter(f"{word!r} is not a number")
    return number


def _assignments(text: str) -> list[tuple[str, str]]:
    return [(name.strip(), value) for name, _, value in (part.partition("=") for part in text.split(","))]


def _theta(text: str) -> list[float | None] | dict[str, float | None]:
    if "=" in text:
        return {name: _number(value) for name, value in _assignments(text)}
    try:
        return list(map(_number, text.strip("[] ").replace(",", " ").split()))
    except click.BadParameter:
        raise click.BadParameter(
            f"{text!r} is not a list of numbers such as 2,0.5, or names such as a=2,k=?"
        ) from None


def _pairs(text: str) -> dict[str, list[float | None]]:
    pairs = {name: list(map(_number, value.split(":"))) for name, value in _assignments(text)}
    if any(len(pair) != 2 for pair in pairs.values()):
        raise click.BadParameter(f"{text!r} does not give each name two numbers, as in k=0:10")
    return pairs


def _derived(text: str) -> tuple[str, str]:
    name, formula = re.fullmatch(r"(?s)(?:([^=<>!]*)=(?!=))?(.*)", text).groups()  # type: ignore[union-attr]
    return (name or formula).strip(), formula


derived_option = click.option(
    "--derived",
    type=_derived,
    multiple=True,
    metavar="NAME=FORMULA",
    help="A function of the parameters to give with its error, as half=log(2)/k.",
)
theta_option = click.option(
    "--theta",
    type=_theta,
    metavar="2,0.5|a=2,k=?",
    help="The parameters, by place or name; a fit chooses a ?.",
)
limit_options = together(
    click.option(
        "--bounds", type=_pairs, multiple=True, metavar="K=LOW:HIGH", help="Either end may be left out."
    ),
    click.option(
        "--fixed",
        type=_assignments,
        multiple=True,
        metavar="C[=VALUE]",
        help="Keep it, by default at its --theta.",
    ),
    click.option(
        "--prior",
        type=_pairs,
        multiple=True,
        metavar="K=MEAN:SD",
        help="Needs a likelihood, as --loss gaussian.",
    ),
)


def take_parameters(options: dict[str, Any]) -> list[float | None] | None:
    """Turn these options into a request's fields, in place; gives the start."""
    theta = options.pop("theta")
    fixed = dict(pair for given in options.pop("fixed", ()) for pair in given)
    values = (theta if isinstance(theta, dict) else {}) | {
        name: _number(text) for name, text in fixed.items() if text
    }
    if isinstance(theta, dict) and not options["parameters"]:
        options["parameters"] = list(values)
    if values:
        names = options["parameters"] or ()
        start = theta if isinstance(theta, list) else [None] * len(names)
        for name, value in values.items():
            names = names or [f"t{index}" for index in range(len(start))]
            if name not in names[: len(start)]:
                raise click.UsageError(f"{name!r} is not one of the parameters in --parameters or --theta")
            start[names.index(name)] = value
        theta = start
    if "bounds" in options:
        priors = {
            name: {"mean": mean, "sd": sd}
            for given in options.pop("prior")
            for name, (mean, sd) in given.items()
        }
        bounds = {name: ends for given in options["bounds"] for name, ends in given.items()}
        options.update(bounds=bounds or None, fixed=list(fixed) or None, priors=priors or None)
    given: list[float | None] | None = theta
    return given
