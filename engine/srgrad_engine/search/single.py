"""The global search for one item: its own start, the rounds, and their finalists on all the rows."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from srgrad_engine.arrays import Flags
from srgrad_engine.errors import DeadlineExceeded
from srgrad_engine.evaluation.columns import MOST_SCANNED_ROWS
from srgrad_engine.evaluation.evaluate import rounding_losses
from srgrad_engine.fitting.finishing import finished
from srgrad_engine.fitting.local import fit
from srgrad_engine.fitting.plan import Plan
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import HELD
from srgrad_engine.search.rounds import SAMPLED_ROWS, Rounds
from srgrad_engine.search.sample import sample_of
from srgrad_engine.shape import shape_of
from srgrad_engine.signals.parts import parts_of


def search(one: FitProblem, guessed: Flags, plan: Plan) -> Fitted:
    """Fit one item from its start and from a search's best. Nobody gave the `guessed` entries."""
    rows, settings = int(one.population.row_counts[0]), plan.settings
    if one.is_linear or settings.max_iterations == 0:
        return fit(one, plan)
    # On large data a start that nobody gave is followed on the sample alone.
    unfollowed = rows > SAMPLED_ROWS and guessed.any() and not one.restarts.any()
    from_the_start = fit(one, plan.with_steps(0) if unfollowed else plan)
    if from_the_start.timed_out[0]:
        return from_the_start
    one = one.with_restarts(0)
    # The other half of the time is left for the finalists.
    halfway = plan.stop.within(plan.stop.remaining / 2)
    rounds, cut_short = None, True
    with suppress(DeadlineExceeded):
        rng = np.random.default_rng(settings.seed)
        shape = shape_of(one.population.trees[0].postfix)
        parts = [part for part in parts_of(shape) if (one.roles[sorted(part.keys)] != HELD).any()]
        if whole := sample_of(one.until(halfway), MOST_SCANNED_ROWS, rng):
            rounds = Rounds(whole, shape, parts, plan._replace(stop=halfway), rng)
            rounds.run(guessed)
        cut_short = False
    finalists = rounds.finalists() if rounds else np.empty((0, len(guessed)))
    if unfollowed and not len(finalists):
        finalists = one.thetas.values[None]
    found = from_the_start
    if len(finalists):
        ranks = np.full(len(finalists), rounds.rank if rounds else 0)
        starts = replace(one.copies(finalists), ranks=ranks)
        ends = finished(starts, fit(starts, plan), plan)
        ends = Fitted.joined([ends, found] if guessed.any() else [found, ends])
        if not (found := ends.best()).sound[0] and not found.timed_out[0]:
            # A model that underflows on every row may meet an equation more exactly than its solution does.
            found = ends.best(rounding_losses(one)[0])
    sampled_passes = rounds.rows_passed // rows if rounds else 0
    stops = np.array([protocol.DEADLINE]) if cut_short else found.stops
    return found._replace(evaluations=found.evaluations + sampled_passes, stops=stops)
