"""How fast systems are fitted through HTTP, beside CasADi, heyoka and SciPy, and how often without a start.

python -m benchmarks.dynamics ../shared [--seed N] [--only speed|search]
"""

import argparse
import os
import statistics
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import systems
from benchmarks.fitting import share
from benchmarks.measuring import CORES, added_peak, in_turns, serving, show, timed
from benchmarks.ode_peers import PEERS, by_heyoka, by_scipy, fitted
from benchmarks.systems import System
from srgrad import Client, Dataset

ACCURACY = 1e-8
# Peers fit so many of the random candidates, and their time is scaled up.
CANDIDATES, CANDIDATES_OF_PEERS = 1000, 50


def registered(client: Client, system: System) -> Dataset:
    return client.register(system.columns, target=list(system.outputs))


def by_peer(name: str, system: System, start: np.ndarray, steps: int = 100) -> float:
    return fitted(PEERS[name](system, ACCURACY), system, start, steps)


def compared(work: str, ours: float, theirs: dict[str, float]) -> list[str]:
    peers = [f"{1e3 * theirs[name]:,.1f}" if name in theirs else "" for name in PEERS]
    return [work, *peers, f"{1e3 * ours:,.1f}", f"{min(theirs.values()) / ours:.2f}"]


def unseen(client: Client, bench: list[System], rng: np.random.Generator) -> list[str]:
    """The median time from text to a fit, of the systems that all fit alike."""
    seconds = []
    for system in bench:
        start = np.array([*system.theta.values()]) * rng.choice([0.8, 1.2], len(system.theta))
        fit = partial(
            registered(client, system).fit, system.text, start, parameters=list(system.theta), loss="sse"
        )
        works = [lambda fit=fit: fit().loss, *(partial(by_peer, name, system, start) for name in PEERS)]
        times, losses = zip(*map(timed, works), strict=True)
        seconds += [times] * bool(max(losses) < 1.001 * min(losses))
    ours, *theirs = np.median(seconds, axis=0)
    return compared(
        f"An unseen ODEBench system, from 20% off ({len(seconds)} that all fit alike)",
        ours,
        dict(zip(PEERS, theirs, strict=True)),
    )


def population(client: Client, like: System, rng: np.random.Generator) -> list[str]:
    tried = list(systems.candidates(CANDIDATES, like, rng))
    texts, starts = [one.text for one in tried], [one.theta for one in tried]
    ours = timed(partial(registered(client, like).fit_batch, texts, starts, max_iterations=10, loss="sse"))[0]
    theirs = {
        name: CANDIDATES
        * statistics.mean(
            timed(partial(by_peer, name, one, np.array([*one.theta.values()]), 10))[0]
            for one in tried[:CANDIDATES_OF_PEERS]
        )
        for name in PEERS
    }
    return compared("1,000 random candidates, 10 iterations each", ours, theirs)


def jacobian(client: Client, work: str, system: System, peers: dict) -> list[str]:
    data, theta = registered(client, system), np.array([*system.theta.values()])
    tree = data.compile(system.text, parameters=list(system.theta))
    ours = partial(data.derivatives, tree, loss="sse", residuals=True, residual_jacobian=True)
    seconds = in_turns([ours, *peers.values()], [theta * (1 + 1e-3 * turn) for turn in range(31)])
    return compared(work, seconds[0], dict(zip(peers, seconds[1:], strict=True)))


def speed(client: Client, shared: Path, bench: list[System], rng: np.random.Generator) -> Iterator[list[str]]:
    yield unseen(client, bench, rng)
    [lotka] = (system for system in bench if system.name == "27")
    yield population(client, lotka, rng)
    peers = {name: make(lotka, ACCURACY) for name, make in PEERS.items()}
    yield jacobian(
        client,
        "Residuals and Jacobian of Lotka-Volterra, compiled",
        lotka,
        peers | {"heyoka": by_heyoka(lotka, ACCURACY, True)},
    )
    stiff = systems.real(shared, "robertson")[0]
    yield jacobian(client, "Of Robertson's problem", stiff, {"SciPy": by_scipy(stiff, ACCURACY)})


def growth(client: Client, pid: int, rng: np.random.Generator) -> Iterator[list[str]]:
    """The time and memory of a fit to ever more series of 20 rows, each with its own initial value."""
    for count in (100, 1000, 10_000):
        run, time = np.repeat(np.arange(count), 20), np.tile(np.linspace(0, 5, 20), count)
        y = rng.uniform(1, 5, count)[run] * np.exp(-0.7 * time) + rng.normal(0, 0.05, len(time))
        data = client.register({"run": run, "time": time, "y": y}, categories="run")
        fit = partial(data.fit, "dy/dt = -t0*y; y(0) = t1[run]", [1, 1], series="run")
        peak = added_peak(pid, fit)
        yield [f"{count:,}", f"{1e3 * timed(fit)[0]:,.0f}", f"{peak:.0f}"]


def unstarted(client: Client, name: str, some: list[System], **options: object) -> list[object]:
    """A fit counts if its loss is as low as that of a fit from the true theta."""
    reached, silent, seconds = [], 0, []
    for system in some:
        data = registered(client, system)
        taken, fit = timed(partial(data.fit, system.text, parameters=list(system.theta), **options))
        best = data.fit(system.text, system.theta, **options).loss
        reached.append(
            fit.loss <= best + (0.01 if system.observed.shape[1] > 1 and not options else 1e-4 * best)
        )
        silent += not reached[-1] and fit.stop == "converged" and not fit.warnings
        seconds.append(taken)
    missed = ", ".join(system.name for system, done in zip(some, reached, strict=True) if not done)
    return [
        name,
        share(reached),
        silent,
        f"{1e3 * statistics.median(seconds):.0f}",
        f"{1e3 * max(seconds):.0f}",
        missed,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", choices=["speed", "search"])
    options = parser.parse_args()
    os.sched_setaffinity(0, CORES[:1])
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(options.seed)
    bench = [system.with_noise(0.01, rng) for system in systems.odebench(options.shared)]
    with serving(workers=1) as (server, client), threadpool_limits(1):
        client.register(np.arange(9.0), np.arange(9.0)).fit("dy/dt = t0")
        if options.only != "search":
            show(
                ["Work, in ms", *PEERS, "srgrad", "Times as fast"],
                list(speed(client, options.shared, bench, rng)),
            )
        if options.only != "speed":
            rng = np.random.default_rng(options.seed)
            rows = [
                unstarted(client, "ODEBench", bench),
                unstarted(client, "Hidden states", list(systems.hidden(systems.HIDDEN, 10, rng))),
                unstarted(client, "Others, held aside", list(systems.hidden(systems.OTHER_HIDDEN, 10, rng))),
            ]
            show(["No start", "Solved", "Silent misses", "Median ms", "Most", "Missed"], rows)
            show(["Series", "Fit, ms", "Peak MiB added"], list(growth(client, server.process.pid, rng)))


if __name__ == "__main__":
    main()
