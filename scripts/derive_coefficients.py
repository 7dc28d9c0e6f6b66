"""Derive the constants of the vector maths with mpmath.

    python scripts/derive_coefficients.py > engine/srgrad_engine/vector/coefficients.py

Each polynomial interpolates its function at Chebyshev nodes, which is within a bit of the best
possible polynomial of that degree.
"""

from collections.abc import Callable

import mpmath as mp

mp.mp.dps = 80


def parts(value: mp.mpf, count: int) -> list[float]:
    """Floats that add up to the value, largest first."""
    found: list[float] = []
    for _ in range(count):
        found.append(float(value - mp.fsum(found)))
    return found


def fitted(function: Callable[[mp.mpf], mp.mpf], low: float, high: float, terms: int) -> list[float]:
    return [float(coefficient) for coefficient in mp.chebyfit(function, [low, high], terms)]


def in_square(function: Callable[[mp.mpf], mp.mpf], limit: float, terms: int) -> list[float]:
    return fitted(lambda z: function(mp.sqrt(z)), 0, limit**2, terms)


def scaled_erfc(t: mp.mpf) -> mp.mpf:
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def constants() -> list[tuple[str, str, list[float]]]:
    return [
        ("LN2", "ln 2", parts(mp.log(2), 2)),
        ("LOG2_E", "1/ln 2", parts(1 / mp.log(2), 2)),
        ("LOG10_E", "1/ln 10", parts(1 / mp.log(10), 2)),
        ("TWO_THIRDS", "2/3", parts(mp.mpf(2) / 3, 2)),
        ("HALF_PI", "π/2", parts(mp.pi / 2, 3)),
        ("EXP", "(e^r − 1 − r)/r² in r", fitted(lambda r: (mp.expm1(r) - r) / r**2, -0.3467, 0.3467, 10)),
        ("LOG", "(2·atanh s − 2s)/s³ in s²", in_square(lambda s: 2 * (mp.atanh(s) - s) / s**3, 0.1716, 7)),
        (
            "LOG_TAIL",
            "(2·atanh s − 2s − ⅔s³)/s⁵ in s²",
            in_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5, 0.1716, 8),
        ),
        ("SIN", "(sin r − r)/r³ in r²", in_square(lambda r: (mp.sin(r) - r) / r**3, 0.786, 6)),
        (
            "COS",
            "(cos r − 1 + r²/2)/r⁴ in r²",
            in_square(lambda r: (mp.cos(r) - 1 + r**2 / 2) / r**4, 0.786, 6),
        ),
        ("ATAN", "(atan t − t)/t³ in t²", in_square(lambda t: (mp.atan(t) - t) / t**3, 1, 21)),
        ("ERF", "erf(x)/x − 1 in x²", in_square(lambda x: mp.erf(x) / x - 1, 1, 13)),
        ("ERFC", "(1 + 2x)·e^(x²)·erfc x in (x − 4)/(x + 4)", fitted(scaled_erfc, -0.78, 0.747, 22)),
    ]


def module_text() -> str:
    lines = ['"""Written by scripts/derive_coefficients.py. Polynomials have their highest power first."""']
    for name, meaning, values in constants():
        lines += ["", f"# {meaning}", f"{name} = (", *(f"    {value!r}," for value in values), ")"]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(module_text(), end="")
