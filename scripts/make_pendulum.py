"""Writes examples/pendulum.csv: the period of a pendulum, with a mass that plays no part."""

import numpy as np

rng = np.random.default_rng(0)
length, gravity, mass = rng.uniform([0.2, 1.6, 0.1], [3, 25, 5], (40, 3)).round(2).T
rows = np.column_stack([length, gravity, mass, 2 * np.pi * np.sqrt(length / gravity)])
np.savetxt("examples/pendulum.csv", rows, "%.15g", ",", header="length,gravity,mass,period", comments="")
