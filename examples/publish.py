"""From a CSV file to named parameters with profile intervals, and a plot with bands. Draws bands.png.

python examples/publish.py [URL]
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from srgrad import Client

MODEL, x = "a*exp(-k*x0) + c", np.linspace(0, 7, 200)

with Client(sys.argv[1]) if sys.argv[1:] else Client.local() as client:
    data = client.register(Path(__file__).with_name("decay.csv"))
    fit = data.fit(MODEL, {"a": None, "k": None, "c": None})
    report = data.report(fit, interval_method="profile")
    curve = data.predict(fit, X=x, bands=True)
    plt.plot(data.predict("x0"), data.targets(), "k.")

for name, value, (low, high) in zip(fit.names, fit.theta, report.intervals, strict=True):
    print(f"{name} = {value:7.4f}   95% from {low:7.4f} to {high:7.4f}")

plt.fill_between(x, *curve.prediction_band.T, alpha=0.2, label="95% of new observations")
plt.fill_between(x, *curve.confidence_band.T, alpha=0.6, label="95% for the curve")
plt.legend()
plt.savefig("bands.png")
