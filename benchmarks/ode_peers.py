"""The residuals and Jacobian of a system whose states are all observed, by CasADi, heyoka and SciPy."""

from collections.abc import Callable

import casadi
import heyoka
import numpy as np
from scipy import integrate, optimize

from benchmarks.systems import FUNCTIONS, System

# From theta to the states and their derivatives: times × states × (1 + parameters).
Trajectory = Callable[[np.ndarray], np.ndarray]


def _rates(system: System, module: object, states: list, parameters: list, own: dict) -> list:
    names = {name: getattr(module, name, None) for name in FUNCTIONS} | own
    names |= dict(zip([*system.rates, *system.theta], [*states, *parameters], strict=True))
    return [eval(rate, names) for rate in system.rates.values()]


def _first(system: System) -> np.ndarray:
    first = np.zeros((len(system.rates), 1 + len(system.theta)))
    first[:, 0] = list(system.initials.values())
    return first


def _extended(system: System) -> tuple:
    """CasADi's symbols for the states with their sensitivities and for theta, and the rates of the former."""
    point, theta = casadi.SX.sym("z", *_first(system).shape), casadi.SX.sym("p", len(system.theta))
    own = {"abs": casadi.fabs, "cot": lambda x: 1 / casadi.tan(x)}
    rates = casadi.vertcat(
        *_rates(system, casadi, casadi.vertsplit(point[:, 0]), casadi.vertsplit(theta), own)
    )
    moved = casadi.jacobian(rates, point[:, 0]) @ point[:, 1:] + casadi.jacobian(rates, theta)
    return casadi.vec(point.T), theta, casadi.vec(casadi.horzcat(rates, moved).T)


def by_casadi(system: System, tolerance: float) -> Trajectory:
    (point, theta, rates), first = _extended(system), _first(system)
    options = {"reltol": tolerance, "abstol": tolerance / 100, "disable_internal_warnings": True}
    options |= {
        "show_eval_warnings": False,
        "linear_multistep_method": "adams",
        "nonlinear_solver_iteration": "functional",
    }
    solver = casadi.integrator(
        "f", "cvodes", {"x": point, "p": theta, "ode": rates}, 0, system.times, options
    )
    return lambda at: solver(x0=first.ravel(), p=at)["xf"].full().T.reshape(-1, *first.shape)


def by_heyoka(system: System, tolerance: float, optimised: bool = False) -> Trajectory:
    states, first = [heyoka.expression(name) for name in system.rates], _first(system)
    own = {"abs": lambda x: heyoka.sqrt(x * x), "cot": lambda x: 1 / heyoka.tan(x)}
    rates = _rates(system, heyoka, states, [heyoka.par[at] for at in range(len(system.theta))], own)
    varied = heyoka.var_ode_sys(list(zip(states, rates, strict=True)), heyoka.var_args.params)
    options = {} if optimised else {"opt_level": 0}
    solver = heyoka.taylor_adaptive(varied, first[:, 0].copy(), tol=tolerance, **options)
    start, count = solver.state.copy(), len(states)

    def trajectory(theta: np.ndarray) -> np.ndarray:
        solver.time, solver.state[:], solver.pars[:] = 0.0, start, theta
        path = solver.propagate_grid(system.times, max_steps=10_000)[-1]
        if len(path) < len(system.times):
            raise RuntimeError
        return np.concatenate([path[:, :count, None], path[:, count:].reshape(len(path), count, -1)], axis=2)

    return trajectory


def by_scipy(system: System, tolerance: float) -> Trajectory:
    """LSODA, on sensitivity equations that CasADi derives and evaluates."""
    (point, theta, rates), first = _extended(system), _first(system)
    buffer, run = casadi.Function("f", [point, theta], [casadi.densify(rates)]).buffer()
    here, parameters, out = np.zeros(first.size), np.zeros(len(system.theta)), np.zeros(first.size)
    buffer.set_arg(0, memoryview(here))
    buffer.set_arg(1, memoryview(parameters))
    buffer.set_res(0, memoryview(out))

    def rate(at: np.ndarray, _: float, __: object = buffer) -> np.ndarray:
        here[:] = at
        run()
        return out

    def trajectory(at: np.ndarray) -> np.ndarray:
        parameters[:] = at
        path, facts = integrate.odeint(
            rate, first.ravel(), [0, *system.times], rtol=tolerance, atol=tolerance / 100, full_output=True
        )
        if "success" not in facts["message"]:
            raise RuntimeError
        return path[1:].reshape(-1, *first.shape)

    return trajectory


PEERS = {"CasADi": by_casadi, "heyoka": by_heyoka, "SciPy": by_scipy}


def fitted(trajectory: Trajectory, system: System, start: np.ndarray, steps: int = 100) -> float:
    """The sum of squares that MINPACK reaches, with one integration for each residual and its Jacobian."""
    last: dict[bytes, np.ndarray] = {}

    def at(theta: np.ndarray) -> np.ndarray:
        if theta.tobytes() not in last:
            last.clear()
            try:
                path = trajectory(theta)
            except RuntimeError:
                path = np.zeros((*system.observed.shape, 1 + len(theta)))
                path[..., 0] = 1e100
            path[..., 0] -= system.observed
            last[theta.tobytes()] = np.nan_to_num(path.reshape(-1, 1 + len(theta)), nan=1e100)
        return last[theta.tobytes()]

    facts = optimize.leastsq(
        lambda theta: at(theta)[:, 0], start, (), lambda theta: at(theta)[:, 1:], True, maxfev=steps + 1
    )[2]
    return float(facts["fvec"] @ facts["fvec"])
