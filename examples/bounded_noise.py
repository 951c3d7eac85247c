"""From a record with bounded noise to mixing certificates that are not vacuous (docs/papers.md)."""

import numpy as np

import bayes_sysid as bs
from bayes_sysid.certification import (
    excess_risk_bound,
    h2_error_bound,
    hankel_error_bound,
    parameter_error_bound,
    theory_temperature,
)

ROWS = 10**7
TAPS = np.array([0.8, 0.3])


def main() -> None:
    # y[t] = 0.8 u[t] + 0.3 u[t-1] + v[t]. Both u and v are white and uniform, of deviations 1 and 0.1.
    noise_cov = [[TAPS[0] ** 2 + 0.01, TAPS[0]], [TAPS[0], 1.0]]
    generator = bs.Generator(0.0, [0.0, TAPS[1]], [1.0, 0.0], noise_cov, noise="uniform")
    data = generator.simulate(ROWS, seed=0)

    structure = bs.FIR(2, prior=bs.UniformPrior((1.0, 0.5)))
    temperature = theory_temperature(structure, data, generator=generator)
    posterior = bs.fit(structure, data, inverse_temperature=temperature)
    print(bs.certify(posterior, "mixing", generator=generator), end="\n\n")

    # Each line holds at 95% on its own. Picking the best of them afterwards would void that.
    models = {"map": posterior.map(), "mep": posterior.mep(), "draw": posterior.draw()}
    risks = {name: generator.true_error(model) for name, model in models.items()}
    risks["posterior"] = np.mean([generator.true_error(model) for model in posterior.models(20)])
    print(f"{'':32}{'bound':>10}{'trivial':>10}{'true':>10}{'KL':>7}")
    cases = [("posterior", "corollary"), ("posterior", "theorem"), ("posterior", "sharp")]
    for estimate, form in cases + [(name, "sharp") for name in models]:
        result = bs.certify(posterior, "mixing", estimate, generator=generator, form=form)
        show(f"risk of {estimate}, {form}", result, risks[estimate])

    errors = models["map"].impulse(2).ravel() - TAPS
    excess = risks["map"] - generator.true_error(generator.optimal_model())
    show("excess risk of map", excess_risk_bound(posterior, generator=generator), excess)
    show("squared parameter error", parameter_error_bound(posterior, generator=generator), errors @ errors)
    show("squared H2 error", h2_error_bound(posterior, generator=generator), errors @ errors)
    hankel = hankel_error_bound(posterior, block_rows=2, block_columns=2, generator=generator)
    show("2 x 2 Hankel error", hankel, abs(errors[1]))


def show(name: str, result: bs.Certificate, true: float) -> None:
    figures = f"{result.bound:10.3g}{result.trivial:10.3g}{true:10.3g}{result.kl:7.1f}"
    print(f"{name:32}{figures}{'  vacuous' * result.vacuous}")


if __name__ == "__main__":
    main()
