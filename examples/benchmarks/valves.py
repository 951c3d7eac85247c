"""How often the 90% intervals of a Hammerstein model hold a valve's parameters and the gain, at default settings."""

from concurrent.futures import Executor
from functools import partial

import numpy as np
from plant_tests import Path
from systems import print_row

import bayes_sysid as bs

ROWS, MOVES, START_UP, RECORDS, FIRST_SEED = 600, 24, 300, 40, 100
KINDS = ("curve", "saturation", "dead_zone", "backlash")


def through_the_valve(
    kind: str, u: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, dict[str, float]]:
    """What a random valve of that kind lets through, for openings from 0 to 100, and its true parameters."""
    if kind == "curve":  # from quick opening to equal percentage
        rate = rng.uniform(-2.5, 4)
        flow, *quarters = (100 * np.expm1(rate * own / 100) / np.expm1(rate) for own in (u, 25, 50, 75))
        return flow, {f"curve({at})": value for at, value in zip((25, 50, 75), quarters, strict=True)}
    if kind == "saturation":
        low, high = rng.uniform(5, 30), rng.uniform(65, 95)
        return u.clip(low, high), {"low": low, "high": high}
    if kind == "dead_zone":
        low = rng.uniform(25, 55)
        high = low + rng.uniform(4, 25)
        return u - u.clip(low, high), {"low": low, "high": high}
    width, position = rng.uniform(1, 10), u.copy()
    for t in range(1, len(u)):
        position[t] = np.clip(position[t - 1], u[t] - width / 2, u[t] + width / 2)
    return position, {"width": width}


def valve_record(kind: str, seed: int) -> tuple[bs.Data, dict[str, float]]:
    """Random levels into a valve, two lags and a dead time. Every other record's sensor drifts.

    The output is scaled to one range, so that all records of a kind share their compiled code.
    """
    rng = np.random.default_rng([31, KINDS.index(kind), seed])
    levels = rng.permutation(np.r_[0, 100, rng.uniform(0, 100, MOVES - 2)])
    u = np.r_[np.full(START_UP, rng.uniform(0, 100)), levels.repeat(ROWS // MOVES)]
    u[START_UP : START_UP + 10] = u[0]
    flow, block = through_the_valve(kind, u, rng)
    slow = rng.uniform(4, 20)
    path = Path(rng.choice([-1.0, 1.0]), rng.uniform(0, 10), (slow, slow * rng.uniform(0.15, 0.5)))
    y = path.response(flow)[START_UP:]
    white, steps = rng.normal(size=(2, ROWS)) * rng.uniform(0.003, 0.03) * np.ptp(y)
    y += white + seed % 2 * 0.1 * steps.cumsum()
    scale = 98 / np.ptp(y)
    truth = {f"input_{name}[u0]": value for name, value in block.items()} | {
        "gain[y0, u0]": scale * path.gain
    }
    return bs.Data(1 + scale * (y - y.min()), u[START_UP:]), truth


def trial(kind: str, seed: int) -> tuple[float, bool, bool]:
    """The share of the block's parameters that is held, whether the gain is, and whether the chains converged."""
    data, truth = valve_record(kind, seed)
    post = bs.fit(bs.HammersteinWiener(bs.ProcessModel(2), kind), data, seed=seed)
    table = post.summary()
    *block, gain = (table.lower[name] <= value <= table.upper[name] for name, value in truth.items())
    return float(np.mean(block)), gain, post.diagnostics.converged


def shares(kind: str) -> np.ndarray:
    return np.mean(list(map(partial(trial, kind), range(FIRST_SEED, FIRST_SEED + RECORDS))), axis=0)


def report(pool: Executor) -> None:
    print_row("valve", "its parameters held", "gain held", "converged")
    for kind, own in zip(KINDS, pool.map(shares, KINDS), strict=True):
        print_row(kind, *(f"{share:.0%}" for share in own))
