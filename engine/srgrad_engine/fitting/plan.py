"""How a problem is to be fitted: by which method, and for how long."""

from typing import NamedTuple

from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import InvalidRequest
from srgrad_engine.losses.loss import Loss
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.states import Settings


class Plan(NamedTuple):
    """How to fit, when to `stop` searching, and the most `rounds` that a global search may take.

    A fit that is stuck may be finished by another method only if its own is `automatic`.
    """

    method: int
    settings: Settings
    stop: Deadline
    rounds: int = 0
    automatic: bool = False

    def with_steps(self, most: int) -> "Plan":
        """The same plan, with at most so many iterations."""
        steps = min(most, self.settings.max_iterations)
        return self._replace(settings=self.settings._replace(max_iterations=steps))


def method_for(loss: Loss, name: str, priors: bool) -> int:
    """The method of this name, or the best for the loss if it is "auto".

    Beside priors, a likelihood whose variance is estimated is no sum of squares.
    """
    loss = loss.for_fits
    squares = loss.residual is not None and (loss.formula.likelihood or not priors)
    if name == "auto":
        return protocol.LM if squares else protocol.LBFGS
    if name == "lm" and not squares:
        which = f"{loss.name} with priors and no sigma" if loss.residual else loss.name
        raise InvalidRequest(f'lm needs a least-squares loss, which {which} is not; use "lbfgs" or "auto"')
    return {"lm": protocol.LM, "lbfgs": protocol.LBFGS, "adam": protocol.ADAM}[name]
