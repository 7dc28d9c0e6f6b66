"""More families of signals, which are held aside: the search is not tuned on them."""

import numpy as np

from benchmarks.curves import Draw, Drawn, Family, family
from benchmarks.signals import GAUSSIAN, channels, fast, lines, nights, plane, summed

OTHER_SIGNALS: list[Family] = []


@family(OTHER_SIGNALS, summed("A/cosh((x0 - B)/C)^2", "A + B*x0 + C*x0^2"))
def soliton_on_a_parabola(d: Draw) -> Drawn:
    x, d.noise = channels(d, 3000, 50_000), (0.02, 0.05)
    return x, [*lines(d, 1, (3, 10)), d.baseline(), d.baseline() / d.dx, d.baseline() / d.dx**2]


@family(OTHER_SIGNALS, summed(*["A*C/pi/((x0 - B)^2 + C^2)"] * 8, "A"))
def eight_areas(d: Draw) -> Drawn:
    origin = d.origin()
    x, values = origin + channels(d, 1500, 40_000), np.array(lines(d, 8, (3, 20), origin))
    values[::3] *= np.pi * values[2::3]
    return x, [*values, d.baseline()]


@family(OTHER_SIGNALS, summed(*["A*(D/(1 + ((x0 - B)/C)^2) + (1 - D)*exp(-log(2)*((x0 - B)/C)^2))"] * 3, "A"))
def pseudo_voigts(d: Draw) -> Drawn:
    x, d.noise = channels(d, 2000, 30_000), (0.003, 0.01)
    peaks = np.column_stack([np.reshape(lines(d, 3, (6, 30)), (3, 3)), d.rng.uniform(0.3, 0.7, 3)])
    return x, [*peaks.ravel(), d.baseline()]


@family(OTHER_SIGNALS, " + ".join(f"t{2 * k}*exp(-t20*(x0 - t{2 * k + 1})^2)" for k in range(10)) + " + t21")
def ten_lines_of_one_width(d: Draw) -> Drawn:
    x, peaks = channels(d, 1500, 50_000), np.reshape(lines(d, 10, (3, 15)), (10, 3))
    return x, [*peaks[:, :2].ravel(), 0.5 / peaks[0, 2] ** 2, d.baseline()]


@family(OTHER_SIGNALS, summed(*["A*exp(-log(x0/B)^2/(2*C^2))"] * 2, "A"))
def log_normal_modes(d: Draw) -> Drawn:
    x = d.log_x(1e-4, 1, round(d.log(3000, 30_000)))
    modes = [[d(0.4, 1) * d.dy, d.log(*at) * d.dx, d(30, 100) / d.rows] for at in ((2e-4, 5e-3), (0.02, 0.6))]
    return x, [*np.ravel(modes), d.baseline()]


@family(OTHER_SIGNALS, "t0/sqrt((t1^2 - x0^2)^2 + (t2*x0)^2) + t3")
def sharp_resonance(d: Draw) -> Drawn:
    x, place = channels(d, 3000, 50_000), d(0.2, 0.9) * d.dx
    width = d(4, 15) * d.dx / d.rows
    return x, [d.dy * width * place, place, width, d.baseline()]


@family(OTHER_SIGNALS, summed("A*(D + (x0 - B)/C)^2/(1 + ((x0 - B)/C)^2)", "A"))
def fano_line(d: Draw) -> Drawn:
    return channels(d, 3000, 40_000), [*lines(d, 1, (4, 15)), d.signed(0.7, 3), d.baseline()]


@family(OTHER_SIGNALS, summed(*["A*tanh((x0 - B)/C)"] * 5, "A"))
def five_steps(d: Draw) -> Drawn:
    x, d.noise = channels(d, 2000, 30_000), (0.002, 0.01)
    values = np.array(lines(d, 5, (5, 30)))
    values[::3] *= d.rng.choice([-1, 1], 5)
    return x, [*values, d.baseline()]


@family(OTHER_SIGNALS, summed(GAUSSIAN, GAUSSIAN, "A*sin(B*x0 + C)", "A"))
def lines_among_fringes(d: Draw) -> Drawn:
    x = channels(d, 3000, 40_000)
    return x, [*lines(d, 2, (4, 15)), d(0.1, 0.4) * d.dy, fast(d, 0.005, 0.1), d(0.5, 3), d.baseline()]


@family(OTHER_SIGNALS, "t0 + t1*sin(2*pi*x0/t2 + t3) + t4*sin(4*pi*x0/t2 + t5)")
def variable_star(d: Draw) -> Drawn:
    x, period = nights(d, 60, 400), d.log(0.001, 0.02) * d.dx
    return x, [10 * d.baseline(), d.dy, period, d(0.5, 3), d(0.3, 1.3) * d.dy, d(0.5, 3)]


@family(OTHER_SIGNALS, summed(*["A*sin(2*pi*x0/B + C)"] * 2, "A + B*x0"))
def two_planets(d: Draw) -> Drawn:
    x = nights(d, 80, 300)
    planets = [[d(0.3, 1) * d.dy, d.log(0.002, 0.05) * d.dx, d(0.5, 3)] for _ in "bc"]
    return x, [*np.ravel(planets), d.baseline(), d.baseline() / d.dx]


@family(OTHER_SIGNALS, "t0*sin(t1*x0/2)^2*exp(-t2*x0) + t3")
def rabi_flopping(d: Draw) -> Drawn:
    return channels(d, 1000, 30_000), [d.dy, fast(d, 0.02, 0.2), d(1, 4) / d.dx, d.baseline()]


@family(OTHER_SIGNALS, "t0*(1 + t1*cos(t2*x0 + t3))*sin(t4*x0 + t5)")
def modulated_carrier(d: Draw) -> Drawn:
    x = channels(d, 2000, 30_000)
    return x, [d.dy, d(0.3, 0.8), fast(d, 0.003, 0.02), d(0.5, 3), fast(d, 0.08, 0.3), d(0.5, 3)]


@family(OTHER_SIGNALS, "t0*x0^t1*(1 + t2*cos(t3*log(x0) + t4))")
def log_periodic(d: Draw) -> Drawn:
    x, power = d.log_x(1e-2, 1, round(d.log(1000, 20_000))), d(0.2, 0.6)
    return x, [d.dy / d.dx**power, power, d(0.1, 0.3), d.log(0.02, 0.2) * d.rows, d(0.5, 3)]


@family(OTHER_SIGNALS, summed(*["A/(1 + ((x0 - B)/D)^2 + ((x1 - C)/E)^2)^2"] * 3, "A"))
def three_stars(d: Draw) -> Drawn:
    x = plane(d, 5000, 50_000)
    places = d.dx * np.column_stack([np.array([0.2, 0.5, 0.8]) + d(-0.1, 0.1), d.rng.uniform(0.1, 0.9, 3)])
    widths = d.rng.uniform(2, 4, (3, 2)) * d.dx / d.rows**0.5
    return x, [*np.column_stack([d.rng.uniform(0.4, 1, 3) * d.dy, places, widths]).ravel(), d.baseline()]


@family(OTHER_SIGNALS, "t0*sin(t1*x0 + t2)*cos(t3*x1 + t4) + t5*x1")
def standing_wave(d: Draw) -> Drawn:
    x, d.noise = plane(d, 2000, 40_000), (0.03, 0.1)
    first, second = (2 * np.pi * d(0.05, 0.3) * d.rows**0.5 / d.dx for _ in "xy")
    return x, [d.dy, first, d(0.5, 3), second, d(0.5, 3), d.baseline() / d.dx]
