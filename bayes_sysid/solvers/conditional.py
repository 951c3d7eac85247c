"""Gaussians that resemble the coefficients' posterior given the parameters.

They serve only as a change of variables. A poor one slows the sampler, and leaves the density as it is.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from ..core.derived import Derived


class Conditional(NamedTuple):
    """A Gaussian for the coefficients given the parameters, in units of their prior's scale."""

    mean: Any
    root: Any  # upper triangular, of the precision
    value: Any = 0.0  # the quadratic energy at `mean`, with the root's ln det if marginal
    squares: Any = 0.0  # the sum of the whitened errors' squares at `mean`, from lag sums
    rounding: Any = 0.0  # a rough size, in nats, of the rounding error in `value`


def updated(start: Conditional, residuals: Callable[[Any, Any], Any], steps: int) -> Conditional:
    """`start` times exp(-|residuals|^2 / 2), by Gauss-Newton steps. `residuals(g, at)` is linearised in g at `at`."""

    def step(state: Any, _: None) -> tuple[Any, None]:
        at = state[0]
        value, linear = jax.linearize(lambda g: residuals(g, at), at)
        few = len(value) < len(at)
        slopes = jax.jacrev(linear)(at) if few else jax.vmap(linear, out_axes=1)(jnp.eye(len(at)))
        whitened = solve_triangular(start.root, slopes.T, trans="T")
        root = jnp.linalg.cholesky(jnp.eye(len(at)) + whitened @ whitened.T).T @ start.root
        pull = slopes.T @ (slopes @ (at - start.mean) - value)
        return (start.mean + solve_triangular(root, solve_triangular(root, pull, trans="T")), root), None

    return Conditional(*jax.lax.scan(step, (start.mean, start.root), length=steps)[0])


def misfit(name: str, derived: Derived, at: Derived) -> jax.Array:
    """How many of its prior's deviations a derived quantity is from that prior's middle.

    The DC gain is a ratio whose denominator may pass through zero. Its misfit is measured with the
    denominator `at` another point, which makes it linear in the coefficients.
    """
    middle, spread = derived.design.prior.typical[name]
    if name != "dc_gain" or name in derived.design.structure.quantities:
        return ((derived.known(name) - middle) / spread).ravel()
    (F, G), unit = derived.steady_state(), derived.in_units(jnp.ones(middle.shape))
    return (jnp.linalg.solve(at.steady_state()[0], G - F @ (middle / unit)) * unit / spread).ravel()
