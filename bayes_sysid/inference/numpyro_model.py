"""The posterior that `fit` samples, written out as an ordinary NumPyro model with nothing integrated out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from ..data.record import Data
from ..losses import log_volume, loss_of, noise_variance
from ..risk.choice import error_evaluator
from ..risk.columns import full_vector
from ..structures.base import Filter, Regression, Structure
from ..structures.stability import barrier, plant_dynamics
from .draws import impulse_lags
from .exploration import explore, tilt_awaits_search
from .parameters import all_priors, noise_whitener
from .posing import pose
from .problem import Problem


def numpyro_model(structure: Structure, data: Data | Sequence[Data], **options: Any) -> Callable[..., None]:
    """A model for NumPyro's `MCMC`, `SVI` or `Predictive`. The options are `fit`'s, from `loss` to `stable`.

    Its sites are those of `Posterior.idata`, the scaled "coefficients", and the one-step "prediction". Ordinary
    Bayes with the quadratic loss observes the site "y"; `model(observe=False)` samples it instead, each row given
    the measured past. Any other posterior enters as the factor "loss". It runs in the caller's precision.
    """
    problem = pose(structure, data, **options)
    if tilt_awaits_search(problem):
        problem = explore(problem, np.random.default_rng(0)).problem
    design, ny, scale = problem.design, problem.design.dims.ny, problem.output_scale
    evaluator = error_evaluator(design, problem.signals, problem.rows)
    y = np.concatenate([record.y[design.skip :] for record in problem.records])

    def model(observe: bool = True) -> None:
        params = {
            name: numpyro.sample(name, prior.to_event(len(prior.batch_shape)))
            for name, prior in all_priors(design, problem.infer_noise).items()
        }
        numpyro.factor("pole_prior_tilt", problem.tilt_weight * design.structure.log_tilt(params))
        coefficients = _coefficients(problem, params)
        template = design.structure.template(params, design.dims)
        own = design.split(coefficients).own
        if problem.stable:
            numpyro.factor("stability", -barrier(plant_dynamics(design, template, own), problem.rows))
        scaled = evaluator.errors(template, full_vector(design, template, coefficients))
        errors = scaled * scale[None]
        numpyro.deterministic("prediction", y - errors)
        if len(impulse_lags(problem)):
            numpyro.deterministic("impulse_response", _impulse(problem, template, own))

        if problem.inverse_temperature is not None:
            numpyro.deterministic("noise_std", jnp.sqrt((errors**2).mean(axis=0)))
            mean_loss = loss_of(problem.loss, errors, problem.huber_threshold).mean()
            numpyro.factor("loss", -problem.inverse_temperature * mean_loss)
            return
        whitener = noise_whitener(params)
        root = scale[:, None] * jax.scipy.linalg.solve_triangular(whitener, jnp.eye(ny), lower=True)
        numpyro.deterministic(
            "noise_std", jnp.linalg.norm(root, axis=1) * noise_variance(problem.loss, ny) ** 0.5
        )
        if problem.loss == "quadratic":
            noise = dist.MultivariateNormal(y - errors, scale_tril=root)
            numpyro.sample("y", noise.to_event(1), obs=y if observe else None)
        else:
            per_row = log_volume(problem.loss, ny) + jnp.log(jnp.diag(root)).sum()
            numpyro.factor("loss", -loss_of(problem.loss, scaled @ whitener.T).sum() - len(y) * per_row)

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


def _impulse(problem: Problem, template: Any, own: jax.Array) -> jax.Array:
    """Feed the predictor its own predictions and a unit sample in each input."""
    structure, dims, lags = problem.design.structure, problem.design.dims, impulse_lags(problem)
    if isinstance(structure, Filter):
        A, B, C, D = structure.predictor(template, own, dims)
        start, lags = jnp.zeros((len(A), dims.nu)), lags - structure.shift

        def step(x: jax.Array, u: Any) -> tuple[jax.Array, jax.Array]:
            y = C @ x + D[:, dims.ny :] @ u
            return A @ x + B @ jnp.vstack([y, u]), y

    else:
        assert isinstance(structure, Regression)
        weights, (channels, delays) = structure.weights(template, own, dims), structure.taps(dims).T
        start = jnp.zeros((structure.memory + 1, dims.nz, dims.nu))

        def step(x: jax.Array, u: Any) -> tuple[jax.Array, jax.Array]:
            window = jnp.roll(x, 1, axis=0).at[0, dims.ny :].set(u)
            y = weights @ window[delays, channels]
            return window.at[0, : dims.ny].set(y), y

    pulses = np.eye(lags[-1] + 1, 1)[:, :, None] * np.eye(dims.nu)
    sy, su = np.split(problem.scaling.scale, [dims.ny])
    return jax.lax.scan(step, start, pulses)[1][lags] * (sy[:, None] / su)[None]
