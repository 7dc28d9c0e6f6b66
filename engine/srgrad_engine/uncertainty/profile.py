"""Profile-likelihood intervals. The refits for all their ends run as one population."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged, in_parts
from srgrad_engine.backends.cost import fit_words
from srgrad_engine.data.spread import SHARED, Spread
from srgrad_engine.derived import Quantity
from srgrad_engine.evaluation.evaluate import evaluate
from srgrad_engine.fitting.kinks import STEPPED
from srgrad_engine.fitting.refits import WAVE_WORDS, refit
from srgrad_engine.fitting.results import Fitted
from srgrad_engine.limits import Limits
from srgrad_engine.operators.terms import PARAM, leaf, op
from srgrad_engine.parsing.sharing import terms_of, written
from srgrad_engine.problem import Problem

_MOST_ROUNDS = 60
# A profile that is still too low so many times further out than its first trial has no end.
_FARTHEST = 1e9
# So has one whose height is the same, within this share, at these fractions of a far end. Its model tends to
# a limit, and only rounding made it rise.
_LEVEL, _FRACTIONS = 1e-3, (0.4, 0.6)
_CLOSE = 1e-7
_NEAR_ZERO = 0.97
# The pull on a derived quantity is so many times as stiff as its own likelihood.
_STIFFNESS = 100


class Profiler:
    """Finds the intervals of one item. An end that does not exist is NaN, and one may be at a bound."""

    @np.errstate(all="ignore")
    def __init__(self, one: Problem, freedom: float, confidence: float) -> None:
        as_likelihood = one.loss.formula.likelihood or one.has_priors
        one = one if as_likelihood else one.under(one.loss.as_a_sum)
        best, level = refit(one), (1 + confidence) / 2
        self._one, self._least, self._freedom = one.at(best.thetas), best.losses[0], freedom
        # A profile's height is the root of its rise in these units, which is nearly linear in the distance.
        self._unit = 0.5 if as_likelihood else self._least / freedom
        self._goal = float(special.ndtri(level) if as_likelihood else special.stdtrit(freedom, level))
        self._possible = bool(np.isfinite(self._least + self._goal) and self._unit > 0)

    def _without_width(self, values: Floats) -> Floats:
        """The intervals where there is nothing to profile: points if the fit is exact, and else unknown."""
        return np.repeat(values[:, None] if self._unit == 0 else np.full((len(values), 1), np.nan), 2, axis=1)

    @np.errstate(all="ignore")
    def of_entries(self, wanted: Flags, errors: Floats) -> Floats:
        """A row of two ends for each entry of theta, of which only those `wanted` count."""
        one, centre = self._one, self._one.thetas.values
        intervals, scales = self._without_width(centre), _scales(centre, errors)
        ends = np.flatnonzero(np.repeat(wanted & self._possible, 2))
        for some in in_parts(ends, WAVE_WORDS // fit_words(len(centre))):
            entries, signs = some // 2, 2.0 * (some % 2) - 1
            distances, _ = self._distances(one, entries, signs, scales[entries], lambda found: found.losses)
            bounds = np.where(signs > 0, one.limits.high[entries], one.limits.low[entries])
            found = np.where(distances == np.inf, bounds, centre[entries] + signs * distances)
            intervals.reshape(-1)[some] = np.where(np.isinf(found), np.nan, found)
        return intervals

    @np.errstate(all="ignore")
    def of_a_quantity(self, quantity: Quantity, instance: int, places: Ints, error: float) -> Floats:
        """The two ends for one instance of a quantity g, which reads the entries at these places.

        A penalty (g − ψ)² pulls g towards a held ψ. However stiff that is, its optimum has the least loss
        that its own value of g allows. So ψ is moved until the plain loss has risen enough, and g is read
        there.
        """
        one, centre = self._one, self._one.thetas.values
        value = quantity.at(one.backend, centre[None, places])[0]
        if not (self._possible and np.isfinite(value[0])):
            return self._without_width(value).ravel()
        scale = _scales(value, np.array([error]))
        pulled, own, goal = self._pulled(quantity, instance, value[0], scale[0])

        def plain_losses(found: Fitted) -> Floats:
            return evaluate(one.copies(found.thetas.values.reshape(len(found.losses), -1)[:, own])).losses

        signs = np.array([-1.0, 1.0])
        distances, thetas = self._distances(pulled, np.full(2, goal), signs, scale.repeat(2), plain_losses)
        arguments = thetas[:, own][:, places]
        on_a_bound = (arguments == one.limits.low[places]) | (arguments == one.limits.high[places])
        ended = np.isfinite(distances) | (
            (distances == np.inf) & (on_a_bound | ~one.free[places]).all(axis=1)
        )
        ends = quantity.at(one.backend, arguments)[0]
        return np.where(ended & np.isfinite(ends), ends, np.nan)

    def _pulled(
        self, quantity: Quantity, instance: int, value: float, scale: float
    ) -> tuple[Problem, Flags, int]:
        """The item under its loss plus the penalty, which entries of its theta are its own, and where ψ is.

        ψ and the penalty's weight on a row are held entries, before the loss's own. That weight is 0 for
        every label but the instance's.
        """
        one, (tree,), trailing = self._one, self._one.population.trees, self._one.loss.head.trailing
        spread, category = tree.spread, quantity.categories[instance]
        place = len(one.thetas.values) - trailing
        index = place - (spread.extra if spread else 0)
        weights = np.zeros(spread.label_counts.get(category, 1) if spread else 1)
        unit = 0.5 if one.loss.formula.likelihood else evaluate(_summed(one)).losses[0] / self._freedom
        weights[quantity.labels[instance]] = _STIFFNESS * unit * len(weights) / one.total_weights[0]
        if spread and category != SHARED:
            shared = index + 1 - len(spread.categories)
            categories, counts = spread.categories + (SHARED,) * shared, spread.counts + (1,) * shared
            spread = Spread((*categories, int(category)), (*counts, len(weights)))
        tape, reads = quantity.tree.tape.copy(), quantity.reads + 2 * (quantity.reads >= index)
        tape[tape[:, 0] == PARAM, 1] = reads[tape[tape[:, 0] == PARAM, 1].astype(np.int64)]
        weight, miss = leaf(PARAM, index + 1), (terms_of(tape)[-1] - leaf(PARAM, index)) * (1 / scale)
        loss = one.loss.plus(written(op.where(weight > 0, weight * op.square(miss), 0)).tape)
        held = np.append(value, weights)
        theta = Ragged.of_rows([np.insert(one.thetas.values, place, held)])
        added = held, held, 0 * held, 0 * held
        limits = Limits._make(np.insert(old, place, new) for old, new in zip(one.limits, added, strict=True))
        limits.low[place], limits.high[place] = -np.inf, np.inf
        trees = [tree._replace(parameters=index + 2, spread=spread)]
        population = replace(one.population, trees=trees, thetas=theta, kept=None)
        own = np.insert(np.ones(len(one.thetas.values), np.bool_), place, np.zeros(len(held), np.bool_))
        return replace(one, population=population, loss=loss, limits=limits), own, place

    def _distances(
        self,
        one: Problem,
        entries: Ints,
        signs: Floats,
        scales: Floats,
        losses_of: Callable[[Fitted], Floats],
    ) -> tuple[Floats, Floats]:
        """How far each entry can be held from the optimum, infinite if without end, and theta there."""
        centre, first_steps = one.thetas.values, self._goal * scales

        def climb(thetas: Floats, entries: Ints) -> tuple[Floats, Floats]:
            """Refit each theta with one entry held, and give the heights and the new thetas."""
            held, places = one.copies(thetas), np.arange(len(thetas)) * len(centre) + entries
            held.limits.low[places] = held.limits.high[places] = held.thetas.values[places]
            found = refit(held)
            heights = np.sqrt(np.maximum(losses_of(found) - self._least, 0) / self._unit) / self._goal
            return heights, found.thetas.values.reshape(thetas.shape)

        profiles, last = (
            _Profiles(centre, entries, signs, first_steps, one.limits),
            np.tile(centre, (len(signs), 1)),
        )
        for _ in range(_MOST_ROUNDS):
            if not len(live := np.flatnonzero(profiles.open)):
                break
            heights, last[live] = climb(profiles.starts(live), entries[live])
            profiles.tell(live, heights, last[live])
        distances = profiles.ends
        suspect = (distances > 2 * first_steps) & (distances < np.inf)
        # The profile of a step is level between rows.
        if len(far := np.flatnonzero(suspect & ~one.population.has(STEPPED))):
            ways = np.zeros((len(far), len(centre)))
            ways[np.arange(len(far)), entries[far]] = (signs * distances)[far]
            nearer, farther = (climb(centre + share * ways, entries[far])[0] for share in _FRACTIONS)
            distances[far[(abs(farther - nearer) < _LEVEL * farther) & (farther < 1)]] = np.inf
        return distances, last


def _scales(values: Floats, errors: Floats) -> Floats:
    """Where to look first: a standard error away or, without one, a tenth of the value."""
    return np.where(errors > 0, errors, 0.1 * np.where(values == 0, 1, abs(values)))


def _summed(one: Problem) -> Problem:
    """The item under the plain sum of its loss's terms, without priors."""
    return one.under(one.loss.as_a_sum).with_precisions(0 * one.limits.precisions)


class _Profiles:
    """The search for ends of intervals: for each, the distance from the optimum at which its height is 1.

    It takes secant steps between the farthest distance known to be `inside` and the nearest `outside`. One
    of the `ends` is infinite if the profile stays low up to its bound or for ever, and NaN if it is not
    known.
    """

    def __init__(
        self, centre: Floats, entries: Ints, signs: Floats, first_steps: Floats, limits: Limits
    ) -> None:
        self._entries, self._signs, count = entries, signs, len(entries)
        self._centre, self._first = centre[entries], first_steps
        self._room = np.where(
            signs > 0, limits.high[entries] - self._centre, self._centre - limits.low[entries]
        )
        # Many models have a pole beyond 0, and fit well again behind it. So no step leaps over 0.
        self._halt = np.where(signs * self._centre < 0, _NEAR_ZERO * abs(self._centre), np.inf)
        self._trial = np.minimum(np.minimum(first_steps, self._room), self._halt)
        self._thetas = np.tile(centre, (count, 1))
        self._inside, self._outside = np.zeros(count), np.full(count, np.inf)
        self._last, self._last_height = np.zeros((2, count))
        self._crosses = np.zeros(count, np.bool_)
        self.open, self.ends = self._room > 0, np.where(self._room > 0, np.nan, np.inf)

    def starts(self, live: Ints) -> Floats:
        """The starts of the next refits: each profile's last fit inside, so that it follows one valley."""
        thetas = self._thetas[live]
        thetas[np.arange(len(live)), self._entries[live]] = (self._centre + self._signs * self._trial)[live]
        return thetas

    def tell(self, live: Ints, heights: Floats, thetas: Floats) -> None:
        """Take the heights and thetas of the refits, and choose each profile's next distance or close it."""
        trial, below = self._trial[live], heights < 1
        self._inside[live[below]] = trial[below]
        self._thetas[live[below]] = thetas[below]
        self._outside[live[~below]] = trial[~below]
        self._crosses[live[~below]] = np.isfinite(heights[~below])
        inside, outside = self._inside[live], self._outside[live]
        secant = trial + (1 - heights) * (trial - self._last[live]) / (heights - self._last_height[live])
        farther = np.where((secant > trial) & (secant < 8 * trial), secant, 8 * trial)
        between = np.where((inside < secant) & (secant < outside), secant, (inside + outside) / 2)
        following = np.minimum(np.where(np.isinf(outside), farther, between), self._room[live])
        following = np.where(inside < self._halt[live], np.minimum(following, self._halt[live]), following)
        close = abs(heights - 1) <= _CLOSE
        pinched = outside - inside <= _CLOSE * inside
        self.ends[live] = np.where(close | (pinched & self._crosses[live]), trial, np.nan)
        endless = inside >= np.minimum(self._room, _FARTHEST * self._first)[live]
        self.ends[live[endless]] = np.inf
        self.open[live] = ~(close | pinched | endless)
        self._last[live] = trial
        self._last_height[live] = heights
        self._trial[live] = following
