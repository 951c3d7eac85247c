"""Simulated plant tests with a known truth, and the weighted least squares that is told all but the parameters.

Times are in samples. Every record starts at rest, with its inputs held between samples. The responses are written
with SciPy from the step response's closed form, and share nothing with the package.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, signal

import bayes_sysid as bs

ROWS, TAPS = 1500, 2**15
LIMIT = 1.6  # on a loop's peak sensitivity
FAMILIES = ("lag", "historian", "column", "loop", "level")


class Path(NamedTuple):
    gain: float
    dead_time: float
    lags: tuple[float, ...]
    integrator: bool = False

    def step(self, rows: int) -> np.ndarray:
        t, lags = np.maximum(np.arange(rows) - self.dead_time, 0), np.array(self.lags)
        shares = [lag ** (len(lags) - 1) / np.prod(lag - np.delete(lags, k)) for k, lag in enumerate(lags)]
        left = np.exp(-t[:, None] / lags)
        return self.gain * (t - (1 - left) @ (lags * shares) if self.integrator else 1 - left @ shares)

    def response(self, u: np.ndarray) -> np.ndarray:
        return signal.fftconvolve(np.diff(u, prepend=0), self.step(len(u)))[: len(u)]


class Trial(NamedTuple):
    """`noise` is the disturbance's (pole, slow deviation, white deviation) for each output."""

    data: bs.Data
    paths: list[list[Path]]
    noise: list[tuple[float, float, float]]
    spikes: np.ndarray

    @property
    def structure(self) -> bs.ProcessModel:
        return bs.ProcessModel(len(self.paths[0][0].lags), integrator=self.paths[0][0].integrator)

    @property
    def horizon(self) -> int:
        """About four time constants. An integrator gets at least 100 rows."""
        every = [path for row in self.paths for path in row]
        return int(max(max(p.dead_time + 4 * sum(p.lags), 100 * p.integrator) for p in every))


def steps_of(paths: list[list[Path]], rows: int) -> np.ndarray:
    return np.moveaxis([[path.step(rows) for path in row] for row in paths], -1, 0)


class TruePlant:
    """Its loop under separate PI controllers, by the FFT of the closed-form step response."""

    def __init__(self, paths: list[list[Path]]) -> None:
        self.integrates = paths[0][0].integrator
        taps = np.diff(
            steps_of(paths, TAPS + 2),
            1 + self.integrates,
            axis=0,
            prepend=np.zeros((2, len(paths), len(paths))),
        )
        kept = np.unique(np.r_[np.geomspace(1, TAPS // 2, 700), np.linspace(1, TAPS // 2, 500)].astype(int))
        self.difference = 1 - np.exp(-2j * np.pi * kept / TAPS)
        self.response = np.fft.rfft(taps[1 - self.integrates :][:TAPS], axis=0)[kept]
        self.response /= self.difference[:, None, None] ** self.integrates

    def peak(self, gains: np.ndarray, rates: np.ndarray, more: np.ndarray | float = 0.0) -> float:
        """Infinite unless the loop is stable, which the phase of det(I + loop) shows. `more` adds to the controller."""
        loop = self.response * (gains + rates * (1 / self.difference[:, None] - 0.5) + more)[:, None]
        difference = np.eye(len(gains)) + loop
        phase = np.unwrap(
            np.angle(np.linalg.det(difference) * self.difference ** (len(gains) + self.integrates))
        )
        stable = abs(phase[0]) < 1.5 and abs(phase[-1]) < 1
        return 1 / np.linalg.svd(difference, compute_uv=False).min() if stable else np.inf

    def best_rates(self, gains: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """The integral gains of the largest product that knowing the plant allows, by differential evolution."""

        def cost(x: np.ndarray) -> float:
            own = np.exp(x).reshape(2, -1)
            excess = min(self.peak(gains * own[0], rates * own[1]), 100) / LIMIT
            return -x[len(gains) :].sum() if excess <= 1 else 100 + excess

        bounds = [(-2.0, 3.0)] * len(gains) + [(-2.0, 4.0)] * len(gains)
        found = optimize.differential_evolution(
            cost, bounds, popsize=6, maxiter=25 * len(gains), tol=0, atol=0.01, seed=0, polish=False
        )
        return rates * np.exp(found.x[len(gains) :])


def simulated(family: str, seed: int) -> Trial:
    rng = np.random.default_rng([FAMILIES.index(family), seed])

    def gain() -> float:
        return rng.choice([-1, 1]) * rng.uniform(0.5, 3)

    def levels(count: int) -> np.ndarray:
        changes = np.sort(rng.choice(np.arange(20, ROWS - 50), count, replace=False))
        return np.r_[0, rng.uniform(-1, 1, count)][np.searchsorted(changes, np.arange(ROWS), "right")]

    def disturbance(pole: float, slow: float, white: float) -> np.ndarray:
        wander = signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=3 * ROWS))[-ROWS:]
        return slow * wander + white * rng.normal(size=ROWS)

    spikes = np.zeros(ROWS, bool)
    if family == "loop":
        path, noise = Path(gain(), rng.uniform(4, 20), (rng.uniform(20, 60),)), (0.98, 0.08, 0.02)
        y, u = _in_a_loop(path, levels(10), disturbance(*noise))
        return Trial(bs.Data(y + 50, u + 30), [[path]], [noise], spikes)
    if family == "column":
        paths = [
            [Path(gain(), rng.uniform(1, 25), (rng.uniform(8, 30),)) for _ in range(2)] for _ in range(2)
        ]
        switches = rng.random((ROWS, 2)) < 1 / 35
        switches[0] = False
        u, shares = switches.cumsum(axis=0) % 2.0, (0.95, 0.15, 0.03)
    elif family == "level":
        paths = [[Path(gain() / 100, rng.uniform(3, 25), (rng.uniform(5, 30),), integrator=True)]]
        pulses = levels(12)[: ROWS // 2].repeat(
            2
        )  # each is followed by its opposite, so the level stays in range
        u, shares = (pulses * (-1.0) ** (np.arange(ROWS) // 60))[:, None], (0.99, 0.08, 0.02)
    else:
        first = rng.uniform(20, 80)
        paths = [[Path(gain(), rng.uniform(5, 40), (first, first * rng.uniform(0.05, 0.5)))]]
        u, shares = levels(12)[:, None], (0.99, 0.08, 0.02)

    clean = np.column_stack(
        [sum(p.response(signal) for p, signal in zip(row, u.T, strict=True)) for row in paths]
    )
    sizes = clean.std(axis=0)
    noise = [(shares[0], shares[1] * size, shares[2] * size) for size in sizes]
    y = clean + np.column_stack([disturbance(*own) for own in noise])
    if family in ("lag", "historian"):
        y = np.round(y / (0.02 * sizes)) * 0.02 * sizes
        noise = [(shares[0], shares[1] * sizes[0], 0.02 * sizes[0] * np.sqrt(1 + 1 / 12))]
    if family == "historian":
        spikes, outage = rng.random(ROWS) < 0.01, rng.integers(100, ROWS - 100)
        y[spikes, 0] += rng.choice([-1, 1], spikes.sum()) * rng.uniform(0.5, 2, spikes.sum()) * sizes
        y[rng.random(ROWS) < 0.08], y[outage : outage + 60] = np.nan, np.nan
    return Trial(bs.Data(y + 50, u + 30, gaps="keep"), paths, noise, spikes)


def lone_step(seed: int, noise: float = 0.004) -> tuple[bs.Data, Path]:
    """One step after 1 to 30 rows, into four lags that are each 4 to 10 times faster than the last.

    The white `noise` is a share of the response's range. A drift of twice that is added, and the sum is rounded.
    """
    rng = np.random.default_rng([9, seed])
    rows, before = rng.integers(500, 901), rng.integers(1, 4 if seed % 2 else 31)
    lags = rng.uniform(rows / 25, rows / 5) / np.cumprod([1, *rng.uniform(4, 10, 3)])
    path = Path(rng.choice([-1, 1]) * rng.uniform(0.5, 3), rng.uniform(0, 30), tuple(lags))
    u = (np.arange(rows) >= before) * 1.0
    y, (white, steps) = path.response(u), rng.normal(size=(2, rows))
    size = noise * np.ptp(y)
    if size:
        y = np.round((y / size + white + 2 * steps.cumsum() / np.sqrt(rows)) / 1.25) * 1.25 * size
    return bs.Data(y + 50, u + 30), path


def _in_a_loop(path: Path, setpoint: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A cautious PI controller, which acts on the same row's output."""
    gain, taps = path.lags[0] / (path.gain * 4 * (path.dead_time + 5)), np.diff(path.step(ROWS), prepend=0)
    y, u, total = np.zeros(ROWS), np.zeros(ROWS), 0.0
    for t in range(ROWS):
        y[t] = taps[1 : t + 1] @ u[:t][::-1] + noise[t]
        total += (setpoint[t] - y[t]) / path.lags[0]
        u[t] = gain * (setpoint[t] - y[t] + total)
    return y, u


def oracle(trial: Trial) -> list[list[Path]]:
    """It knows the structure, the disturbance, the bad rows and that the plant was at rest, and starts at the truth."""
    u, found = trial.data.u - 30, []
    for y, row, (pole, slow, white) in zip(trial.data.y.T, trial.paths, trial.noise, strict=True):
        rows = np.flatnonzero(~np.isnan(y) & ~trial.spikes)
        root = linalg.cholesky(
            slow**2 * pole ** np.abs(rows[:, None] - rows) + white**2 * np.eye(len(rows)), lower=True
        )

        def paths(x: np.ndarray, row: list[Path] = row) -> list[Path]:
            return [
                Path(own[0], own[1], tuple(np.exp(own[2:])), row[0].integrator)
                for own in x[1:].reshape(len(row), -1)
            ]

        def errors(
            x: np.ndarray, y: np.ndarray = y, rows: np.ndarray = rows, root: np.ndarray = root
        ) -> np.ndarray:
            fitted = x[0] + sum(path.response(signal) for path, signal in zip(paths(x), u.T, strict=True))
            return linalg.solve_triangular(root, (y - fitted)[rows], lower=True, check_finite=False)

        start = np.concatenate([[50.0], *([p.gain, p.dead_time, *np.log(p.lags)] for p in row)])
        found.append(paths(optimize.least_squares(errors, start, x_scale="jac").x))
    return found
