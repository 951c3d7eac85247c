"""Convergence on a bank of hard random systems: python hard_systems.py [--systems 100] [--first 1000]

Each has 1 to 8 outputs with correlated noise, and slow and lightly damped poles. It is fitted at the default settings
with an order from two too low to two too high, and is scored against the true predictor on further rows.
"""

import argparse
import time
from functools import partial

import numpy as np
from scipy import linalg, signal, stats
from systems import process_pool

import bayes_sysid as bs

ROWS = 1000


def random_plant(rng: np.random.Generator) -> bs.Model:
    """Its innovation form is the Kalman filter for noise in the state and in the sensors."""
    ny, nu, order, blocks = rng.integers(1, 9), rng.integers(1, 4), rng.integers(2, 7), []
    while (left := order - sum(map(len, blocks))) > 0:
        radius = 1 - 10 ** rng.uniform(-2.3, -0.3)
        angle = rng.uniform(0.05, 2.0) if left > 1 and rng.random() < 0.5 else 0.0
        turn = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]] if angle else [[1.0]]
        blocks.append(radius * np.array(turn))
    A, C = linalg.block_diag(*blocks), rng.normal(size=(ny, order))
    B, G = (np.sqrt(1 - (A**2).sum(axis=1))[:, None] * rng.normal(size=(order, n)) for n in (nu, order))
    axes = stats.ortho_group.rvs(ny, random_state=rng) if ny > 1 else np.ones((1, 1))
    sensors = axes * 10 ** (rng.uniform(-1.3, -0.3) + rng.uniform(-1, 0, ny))
    Q, R = G @ G.T * 10 ** rng.uniform(-3, -1), sensors @ sensors.T
    P = linalg.solve_discrete_are(A.T, C.T, Q, R)
    innovations = C @ P @ C.T + R
    return bs.Model(A, B, C, np.zeros((ny, nu)), A @ P @ C.T @ linalg.inv(innovations), noise_cov=innovations)


def trial(seed: int) -> tuple[bs.Model, bs.StateSpace, bs.Data]:
    rng = np.random.default_rng(seed)
    plant, pole = random_plant(rng), rng.choice([0.0, 0.5, 0.9])
    u = signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=(3 * ROWS, plant.nu)), axis=0)
    e = rng.multivariate_normal(np.zeros(plant.ny), plant.noise_cov, len(u))
    system = plant.A, np.hstack([plant.B, plant.K]), plant.C, np.hstack([plant.D, np.eye(plant.ny)]), 1
    y = signal.dlsim(system, np.hstack([u, e]))[1]
    return plant, bs.StateSpace(max(plant.order + rng.integers(-2, 3), 1)), bs.Data(y[ROWS:], u[ROWS:])


def twin_trial(seed: int) -> tuple[bs.StateSpace, bs.Data]:
    """A further sensor reads the first one, plus a faint, slow trace of an input, for which the order has no state."""
    (plant, _, data), rng = trial(seed), np.random.default_rng([seed, 1])
    pole, size = 1 - 10 ** rng.uniform(-2, -0.5), 10 ** rng.uniform(-2, -1) * data.y[:, 0].std()
    trace = signal.lfilter([0, 1], [1, -pole], data.u[:, 0] + rng.normal(size=len(data)))
    twin = data.y[:, 0] + size * trace / trace.std()
    return bs.StateSpace(plant.order), bs.Data(np.column_stack([data.y, twin]), data.u)


def judged(seed: int, time_limit: float | None) -> tuple[bool, str]:
    (plant, structure, data), began = trial(seed), time.perf_counter()
    post = bs.fit(structure, data[:ROWS], time_limit=time_limit)
    seconds, checks = time.perf_counter() - began, post.diagnostics
    errors = bs.compare(post.map(), data, start=ROWS, models={"true": plant}).mean_squared_error
    verdict = "yes" if checks.converged else "out of time" if checks.timed_out else "no"
    cells = [seed, plant.ny, plant.order, structure.order, verdict, f"{checks.r_hat:.3f}", checks.divergences]
    cells += [checks.modes, f"{np.sqrt(errors['model'] / errors['true']).mean():.2f}", f"{seconds:.0f}"]
    return checks.converged, f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", type=int, default=100)
    parser.add_argument(
        "--first", type=int, default=1000, help="the first seed. Choose defaults on lower ones"
    )
    parser.add_argument("--time-limit", type=float, help="seconds for each fit, which has one core")
    args, converged = parser.parse_args(), 0
    print(
        "| seed | outputs | order | fitted | converged | R-hat | divergences | modes | error / best | seconds |"
    )
    with process_pool() as pool:
        seeds = range(args.first, args.first + args.systems)
        for passed, line in pool.map(partial(judged, time_limit=args.time_limit), seeds):
            converged += passed
            print(line, flush=True)
    print(f"{converged} of {args.systems} converged.")


if __name__ == "__main__":
    main()
