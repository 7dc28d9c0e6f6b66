"""The error of the vector routines against mpmath, and the digits reached on NIST's problems.

python -m benchmarks.accuracy ../shared
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.measuring import serving, show
from tests import nist
from tests.accuracy import ULPS, worst_error

if __name__ == "__main__":
    errors = [(f"`{name}`", f"{worst_error(name, 50_000):.2f}") for name in ULPS]
    show(["Function", "ulp"] * 5, [[cell for pair in errors[row::5] for cell in pair] for row in range(5)])
    with serving() as (_, client):
        results = list(nist.outcomes(client, Path(sys.argv[1])))
    rows = [
        (
            a.problem,
            f"{a.parameters:.1f}, {b.parameters:.1f}",
            f"{a.standard_errors:.1f}, {b.standard_errors:.1f}",
            f"{a.evaluations}, {b.evaluations}",
        )
        for a, b in zip(results[::2], results[1::2], strict=True)
    ]
    show(["Problem", "Parameters", "Standard errors", "Evaluations"], rows)
    digits = [result.parameters for result in results]
    print(f"{len(digits)} starts: at least {min(digits):.1f} digits, and {np.mean(digits):.1f} on average")
