"""Plant tests that no model class holds: four lags, a drifting and rounded sensor, and one trouble from the field.

Times are in samples. A record starts at rest unless it is "running". Sizes are shares of the noise-free output's range.
"""

from typing import NamedTuple

import numpy as np
from plant_tests import Path

import bayes_sysid as bs

INPUTS = ("lone step", "five steps", "levels", "two inputs")
SENSOR_FAULTS = ("spike", "jump", "frozen", "held", "dropout", "clipped", "wrapped")
PLANT_TROUBLES = ("fast", "far", "backlash", "stiction", "periodic", "load", "irrelevant", "automatic")
TROUBLES = ("none", *SENSOR_FAULTS, *PLANT_TROUBLES, "running")
NOISE, DRIFT, ROUNDING = 0.004, 0.008, 0.005


class Rough(NamedTuple):
    """`gains` has one for each input. `rows` are those that the sensor's fault touched."""

    data: bs.Data
    gains: np.ndarray
    rows: np.ndarray


def rough_record(inputs: str, trouble: str, seed: int) -> Rough:
    rng = np.random.default_rng([20, INPUTS.index(inputs), TROUBLES.index(trouble), seed])
    count = int(rng.integers(500, 901))
    u = _inputs(inputs, count, rng)
    paths = [_path(trouble, count, rng) for _ in u.T]
    size = np.ptp(_response(paths, u))
    white, steps = rng.normal(size=(2, count))
    noise = size * (NOISE * white + DRIFT * steps.cumsum() / np.sqrt(count) + _upset(trouble, count, rng))
    if trouble == "automatic":
        u = _under_control(paths, u, noise)
    y = _response(paths, _through_the_valve(trouble, u, rng)) + noise
    if trouble == "running" and inputs != "lone step":  # which could not be told from a step just before it
        y = y + _response(paths, np.ones_like(u) * rng.choice([-1, 1]) * rng.uniform(0.5, 2))
    if trouble == "wrapped":  # in degrees, and through more than a whole turn
        turn = rng.uniform(400, 900) / size
        y, size, paths = y * turn, size * turn, [path._replace(gain=path.gain * turn) for path in paths]
    y, rows = _logged(trouble, np.round(y / (ROUNDING * size)) * ROUNDING * size + 50, size, rng)
    gains = [path.gain for path in paths]
    if trouble == "irrelevant":
        u, gains = np.column_stack([u, _levels(count, 12, rng)]), [*gains, 0.0]
    return Rough(bs.Data(y, u + 30), np.array(gains), rows)


def _inputs(kind: str, count: int, rng: np.random.Generator) -> np.ndarray:
    if kind == "lone step":
        return (np.arange(count) >= rng.integers(1, 4))[:, None] * 1.0
    if kind == "five steps":
        moves = rng.choice([-1, 1], 5) * rng.uniform(0.5, 1, 5)
        return np.r_[0, moves.cumsum()][(np.arange(count) * 5.3 / count + 0.7).astype(int).clip(0, 5), None]
    first = _levels(count, 15, rng)
    if kind == "levels":
        return first[:, None]
    return np.column_stack([first, 0.7 * first + rng.uniform(0.02, 0.15) * _levels(count, 15, rng)])


def _levels(count: int, moves: int, rng: np.random.Generator) -> np.ndarray:
    changes = np.sort(rng.choice(np.arange(10, count - 20), moves, replace=False))
    return np.r_[0, rng.uniform(-1, 1, moves)][np.searchsorted(changes, np.arange(count), "right")]


def _path(trouble: str, count: int, rng: np.random.Generator) -> Path:
    slowest, dead_time = rng.uniform(count / 40, count / 8), rng.uniform(0, 25)
    if trouble == "fast":  # it has answered before the row is logged
        slowest, dead_time = rng.uniform(0.3, 1.0), -1.0
    elif trouble == "far":
        dead_time = 0.3 * count
    lags = slowest / np.cumprod([1, *rng.uniform(4, 10, 3)])
    return Path(rng.choice([-1, 1]) * rng.uniform(0.5, 3), dead_time, tuple(lags))


def _response(paths: list[Path], u: np.ndarray) -> np.ndarray:
    return np.sum([path.response(signal) for path, signal in zip(paths, u.T, strict=True)], axis=0)


def _upset(trouble: str, count: int, rng: np.random.Generator) -> np.ndarray:
    rows = np.arange(count)
    if trouble == "periodic":
        return rng.uniform(0.02, 0.08) * np.sin(2 * np.pi * (rows / rng.uniform(15, 120) + rng.random()))
    if trouble == "load":
        since = np.maximum(rows - rng.uniform(0.3, 0.8) * count, 0)
        return rng.choice([-1, 1]) * rng.uniform(0.05, 0.25) * -np.expm1(-since / rng.uniform(10, 50))
    return np.zeros(count)


def _through_the_valve(trouble: str, u: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With backlash the valve trails the input by a play. With stiction it stays until it is that far behind."""
    if trouble not in ("backlash", "stiction"):
        return u
    play, valve = rng.uniform(0.01, 0.05) * np.ptp(u, axis=0), u.copy()
    for t in range(1, len(u)):
        if trouble == "backlash":
            valve[t] = np.clip(valve[t - 1], u[t] - play, u[t] + play)
        else:
            valve[t] = np.where(np.abs(u[t] - valve[t - 1]) > 4 * play, u[t], valve[t - 1])
    return valve


def _under_control(paths: list[Path], u: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """In the second half a cautious PI controller adds to the first input, to keep the output where it was."""
    u, path, half = u.copy(), paths[0], len(u) // 2
    gain, total = path.lags[0] / (path.gain * 4 * (path.dead_time + sum(path.lags[1:]) + 5)), 0.0
    taps = np.diff([own.step(len(u)) for own in paths], prepend=0).T
    setpoint = _response(paths, u)[half]
    for t in range(half, len(u)):
        error = setpoint - (taps[1 : t + 1] * u[:t][::-1]).sum() - noise[t]
        total += error / path.lags[0]
        u[t, 0] += gain * (error + total)
    return u


def _logged(
    trouble: str, y: np.ndarray, size: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    logged, rows = y.copy(), np.arange(len(y))
    start = int(rng.uniform(0.15, 0.75) * len(y))
    if trouble == "spike":
        places = rng.choice(len(y), len(y) // 100, replace=False)
        logged[places] += rng.choice([-1, 1], len(places)) * rng.uniform(0.1, 1, len(places)) * size
    elif trouble == "jump":
        logged[start:] += rng.choice([-1, 1]) * rng.uniform(0.2, 1) * size
    elif trouble == "frozen":
        logged[start : start + rng.integers(40, 121)] = y[start]
    elif trouble == "held":
        logged = y[rows - rows % 6]
    elif trouble == "dropout":
        logged[start : start + rng.integers(8, 26)] = 0.0
    elif trouble == "clipped":  # on the side to which the output goes furthest
        side = np.sign(y[np.abs(y - y[0]).argmax()] - y[0])
        logged = side * np.minimum(side * y, (side * y).max() - rng.uniform(0.1, 0.25) * size)
    elif trouble == "wrapped":
        logged = (y + 180) % 360 - 180
    return logged, np.flatnonzero(np.abs(logged - y) > 1e-9 * size)
