"""The NumPyro model that defines every posterior. Nothing is integrated out here; see `solvers` for that."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from .design import stability_barrier
from .problem import Problem


def joint_model(problem: Problem) -> Callable[..., None]:
    design, observation, scale = problem.design, problem.observation, problem.output_scale
    table = design.structure.table(design.dims, problem.signals, problem.rows)
    y = np.concatenate([record.y[design.skip :] for record in problem.records])

    def model(observe: bool = True) -> None:
        sites = design.prior.sites.items()
        params = {name: numpyro.sample(name, prior.to_event(len(prior.batch_shape))) for name, prior in sites}
        numpyro.factor("pole_prior_tilt", problem.tilt_weight * design.log_tilt(params))
        coefficients, template = _coefficients(problem, params), design.template(params)
        if problem.stable:
            dynamics = design.plant_dynamics(template, coefficients)
            numpyro.factor("stability", -stability_barrier(dynamics, problem.rows))
        errors = table.errors(template, design.full_vector(template, coefficients))
        prediction = numpyro.deterministic("prediction", y - errors * scale[None])
        covariance = observation.covariance(params)
        covariance = errors.T @ errors / len(y) if covariance is None else covariance
        for name, value in problem.responses(template, coefficients, covariance).items():
            numpyro.deterministic(name, value)
        if problem.infer_noise and observation.loss.quadratic:
            noise = dist.MultivariateNormal(
                prediction, scale_tril=scale[:, None] * jnp.linalg.inv(observation.whitener(params))
            )
            numpyro.sample("y", noise.to_event(1), obs=y if observe else None)
        else:
            weights = observation.log_weights(params, errors, scale, len(y))
            numpyro.factor("loss", weights.sum() - problem.log_units)

    return model


def _coefficients(problem: Problem, params: dict[str, Any]) -> Any:
    if not problem.design.count:
        return jnp.zeros(0)
    prior = problem.design.coefficient_prior(params, problem.scaling.scale)
    if prior.precision is None:
        return numpyro.sample("coefficients", dist.Normal(0.0, prior.scale).to_event(1))
    # A kernel's late taps are far smaller than its first, so they are sampled in units of their prior size.
    unit = dist.MultivariateNormal(jnp.zeros(len(prior.scale)), precision_matrix=prior.precision)
    return numpyro.deterministic("coefficients", prior.scale * numpyro.sample("unit_coefficients", unit))
