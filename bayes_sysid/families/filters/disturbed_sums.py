"""The quadratic loss of a `Filter` with a disturbance, at a cost that does not depend on the record's length."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...core.disturbance import Cascade
from ...lti.system import System
from .lag_sums import LagSums
from .recursion import from_rest


class CascadeSums(NamedTuple):
    """A `Filter` and its noise filter together are one filter, whose vector follows linearly from theirs."""

    sums: LagSums

    def gram(self, template: Cascade, whitener: jax.Array) -> jax.Array:
        (A, B, C, _), noise = template
        (n, nz), (k, ny) = B.shape, noise.B.shape
        records = self.sums.records(nz)
        settled = jnp.linalg.solve(jnp.eye(k) - noise.A, noise.B)  # the filter's state under a constant error

        def joint_vector(vector: jax.Array) -> jax.Array:
            gains, initial, direct, offset, own = jnp.split(
                vector, np.cumsum([nz * n, records * n, nz * ny, ny])
            )
            gains = jnp.hstack([-direct.reshape(nz, ny) @ noise.B.T, gains.reshape(nz, n)])
            initial = jnp.hstack(
                [own.reshape(records, k) + (settled @ offset)[None], initial.reshape(records, n)]
            )
            return jnp.concatenate(
                [gains.ravel(), initial.ravel(), direct, offset - noise.C @ settled @ offset]
            )

        units = jnp.eye((nz + records) * n + (nz + 1) * ny + records * k)
        if self.sums.rests is not None:
            units = from_rest(template.plant, self.sums.rests, units)
        change = jax.vmap(joint_vector, 1, 1)(units)
        dynamics = jnp.block([[noise.A, -noise.B @ C], [jnp.zeros((n, k)), A]])
        joint = System(dynamics, np.zeros((k + n, nz)), jnp.hstack([noise.C, C]), None)
        return change.T @ self.sums._replace(rests=None).gram(joint, whitener) @ change
