"""The prior on the pole coordinates of a model with several outputs."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy.special import gammaln


class EvenPoles(dist.Distribution):
    """Coordinates (order, outputs) of a pair whose [C; A] is uniform among matrices with orthonormal columns.

    It treats all combinations of the outputs alike. A Gaussian in the coordinates vanishes where the first outputs
    see the same state, and would cut a posterior in two there. Row j's sinh is a Student-t with order - j degrees
    of freedom, over the root of that number.
    """

    support = dist.constraints.real_vector
    pytree_aux_fields = ("order", "outputs")

    def __init__(self, order: int, outputs: int, *, validate_args: bool | None = None) -> None:
        self.order, self.outputs = order, outputs
        super().__init__((order,), (outputs,), validate_args=validate_args)

    @property
    def freedoms(self) -> np.ndarray:
        return np.arange(self.order, 0, -1)

    @property
    def spread(self) -> np.ndarray:
        """About each coordinate's deviation."""
        return np.broadcast_to(1.4 / np.sqrt(self.freedoms)[:, None], self.shape())

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> jax.Array:
        normal = jax.random.normal(key, (*sample_shape, self.order, self.outputs + self.order))
        length = jnp.linalg.norm(jnp.triu(normal[..., self.outputs :]), axis=-1, keepdims=True)
        return jnp.arcsinh(normal[..., : self.outputs] / length)

    def log_prob(self, value: Any, intermediates: Any = None) -> jax.Array:
        squares = jnp.sinh(value) ** 2
        half = np.broadcast_to((self.freedoms + self.outputs) / 2, squares.shape[:-1])
        constant = gammaln(half) - gammaln(half - self.outputs / 2) - self.outputs / 2 * np.log(np.pi)
        return constant + jnp.log1p(squares).sum(axis=-1) / 2 - half * jnp.log1p(squares.sum(axis=-1))
