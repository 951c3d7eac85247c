"""Process models at default settings: on lone steps of four lags, and on tests of plants of their own form."""

from concurrent.futures import Executor
from functools import partial

import numpy as np
from plant_tests import FAMILIES, Path, lone_step, oracle, simulated, steps_of
from scipy import optimize
from systems import print_row

import bayes_sysid as bs

LIMIT, TAPS = 1.6, 2**15
LONE_STEPS, PLANT_TESTS = range(100, 140), range(100, 112)  # their seeds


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

    def peak(self, gains: np.ndarray, rates: np.ndarray) -> float:
        """Infinite unless the loop is stable, which the phase of det(I + loop) shows."""
        loop = self.response * (gains + rates * (1 / self.difference[:, None] - 0.5))[:, None]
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


def lone_step_trial(lags: int, seed: int) -> tuple[float, bool]:
    """The gain's median over the true gain, and whether the chains converged."""
    data, path = lone_step(seed)
    post = bs.fit(bs.ProcessModel(lags), data, seed=seed)
    return float(np.median(post.idata["posterior"]["gain"])) / path.gain, post.diagnostics.converged


def lone_steps(pool: Executor) -> None:
    print_row("lags", "within 10%", "wrong sign", "largest error", "converged")
    for lags in (1, 2):
        ratios, converged = np.transpose(list(pool.map(partial(lone_step_trial, lags), LONE_STEPS)))
        errors = np.abs(ratios - 1)
        print_row(
            lags, np.sum(errors <= 0.1), np.sum(ratios <= 0), f"{errors.max():.1%}", int(converged.sum())
        )


def judged(family: str, seed: int) -> dict[str, float]:
    trial = simulated(family, seed)
    post, truth = bs.fit(trial.structure, trial.data, seed=seed), steps_of(trial.paths, trial.horizon)
    found = {"converged": post.diagnostics.converged}
    for name, steps in (
        ("error", post.mep().step(len(truth))),
        ("oracle", steps_of(oracle(trial), len(truth))),
    ):
        found[name] = 100 * np.linalg.norm(steps - truth) / np.linalg.norm(truth)
    for name in ("gain", "dead_time"):
        low, high = np.quantile(post.idata["posterior"][name], [0.05, 0.95], axis=(0, 1))
        true = np.array([[getattr(path, name) for path in row] for row in trial.paths])
        found[name] = np.mean((low <= true) & (true <= high))

    pi = bs.tune_pi(post, LIMIT, 0.95)
    gains, rates = np.atleast_1d(pi.gain), np.atleast_1d(pi.integral_gain)
    order = [trial.data.input_names.index(source) for _, source in pi.loops]
    plant = TruePlant([[row[j] for j in order] for row in trial.paths])
    return found | {"peak": plant.peak(gains, rates) if gains.all() else np.nan}


def plant_tests(pool: Executor) -> None:
    print_row(
        "family",
        "error",
        "over the oracle's",
        "gain held",
        "dead time held",
        "converged",
        "under the limit",
    )
    for family in FAMILIES:
        results = list(pool.map(partial(judged, family), PLANT_TESTS))
        table = {name: np.array([result[name] for result in results]) for name in results[0]}
        error, peaks = np.median(table["error"]), table["peak"][~np.isnan(table["peak"])]
        shares = (f"{table[name].mean():.0%}" for name in ("gain", "dead_time", "converged"))
        under = f"{np.sum(peaks <= LIMIT)} of {len(peaks)}"
        print_row(family, f"{error:.2f}", f"{error / np.median(table['oracle']):.2f}", *shares, under)
