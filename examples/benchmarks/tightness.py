"""Bound over true risk on system S4, at 95%: python tightness.py [--records 20]"""

import argparse
import math
from functools import partial

import numpy as np
from coverage_study import conditional_risk, steady_state_error
from scipy import signal, stats
from systems import S4_A, S4_B, S4_C, S4_NOISE, process_pool, s4_model, s4_record

import bayes_sysid as bs
from bayes_sysid.certification import DataBounds, PredictorBounds, mixing_gap
from bayes_sysid.certification.budget.change_of_measure import Budgets
from bayes_sysid.certification.sequential.bound import sequential_excess
from bayes_sysid.certification.sequential.certificate import sequential_certificate
from bayes_sysid.certification.sets.confidence_set import set_from_budget
from bayes_sysid.certification.spectral.certificate import SpectrumSource, spectral_certificate
from bayes_sysid.inference.posterior import sample_of
from bayes_sysid.lti.norms import l1_norm, mixing_coefficient


def trial(rows: int, seed: int) -> dict[str, float]:
    data, generator, rng = (
        s4_record(rows, seed),
        bs.Generator.from_plant(s4_model()),
        np.random.default_rng([1, seed]),
    )
    e = signal.lfilter(S4_A, S4_C, data.y, axis=0) - signal.lfilter(S4_B, S4_C, data.u, axis=0)
    fresh, post, ratios = partial(rng.normal, 0, S4_NOISE), bs.fit(bs.StateSpace(4), data, seed=seed), {}
    budget = Budgets(sample_of(post), 0.2, seed).average
    for estimate in ("posterior", "map", "mep"):
        point = None if estimate == "posterior" else budget.sample.point(estimate)
        draws, bound = point or budget.draws, sequential_certificate(budget, estimate, point, 0.95)
        ratios[f"sequential, {estimate}"] = bound.bound / conditional_risk(budget, draws, bound, e, fresh)
        bound = spectral_certificate(budget, estimate, point, 0.95, SpectrumSource(generator))
        ratios[f"spectral, {estimate}"] = bound.bound / steady_state_error(budget, draws, bound, generator)

    # The asymptotic ellipsoid has the 12 coefficients and all the rows; the set's radius is for the scored ones.
    radius = set_from_budget(budget, 0.95, None, seed).radius.value * math.sqrt(rows / budget.rows)
    ratios["radius of the set over the asymptotic ellipsoid's"] = radius / math.sqrt(stats.chi2(12).ppf(0.95))

    # The paper's bound at its most favourable: no KL, and a family that holds nothing but the true predictor.
    predictor = s4_model().predictor
    family = PredictorBounds(l1=l1_norm(predictor), mixing=mixing_coefficient(predictor))
    constants = {
        "data": DataBounds.from_generator(generator),
        "predictors": family,
        "rescale": True,
        "sharp_psi": True,
    }
    ratios["the paper's bound"] = (
        1 + mixing_gap(n=rows, kl=0, confidence=0.95, loss="quadratic", **constants) / S4_NOISE**2
    )

    # The sequential inequality for one model fixed on the first 60% of the rows, with no KL and one rate.
    train, test = data.split(0.6)
    model = bs.fit(bs.StateSpace(4), train, chains=1, draws=8, seed=seed).map()
    errors, size, nats = (data.y - model.predict(data))[len(train) :], model.noise_cov[0, 0], math.log(20)
    losses, rate = np.minimum(errors**2 / size, 9), min(math.sqrt(nats / len(test)), 0.12)
    bound = (losses + sequential_excess(losses, rate=rate, centre=1)).mean() + nats / (rate * len(test))
    truth = np.minimum((errors - e[len(train) :] + fresh((200, *errors.shape))) ** 2 / size, 9).mean()
    return ratios | {"hold-out, a model trained on 60% of the rows": bound / truth}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=20)
    seeds = range(parser.parse_args().records)
    with process_pool() as pool:
        results = [list(pool.map(partial(trial, rows), seeds)) for rows in (10**3, 10**4)]
    print("| median of bound over truth | 1,000 rows | 10,000 rows |")
    for name in results[0][0]:
        print(f"| {name} |", " | ".join(f"{np.median([r[name] for r in part]):.4g}" for part in results), "|")


if __name__ == "__main__":
    main()
