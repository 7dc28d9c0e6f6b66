"""Fits from starts that are near their optima, as intervals, bands and pruning need them."""

from srgrad_engine.fitting.plan import Plan, method_for
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.fitting.solve import solve
from srgrad_engine.optimizers.states import Settings
from srgrad_engine.problem import Problem

_SETTINGS = Settings(max_iterations=99, tolerance=1e-8, seed=0, batch_size=1, learning_rate=1)
# What the refits of one wave may hold, in floats.
WAVE_WORDS = 1 << 22


def refit(problem: Problem, alike: bool = False, steps: int = _SETTINGS.max_iterations) -> Fitted:
    """Fit each item from its theta, in so many `steps` of least squares or ten times as many of another kind.

    Items are `alike` if they have the same tree and limits.
    """
    method = method_for(problem.loss, "auto", problem.has_priors)
    settings = _SETTINGS._replace(max_iterations=steps if problem.loss.residual else 10 * steps)
    found = solve(FitProblem.of(problem, method, alike), Plan(method, settings, problem.backend.deadline))
    problem.backend.deadline.check()
    return found
