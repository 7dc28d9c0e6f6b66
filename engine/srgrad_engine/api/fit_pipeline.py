"""What happens to a fit on any route: how far it is searched, and what is found at its end."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from srgrad_engine.api.describing import report_size
from srgrad_engine.api.evaluating import Evaluated, evaluated
from srgrad_engine.arrays import Flags, Ints
from srgrad_engine.backends import cost
from srgrad_engine.backends.base import Backend
from srgrad_engine.deadline import Deadline
from srgrad_engine.errors import DeadlineExceeded, Refusal
from srgrad_engine.evaluation.columns import MOST_SCANNED_ROWS
from srgrad_engine.evaluation.evaluate import evaluate
from srgrad_engine.fitting.finishing import finished
from srgrad_engine.fitting.plan import Plan, method_for
from srgrad_engine.fitting.problem import FitProblem
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.fitting.rough import solve_roughly_first
from srgrad_engine.fitting.rounding import without_gains_by_rounding
from srgrad_engine.fitting.scale import best_scaled
from srgrad_engine.fitting.solve import solve
from srgrad_engine.fitting.starting import from_least_squares
from srgrad_engine.losses.loss import Loss
from srgrad_engine.optimizers import protocol
from srgrad_engine.optimizers.roles import NONLINEAR
from srgrad_engine.optimizers.states import Settings
from srgrad_engine.population import Population
from srgrad_engine.problem import Problem
from srgrad_engine.pruning.prune import REFITS_A_NODE, Pruned, prune
from srgrad_engine.search.labelled import search_groups, search_labelled
from srgrad_engine.search.observed import from_first_values
from srgrad_engine.search.rounds import MOST_ROUNDS, PASSES_A_ROUND, SAMPLED_ROWS, USUAL_ROUNDS
from srgrad_engine.signals.patterns import NO_PATTERN, patterns
from srgrad_engine.uncertainty.intervals import Uncertainty
from srgrad_engine.uncertainty.report import Reports, report
from srgrad_engine.validation import Batch, Items, validate
from srgrad_engine.waves import NO_SET

# Seconds past the deadline: to measure what the fits have reached, and to find what else was asked for.
_GRACE, OVERTIME = 0.4, 0.55
_RESTARTS_OF_A_GUESS = 4
# One round of the search costs many times a short fit, so `auto` takes one for each ten steps beyond thirty.
_STEPS_WITHOUT_A_ROUND, _STEPS_A_ROUND = 30, 10
_BYTES_A_SCANNED_ROW = 250
_CHANCE_OF_A_FALSE_PATTERN = 0.003
TOO_LATE = "the timeout passed before this item's start could be evaluated"


class FitOptions(NamedTuple):
    """How to fit, and what to find at each fitted theta.

    `search` is "local", "global" or "auto". There is a report if its `uncertainty` is given.
    With `prune`, each fit is also pruned.
    """

    method: str
    search: str
    settings: Settings
    restarts: int | None
    scale: bool
    gradient: bool
    explained: bool
    uncertainty: Uncertainty | None
    prune: bool = False

    def rounds_for(self, guessed: bool) -> int:
        """The most rounds of the global search, for an item whose start was `guessed` or was given."""
        if self.search != "auto" or not guessed or self.restarts is not None:
            return MOST_ROUNDS if self.search == "global" else 0
        rounds = math.ceil((self.settings.max_iterations - _STEPS_WITHOUT_A_ROUND) / _STEPS_A_ROUND)
        return min(max(rounds, 0), MOST_ROUNDS)

    @property
    def thorough(self) -> bool:
        """Whether fits have steps enough to be wanted for their answers, more than for their speed."""
        return self.settings.max_iterations > _STEPS_WITHOUT_A_ROUND

    def restarts_for(self, guessed: bool) -> int:
        """A guessed start that gets no global search gets restarts in its place."""
        if self.restarts is not None:
            return self.restarts
        return _RESTARTS_OF_A_GUESS if guessed and not self.rounds_for(guessed) else 0

    def validated(self, items: Items, loss: Loss) -> Batch:
        """Check some items for such fits."""
        if self.uncertainty:
            self.uncertainty.require_possible(loss)
            items = items._replace(derived=self.uncertainty.derived)
        return validate(items, loss, guess=True, scale=self.scale, matrices=True)

    def timed(self, backend: Backend, batch: Batch, seconds: float, numbers: int) -> tuple[Deadline, Backend]:
        """When the fits must stop, and the back end for what follows them.

        The work takes about so many `seconds` in all, and gives so many `numbers`. Up to half of the time is
        kept for a long report or reply.
        """
        deadline, following = backend.deadline, cost.handling_seconds(0, numbers)
        if self.uncertainty:
            following += seconds * report_size(batch, self.uncertainty)[0] / self.size(batch)[0]
        kept = min(2 * following - (OVERTIME - _GRACE), deadline.remaining / 2)
        return deadline.extended(-max(kept, 0)), backend.until(deadline.extended(OVERTIME))

    def usual_rounds(self, batch: Batch) -> int:
        """About how many rounds the searches of a batch take in all."""
        counts = {True: len(batch.guessed), False: len(batch.trees) - len(batch.guessed)}
        return sum(count * min(self.rounds_for(guessed), USUAL_ROUNDS) for guessed, count in counts.items())

    def scanning_bytes(self, batch: Batch) -> int:
        """The most memory that a search, or a look for patterns, takes for the rows that it holds."""
        rows = min(len(batch.split.rows), MOST_SCANNED_ROWS)
        return _BYTES_A_SCANNED_ROW * rows * bool(self.thorough or self.usual_rounds(batch))

    def size(self, batch: Batch) -> tuple[float, int]:
        """The passes and the numbers of a batch of such fits. An entry's name counts as a number."""
        passes, numbers = report_size(batch, self.uncertainty) if self.uncertainty else (0, 0)
        passes += cost.fit_passes(self.settings.max_iterations, 1 + self.restarts_for(bool(batch.guessed)))
        if self.prune:
            nodes = sum(tree.nodes for tree in batch.trees)
            passes += cost.fit_passes(5, REFITS_A_NODE * nodes // max(len(batch.trees), 1))
            numbers += nodes
        sampled = SAMPLED_ROWS / max(len(batch.split.rows), SAMPLED_ROWS)
        searching = PASSES_A_ROUND * sampled * self.usual_rounds(batch) / max(len(batch.trees), 1)
        return passes + searching, numbers + (2 + self.gradient) * len(batch.thetas.values)


class FitResults(NamedTuple):
    """Fits, the population at their thetas, and what else was asked for. `validation_losses` is by item.

    `places` are the items' in the request. `patterns` has, by item, a feature along which its residuals have
    one.
    """

    places: list[int]
    fitted: Fitted
    population: Population
    evaluated: Evaluated | None
    validation_losses: dict[int, float]
    reports: Reports | None
    patterns: dict[int, int]
    pruned: Pruned | None


class FitTask(NamedTuple):
    """Some items to fit, on a back end that has time for what follows the fits too.

    `guessed` marks the entries of their starts that nobody gave. `held_out` is as a `Wave` has it, and
    `places` are the items' in the request. Items are `alike` if they are one model on many sets of rows.
    """

    problem: Problem
    guessed: Flags
    held_out: Ints | None
    places: list[int]
    alike: bool

    def take(self, items: Ints) -> "FitTask":
        guessed, places = (
            self.guessed[self.problem.thetas.places(items)],
            np.array(self.places)[items].tolist(),
        )
        held_out = None if self.held_out is None else self.held_out[items]
        return FitTask(self.problem.take(items), guessed, held_out, places, self.alike)


def fit_all(
    task: FitTask, options: FitOptions, stop: Deadline, local: Fitted | None = None, searching: bool = True
) -> Fitted:
    """Fit the items until `stop`. If `searching` is put off, its results are later given back as `local`."""
    problem, guessed = task.problem, task.guessed
    problem.population.kept = {}
    if options.scale:
        problem = problem.at(best_scaled(problem))
    problem = problem.until(stop.extended(_GRACE)).under(problem.loss.for_fits)
    if not problem.has_priors:
        return _fit_by_one_method(problem, task.alike, guessed, options, stop, local, searching)
    # Priors may change the method, so the items that have them are fitted apart.
    has_priors = np.bincount(problem.thetas.owners, problem.limits.precisions, problem.count) > 0
    fitted = Fitted.unmeasured(problem.thetas)
    for items in (np.flatnonzero(has_priors == kind) for kind in np.unique(has_priors)):
        some = problem.take(items), task.alike, guessed[problem.thetas.places(items)]
        fitted.put(items, _fit_by_one_method(*some, options, stop, local and local.take(items), searching))
    return fitted


def _fit_by_one_method(
    items: Problem,
    alike: bool,
    guessed: Flags,
    options: FitOptions,
    stop: Deadline,
    local: Fitted | None,
    searching: bool,
) -> Fitted:
    """Fit items that take one method, and finish them if the options are thorough."""
    method = method_for(items.loss, options.method, items.has_priors)
    plan = Plan(method, options.settings, stop, automatic=options.method == "auto")
    problem = FitProblem.of(items, method, alike)
    fitted = _search_or_descend(problem, guessed, options, plan, local, searching)
    if not (searching and options.thorough) or method == protocol.ADAM:
        return fitted

    def again(items: Ints, loss: Loss) -> Fitted:
        unknown = guessed[problem.thetas.places(items)]
        return _search_or_descend(problem.take(items).under(loss), unknown, options, plan, None, True)

    return without_gains_by_rounding(problem, finished(problem, fitted, plan), again)


def _search_or_descend(
    problem: FitProblem,
    guessed: Flags,
    options: FitOptions,
    plan: Plan,
    local: Fitted | None,
    searching: bool,
) -> Fitted:
    """Give each item the global search or the restarts that the options mean for it."""
    if problem.loss.pilot and (guessed.any() or options.search == "global"):
        if local and plan.stop.remaining < 0:
            return local
        return _from_the_pilot(problem, problem.loss.pilot, guessed, options, plan, searching)
    rounds, stop = np.full(problem.count, options.rounds_for(False)), plan.stop
    problem.restarts[:] = options.restarts_for(False)
    if guessed.any():
        unstarted = np.unique(problem.thetas.owners[guessed])
        rounds[unstarted], problem.restarts[unstarted] = options.rounds_for(True), options.restarts_for(True)
        problem = from_least_squares(from_first_values(problem, guessed), unstarted, plan)
    if rounds.any():
        rounds *= np.bincount(problem.thetas.owners, problem.roles == NONLINEAR, problem.count) > 0
    if not searching and options.restarts is None and guessed.any():
        problem.restarts[unstarted[rounds[unstarted] > 0]] = _RESTARTS_OF_A_GUESS
    if not searching or not rounds.any():
        return local or solve_roughly_first(problem, plan)
    if problem.alike and not problem.population.labelled:
        every = options.search == "global"
        return search_groups(
            problem, guessed[: len(problem.thetas[0])], plan._replace(rounds=rounds[0]), every
        )
    fitted = local or Fitted.unmeasured(problem.thetas)
    if not local and len(plain := np.flatnonzero(rounds == 0)):
        fitted.put(plain, solve_roughly_first(problem.take(plain), plan))
    searched = np.flatnonzero(rounds)
    for done, item in enumerate(searched[:, None]):
        if stop.remaining < 0 if local else problem.out_of_time:
            fitted.cut_short(searched[done:])
            break
        unknown = guessed[problem.thetas.places(item)]
        found = search_labelled(problem.take(item), unknown, plan._replace(rounds=int(rounds[item[0]])))
        fitted.put(item, Fitted.joined([found, fitted.take(item)]).best() if found.timed_out[0] else found)
    return fitted


def _from_the_pilot(
    problem: FitProblem, pilot: Loss, guessed: Flags, options: FitOptions, plan: Plan, searching: bool
) -> Fitted:
    """Search under the loss's pilot, and descend under the loss itself. An item with a start keeps it."""
    unstarted = np.bincount(problem.thetas.owners, guessed, problem.count) > 0
    items, starts = (
        np.flatnonzero(unstarted | (options.search == "global")),
        Fitted.unmeasured(problem.thetas),
    )
    easier = FitProblem.of(problem.take(items).under(pilot), plan.method, problem.alike)
    unknown = guessed[problem.thetas.places(items)]
    starts.put(items, _search_or_descend(easier, unknown, options, plan, None, searching))
    fitted = solve(problem.at(starts.thetas).with_restarts(options.restarts_for(False)), plan)
    return fitted._replace(evaluations=fitted.evaluations + starts.evaluations)


def finish_fits(
    task: FitTask, fitted: Fitted, options: FitOptions, stop: Deadline, refusals: dict[int, Refusal]
) -> tuple[Ints, FitResults]:
    """Find what else the options ask for at the fitted thetas. Also returns which items have a result.

    The others, which the time did not reach, go into `refusals`. Pruning ends at `stop`. Where the back end's
    deadline passes, the fits stand without the rest.
    """
    problem, _, held_out, places, _ = task
    late = fitted.stops == protocol.UNMEASURED
    measured = np.flatnonzero(~late)
    if len(measured) < len(late):
        refusals |= dict.fromkeys(np.array(places)[late].tolist(), DeadlineExceeded(TOO_LATE))
        problem, fitted, places = (
            problem.take(measured),
            fitted.take(measured),
            np.array(places)[measured].tolist(),
        )
    problem = problem.at(fitted.thetas)
    found = FitResults(places, fitted, problem.population, None, {}, None, {}, None)
    try:
        if options.scale:
            # As an evaluation finds them, so that the two agree to the bit.
            problem = problem.at(best_scaled(problem))
            fitted = fitted._replace(thetas=problem.thetas, losses=evaluate(problem).losses)
            found = found._replace(fitted=fitted, population=problem.population)
        if held_out is not None:
            found = found._replace(validation_losses=_validation_losses(problem, held_out[measured]))
        if options.gradient or options.explained:
            found = found._replace(evaluated=evaluated(problem, options.gradient, options.explained))
        if options.uncertainty and problem.count:
            found = found._replace(reports=report(problem, options.uncertainty))
        if options.thorough:
            found = found._replace(patterns=_patterns_left(problem, fitted))
        if options.prune and problem.count:
            found = found._replace(pruned=prune(problem, fitted.losses, stop))
    except DeadlineExceeded:
        fitted.cut_short(np.flatnonzero(fitted.stops != protocol.DROPPED))
    return measured, found


def _validation_losses(problem: Problem, held_out: Ints) -> dict[int, float]:
    items = np.flatnonzero(held_out != NO_SET)
    validating = replace(problem.population.take(items), row_set=held_out[items])
    losses = evaluate(Problem.unlimited(problem.backend, validating, problem.loss, problem.weights)).losses
    return dict(zip(items.tolist(), losses.tolist(), strict=True))


def _patterns_left(problem: Problem, fitted: Fitted) -> dict[int, int]:
    """Look for patterns in the residuals of the fits that seem to be at an optimum, if the time allows."""
    explained = fitted.warn_of(protocol.PLATEAU, protocol.DIVERGING, protocol.AT_BOUND, protocol.AT_EDGE)
    with suppress(DeadlineExceeded):
        if len(items := np.flatnonzero((fitted.stops == protocol.CONVERGED) & ~explained)):
            some = problem if len(items) == problem.count else problem.take(items)
            found = patterns(some.under(problem.loss.for_fits), _CHANCE_OF_A_FALSE_PATTERN)
            return dict(
                zip(items[found != NO_PATTERN].tolist(), found[found != NO_PATTERN].tolist(), strict=True)
            )
    return {}
