"""Cases of coverage_study.py in which a statement rests on something that the user declares, or on a search.

Each case makes its statements on one record, and returns for each whether it held and whether it warned.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import signal

import bayes_sysid as bs

ROWS = 500
TAPS = np.array([0.0, 0.5, 0.3, 0.15, 0.05])
ANGLES = np.geomspace(0.003, 3.0, 12)
QUIET_PAIR = bs.Model(
    [[0.7, 0.2], [-0.3, 0.6]], [1, -0.4], np.eye(2), 0, [[0.7, 0.2], [-0.3, 0.6]], noise_cov=1e-4 * np.eye(2)
)


class Outcome(NamedTuple):
    held: bool
    warned: bool


def fit(structure: object, data: bs.Data, seed: int) -> bs.Posterior:
    return bs.fit(structure, data, chains=2, draws=350, seed=seed)


def declared_constants(seed: int) -> dict[str, Outcome]:
    """Two outputs with noise of variance 1e-4. A peak of 4e-4 is valid, and one of 2e-5 is not."""
    generator = bs.Generator.from_plant(QUIET_PAIR)
    post, found = fit(bs.ARX(1, 1), generator.simulate(ROWS, seed=seed), seed), {}
    for claim, peak in (("spectral, valid constants", 4e-4), ("spectral, peak declared too low", 2e-5)):
        certificate = bs.certify(post, "spectral", error_peak=peak, error_memory=1e-4, seed=seed)
        truth = np.mean([generator.true_error(model, weights=certificate.weights) for model in post.models()])
        found[claim] = Outcome(truth <= certificate.bound, not certificate.guarantee)
    return found


def slow_disturbance(seed: int) -> dict[str, Outcome]:
    """Three taps and a disturbance with a pole at 0.98. The truth is the loss of repeating the scored rows."""
    rng, first = np.random.default_rng([20, seed]), 2 + (ROWS - 2) // 5
    u, e = rng.standard_normal((2, ROWS))
    clean, noise = signal.lfilter(TAPS[1:4], 1, u), partial(signal.lfilter, [0.1], [1, -0.98])
    post = fit(bs.FIR(3), data := bs.Data(clean + noise(e), u), seed)
    repeats = clean + noise(
        np.hstack([np.tile(e[:first], (400, 1)), rng.standard_normal((400, ROWS - first))])
    )
    drawn = np.array([model.predict(data)[first:, 0] for model in post.models()])
    truth = np.mean((repeats[:, first:] - drawn.mean(axis=0)) ** 2) + drawn.var(axis=0).mean()
    disturbances = {
        "designed input, the true disturbance": bs.Model(0.98, 0, 1, 0, 0.98, noise_cov=0.01),
        "designed input, declared white": bs.Model(0, 0, 1, 0, noise_cov=0.25),
        "designed input, the MAP's own": post.map(),
    }
    certificates = {
        name: bs.certify(post, "spectral", disturbance=d, seed=seed) for name, d in disturbances.items()
    }
    return {name: Outcome(truth <= c.bound, not c.guarantee) for name, c in certificates.items()}


def loop_record(seed: int, controller_delay: int, rows: int = ROWS) -> bs.Data:
    """y = `TAPS` * u + 0.3 e and u[t] = 0.5 r[t] - 0.5 y[t - controller_delay]."""
    r, e = np.random.default_rng([21, seed]).standard_normal((2, rows + 100))
    controller = np.r_[np.zeros(controller_delay), 0.5]
    loop = np.convolve(TAPS, controller) + np.eye(1, len(TAPS) + controller_delay)[0]
    u = signal.lfilter([0.5], loop, r) - signal.lfilter(0.3 * controller, loop, e)
    return bs.Data((signal.lfilter(TAPS, 1, u) + 0.3 * e)[100:], u[100:])


def in_a_loop(controller_delay: int, seed: int) -> dict[str, Outcome]:
    data, truth = loop_record(seed, controller_delay), bs.Model(np.eye(4, k=1), TAPS[1:], np.eye(4)[0], 0)
    structures = {"set of FIR(5), which reads u[t]": bs.FIR(5), "set of FIR(4, delay=1)": bs.FIR(4, delay=1)}
    regions = {name: bs.confidence_set(fit(s, data, seed), seed=seed) for name, s in structures.items()}
    return {name: Outcome(region.contains(truth), bool(region.warnings)) for name, region in regions.items()}


def weak_pole_record(slow: float, seed: int) -> tuple[bs.Data, bs.Model]:
    """Poles at 0.5 and `slow`, with residues 1 and 0.01, and output noise of deviation 0.5."""
    u, e = np.random.default_rng([22, seed]).standard_normal((2, ROWS))
    y = signal.lfilter([0, 1], [1, -0.5], u) + signal.lfilter([0, 0.01], [1, -slow], u) + 0.5 * e
    return bs.Data(y, u), bs.Model(np.diag([0.5, slow]), [1, 0.01], [1, 1], 0)


def searched_bands(slow: float, seed: int) -> dict[str, Outcome]:
    data, truth = weak_pole_record(slow, seed)
    region = bs.confidence_set(fit(bs.StateSpace(2), data, seed), seed=seed)

    def holds(band: tuple[np.ndarray, np.ndarray, bool], response: np.ndarray) -> bool:
        return bool(((band[0] <= response) & (response <= band[1])).all())

    held = {
        "the set": region.contains(truth),
        "step band, 50 lags": holds(region.step_band(50), truth.step(50)),
        "gain band, 12 frequencies": holds(
            region.gain_band(ANGLES), np.abs(truth.frequency_response(ANGLES))
        ),
    }
    return {claim: Outcome(value, bool(region.warnings)) for claim, value in held.items()}


CASES: dict[str, Callable[[int], dict[str, Outcome]]] = {
    "two outputs, declared constants": declared_constants,
    "a slow disturbance": slow_disturbance,
    "a same-sample controller": partial(in_a_loop, 0),
    "a controller one sample late": partial(in_a_loop, 1),
    "a weak pole at 0.99": partial(searched_bands, 0.99),
    "a weak pole at 0.9": partial(searched_bands, 0.9),
}
