"""Profile-likelihood intervals. The refits for all their ends run as one population."""

import numpy as np
from scipy import special

from srgrad_engine.arrays import Flags, Floats, Ints, in_parts
from srgrad_engine.backends.cost import fit_words
from srgrad_engine.fitting.kinks import STEPPED
from srgrad_engine.fitting.refits import WAVE_WORDS, refit
from srgrad_engine.limits import Limits
from srgrad_engine.problem import Problem

_MOST_ROUNDS = 60
# A profile that is still too low so many times further out than its first trial has no end.
_FARTHEST = 1e9
# So has one whose height is the same, within this share, at these fractions of a far end. Its model tends to
# a limit, and only rounding made it rise.
_LEVEL, _FRACTIONS = 1e-3, (0.4, 0.6)
_CLOSE = 1e-7
_NEAR_ZERO = 0.97


@np.errstate(all="ignore")
def profile_intervals(
    one: Problem,
    wanted: Flags,
    errors: Floats,
    freedom: float,
    confidence: float,
) -> Floats:
    """Find the profile interval of each `wanted` entry, with NaN for an end that does not exist.

    One that stays low up to a bound ends there. There is a row for each entry of theta. `errors` say where to
    look first.
    """
    as_likelihood = one.loss.formula.likelihood or one.has_priors
    one = one if as_likelihood else one.under(one.loss.as_a_sum)
    best = refit(one)
    centre, least, level = best.thetas.values, best.losses[0], (1 + confidence) / 2
    # A profile's height is the root of its rise in these units, which is nearly linear in the distance.
    unit, goal = (
        (0.5, special.ndtri(level)) if as_likelihood else (least / freedom, special.stdtrit(freedom, level))
    )
    intervals = np.full((len(centre), 2), np.nan)
    if unit == 0:
        intervals[wanted] = centre[wanted, None]
    if not (np.isfinite(least + goal) and unit > 0):
        return intervals
    first_steps = float(goal) * np.where(errors > 0, errors, 0.1 * np.where(centre == 0, 1, abs(centre)))

    def climb(thetas: Floats, entries: Ints) -> tuple[Floats, Floats]:
        """Refit each theta with one entry held, and give the heights and the new thetas."""
        held, places = one.copies(thetas), np.arange(len(thetas)) * len(centre) + entries
        held.limits.low[places] = held.limits.high[places] = held.thetas.values[places]
        found = refit(held)
        heights = np.sqrt(np.maximum(found.losses - least, 0) / unit) / goal
        return heights, found.thetas.values.reshape(thetas.shape)

    for some in in_parts(np.flatnonzero(np.repeat(wanted, 2)), WAVE_WORDS // fit_words(len(centre))):
        entries, signs = some // 2, 2.0 * (some % 2) - 1
        profiles = _Profiles(centre, entries, signs, first_steps[entries], one.limits)
        for _ in range(_MOST_ROUNDS):
            if not len(live := np.flatnonzero(profiles.open)):
                break
            profiles.tell(live, *climb(profiles.starts(live), entries[live]))
        distances = profiles.ends
        suspect = (distances > 2 * first_steps[entries]) & (distances < np.inf)
        # The profile of a step is level between rows.
        if len(far := np.flatnonzero(suspect & ~one.population.has(STEPPED))):
            ways = np.eye(len(centre))[entries[far]] * (signs * distances)[far, None]
            nearer, farther = (climb(centre + share * ways, entries[far])[0] for share in _FRACTIONS)
            distances[far[(abs(farther - nearer) < _LEVEL * farther) & (farther < 1)]] = np.inf
        bounds = np.where(signs > 0, one.limits.high[entries], one.limits.low[entries])
        ends = np.where(distances == np.inf, bounds, centre[entries] + signs * distances)
        intervals.reshape(-1)[some] = np.where(np.isinf(ends), np.nan, ends)
    return intervals


class _Profiles:
    """The search for ends of intervals: for each, the distance from the optimum at which its height is 1.

    It takes secant steps between the farthest distance known to be `inside` and the nearest `outside`. One
    of the `ends` is infinite if the profile stays low up to its bound, and NaN if it is not known.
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
        self.ends[live[inside >= self._room[live]]] = np.inf
        self.open[live] = ~(close | pinched) & (
            inside < np.minimum(self._room, _FARTHEST * self._first)[live]
        )
        self._last[live] = trial
        self._last_height[live] = heights
        self._trial[live] = following
