"""How often each statement fails on simulated records: python coverage_study.py [--records 100]

Every statement is made at 95%. The truth is computed from the plant: a conditional risk by giving each scored row
fresh noise, a steady-state error from the generator, and a repeated run's loss by repeating the run.
The second table has the cases of coverage_cases.py, where a statement may warn instead of holding.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from coverage_cases import CASES
from scipy import signal
from systems import process_pool

import bayes_sysid as bs
from bayes_sysid.certification.budget.change_of_measure import Budget, Budgets
from bayes_sysid.certification.sequential.certificate import sequential_certificate
from bayes_sysid.certification.sets.confidence_set import set_from_budget
from bayes_sysid.certification.spectral.certificate import SpectrumSource, spectral_certificate
from bayes_sysid.inference.posterior import sample_of
from bayes_sysid.model.draws import Draws

ROWS, START_UP, NOISE = 400, 100, 0.3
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
    "one output": Setting(ARMAX, bs.StateSpace(2), ("spectral", "set")),
    "two outputs": Setting(TWO_OUTPUTS, bs.ARX(1, 1), ("spectral", "set")),
    "wrong order": Setting(ARMAX, bs.ARX(1, 1), ("spectral",)),
    "closed loop": Setting(ARX, bs.ARX(2, 2), ("spectral", "set"), feedback=0.15),
    "PRBS input": Setting(ARX, bs.ARX(2, 2), ("designed", "set"), binary=True),
    "heavy tails": Setting(ARX, bs.ARX(2, 2), (), heavy=True),
    "nonlinear plant": Setting(ARX, bs.ARX(2, 2), (), bend=np.tanh),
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


def conditional_risk(
    budget: Budget, draws: Draws, certificate: bs.Certificate, e: np.ndarray, fresh: Callable
) -> float:
    """`e` ends with the scored rows' innovations, and `fresh(shape)` draws new ones."""
    bias = np.concatenate(list(budget.errors(draws)), axis=1) - e[-budget.rows :]
    errors = (bias + fresh((max(1, 200 // len(bias)), *bias.shape))) * certificate.weights
    return float(np.minimum((errors**2).sum(axis=-1), certificate.details["clip"]).mean())


def steady_state_error(
    budget: Budget, draws: Draws, certificate: bs.Certificate, generator: bs.Generator
) -> float:
    """With the operating point's small error included, which only makes the comparison harder."""
    drawn = budget.sample.problem.models(draws)
    return float(np.mean([generator.true_error(model, weights=certificate.weights) for model in drawn]))


def trial(name: str, seed: int) -> dict[str, float]:
    """Each bound over its truth, so that a ratio below 1 is a violation. A set gives 1 or 0."""
    setting, rng = SETTINGS[name], np.random.default_rng([list(SETTINGS).index(name), seed])
    total = ROWS + START_UP
    r = 2.0 * signal.max_len_seq(9, length=total)[0] - 1 if setting.binary else rng.standard_normal(total)
    e = noise(setting, rng, (total, setting.plant.ny))
    post = bs.fit(setting.structure, run(setting, r, e), chains=2, draws=350, seed=seed)
    budget, ratios = Budgets(sample_of(post), 0.2, seed).average, {}
    for estimate, point in (("posterior", None), ("map", budget.sample.point("map"))):
        certificate, draws = sequential_certificate(budget, estimate, point, 0.95), point or budget.draws
        ratios[f"sequential, {estimate}"] = certificate.bound / conditional_risk(
            budget, draws, certificate, e, partial(noise, setting, rng)
        )
    if "spectral" in setting.claims:
        controller = bs.Model(0, 1, setting.feedback, 0) if setting.feedback else None
        generator = bs.Generator.from_plant(
            setting.plant, controller=controller, **({"excite": "input"} if controller else {})
        )
        certificate = spectral_certificate(budget, "posterior", None, 0.95, SpectrumSource(generator))
        ratios["spectral"] = certificate.bound / steady_state_error(
            budget, budget.draws, certificate, generator
        )
    if "designed" in setting.claims:
        certificate, losses = (
            spectral_certificate(budget, "posterior", None, 0.95, SpectrumSource(disturbance=setting.plant)),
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
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=100)
    parser.add_argument("--only", nargs="+", default=[*SETTINGS, *CASES], help="names of settings or cases")
    args = parser.parse_args()
    seeds = range(args.records)
    print("| setting | statement | violations | smallest bound / truth |")
    with process_pool() as pool:
        for name in filter(args.only.__contains__, SETTINGS):
            results = list(pool.map(partial(trial, name), seeds))
            for claim in results[0]:
                ratios = np.array([result[claim] for result in results])
                smallest = "" if claim.startswith("set") else f"{ratios.min():.2f}"
                print(
                    f"| {name} | {claim} | {np.sum(ratios < 1)} of {len(ratios)} | {smallest} |", flush=True
                )
        print("\n| case | statement | failed | warned | failed without a warning |")
        for name in filter(args.only.__contains__, CASES):
            outcomes = list(pool.map(CASES[name], seeds))
            for claim in outcomes[0]:
                held, warned = np.array([outcome[claim] for outcome in outcomes]).T
                counts = " | ".join(str(np.sum(rows)) for rows in (~held, warned, ~held & ~warned))
                print(f"| {name} | {claim} | {counts} |", flush=True)


if __name__ == "__main__":
    main()
