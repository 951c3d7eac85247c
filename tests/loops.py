"""Records of closed and of open loops. Most open ones have feed-through, which a same-sample controller resembles."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyadd, polymul
from scipy import signal

import bayes_sysid as bs

Ratio = tuple[list[float], list[float]]  # polynomials in the delay operator
LAG, TAPS, DIRECT = ([0, 0.2], [1, -0.8]), ([0, 0.5, 0.3, 0.15, 0.05], [1]), ([0.5, 0.3], [1, -0.8])
P, PI = ([1.5], [1]), ([1.5, -1.2], [1, -1])
Rng = np.random.Generator


def steps(length: int, rng: Rng, rows: int) -> np.ndarray:
    return np.repeat(rng.normal(size=rows // length + 1), length)[:rows]


def filtered(pole: float, rng: Rng, rows: int) -> np.ndarray:
    return signal.lfilter([1], [1, -pole], rng.normal(size=rows))


def closed_loop_record(
    plant: Ratio, colour: list[float], controller: Ratio, reference: Any, noise: float, rng: Rng, rows: int
) -> bs.Data:
    """u = controller(r - y). `reference` is the deviation of a white r, or a function that makes r."""
    r = reference(rng, rows) if callable(reference) else reference * rng.normal(size=rows)
    v = signal.lfilter([noise], colour, rng.normal(size=rows))
    loop = polyadd(polymul(plant[1], controller[1]), polymul(plant[0], controller[0]))
    u = signal.lfilter(polymul(plant[1], controller[0]), loop, r - v)
    return bs.Data(signal.lfilter(*plant, u) + v, u)


def open_loop_record(
    plant: Ratio, source: Callable[[Rng, int], np.ndarray], noise: float, rng: Rng, rows: int
) -> bs.Data:
    u = source(rng, rows)
    return bs.Data(signal.lfilter(*plant, u) + noise * rng.normal(size=rows), u)


def thermostat(rng: Rng, rows: int) -> bs.Data:
    x, y, u = 0.0, 0.03 * rng.normal(size=rows), np.ones(rows)
    for t in range(rows):
        y[t] += x
        u[t] = y[t] < 0.4 or (u[t - 1] and y[t] < 0.6)
        x = 0.95 * x + 0.05 * u[t]
    return bs.Data(y, u)


def multisine(rng: Rng, rows: int) -> np.ndarray:
    return np.sin(np.outer(np.arange(rows), np.arange(1, 30)) * np.pi / 50 + rng.uniform(0, 7, 29)).sum(
        axis=1
    )


def noisy_input(rng: Rng, rows: int) -> bs.Data:
    data = open_loop_record(LAG, partial(filtered, 0.95), 0.05, rng, rows)
    return bs.Data(data.y, data.u + 0.7 * rng.normal(size=(rows, 1)))


CLOSED = {
    "P, well excited": partial(closed_loop_record, TAPS, [1], ([0.5], [1]), 1.0, 0.3),
    "P, one sample late": partial(closed_loop_record, LAG, [1, -0.8], ([0, 1.0], [1]), 0.3, 0.3),
    "PI, setpoint steps": partial(closed_loop_record, LAG, [1, -0.8], PI, partial(steps, 60), 0.1),
    "quiet P": partial(closed_loop_record, LAG, [1], P, 0.01, 0.3),
    "quiet P, coloured noise": partial(closed_loop_record, LAG, [1, -0.8], P, 0.01, 0.3),
    "quiet PI, coloured noise": partial(closed_loop_record, LAG, [1, -0.8], PI, 0.01, 0.3),
    "quiet PI, white noise": partial(closed_loop_record, LAG, [1], PI, 0.01, 0.3),
    "thermostat": thermostat,
}
OPEN = {
    "white input": partial(open_loop_record, DIRECT, partial(filtered, 0.0), 0.3),
    "coloured input": partial(open_loop_record, (TAPS[0][1:], [1]), partial(filtered, 0.8), 0.3),
    "coloured input, little noise": partial(open_loop_record, DIRECT, partial(filtered, 0.8), 0.001),
    "steps": partial(open_loop_record, DIRECT, partial(steps, 60), 0.05),
    "square wave": partial(
        open_loop_record,
        ([0.05, 0.05], [1, -0.97]),
        lambda _, rows: signal.square(np.arange(rows) / 12),
        0.01,
    ),
    "multisine": partial(open_loop_record, DIRECT, multisine, 0.05),
    "input logged with noise": noisy_input,
}
