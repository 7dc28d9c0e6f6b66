"""Families of narrow, fast, uneven and many-peaked signals, of up to 50,000 rows."""

import itertools
import re

import numpy as np

from benchmarks.curves import Draw, Drawn, Family, Floats, family

SIGNALS: list[Family] = []
GAUSSIAN, LORENTZIAN = "A*exp(-(x0 - B)^2/(2*C^2))", "A/(1 + ((x0 - B)/C)^2)"


def summed(*terms: str) -> str:
    """A sum in which each term's capital letters are parameters of its own."""
    numbers, written = itertools.count(), []
    for term in terms:
        names = {letter: f"t{next(numbers)}" for letter in sorted(set(re.findall("[A-Z]", term)))}
        written.append(re.sub("[A-Z]", lambda letter, names=names: names[letter[0]], term))
    return " + ".join(written)


def channels(d: Draw, fewest: int, most: int) -> Floats:
    return d.x(rows=round(d.log(fewest, most)))


def lines(d: Draw, count: int, rows: tuple[float, float], origin: float = 0) -> list[float]:
    """The height, place and width of lines that keep apart. The widths are in this range of `rows`."""
    slots = d.rng.permutation(2 * count)[:count]
    places = origin + d.dx * (0.03 + 0.94 * (slots + d.rng.uniform(0.25, 0.75, count)) / (2 * count))
    widths = [min(d.log(*rows) / d.rows, 0.1 / count) * d.dx for _ in places]
    return [
        value
        for line in zip(d.rng.uniform(0.3, 1, count) * d.dy, places, widths, strict=True)
        for value in line
    ]


def fast(d: Draw, low: float = 0.02, high: float = 0.4) -> float:
    """An angular frequency, of so many turns a row."""
    return 2 * np.pi * d.log(low, high) * d.rows / d.dx


def nights(d: Draw, fewest: int, most: int) -> Floats:
    d.rows = round(d.log(fewest, most))
    return d.dx * np.sort(d.rng.random(d.rows))


def plane(d: Draw, fewest: int, most: int) -> Floats:
    """Two features: the pixels of a square image, or scattered points."""
    side = round(d.log(fewest, most) ** 0.5)
    d.rows = side**2
    pixels = np.indices((side, side)).reshape(2, -1).T / (side - 1)
    return d.dx * (pixels if d(0, 1) < 0.5 else d.rng.random(pixels.shape))


@family(SIGNALS, summed(GAUSSIAN, "A"))
def narrow_line(d: Draw) -> Drawn:
    origin, d.noise = d.origin(), (0.05, 0.15)
    return origin + channels(d, 4000, 50_000), [*lines(d, 1, (2, 6), origin), d.baseline()]


@family(SIGNALS, summed(LORENTZIAN, "A*exp(-x0/B)", "A"))
def line_on_a_decay(d: Draw) -> Drawn:
    d.noise = 0.005, 0.01
    return channels(d, 2000, 50_000), [*lines(d, 1, (2, 10)), 5 * d.dy, d(0.2, 0.5) * d.dx, d.baseline()]


@family(SIGNALS, summed(*[GAUSSIAN] * 5, "A + B*x0"))
def five_lines(d: Draw) -> Drawn:
    return channels(d, 1000, 50_000), [*lines(d, 5, (3, 20)), d.baseline(), d.baseline() / d.dx]


@family(SIGNALS, summed(*[GAUSSIAN] * 12, "A"))
def twelve_lines(d: Draw) -> Drawn:
    return channels(d, 1000, 50_000), [*lines(d, 12, (3, 40)), d.baseline()]


@family(SIGNALS, summed(*[GAUSSIAN] * 20, "A"))
def twenty_lines(d: Draw) -> Drawn:
    return channels(d, 2000, 50_000), [*lines(d, 20, (3, 40)), d.baseline()]


@family(SIGNALS, summed(*[LORENTZIAN] * 6, "A"))
def overlapping_doublets(d: Draw) -> Drawn:
    x, values = channels(d, 1000, 20_000), []
    for height, place, width in np.reshape(lines(d, 3, (5, 30)), (3, 3)):
        values += [height, place, width, d(0.4, 1) * height, place + d(2, 4) * width, d(0.7, 1.4) * width]
    return x, [*values, d.baseline()]


@family(SIGNALS, "t0*(1 - t1*exp(-((x0 - t2)/t3)^2))*(1 - t4*exp(-((x0 - t5)/t6)^2))")
def absorption_lines(d: Draw) -> Drawn:
    x, values = channels(d, 2000, 30_000), np.array(lines(d, 2, (3, 15)))
    values[::3] *= 0.7 / d.dy
    return x, [d.dy, *values]


@family(SIGNALS, "t0*sin(t1*x0 + t2) + t3")
def fast_sine(d: Draw) -> Drawn:
    d.noise = 0.05, 0.5
    return channels(d, 1000, 50_000), [d.dy, fast(d), d(0.5, 3), d.baseline()]


@family(SIGNALS, "t0*sin(t1*x0) + t2*cos(t1*x0) + t3")
def faint_sine(d: Draw) -> Drawn:
    d.noise = 1.5, 3
    return channels(d, 20_000, 50_000), [d.dy, fast(d), d.signed(0.5, 1) * d.dy, 10 * d.baseline()]


@family(SIGNALS, "t0 + t1*cos(2*pi*(x0 - t2)/t3)")
def uneven_period(d: Draw) -> Drawn:
    origin, d.noise = d.origin(), (0.03, 0.12)
    x, period = origin + nights(d, 40, 300), d.log(0.001, 0.02) * d.dx
    return x, [d.baseline(), d.dy, origin + d(0.3, 0.7) * d.dx, period]


@family(SIGNALS, summed(*["A*sin(2*pi*B*x0 + C)"] * 4, "A"))
def four_tones(d: Draw) -> Drawn:
    x, d.noise = channels(d, 300, 20_000), (0.01, 0.05)
    tones = [[d(0.2, 1) * d.dy, fast(d) / (2 * np.pi), d(0.5, 3)] for _ in range(4)]
    return x, [*np.ravel(tones), d.baseline()]


@family(SIGNALS, summed(*["A*exp(-x0/B)*cos(C*x0 + D)"] * 2))
def two_ringdowns(d: Draw) -> Drawn:
    x = channels(d, 1000, 30_000)
    return x, list(np.ravel([[d(0.4, 1) * d.dy, d.log(0.05, 0.5) * d.dx, fast(d), d(0.5, 3)] for _ in "ab"]))


@family(SIGNALS, "t0*exp(-(x0 - t1)^2/(2*t2^2))*sin(t3*(x0 - t1) + t4)")
def wave_packet(d: Draw) -> Drawn:
    x = channels(d, 3000, 40_000)
    return x, [*lines(d, 1, (30, 200)), fast(d, 0.03, 0.15), d(0.5, 3)]


@family(SIGNALS, "t0*sin(t1*x0 + t2*x0^2 + t3)")
def chirp(d: Draw) -> Drawn:
    x = channels(d, 500, 10_000)
    return x, [d.dy, (start := fast(d, 0.01, 0.04)), d(0.2, 1) * start / d.dx, d(0.5, 3)]


@family(SIGNALS, "t0*exp(-((x0 - t1)^2 + (x1 - t2)^2)/(2*t3^2)) + t4")
def spot(d: Draw) -> Drawn:
    x, d.noise = plane(d, 5000, 50_000), (0.03, 0.1)
    return x, [d.dy, d(0.1, 0.9) * d.dx, d(0.1, 0.9) * d.dx, d(1.2, 3) * d.dx / d.rows**0.5, d.baseline()]


@family(SIGNALS, "t0*sin(t1*x0 + t2*x1 + t3) + t4")
def plane_wave(d: Draw) -> Drawn:
    x, d.noise = plane(d, 1000, 40_000), (0.05, 0.2)
    waves = [2 * np.pi * d.signed(0.05, 0.3) * d.rows**0.5 / d.dx for _ in "xy"]
    return x, [d.dy, *waves, d(0.5, 3), d.baseline()]
