"""Bound over truth at 95%, on S4 and on a system with two outputs: python tightness.py [--records 20]

With --temperatures, it instead compares the MAP's bound with the draws' across inverse temperatures.
"""

import argparse
import math
from functools import partial

import numpy as np
from scipy import stats
from systems import pair_model, process_pool, s4_model, simulated
from truths import certified_errors, conditional_risk, gain_limit, least_squares, steady_state_error

import bayes_sysid as bs
from bayes_sysid.certification import DataBounds, PredictorBounds, mixing_gap
from bayes_sysid.certification.budget.change_of_measure import Budgets
from bayes_sysid.certification.sequential.fitted import certify_fitted
from bayes_sysid.certification.sets.construction import set_from_budget
from bayes_sysid.certification.spectral.certificate import SpectrumSource, spectral_certificate
from bayes_sysid.inference.posterior import sample_of
from bayes_sysid.lti.norms import h2_norm, l1_norm, mixing_coefficient

PLANTS = {"S4": s4_model(), "two outputs": pair_model()}
MEMORY = bs.FadingMemory(5.0, 0.7)
TEMPERATURES = (2.0, 20.0, 200.0, 2e3, 2e4)


def trial(name: str, rows: int, seed: int) -> dict[str, float]:
    plant, rng = PLANTS[name], np.random.default_rng([1, seed])
    (data, e), generator = simulated(plant, rows, seed), bs.Generator.from_plant(plant)
    post = bs.fit(bs.StateSpace(plant.order), data, seed=seed)
    budgets, ratios = Budgets(sample_of(post), 0.2, seed), {}

    def over_risk(found: bs.Certificate, errors: np.ndarray) -> float:
        def fresh(shape: tuple[int, ...]) -> np.ndarray:
            return rng.standard_normal(shape) @ np.linalg.cholesky(plant.noise_cov).T

        return found.bound / conditional_risk(errors, found, plant, e, fresh)

    estimates = {"draws": "posterior", "MAP": "map", "MEP": "mep"}
    others = {"a model of the same order": plant, "least squares with 10 lags": least_squares(data, 10)}
    for label, estimate, horizon in [
        *((*pair, 1) for pair in (estimates | others).items()),
        ("MAP", "map", 10),
    ]:
        found, errors = (
            certify_fitted(budgets, estimate, 0.95, horizon),
            certified_errors(budgets, estimate, horizon),
        )
        ratios[f"sequential, {label}, horizon {horizon}"] = over_risk(found, errors)
    train, test = data.split(0.6)
    model = bs.fit(bs.StateSpace(plant.order), train, chains=1, draws=8, seed=seed).map()
    for horizon in (1, 10):
        found = bs.certify(model, data=test, horizon=horizon)
        errors = (test.y - model.predict(test, horizon))[None, -found.rows :]
        ratios[f"the last 40% of the rows, unseen, horizon {horizon}"] = over_risk(found, errors)
    for label, models in (("posterior", post.models()), ("map", [post.map()])):
        found = spectral_certificate(budgets, label, 0.95, SpectrumSource(generator))
        ratios[f"spectral, {label}"] = found.bound / steady_state_error(models, found, generator)
    if name == "S4":
        ratios |= against_theory(budgets, generator, rows)
    return ratios | of_any_order(set_from_budget(budgets.average, 0.95, None, seed, MEMORY), plant)


def of_any_order(region: object, plant: bs.Model) -> dict[str, float]:
    """The proportional gain feeds the first output back, and is bisected to 1% of its true limit."""
    angles, direction = np.linspace(0, np.pi, 100), np.eye(plant.nu, plant.ny)
    limit, low, high = gain_limit(plant, direction), 0.0, 1.28
    for _ in range(7):
        share = (low + high) / 2
        low, high = (share, high) if region.certify_loop(share * limit * direction).stable else (low, share)
    widths = region.frequency_band(angles).radius / np.abs(plant.frequency_response(angles))
    return {
        "any order: H2 error over the predictor's norm": region.h2_error(of="predictor").value
        / h2_norm(plant.predictor),
        "any order: disc's radius over the gain": float(np.median(widths)),
        "any order: certified gain over the true limit": low,
        "any order: the set holds the plant": float(region.contains(plant)),
    }


def against_theory(budgets: Budgets, generator: bs.Generator, rows: int) -> dict[str, float]:
    """The asymptotic ellipsoid has S4's 12 coefficients and all the rows. The paper's bound is at its most
    favourable, with no KL and a family that holds nothing but the true predictor."""
    budget, predictor = budgets.average, s4_model().predictor
    radius = set_from_budget(budget, 0.95, None, budgets.seed).radius.value * math.sqrt(rows / budget.rows)
    family = PredictorBounds(l1=l1_norm(predictor), mixing=mixing_coefficient(predictor))
    constants = {"data": DataBounds.from_generator(generator), "predictors": family}
    gap = mixing_gap(
        n=rows, kl=0, confidence=0.95, loss="quadratic", rescale=True, sharp_psi=True, **constants
    )
    return {
        "radius of the set over the asymptotic ellipsoid's": radius / math.sqrt(stats.chi2(12).ppf(0.95)),
        "the paper's bound": 1 + gap / s4_model().noise_cov.item(),
    }


def across_temperatures(name: str, seed: int) -> list[float]:
    """The MAP's bound over the draws', on 1,000 rows. It is NaN where the MAP's loss is not the lower."""
    plant, ratios = PLANTS[name], []
    for value in TEMPERATURES:
        structure, data = bs.StateSpace(plant.order), simulated(plant, 1000, seed)[0]
        post = bs.fit(structure, data, inverse_temperature=value, chains=2, draws=400, seed=seed)
        budgets = Budgets(sample_of(post), 0.2, seed)
        best, drawn = (certify_fitted(budgets, estimate, 0.95) for estimate in ("map", "posterior"))
        ratios.append(best.bound / drawn.bound if best.empirical < drawn.empirical else math.nan)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=20)
    parser.add_argument("--temperatures", action="store_true")
    args = parser.parse_args()
    with process_pool() as pool:
        for name in PLANTS:
            if args.temperatures:
                table = np.array(list(pool.map(partial(across_temperatures, name), range(args.records))))
                print(f"\n| {name}: inverse temperature | median | largest | records |")
                for value, column in zip(TEMPERATURES, table.T, strict=True):
                    figures = (
                        f"{np.nanmedian(column):.2f} | {np.nanmax(column):.2f} | {np.isfinite(column).sum()}"
                    )
                    print(f"| {value:g} | {figures} |", flush=True)
                continue
            parts = [
                list(pool.map(partial(trial, name, rows), range(args.records))) for rows in (10**3, 10**4)
            ]
            print(f"\n| {name}: median (least, largest) | 1,000 rows | 10,000 rows |")
            for claim in parts[0][0]:
                spreads = ([f([r[claim] for r in part]) for f in (np.median, min, max)] for part in parts)
                print(
                    f"| {claim} |",
                    " | ".join("{:.4g} ({:.3g}, {:.3g})".format(*s) for s in spreads),
                    "|",
                    flush=True,
                )


if __name__ == "__main__":
    main()
