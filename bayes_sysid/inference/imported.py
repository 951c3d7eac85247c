"""A posterior from samples that the user's own NumPyro inference drew."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import numpyro
from scipy import linalg

from ..core.design import Design
from ..core.draws import Draws
from ..core.problem import Problem
from ..core.protocols import Params, Structure
from ..core.structure import BaseStructure
from ..data.record import Data
from ..errors import SysIdWarning
from ..lti.arrays import as_array
from ..runtime.batches import map_rows
from ..runtime.threads import float64
from ..sampling.mixture import Mixture
from ..solvers.choice import build_solver
from .arguments import build_problem
from .calibration import calibrated
from .cautions import warn_of
from .exploration import explore
from .map_estimate import map_estimate
from .mean_estimate import mean_estimate
from .mode_search import Exploration
from .posterior import Posterior
from .round import diagnose
from .sample import Sample

FEWEST = 8


@float64
def from_numpyro(
    samples: Any,
    structure: BaseStructure | Structure,
    data: Data | Sequence[Data],
    *,
    prefix: str = "",
    **options: Any,
) -> Posterior:
    """Turn your own samples of a `numpyro_model` into a `Posterior`.

    The samples need not follow that model's posterior: a certificate speaks of fresh draws from a density that is
    fitted to them. The MAP is that of the model itself, and is found by the package's own search.

    Parameters
    ----------
    samples
        An `MCMC` that has run, ArviZ's container, or a dict from each latent site to an array (draws, ...) or (chains,
        draws, ...), such as a guide's `sample_posterior` gives. Other sites are ignored. Samples that lack a sampler's
        record of its divergences, as a dict does, never count as converged.
    structure, data, prefix, **options
        The same as were given to `numpyro_model`.

    Returns
    -------
    Posterior
        It serves the plots, the scores and the certificates like any other.
    """
    if not isinstance(prefix, str):
        raise ValueError(f'`prefix` must be a string such as "plant_1/", not {prefix!r}.')
    (values, statistics), rng = _arrays(samples), np.random.default_rng(0)
    problem = build_problem(structure, data, **options)
    found = calibrated(explore(problem, rng), rng)  # it decides on a disturbance, and so on the sites
    chains, params, coefficients = _sites(found.problem, values, prefix)
    problem, solver = found.problem, build_solver(found.problem, found.evaluator, collapse=False)

    x = solver.coordinates(Draws(params, coefficients, np.zeros(0)))
    points = solver.points(x)._replace(params=params, drawn=coefficients)
    flat = solver.draws(points)
    if not (np.isfinite(x).all() and np.isfinite(flat.noise_cov).all()):
        raise ValueError("Some samples give a predictor that diverges. Check that they belong to this model.")
    statistics = {name: v for name, v in statistics.items() if v.shape == (chains, len(x) // chains)}
    diagnostics = diagnose(found, flat, chains, int(np.sum(statistics.get("diverging", 0))), len(x))
    estimates = map_estimate(problem, found.solver, found.modes).joined(
        mean_estimate(problem, solver, x, points)
    )

    proposal = _fitted_density(found, x, rng)
    sample = Sample(
        problem, flat.in_chains(chains), estimates, statistics, diagnostics, proposal, {}, True, solver
    )
    _warn_if_foreign(sample)
    warn_of(posterior := Posterior(sample), stacklevel=4)
    return posterior


def _arrays(samples: Any) -> tuple[Mapping[str, Any], dict[str, np.ndarray]]:
    """The sites' values, and the sampler's statistics (chains, draws)."""
    if isinstance(samples, numpyro.infer.MCMC):
        if samples.last_state is None:
            raise ValueError("This `MCMC` has no samples yet. Call its `run` first.")
        extra = samples.get_extra_fields(group_by_chain=True)
        kept = {name: np.asarray(extra[name]) for name in ("diverging", "energy") if name in extra}
        return samples.get_samples(group_by_chain=True), kept
    if hasattr(samples, "posterior"):
        stats = samples["sample_stats"].data_vars if "sample_stats" in samples else {}
        kept = {name: v.values for name, v in stats.items() if v.dtype.kind in "bif"}
        return {
            name: v.transpose("chain", "draw", ...).values
            for name, v in samples["posterior"].data_vars.items()
        }, kept
    if not isinstance(samples, Mapping):
        raise ValueError(
            f"`samples` must be an MCMC, ArviZ's container or a dict, not {type(samples).__name__}."
        )
    return samples, {}


def _sites(problem: Problem, values: Mapping[str, Any], prefix: str) -> tuple[int, Params, np.ndarray]:
    """The number of chains, and the flat parameters and coefficients."""
    design, found, batch = problem.design, {}, None
    shapes = {name: prior.shape() for name, prior in design.prior.sites.items()}
    if design.count:
        in_units = f"{prefix}coefficients" not in values and f"{prefix}unit_coefficients" in values
        shapes["unit_coefficients" if in_units else "coefficients"] = (design.count,)
    for name, shape in shapes.items():
        if prefix + name not in values:
            raise ValueError(
                f"The samples have no site {prefix + name!r}, only {', '.join(map(repr, values))}. Give the "
                "structure, the `prefix` and the options that the model had."
            )
        array = as_array(prefix + name, values[prefix + name])
        batch = batch or array.shape[: max(array.ndim - len(shape), 0)]
        if len(batch) not in (1, 2) or array.shape != (*batch, *shape) or batch[-1] < FEWEST:
            raise ValueError(
                f"The samples of {prefix + name!r} have shape {array.shape}, and one draw has {shape}. Give at "
                f"least {FEWEST} draws of each site, as (draws, ...) or (chains, draws, ...), from a model "
                "with this structure, these records and these options."
            )
        found[name] = array.reshape(math.prod(batch), *shape)
        if name in design.prior.sites and not np.all(design.prior.sites[name].support(found[name])):
            raise ValueError(
                f"Samples of {prefix + name!r} lie outside its prior. Give the model's `priors`."
            )

    assert batch is not None
    params = {name: found[name] for name in design.prior.sites}
    coefficients = found.get("coefficients", np.zeros((math.prod(batch), 0)))
    if "unit_coefficients" in found:
        coefficients = map_rows(
            _from_units, (design, problem.scaling.scale), params, found["unit_coefficients"]
        )
    return math.prod(batch[:-1]), params, coefficients


def _from_units(context: tuple[Design, Any], params: Params, unit: jax.Array) -> jax.Array:
    return context[0].coefficient_prior(params, context[1]).at(unit)


def _fitted_density(found: Exploration, x: np.ndarray, rng: np.random.Generator) -> Mixture:
    """A mixture about the samples. Where they are too few to show its shape, it keeps that of the best mode."""
    known = found.modes[0].factor
    factor = linalg.block_diag(known, np.eye(x.shape[1] - len(known)))
    points = x[:: 1 + len(x) // 4000]
    start = Mixture.of([1.0], [x.mean(axis=0)], [factor]).refit(points, x.shape[1], 1)
    return start.grown(points, rng) if len(points) >= 100 else start


def _warn_if_foreign(sample: Sample) -> None:
    """Posterior draws lie about size / 2 nats below the mode."""
    size = sample.solver.size
    joint = sample.log_densities(sample.point("map").joined(sample.draws.spread_out(100)))[0]
    if not (short := joint[0] - np.median(joint[1:])) < 2 * size + 20:
        warnings.warn(
            f"These samples lie {short:.3g} nats below the model's mode, where its own draws would lie about "
            f"{size / 2:g} below. Check that the inference converged, and that it had these records and options.",
            SysIdWarning,
            stacklevel=4,
        )
