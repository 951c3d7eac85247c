"""The quantities of a posterior that have a name and a meaning in the user's units."""

import numpy as np

from .sample import Sample
from .variables import dc_gains, own_quantities


def named_draws(sample: Sample) -> dict[str, np.ndarray]:
    """The draws of each entry of a grey box's parameters and derived quantities, or of those of a user's structure."""
    design = sample.problem.design
    structure = design.structure.undisturbed
    if not structure.physical or structure.bounded:
        return {}
    draws = sample.draws
    found = {name: draws.params[name] for name in structure.priors(design.dims)} | own_quantities(
        design, draws
    )
    return {
        name + (str(list(index)) if index else ""): values[(slice(None), *index)]
        for name, values in found.items()
        for index in np.ndindex(values.shape[1:])
    }


def intervals(draws: dict[str, np.ndarray], level: float) -> dict[str, dict[str, float]]:
    """The median and the limits of the central interval of each."""
    shares = {"median": 0.5, "lower": (1 - level) / 2, "upper": (1 + level) / 2}
    return {
        name: {key: float(np.quantile(v, share, method="nearest")) for key, share in shares.items()}
        for name, v in draws.items()
    }


def gains_and_noise(sample: Sample) -> dict[str, np.ndarray]:
    problem, first, found = sample.problem, sample.problem.records[0], {}
    if len(problem.impulse_lags):
        gains = dc_gains(problem, sample.draws)
        for i, j in np.ndindex(gains.shape[1:]):
            found[f"dc_gain[{first.output_names[i]}, {first.input_names[j]}]"] = gains[:, i, j]
    noise = problem.derived(sample.draws).noise_std()
    return found | {
        f"noise_std[{name}]": values for name, values in zip(first.output_names, noise.T, strict=True)
    }
