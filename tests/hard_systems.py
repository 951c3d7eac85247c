"""Random systems with 1 to 8 outputs, correlated noise, and slow and lightly damped poles."""

import numpy as np
from scipy import linalg, signal, stats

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
