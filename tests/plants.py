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
