"""The searched bands against an independent optimiser: python set_search.py [--starts 4] [--records FOLDER]

The optimiser shares only the set's threshold with the package. It writes each model in polynomial or companion
form, filters with SciPy, and runs SLSQP from the truth and from members that it finds from random poles. The
table gives the farthest that any of its members lies outside a band, as a share of that band's width there.
With FOLDER, it instead times the three bands of the hair dryer's fourth-order model in a fresh process.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import optimize, signal
from systems import process_pool, public_records

import bayes_sysid as bs

LAGS, ANGLES = np.array([1, 3, 8, 20, 49]), np.array([0.01, 0.05, 0.3, 1.0, 2.5])
Predictor = tuple[np.ndarray, np.ndarray, np.ndarray]  # A, B from (y, u), and C


def observer(denominator: Any) -> np.ndarray:
    return np.eye(len(denominator), k=1) - np.outer(denominator, np.eye(len(denominator))[0])


def armax(theta: np.ndarray) -> Predictor:
    c, a, b = theta.reshape(3, -1)
    return observer(c), np.column_stack([c - a, b]), np.eye(1, len(c))


def output_error(theta: np.ndarray) -> Predictor:
    f, b = theta.reshape(2, -1)
    return armax(np.r_[f, f, b])


def arx(theta: np.ndarray) -> Predictor:
    return armax(np.r_[np.zeros(len(theta) // 2), theta])


def box_jenkins(theta: np.ndarray) -> Predictor:
    """y = b / (q + f) u + (q + c) / (q + d) e."""
    f, c, d, b = theta
    return np.array([[-f, 0], [d - c, -c]]), np.array([[0, b], [c - d, 0]]), np.ones((1, 2))


def two_outputs(theta: np.ndarray) -> Predictor:
    return theta[:1, None], theta[None, 2:], np.array([[1.0], [theta[1]]])


def lags_in_series(first: Any, second: Any, gain: Any) -> tuple[Any, ...]:
    return (
        jnp.array([[first, 0], [1 - second, second]]),
        jnp.array([gain * (1 - first), 0]),
        jnp.array([0, 1.0]),
        0,
    )


def grey(theta: np.ndarray) -> Predictor:
    first, second, gain = theta
    A = np.array([[first, 0], [1 - second, second]])
    return A, np.array([[0, gain * (1 - first)], [0, 0]]), np.array([[0, 1.0]])


def two_poles(slow: float) -> tuple[np.ndarray, np.ndarray]:
    """The polynomials of 1 / (q - 0.5) + 0.01 / (q - slow), without their leading terms."""
    return np.poly([0.5, slow])[1:], np.array([1.01, -slow - 0.005])


class Problem(NamedTuple):
    """`scatter` draws the first entries of theta, which set the predictor's poles."""

    structure: Any
    predictor: Callable[[np.ndarray], Predictor]
    truth: Any
    scatter: Callable[[np.random.Generator], Any]
    noise: float = 0.5
    rows: int = 500
    declared: bool = False
    lowest_pole: float = -1.0


def polynomial(order: int, rng: np.random.Generator) -> np.ndarray:
    radii = 1 - 10 ** rng.uniform(-2.5, 0, order)
    poles = radii * rng.choice([-1, 1, 1], order) + 0j
    if order > 1 and rng.random() < 0.3:
        poles[:2] = radii[0] * np.exp(np.array([1j, -1j]) * rng.uniform(0, np.pi))
    return np.poly(poles).real[1:]


def any_poles(count: int, rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(-0.95, 0.95, count)


(F99, B99), (F90, B90) = two_poles(0.99), two_poles(0.9)
FIRST, SECOND, THIRD = (partial(polynomial, order) for order in (1, 2, 3))
BOX = {"first": dist.Uniform(0, 0.999), "second": dist.Uniform(0, 0.999), "gain": dist.Normal(0, 3)}
PROBLEMS = {
    "a weak pole at 0.99": Problem(bs.StateSpace(2), armax, np.r_[F99, F99, B99], SECOND),
    "a weak pole at 0.9": Problem(bs.StateSpace(2), armax, np.r_[F90, F90, B90], SECOND),
    "a weak pole, output error": Problem(bs.StateSpace(2, "output"), output_error, np.r_[F99, B99], SECOND),
    "first order, 150 rows": Problem(bs.StateSpace(1), armax, [-0.4, -0.9, 0.3], FIRST, rows=150),
    "resonant, declared noise": Problem(
        bs.StateSpace(2), armax, [-0.5, 0.2, -1.4, 0.85, 1, 0.5], SECOND, declared=True
    ),
    "one order too high": Problem(bs.StateSpace(3), armax, [-0.5, 0.2, 0, -1.4, 0.6, 0, 1, 0.5, 0], THIRD),
    "ARX": Problem(bs.ARX(2, 2), arx, [-1.4, 0.6, 1, 0.5], partial(any_poles, 0), rows=200),
    "Box-Jenkins": Problem(
        bs.BoxJenkins(1, 1, 1, 1), box_jenkins, [-0.8, 0.3, -0.6, 0.4], partial(any_poles, 3)
    ),
    "two outputs": Problem(bs.StateSpace(1), two_outputs, [0.4, -2, 0.2, -0.1, 0.5], partial(any_poles, 1)),
    "grey box": Problem(
        bs.GreyBox(BOX, lags_in_series), grey, [0.5, 0.9, 2.0], partial(any_poles, 2), lowest_pole=0.0
    ),
}


def record_of(problem: Problem, rng: np.random.Generator) -> bs.Data:
    A, B, C = problem.predictor(np.array(problem.truth, float))
    ny = len(C)
    u, e = rng.standard_normal(problem.rows), problem.noise * rng.standard_normal((problem.rows, ny))
    system = A + B[:, :ny] @ C, B, C, np.eye(ny, ny + 1), 1
    return bs.Data(signal.dlsim(system, np.column_stack([e, u]))[1], u)


def responses(predictor: Predictor) -> np.ndarray:
    """The impulse and step responses at `LAGS` and the gains at `ANGLES`, (3, 5, outputs)."""
    (A, B, C), ny = predictor, len(predictor[2])
    A = A + B[:, :ny] @ C
    below = np.poly(A)
    above = [np.poly(A - np.outer(B[:, ny], row)) - below for row in C]
    taps = np.array([signal.lfilter(b, below, np.eye(1, 50)[0]) for b in above]).T
    gains = [
        np.abs(np.polyval(b, np.exp(1j * ANGLES)) / np.polyval(below, np.exp(1j * ANGLES))) for b in above
    ]
    return np.array([taps[LAGS], taps.cumsum(axis=0)[LAGS], np.transpose(gains)])


@np.errstate(all="ignore")
def statistic(problem: Problem, region: Any, data: bs.Data, theta: np.ndarray) -> float:
    """On the scored rows, at the best offset and the best state at their start."""
    (A, B, C), level = problem.predictor(theta), region._region
    z, ny, below = np.hstack([data.y, data.u])[-level.rows :], data.ny, np.poly(A)

    def filtered(column: np.ndarray, signals: np.ndarray) -> np.ndarray:
        return np.transpose(
            [signal.lfilter(np.poly(A - np.outer(column, row)) - below, below, signals) for row in C]
        )

    errors = z[:, :ny] - sum(map(filtered, B.T, z.T))
    pulse = np.eye(1, len(z) + 1)[0]
    free = [filtered(state, pulse)[1:] for state in np.eye(len(A))]
    if problem.predictor is arx:
        errors, free = (data.y - sum(map(filtered, B.T, np.hstack([data.y, data.u]).T)))[-level.rows :], []
    if problem.predictor is not grey:
        free += [np.tile(unit, (len(z), 1)) for unit in np.eye(ny)]
    if not np.isfinite(errors).all() or np.abs(errors).max() > 1e50:
        return 1e6
    weight, columns = np.eye(ny), np.stack(free, axis=-1)
    for _ in range(1 if ny == 1 else 4):
        weights = np.linalg.lstsq((weight @ columns).reshape(-1, len(free)), (errors @ weight.T).ravel())[0]
        left = errors - columns @ weights
        weight = np.linalg.inv(np.linalg.cholesky(left.T @ left + 1e-9 * np.sum(left**2) * np.eye(ny)))
    left /= level.problem.output_scale
    return float(level.statistic(left.T @ left / len(z)))


def trial(name: str, starts: int) -> tuple[float, float, int]:
    """The largest excess, the median share of a finite band that the optimiser spans, and its members' count."""
    problem, rng = PROBLEMS[name], np.random.default_rng(list(PROBLEMS).index(name))
    data, truth = record_of(problem, rng), np.array(problem.truth, float)
    region = bs.confidence_set(
        bs.fit(problem.structure, data), noise_std=problem.noise if problem.declared else None
    )
    bands = [region.impulse_band(50), region.step_band(50), region.gain_band(ANGLES)]
    lower, upper = (
        np.array([band[side][rows, :, 0] for band, rows in zip(bands, (LAGS, LAGS, slice(5)), strict=True)])
        for side in (0, 1)
    )
    limit = getattr(problem.structure, "max_pole", None) or 0.999

    def slack(theta: np.ndarray) -> np.ndarray:
        poles = np.linalg.eigvals(problem.predictor(theta)[0])
        noise_pole = abs(theta[2]) if problem.predictor is box_jenkins else 0.0
        room = (region._region.threshold - statistic(problem, region, data, theta)) / 10
        return np.array(
            [room, limit - max(np.abs(poles).max(), noise_pole), poles.real.min() - problem.lowest_pole]
        )

    def solve(cost: Callable[[np.ndarray], float], start: np.ndarray, **more: Any) -> np.ndarray:
        return optimize.minimize(cost, start, method="SLSQP", options={"maxiter": 60}, **more).x

    members = [truth] if slack(truth).min() >= 0 else []
    for _ in range(40):
        poles = problem.scatter(rng)

        def whole(rest: np.ndarray, poles: np.ndarray = poles) -> np.ndarray:
            return np.r_[poles, rest]

        start = whole(solve(lambda rest, whole=whole: -slack(whole(rest))[0], truth[len(poles) :]))
        stable = {"type": "ineq", "fun": lambda theta: slack(theta)[1:] - 1e-6}
        start = solve(lambda theta: -min(slack(theta)[0], 0.5), start, constraints=stable)
        if slack(start).min() >= 0:
            members.append(start)

    inside, found = {"type": "ineq", "fun": lambda theta: slack(theta) - 1e-5}, []
    for index in np.ndindex(lower.shape):
        for sign in (-1, 1):

            def cost(theta: np.ndarray, index: tuple[int, ...] = index, sign: int = sign) -> float:
                return -sign * np.arcsinh(10 * responses(problem.predictor(theta))[index])

            chosen = [min(members + found, key=cost), *rng.permutation(members)[: starts - 1]]
            with np.errstate(all="ignore"):
                found += [end for s in chosen if slack(end := solve(cost, s, constraints=inside)).min() >= 0]
    values = np.array([responses(problem.predictor(theta)) for theta in members + found])
    width = np.where(np.isfinite(upper), upper - lower, lower + np.median(values, axis=0))
    excess = np.maximum(lower - values.min(axis=0), values.max(axis=0) - upper) / np.maximum(width, 1e-9)
    spanned = (np.ptp(values, axis=0) / np.maximum(width, 1e-9))[np.isfinite(upper) & (width > 1e-9)]
    return float(excess.max()), float(np.median(spanned)), len(values)


def time_the_dryer(folder: str) -> None:
    data = next(data for entry, data in public_records(folder) if entry["name"] == "hair_dryer")
    post, began = bs.fit(bs.StateSpace(4), data.split(0.6)[0]), time.perf_counter()
    region = bs.confidence_set(post)
    region.impulse_band(50), region.step_band(50), region.gain_band(np.geomspace(0.01, np.pi, 50) / data.dt)
    print(f"The set and three bands of 50 points: {time.perf_counter() - began:.1f} s, compiling included.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=4)
    parser.add_argument("--records", metavar="FOLDER")
    parser.add_argument("--only", nargs="+", default=list(PROBLEMS), help="names of problems")
    args = parser.parse_args()
    if args.records:
        time_the_dryer(args.records)
        return
    print("| problem | farthest outside | median share of the band that it spans | members |")
    with process_pool() as pool:
        for name, row in zip(args.only, pool.map(partial(trial, starts=args.starts), args.only), strict=True):
            print(f"| {name} | {row[0]:.2%} | {row[1]:.1%} | {row[2]} |", flush=True)


if __name__ == "__main__":
    main()
