"""How often the 90% intervals of a Wiener model hold the truth under drift, at default settings."""

from concurrent.futures import Executor

import numpy as np
from scipy import signal
from systems import print_row

import bayes_sysid as bs

ROWS, START_UP, RECORDS, FIRST_SEED = 400, 200, 20, 100
STRUCTURE = bs.Wiener("tanh", limits=(0.0, 100.0))
NAMES = ("gain", "bias", "time_constant")


def drifting_record(seed: int) -> tuple[bs.Data, dict[str, float]]:
    """A random plant under random levels of its input. The sensor's zero walks, and 5% of its values are lost."""
    rng, rows = np.random.default_rng(seed), ROWS + START_UP
    gain, time_constant = rng.choice([-1, 1]) * rng.uniform(1.5, 4), rng.uniform(3, 15)
    bias = rng.uniform(30, 70) - 40 * gain
    u = np.repeat(rng.uniform(10, 70, rows // 20), 20)
    pole = np.exp(-1 / time_constant)
    x = signal.lfilter([0, 1 - pole], [1, -pole], bias + gain * u)
    white, steps = rng.normal(size=(2, rows)) * rng.uniform(0.5, 3)
    y = 50 + 50 * np.tanh((x - 50) / 50) + white + rng.uniform(0.05, 0.4) * steps.cumsum()
    y[rng.random(rows) < 0.05] = np.nan
    truth = {"gain": gain, "bias": bias, "time_constant": time_constant}
    return bs.Data(y[START_UP:], u[START_UP:], gaps="keep"), truth


def trial(seed: int) -> list[bool]:
    """Whether each parameter is held, whether the fit added a disturbance, and whether it converged."""
    data, truth = drifting_record(seed)
    post = bs.fit(STRUCTURE, data, seed=seed)
    held = []
    for name in NAMES:
        low, high = np.quantile(post.idata["posterior"][name].values, [0.05, 0.95])
        held.append(bool(low <= truth[name] <= high))
    return [*held, post.disturbance != "white", post.diagnostics.converged]


def report(pool: Executor) -> None:
    shares = np.mean(list(pool.map(trial, range(FIRST_SEED, FIRST_SEED + RECORDS))), axis=0)
    print_row(*(f"{name} held" for name in NAMES), "given a disturbance", "converged")
    print_row(*(f"{share:.0%}" for share in shares))
    print(f"\nAll intervals of {RECORDS} records: {shares[: len(NAMES)].mean():.0%} held")
