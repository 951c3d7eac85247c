"""How much of the truth the 90% bands of FIR and output-error fits hold, at default settings."""

from concurrent.futures import Executor
from functools import partial

import numpy as np
from scipy import signal
from systems import print_row

import bayes_sysid as bs

ROWS, START_UP, LAGS, TAPS = 600, 400, 40, 50
RECORDS, SYSTEMS, FIRST_SEED = 30, 50, 100
NOISES = ("white", "coloured", "drift", "spikes")
STRUCTURES = {"FIR": bs.FIR(LAGS), "output error": bs.StateSpace(2, "output")}


def stable_poles(rng: np.random.Generator, low: float, high: float) -> np.ndarray:
    """Two real poles, or a pair."""
    radii = rng.uniform(low, high, 2)
    return radii if rng.random() < 0.5 else radii[0] * np.exp(np.array([1j, -1j]) * rng.uniform(0.1, 0.8))


def noise_of(kind: str, rng: np.random.Generator) -> np.ndarray:
    """Of a size near 1. Coloured noise has a slow pole, up to two more and a white part, and drift is a random walk."""
    white, other = rng.normal(size=(2, ROWS + START_UP))
    if kind == "coloured":
        slow, more = rng.uniform(0.85, 0.98), stable_poles(rng, 0.2, 0.8)
        poles = [slow, *[[], [abs(more[0])], more][rng.integers(3)]]
        coloured = signal.lfilter([1], np.poly(poles).real, other)
        return coloured / coloured.std() + rng.uniform(0, 0.5) * white
    if kind == "drift":
        return 0.3 * white + other.cumsum() * rng.uniform(1, 3) / np.sqrt(ROWS)
    if kind == "spikes":
        return white + (rng.random(len(white)) < 0.01) * np.sign(other) * rng.uniform(10, 50, len(white))
    return white


def second_order_record(kind: str, seed: int) -> tuple[bs.Data, np.ndarray]:
    """A random plant under a binary input, and its step response from lag 1 on."""
    rng = np.random.default_rng([2, NOISES.index(kind), seed])
    plant = [0, 1, rng.uniform(-0.5, 1)], np.poly(stable_poles(rng, 0.4, 0.85)).real
    u = np.repeat(rng.choice([-1.0, 1.0], (ROWS + START_UP) // 5), 5)
    y = signal.lfilter(*plant, u)
    y += y.std() * rng.uniform(0.1, 0.5) * noise_of(kind, rng)
    return bs.Data(y[START_UP:], u[START_UP:]), signal.lfilter(*plant, np.ones(LAGS))[1:]


def many_modes_record(seed: int) -> tuple[bs.Data, np.ndarray]:
    """A random system of order 10 to 30 under a white input and white noise, and its first taps."""
    rng = np.random.default_rng(seed)
    order = rng.integers(10, 31)
    pairs = rng.uniform(0.3, 0.92, order // 2) * np.exp(1j * np.pi * rng.uniform(0, 1, order // 2) ** 2)
    poles = np.r_[pairs, rng.uniform(-0.9, 0.9, order % 2)]
    weights = [1, 1j] @ rng.normal(size=(2, len(poles)))
    response, u = np.r_[0, (poles ** np.arange(300)[:, None] @ weights).real], rng.normal(size=800)
    y = signal.lfilter(response, 1, u)[300:]
    return bs.Data(y + rng.normal(size=len(y)) * y.std() / np.sqrt(10), u[300:]), response[:TAPS]


def share_held(draws: np.ndarray, truth: np.ndarray) -> float:
    low, high = np.quantile(draws, [0.05, 0.95], axis=0)
    return float(np.mean((low <= truth) & (truth <= high)))


def step_trial(name: str, kind: str, seed: int) -> tuple[float, bool, bool]:
    """The share that is held, and whether the fit added a disturbance and set spikes aside."""
    data, truth = second_order_record(kind, seed)
    post = bs.fit(STRUCTURES[name], data, seed=seed)
    steps = np.array([model.step(LAGS)[1:, 0, 0] for model in post.models(400)])
    return share_held(steps, truth), post.disturbance != "white", bool(post.faults)


def taps_trial(seed: int) -> float:
    data, truth = many_modes_record(seed)
    taps = bs.fit(bs.FIR(TAPS), data, seed=seed).idata["posterior"]["impulse_response"].values
    return share_held(taps.reshape(-1, TAPS), truth)


def report(pool: Executor) -> None:
    print_row("model", "noise", "held", "given a disturbance", "spikes set aside")
    for name in STRUCTURES:
        for kind in NOISES:
            trials = pool.map(partial(step_trial, name, kind), range(FIRST_SEED, FIRST_SEED + RECORDS))
            print_row(name, kind, *(f"{share:.0%}" for share in np.mean(list(trials), axis=0)))
    print(
        f"\nTaps of systems with many modes: {np.mean(list(pool.map(taps_trial, range(SYSTEMS)))):.0%} held"
    )
