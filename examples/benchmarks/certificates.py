"""How often each statement fails on simulated records, and how tight the default one is.

Every statement is made at 95%. The truth is computed from the plant: a conditional risk by giving each scored row
fresh noise, a steady-state error from the generator, and a repeated run's loss by repeating the run.
"""

import itertools
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import signal
from systems import print_row, s4_model, simulated
from truths import (
    certified_errors,
    conditional_risk,
    gain_limit,
    least_squares,
    peak_sensitivity,
    steady_state_error,
    tightest_memory,
)

import bayes_sysid as bs
from bayes_sysid.certification.budget.change_of_measure import Budgets
from bayes_sysid.certification.sequential.fitted import certify_fitted
from bayes_sysid.certification.sets.construction import set_from_budget
from bayes_sysid.certification.spectral.certificate import SpectrumSource, spectral_certificate
from bayes_sysid.inference.posterior import sample_of
from bayes_sysid.lti.system import markov

ROWS, START_UP, NOISE, RECORDS = 400, 100, 0.3, 6
DYNAMICS = [[1.4, 1], [-0.6125, 0]]
ARMAX = bs.Model(DYNAMICS, [1, 0.5], [1, 0], 0, [0.9, -0.4125], noise_cov=NOISE**2)
ARX = bs.Model(DYNAMICS, [1, 0.5], [1, 0], 0, [1.4, -0.6125], noise_cov=NOISE**2)
PAIR = [[0.7, 0.2], [-0.3, 0.6]]
TWO_OUTPUTS = bs.Model(
    PAIR,
    [1, -0.4],
    [[1, 0.2], [0.5, -3]],
    0,
    PAIR @ np.linalg.inv([[1, 0.2], [0.5, -3]]),
    noise_cov=NOISE**2 * np.eye(2),
)


class Setting(NamedTuple):
    plant: bs.Model
    structure: object
    claims: tuple[str, ...]
    feedback: float = 0.0
    binary: bool = False
    heavy: bool = False
    bend: Callable[[np.ndarray], np.ndarray] = np.positive


SETTINGS = {
    "one output": Setting(ARMAX, bs.StateSpace(2), ("spectral", "set", "memory")),
    "two outputs": Setting(TWO_OUTPUTS, bs.ARX(1, 1), ("spectral", "set", "memory")),
    "wrong order": Setting(ARMAX, bs.ARX(1, 1), ("spectral",)),
    "closed loop": Setting(ARX, bs.ARX(2, 2), ("spectral", "set", "memory"), feedback=0.15),
    "PRBS input": Setting(ARX, bs.ARX(2, 2), ("designed", "set"), binary=True),
    "heavy tails": Setting(ARX, bs.ARX(2, 2), (), heavy=True),
    "nonlinear plant": Setting(ARX, bs.ARX(2, 2), (), bend=np.tanh),
    "wrong order, state space": Setting(ARMAX, bs.StateSpace(1), ("memory",)),
    "two outputs, state space": Setting(TWO_OUTPUTS, bs.StateSpace(2), ("memory",)),
    "closed loop, state space": Setting(ARMAX, bs.StateSpace(2), ("memory",), feedback=0.15),
}


def noise(setting: Setting, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return NOISE * (rng.standard_t(2.5, shape) if setting.heavy else rng.standard_normal(shape))


def run(setting: Setting, r: np.ndarray, e: np.ndarray) -> bs.Data:
    plant, x, y, u = setting.plant, np.zeros(2), np.empty_like(e), np.empty_like(r)
    for t in range(len(r)):
        y[t] = plant.C @ x + e[t]
        u[t] = r[t] - setting.feedback * y[t - 1, 0] if t else r[t]
        x = plant.A @ x + plant.B[:, 0] * setting.bend(u[t]) + plant.K @ e[t]
    return bs.Data(y[START_UP:], u[START_UP:])


def memory_claims(region: Any, estimate: bs.Model, plant: bs.Model) -> dict[str, float]:
    """Loops are tried at gains of either sign, from well inside the true limit to just beyond it."""
    angles, loops = np.linspace(0, np.pi, 60), []
    centre, radius = region.frequency_band(angles)
    for direction in np.array([1.0, -1.0])[:, None, None] * np.eye(plant.nu, plant.ny):
        for share in (0.3, 0.7, 1.0001):
            gain = share * gain_limit(plant, direction) * direction
            found = region.certify_loop(gain)
            loops.append(
                not found.stable or share < 1 and found.peak_sensitivity >= peak_sensitivity(plant, gain)
            )
    error = np.linalg.norm(markov(plant.predictor, 400) - markov(estimate.predictor, 400))
    return {
        "set with a memory": float(region.contains(plant)),
        "set with a memory: discs": float(
            (np.abs(plant.frequency_response(angles) - centre) <= radius).all()
        ),
        "set with a memory: loops": float(all(loops)),
        "H2 error with a memory": region.h2_error(of="predictor").value / error,
    }


def trial(name: str, seed: int) -> dict[str, float]:
    """Each bound over its truth, so that a ratio below 1 is a violation. A set gives 1 or 0."""
    setting, rng = SETTINGS[name], np.random.default_rng([list(SETTINGS).index(name), seed])
    total = ROWS + START_UP
    r = 2.0 * signal.max_len_seq(9, length=total)[0] - 1 if setting.binary else rng.standard_normal(total)
    e = noise(setting, rng, (total, setting.plant.ny))
    post = bs.fit(setting.structure, run(setting, r, e), chains=2, draws=350, seed=seed)
    budgets, data, fresh = Budgets(sample_of(post), 0.2, seed), post.records[0], partial(noise, setting, rng)
    budget, ratios, rival = budgets.average, {}, least_squares(data, 3)
    claims = {"posterior": ("posterior", 1), "MAP": ("map", 1), "least squares": (rival, 1)}
    if not setting.feedback:
        claims |= {"posterior, 5 steps": ("posterior", 5), "MAP, 5 steps": ("map", 5)}
    for label, (estimate, horizon) in claims.items():
        certificate = certify_fitted(budgets, estimate, 0.95, horizon)
        errors = certified_errors(budgets, estimate, horizon)
        ratios[f"sequential, {label}"] = certificate.bound / conditional_risk(
            errors, certificate, setting.plant, e, fresh
        )
    early = least_squares(data[:100], 3)
    certificate = bs.certify(early, data=data[100:])
    errors = (data.y[100:] - early.predict(data[100:]))[None, -certificate.rows :]
    ratios["sequential, unseen rows"] = certificate.bound / conditional_risk(
        errors, certificate, setting.plant, e, fresh
    )
    if "spectral" in setting.claims:
        controller = bs.Model(0, 1, setting.feedback, 0) if setting.feedback else None
        generator = bs.Generator.from_plant(
            setting.plant, controller=controller, **({"excite": "input"} if controller else {})
        )
        certificate = spectral_certificate(budgets, "posterior", 0.95, SpectrumSource(generator))
        ratios["spectral"] = certificate.bound / steady_state_error(post.models(), certificate, generator)
    if "designed" in setting.claims:
        certificate, losses = (
            spectral_certificate(budgets, "posterior", 0.95, SpectrumSource(disturbance=setting.plant)),
            [],
        )
        problem = budget.sample.problem
        for _ in range(20):
            again = run(setting, r, np.vstack([e[: -budget.rows], noise(setting, rng, (budget.rows, 1))]))
            blocks = replace(problem, records=(again,)).residuals(budget.draws, budget.first)
            losses.append((np.concatenate(list(blocks), axis=1) ** 2).mean() * problem.output_scale[0] ** 2)
        ratios["spectral, designed input"] = certificate.bound / np.mean(losses)
    if "set" in setting.claims:
        for label, level in (("set, unknown noise", None), ("set, declared noise", NOISE)):
            ratios[label] = float(set_from_budget(budget, 0.95, level, seed).contains(setting.plant))
    if "memory" in setting.claims:
        region = set_from_budget(budget, 0.95, None, seed, tightest_memory(setting.plant, data))
        ratios |= memory_claims(region, post.map(), setting.plant)
    return ratios


def tightness(rows: int, seed: int) -> list[float]:
    """The MAP's bound over its true risk on S4, one step and ten steps ahead."""
    plant, rng = s4_model(), np.random.default_rng([1, seed])
    data, e = simulated(plant, rows, seed)
    budgets, ratios = Budgets(sample_of(bs.fit(bs.StateSpace(4), data, seed=seed)), 0.2, seed), []

    def fresh(shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_normal(shape) * np.sqrt(plant.noise_cov.item())

    for horizon in (1, 10):
        found, errors = (
            certify_fitted(budgets, "map", 0.95, horizon),
            certified_errors(budgets, "map", horizon),
        )
        ratios.append(found.bound / conditional_risk(errors, found, plant, e, fresh))
    return ratios


def report(pool: Executor) -> None:
    print_row("rows of S4", "bound / risk, one step", "ten steps")
    for rows in (10**3, 10**4):
        print_row(rows, *np.median(list(pool.map(partial(tightness, rows), range(RECORDS))), axis=0).round(2))
    ratios: dict[str, list[float]] = {}
    names, seeds = zip(*itertools.product(reversed(SETTINGS), range(RECORDS)), strict=True)
    for result in pool.map(trial, names, seeds, chunksize=RECORDS):  # so one process compiles each setting
        for claim, ratio in result.items():
            ratios.setdefault(claim, []).append(ratio)
    print_row("statement", "violations", "smallest bound / truth")
    for claim, own in ratios.items():
        print_row(
            claim,
            f"{np.sum(np.less(own, 1))} of {len(own)}",
            "" if claim.startswith("set") else f"{min(own):.2f}",
        )
