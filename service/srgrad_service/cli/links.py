"""The losses under which a model is not the target's mean, but a function of it."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Floats


class Link(NamedTuple):
    """What the model stands for, as a left-hand side with a place for the target, and the `mean` from it."""

    left_side: str
    mean: Callable[[Floats], Floats]


_LINKS = {
    "poisson": Link("log(mean of {})", np.exp),
    "bernoulli": Link("log(odds that {} is 1)", lambda f: 0.5 + 0.5 * np.tanh(f / 2)),
}


def loss_name(loss: object) -> str:
    """Of the value of --loss; nothing for the default or a custom one."""
    return str(loss.get("name", "") if isinstance(loss, Mapping) else loss or "")


def link_of(loss: object) -> Link | None:
    return _LINKS.get(loss_name(loss))


def modelled(targets: Sequence[str], loss: object) -> str:
    """What a formula gives under this loss: the target, or a function of its mean."""
    link, target = link_of(loss), ", ".join(targets)
    return link.left_side.format(target) if link else target


def equation(formula: str | None, targets: Sequence[str], loss: object) -> str:
    """The formula, with a left-hand side wherever it does not give the target itself."""
    sign = ":" if targets[1:] else " ="
    return f"{modelled(targets, loss)}{sign} {formula}" if link_of(loss) else formula or ""
