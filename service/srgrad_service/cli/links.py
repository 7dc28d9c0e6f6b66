"""The losses under which a model is not the target's mean, but a function of it."""

from collections.abc import Mapping, Sequence

import numpy as np

from srgrad_engine.arrays import Floats
from srgrad_engine.losses.links import LINKS, Link


def loss_name(loss: object) -> str:
    """Of the value of --loss; nothing for the default or a custom one."""
    return str(loss.get("name", "") if isinstance(loss, Mapping) else loss or "")


def link_of(loss: object) -> Link | None:
    links, name = LINKS.get(loss_name(loss), {}), loss.get("link") if isinstance(loss, Mapping) else None
    return links.get(name or next(iter(links), ""))


@np.errstate(over="ignore")
def means_of(predictions: Floats, loss: object) -> Floats:
    """A model's values on the scale of the data."""
    link = link_of(loss)
    return link.in_numpy(predictions) if link else predictions


def modelled(targets: Sequence[str], loss: object) -> str:
    """What a formula gives under this loss: the target, a function of its mean, or the density of events."""
    link, target = link_of(loss), ", ".join(targets)
    return "density" if loss_name(loss) == "density" else link.left_side.format(target) if link else target


def equation(formula: str | None, targets: Sequence[str], loss: object) -> str:
    """The formula, with a left-hand side wherever it does not give the target itself."""
    left, sign = modelled(targets, loss), ":" if targets[1:] else " ="
    return f"{left}{sign} {formula}" if left != ", ".join(targets) else formula or ""
