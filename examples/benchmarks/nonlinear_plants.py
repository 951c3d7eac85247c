"""Simulated nonlinear plants of seven kinds, on which the defaults of `identify(nonlinear=True)` were chosen."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from plant_tests import Path
from scipy import signal
from valves import KINDS as VALVES
from valves import through_the_valve

import bayes_sysid as bs

START_UP, STEPS = 200, 4  # rows before a record, and steps of the integration in each row

Plant = Callable[[np.ndarray], np.ndarray]
Excitation = Callable[[int], np.ndarray]


class Experiment(NamedTuple):
    """Two records of one plant. `truth` is the second's output without its noise."""

    train: bs.Data
    test: bs.Data
    truth: np.ndarray


def integrated(
    rates: Callable[[np.ndarray, np.ndarray], list[float]], start: list[float], u: np.ndarray
) -> np.ndarray:
    """The states (rows, states) by the midpoint rule, with one unit of time for each row."""
    x, states = np.array(start, float), []
    for row in u:
        states.append(x)
        for _ in range(STEPS):
            x = x + np.array(rates(x + np.array(rates(x, row)) / (2 * STEPS), row)) / STEPS
    return np.array(states)


def levels(rng: np.random.Generator, rows: int, hold: float, low: float, high: float) -> np.ndarray:
    return rng.uniform(low, high, rows + 1)[(rng.random(rows) < 1 / hold).cumsum()]


def smooth_noise(rng: np.random.Generator, rows: int, band: float) -> np.ndarray:
    noise = signal.lfilter(*signal.butter(4, band), rng.normal(size=rows + 500))[500:]
    return noise / noise.std()


def spring(rng: np.random.Generator) -> tuple[Plant, Excitation, int]:
    """A mass on a spring that hardens, with quadratic drag."""
    w, damping, hard, drag = rng.uniform([0.2, 0.05, 0.05, 0.0], [0.6, 0.2, 0.15, 0.05])

    def rates(x: np.ndarray, u: np.ndarray) -> list[float]:
        return [w * x[1], w * (u - x[0] - hard * x[0] ** 3 - (2 * damping + drag * abs(x[1])) * x[1])]

    return lambda u: integrated(rates, [0, 0], u)[:, 0], lambda rows: 0.7 * smooth_noise(rng, rows, 0.4), 2000


def sandwich(rng: np.random.Generator) -> tuple[Plant, Excitation, int]:
    """A diode between two filters."""
    before, after = signal.cheby1(2, 1, rng.uniform(0.1, 0.3)), signal.butter(2, rng.uniform(0.1, 0.3))
    knee = rng.uniform(0.1, 0.6)

    def plant(u: np.ndarray) -> np.ndarray:
        v = signal.lfilter(*before, u)
        return signal.lfilter(*after, v - 0.08 * np.logaddexp(0, 10 * (v - knee)))

    return plant, lambda rows: smooth_noise(rng, rows, 0.5), 2000


def tanks(rng: np.random.Generator) -> tuple[Plant, Excitation, int]:
    """Two in a row, of which the first overflows."""
    first, second, brim = rng.uniform([15, 15, 1.3], [40, 40, 1.8])

    def rates(x: np.ndarray, u: np.ndarray) -> list[float]:
        flows = np.sqrt(np.maximum(x, 0))
        return [2 * (u - flows[0]) / first - max(x[0] - brim, 0), 2 * (flows[0] - flows[1]) / second]

    def pump(rows: int) -> np.ndarray:
        return np.maximum(1 + 0.35 * smooth_noise(rng, rows, 0.025), 0)

    return lambda u: integrated(rates, [1, 1], u)[:, 1], pump, 1000


def rectifier(rng: np.random.Generator) -> tuple[Plant, Excitation, int]:
    """A lag and a resonance, behind a sensor that is blind to the sign."""
    pair = rng.uniform(0.85, 0.96) * np.exp(1j * rng.uniform(0.2, 0.6))
    a = np.poly([pair, pair.conjugate(), rng.uniform(0.7, 0.93)]).real
    return (
        lambda u: np.abs(signal.lfilter([0, a.sum()], a, u)),
        lambda rows: levels(rng, rows, 8, -1, 1.8),
        700,
    )


def reactor(rng: np.random.Generator) -> tuple[Plant, Excitation, int]:
    """The feed's flow sets the yield of A -> B -> C and 2 A -> D, so the gain changes its sign."""
    first, second, side = rng.uniform([0.04, 0.08, 0.005], [0.08, 0.16, 0.015])

    def rates(x: np.ndarray, u: np.ndarray) -> list[float]:
        return [u * (10 - x[0]) - first * x[0] - side * x[0] ** 2, first * x[0] - (second + u) * x[1]]

    return lambda u: integrated(rates, [3, 1], u)[:, 1], lambda rows: levels(rng, rows, 12, 0.02, 0.25), 800


def exchanger(rng: np.random.Generator) -> tuple[Plant, Excitation, int]:
    """A flow and a heater's power act on the outlet's temperature, through a wall."""
    wall, water = rng.uniform([5, 3], [20, 10])

    def rates(x: np.ndarray, u: np.ndarray) -> list[float]:
        return [(u[1] - x[0] + x[1]) / wall, (x[0] - x[1] - u[0] * x[1]) / water]

    def inputs(rows: int) -> np.ndarray:
        return np.column_stack([levels(rng, rows, 20, 0.5, 2), levels(rng, rows, 20, 0, 1)])

    return lambda u: integrated(rates, [0, 0], u)[:, 1], inputs, 1000


def valve(rng: np.random.Generator) -> tuple[Plant, Excitation, int]:
    """One of the four kinds, before two lags and a dead time."""
    kind, seed, slow = str(rng.choice(VALVES)), rng.integers(2**32), rng.uniform(4, 20)
    path = Path(1.0, rng.uniform(0, 15), (slow, slow * rng.uniform(0.15, 0.5)))

    def plant(u: np.ndarray) -> np.ndarray:
        return path.response(through_the_valve(kind, u, np.random.default_rng(seed))[0])

    return plant, lambda rows: levels(rng, rows, 20, 0, 100), 800


KINDS = {kind.__name__: kind for kind in (spring, sandwich, tanks, rectifier, reactor, exchanger, valve)}


def experiment(kind: str, seed: int) -> Experiment:
    """The sensor has white noise. For odd seeds it drifts as well."""
    rng = np.random.default_rng([32, list(KINDS).index(kind), seed])
    (plant, excitation, rows), share, records = KINDS[kind](rng), 10 ** rng.uniform(-2.3, -1.3), []
    for _ in range(2):
        u = excitation(START_UP + rows)
        clean = plant(u)[START_UP:]
        white, steps = rng.normal(size=(2, rows)) * share * clean.std()
        drift = seed % 2 * signal.lfilter([0.3], [1, -0.98], steps)
        records.append(bs.Data(clean + white + drift, u[START_UP:]))
    return Experiment(*records, clean[:, None])
