"""Small simulated plants, built with SciPy so that they do not depend on the package's own recursions."""

import numpy as np
from scipy import signal

import bayes_sysid as bs

# A(q) y = B(q) u + C(q) e, with poles 0.7 +- 0.35i and noise of deviation 0.3.
A, B, C, NOISE = [1.0, -1.4, 0.6125], [0.0, 1.0, 0.5], [1.0, -0.5, 0.2], 0.3
ARMAX_MODEL = bs.Model([[1.4, 1], [-0.6125, 0]], B[1:], [1, 0], 0, [0.9, -0.4125], noise_cov=NOISE**2)
TWO_BY_TWO = bs.Model(
    [[0.7, 0.2], [-0.3, 0.6]],
    [[1.0, 0.3], [-0.4, 0.8]],
    [[1.0, 0.2], [0.5, -3.0]],
    0,
    [[0.3, 0.0], [0.1, -0.1]],
    noise_cov=[[0.04, 0.03], [0.03, 0.25]],
)
QUIET_PAIR = bs.Model(
    [[0.7, 0.2], [-0.3, 0.6]], [1, -0.4], np.eye(2), 0, [[0.7, 0.2], [-0.3, 0.6]], noise_cov=1e-4 * np.eye(2)
)
TAPS = np.array([0.0, 0.5, 0.3, 0.15, 0.05])


def armax_record(rows=600, seed=0):
    u, e = np.random.default_rng(seed).standard_normal((2, rows + 200))
    return bs.Data((signal.lfilter(B, A, u) + signal.lfilter(C, A, NOISE * e))[200:], u[200:])


def lag_record(rows=500, seed=0, state=0.0, noise=0.05):
    """y[t] = 0.8 y[t-1] + 0.5 u[t-1] from `state`, plus output noise."""
    u, e = np.random.default_rng(seed).standard_normal((2, rows))
    return bs.Data(signal.lfilter([0, 0.5], [1, -0.8], u) + state * 0.8 ** np.arange(rows) + noise * e, u)


def record_of(model, rows=600, seed=0):
    rng = np.random.default_rng(seed)
    u = rng.standard_normal((rows, model.nu))
    e = rng.standard_normal((rows, model.ny)) @ np.linalg.cholesky(model.noise_cov).T
    system = (model.A, np.hstack([model.B, model.K]), model.C, np.hstack([model.D, np.eye(model.ny)]), 1)
    return bs.Data(signal.dlsim(system, np.hstack([u, e]))[1], u)


def with_holes(data, share, seed=0):
    """Each output value is missing with probability `share`."""
    missing = np.random.default_rng([seed, 1]).random(data.y.shape) < share
    return bs.Data(np.where(missing, np.nan, data.y), data.u, gaps="keep")


def loop_record(seed, controller_delay, rows=500):
    """y = `TAPS` * u + 0.3 e and u[t] = 0.5 r[t] - 0.5 y[t - controller_delay]."""
    r, e = np.random.default_rng([21, seed]).standard_normal((2, rows + 100))
    controller = np.r_[np.zeros(controller_delay), 0.5]
    loop = np.convolve(TAPS, controller) + np.eye(1, len(TAPS) + controller_delay)[0]
    u = signal.lfilter([0.5], loop, r) - signal.lfilter(0.3 * controller, loop, e)
    return bs.Data((signal.lfilter(TAPS, 1, u) + 0.3 * e)[100:], u[100:])


def weak_pole_record(slow, seed):
    """Poles at 0.5 and `slow`, with residues 1 and 0.01, and output noise of deviation 0.5."""
    u, e = np.random.default_rng([22, seed]).standard_normal((2, 500))
    y = signal.lfilter([0, 1], [1, -0.5], u) + signal.lfilter([0, 0.01], [1, -slow], u) + 0.5 * e
    return bs.Data(y, u), bs.Model(np.diag([0.5, slow]), [1, 0.01], [1, 1], 0)


def few_steps(rng):
    u, row = np.zeros(600), rng.integers(5, 100)
    while row < 600:
        u[row:], row = rng.uniform(), row + rng.integers(100, 250)
    return u


def heater_rig(rng):
    """Two coupled heaters that cool by free convection and radiation, in a room whose temperature wanders."""
    u, convection = np.column_stack([few_steps(rng), few_steps(rng)]), rng.uniform(0.003, 0.006)
    heaters, sensors, room, y = np.full(2, 293.0), np.full(2, 293.0), 293.0, []
    for power in u:
        y.append(sensors)
        room += 0.05 * rng.normal() + 0.003 * (293 - room)
        above, other = heaters - room, heaters[::-1]
        loss = convection * above * np.abs(above / 20) ** 0.25 + 2.5e-11 * (heaters**4 - room**4)
        gain = power * [0.5, 0.3] + convection / 5 * (other - heaters) + 5e-12 * (other**4 - heaters**4)
        heaters = heaters + gain - loss + 0.02 * rng.normal(size=2)
        sensors = sensors + (heaters - sensors) / 18
    return bs.Data(y + rng.normal(size=(600, 2)) * rng.uniform(0.04, 0.15, 2), u)
