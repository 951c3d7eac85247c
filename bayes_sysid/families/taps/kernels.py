"""Gaussian priors for the taps of one impulse response.

With k, l = 0, 1, ... and unit amplitude, the covariances are

    tc      decay^max(k, l)
    dc      decay^((k + l) / 2) correlation^|k - l|
    ss      (3 decay^((k + l + max(k, l)) / 3) - decay^max(k, l)) / 2      (second-order stable spline)
    ridge   1 if k = l, else 0
    tailed  p(k) p(l) correlation^|k - l|, where p(k)^2 = decay^k + tail^2 slow^k

Each is a stationary correlation times a profile of deviations, which is decay^(k/2) for the first three. Keeping the
two apart keeps the precision matrix well scaled however fast the taps decay.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np

from ...core.coefficient_prior import CoefficientPrior

KERNELS = ("tc", "dc", "ss", "ridge", "tailed")


def usual_rate(length: Any) -> Any:
    """The -ln(decay) at which the taps' variance falls by a few nats over their `length`. It is the tail's too."""
    return 4 / (length + 4)


def tap_prior(kernel: str, length: int, rate: Any, correlation: Any, tail: Any = None) -> CoefficientPrior:
    """`rate` is -ln(decay). Each argument that the kernel does not use may be None."""
    if kernel == "ridge":
        return CoefficientPrior(jnp.ones(length), jnp.eye(length))
    k = np.arange(length)
    profile = jnp.exp(-jnp.minimum(rate * k / 2, 100.0))
    if kernel == "tailed":
        profile = jnp.hypot(profile, tail * np.exp(-usual_rate(length) * k / 2))
    apart = jnp.abs(jnp.arange(length)[:, None] - jnp.arange(length)[None, :])
    if kernel == "ss":
        # The small diagonal term keeps a very smooth prior's matrix invertible in float64.
        matrix = (3 * jnp.exp(-rate * apart / 6) - jnp.exp(-rate * apart / 2)) / 2 + 1e-10 * jnp.eye(length)
        root = jnp.linalg.cholesky(matrix)
        return CoefficientPrior(profile, jnp.linalg.inv(matrix), -2 * jnp.log(jnp.diag(root)).sum())
    rho = jnp.exp(-rate / 2) if kernel == "tc" else correlation
    rest = -jnp.expm1(-rate) if kernel == "tc" else 1 - rho**2
    diagonal = 1 + rho**2 * ((k > 0) * 1.0 + (k < length - 1) - 1)
    precision = (jnp.where(apart == 0, diagonal[:, None], 0.0) - rho * (apart == 1)) / rest
    return CoefficientPrior(profile, precision, -(length - 1) * jnp.log(rest))
