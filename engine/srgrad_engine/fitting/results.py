"""The results of fits, as columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from srgrad_engine.arrays import Flags, Floats, Ints, Ragged
from srgrad_engine.optimizers import protocol


class Fitted(NamedTuple):
    """Where each fit ended, and why. `stops` and `warnings` hold the codes of `optimizers.protocol`."""

    thetas: Ragged
    warnings: Ragged
    losses: Floats
    iterations: Ints
    evaluations: Ints
    stops: Ints
    ranks: Ints

    @classmethod
    def unmeasured(cls, thetas: Ragged) -> "Fitted":
        """Fits from these thetas that have not begun."""
        iterations, evaluations, ranks = np.zeros((3, len(thetas)), np.int64)
        losses, stops = np.full(len(thetas), np.nan), np.full(len(thetas), protocol.UNMEASURED)
        starts = Ragged(thetas.values.copy(), thetas.offsets)
        return cls(starts, Ragged.zeros(thetas.lengths), losses, iterations, evaluations, stops, ranks)

    def take(self, items: Ints) -> "Fitted":
        return Fitted._make(column.take(items) for column in self)

    def put(self, items: Ints, found: "Fitted") -> None:
        """Overwrite these items' results with those `found`."""
        entries = self.thetas.places(items)
        self.thetas.values[entries] = found.thetas.values
        self.warnings.values[entries] = found.warnings.values
        for column, values in zip(self[2:], found[2:], strict=True):
            column[items] = values

    def go_on(self, items: Ints, further: "Fitted") -> None:
        """Take the results of `further` fits from these items' ends, and add up the work of both."""
        iterations, evaluations = self.iterations[items], self.evaluations[items]
        measured = np.flatnonzero(further.stops != protocol.UNMEASURED)
        self.put(items[measured], further.take(measured))
        self.iterations[items] = iterations + further.iterations
        self.evaluations[items] = evaluations + further.evaluations

    def cut_short(self, items: Ints) -> None:
        """Say of these fits, if they have begun, that the deadline has ended them."""
        self.stops[items[self.stops[items] != protocol.UNMEASURED]] = protocol.DEADLINE

    @classmethod
    def joined(cls, parts: Sequence["Fitted"]) -> "Fitted":
        thetas, warnings, *columns = zip(*parts, strict=True)
        return cls(Ragged.joined(thetas), Ragged.joined(warnings), *map(np.concatenate, columns))

    @property
    def timed_out(self) -> Flags:
        """For each fit, whether the deadline ended it or kept it from beginning."""
        return np.isin(self.stops, (protocol.DEADLINE, protocol.UNMEASURED))

    def warn_of(self, *codes: int) -> Flags:
        """For each fit, whether any parameter has one of these warnings."""
        return np.bincount(self.warnings.owners, np.isin(self.warnings.values, codes), len(self.losses)) > 0

    @property
    def sound(self) -> Flags:
        """For each fit, whether it has converged with no warning but of a bound or an edge."""
        doubted = self.warn_of(protocol.PLATEAU, protocol.DIVERGING, protocol.UNDETERMINED)
        return np.isin(self.stops, protocol.CONVERGED) & ~doubted

    def best(self, rounding: float = 0.0) -> "Fitted":
        """Pick a fit whose loss is least, within `rounding`: the first sound one, or else the first.

        It gets the evaluations of all.
        """
        measured = self.stops != protocol.UNMEASURED
        if not measured.any():
            return self.take(np.zeros(1, np.int64))
        losses = np.where(measured & np.isfinite(self.losses), self.losses, np.inf)
        least = losses <= losses.min() + 1e-12 * abs(losses.min()) + rounding
        least &= measured
        if least.sum() > 1 and (sound := least & self.sound).any():
            least = sound
        best = self.take(np.flatnonzero(least)[:1])
        return best._replace(
            evaluations=self.evaluations.sum(keepdims=True),
            stops=np.array([protocol.DEADLINE]) if self.timed_out.any() else best.stops,
        )
