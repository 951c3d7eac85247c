"""The NumPyro model that defines every posterior. Nothing is integrated out here; see `solvers` for that."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from .coefficient_prior import CoefficientPrior
from .derived import Derived, derived_shapes, log_knowledge
from .design import Design, stability_barrier
from .draws import Draws
from .floor import log_floor_factor
from .gaps import PartlyMeasured, Predictions
from .given_priors import shaped_priors
from .observations import Observation
from .prior import Prior
from .problem import Problem
from .protocols import Params

STATIC = {"static": True}


class Weighted(dist.Distribution):
    """`base` times a factor, which `sample` ignores. `numpyro.factor` would pass for an observation in ArviZ."""

    pytree_data_fields, pytree_aux_fields = ("base",), ("log_weight",)

    def __init__(self, base: dist.Distribution, log_weight: Callable[[Any], Any]) -> None:
        self.base, self.log_weight = base, log_weight
        super().__init__(base.batch_shape, base.event_shape, validate_args=False)

    @property
    def support(self) -> Any:  # type: ignore[override]
        return self.base.support

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Any:
        return self.base.sample(key, sample_shape)

    def log_prob(self, value: Any, intermediates: Any = None) -> Any:
        return self.base.log_prob(value) + self.log_weight(value)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PriorModel:
    """The model's latent sites. The last of them carries the factors that belong to no single site."""

    design: Design = field(metadata=STATIC)
    stable: bool = field(metadata=STATIC)
    observation: Observation
    scale: Any
    rows: Any
    tilt_weight: Any
    noise_floor: Any
    disturbance_limit: Any

    @classmethod
    def of(cls, problem: Problem) -> PriorModel:
        learned = problem.learned
        return cls(
            problem.design,
            problem.stable,
            problem.observation,
            problem.scaling.scale,
            problem.rows / learned.widening,
            learned.tilt_weight,
            learned.noise_floor,
            learned.disturbance_limit,
        )

    def sample(
        self, prefix: str = "", priors: Mapping[str, dist.Distribution] | None = None
    ) -> tuple[Params, Any]:
        """The parameters and the coefficients. `priors` come on top of the design's own."""
        design, prior = self.design, self.design.prior.with_given(priors or {})
        params: Params = {}

        def draw(name: str, density: dist.Distribution, log_weight: Callable[[Any], Any]) -> Any:
            return numpyro.sample(
                prefix + name, Weighted(density.to_event(len(density.batch_shape)), log_weight)
            )

        def log_weight(name: str, earlier: Params, value: Any) -> Any:
            cost = prior.pole_costs.get(name)
            tilt = -self.tilt_weight * cost * design.pole_memory(name, value) if cost else 0.0
            last = not design.count and len(earlier) + 1 == len(prior.sites)
            return tilt + (self._log_factor(prior, earlier | {name: value}, jnp.zeros(0)) if last else 0.0)

        for name, density in prior.sites.items():
            if name not in prior.given:
                density = design.structure.prior_given(name, params) or density
            params[name] = draw(name, density, partial(log_weight, name, dict(params)))
        if not design.count:
            return params, jnp.zeros(0)

        gaussian, factor = (
            design.coefficient_prior(params, self.scale),
            partial(self._log_factor, prior, params),
        )
        if "coefficients" in prior.given or not design.has_unit_site:
            density = prior.given.get("coefficients") or _distribution(gaussian)
            return params, draw("coefficients", density, factor)
        # A kernel's late taps are far smaller than its first, so they are sampled in units of their prior size.
        density = prior.given.get("unit_coefficients") or dist.MultivariateNormal(
            jnp.zeros(design.count), precision_matrix=gaussian.precision
        )
        unit = draw("unit_coefficients", density, lambda g: factor(gaussian.at(g)))
        return params, numpyro.deterministic(f"{prefix}coefficients", gaussian.at(unit))

    def _log_factor(self, prior: Prior, params: Params, coefficients: Any) -> Any:
        design, template = self.design, self.design.template(params)
        point = Draws(params, coefficients, self.observation.covariance(params))
        total = design.structure.prior_terms(params).log_factor
        total += log_knowledge(prior.knowledge, Derived(design, self.scale, template, point))
        if self.noise_floor is not None:
            total += log_floor_factor(self.observation, params, self.noise_floor, self.rows)
        if self.disturbance_limit is not None:
            total += design.log_limit_factor(params, self.disturbance_limit, self.rows)
        if self.stable:
            barrier = stability_barrier(design.plant_dynamics(template, coefficients), self.rows)
            total -= jnp.where(jnp.isnan(barrier), jnp.inf, barrier)
        return total


def _distribution(gaussian: CoefficientPrior) -> dist.Distribution:
    if gaussian.precision is None:
        return dist.Normal(gaussian.mean, gaussian.scale)
    root = jnp.linalg.cholesky(jnp.linalg.inv(gaussian.precision))
    return dist.MultivariateNormal(
        gaussian.mean + 0 * gaussian.scale, scale_tril=gaussian.scale[:, None] * root
    )


def joint_model(problem: Problem, prefix: str = "") -> Callable[..., Params]:
    design, observation, scale = problem.design, problem.observation, problem.output_scale
    table = design.table(problem.signals, problem.rows)
    y, latent, rows = problem.outputs, PriorModel.of(problem), problem.loss_rows
    gaps = problem.gaps(problem.rows) if problem.has_gaps else None
    widening = problem.learned.widening
    placeholders = np.concatenate([record.y[design.skip :] for record in problem.completed]) if gaps else y

    @jax.jit  # NumPyro first runs a model outside `jit`, where each small operation would compile alone
    def follow(params: Params, coefficients: jax.Array) -> tuple[jax.Array, Predictions | None, Params]:
        template, covariance, across = design.template(params), observation.covariance(params), None
        errors = table.errors(template, design.full_vector(template, coefficients))
        if gaps:
            spread = observation.spread(params, scale, rows)
            across = gaps.predictions(gaps.feedback(design, template, coefficients, spread), errors)
            errors, measured = across.errors, across.measured.covariance(spread)
        else:
            measured = errors.T @ errors / len(y)
        point = Draws(params, coefficients, measured if covariance is None else covariance)
        derived = Derived(design, problem.scaling.scale, template, point)
        found = {name: derived(name) for name in derived_shapes(design)}
        return errors, across, found | {"prediction": placeholders - errors * scale[None]}

    def model(observe: bool = True, priors: Mapping[str, dist.Distribution] | None = None) -> Params:
        params, coefficients = latent.sample(prefix, shaped_priors(priors or {}, design, observation))
        errors, across, found = follow(params, coefficients)
        for name, value in found.items():
            numpyro.deterministic(prefix + name, value)

        if problem.infer_noise:
            noise = observation.distribution(params, found["prediction"], scale)
            if across:
                noise = PartlyMeasured(observation, params, found["prediction"], across, scale)
            with numpyro.handlers.scale(scale=1 / widening) if widening > 1 else nullcontext():
                numpyro.sample(f"{prefix}y", noise, obs=y if observe else None)
        elif across:
            numpyro.factor(
                f"{prefix}loss", observation.log_weights_of(params, across.measured, scale, rows).sum()
            )
        else:
            numpyro.factor(f"{prefix}loss", observation.log_weights(params, errors, scale, rows).sum())
        return params | {"coefficients": coefficients} | found

    return model
