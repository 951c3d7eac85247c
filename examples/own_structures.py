"""Two structures of your own, each a prior and a predictor: python examples/own_structures.py"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import signal

import bayes_sysid as bs


@dataclass(frozen=True)
class Laguerre:
    """The output is a weighted sum of Laguerre filters of the input, which share one pole."""

    terms: int

    def prior(self, dims: bs.Dims) -> dict:
        pole = numpyro.sample("pole", dist.Uniform(0.0, 0.99))
        size = numpyro.sample("size", dist.LogNormal(0.0, 1.0))
        weights = numpyro.sample("weights", dist.Normal(0.0, size * 0.5 ** np.arange(self.terms)))
        return {"pole": pole, "weights": weights}

    def predictor(self, params: dict, dims: bs.Dims) -> bs.LinearPredictor:
        a, k = params["pole"], np.arange(self.terms)
        apart = k[:, None] - k[None, :]
        below = (1 - a**2) * (-a) ** np.maximum(apart - 1, 0)
        A = jnp.where(apart > 0, below, a * (apart == 0))
        return bs.LinearPredictor(A=A, B=jnp.sqrt(1 - a**2) * (-a) ** k, C=params["weights"])


class SaturatedLag:
    """An actuator that saturates smoothly, before a first-order plant."""

    def prior(self, dims: bs.Dims) -> dict:
        return {
            "limit": numpyro.sample("limit", dist.LogNormal(0.0, 1.0)),
            "gain": numpyro.sample("gain", dist.Normal(0.0, 5.0)),
            "pole": numpyro.sample("pole", dist.Uniform(0.0, 0.99)),
        }

    def predictor(self, params: dict, dims: bs.Dims) -> bs.Predictor:
        limit, gain, pole = params["limit"], params["gain"], params["pole"]

        def predict(state: jnp.ndarray, u: jnp.ndarray) -> jnp.ndarray:
            return state

        def update(state: jnp.ndarray, y: jnp.ndarray, u: jnp.ndarray) -> jnp.ndarray:
            return pole * state + (1 - pole) * gain * limit * jnp.tanh(u / limit)

        return bs.Predictor(state=jnp.zeros(1), predict=predict, update=update)


def records(rows: int = 600) -> tuple[bs.Data, bs.Data]:
    """Of a linear plant with two lags and a gain of 2, and of a saturated lag with the limit 0.8."""
    u, e = np.random.default_rng(0).standard_normal((2, rows))
    linear = signal.lfilter([0, 0.24], np.poly([0.8, 0.4]), u)
    saturated = signal.lfilter([0, 0.4], [1, -0.8], 0.8 * np.tanh(u / 0.8))
    return bs.Data(linear + 0.05 * e, u), bs.Data(saturated + 0.05 * e, u)


if __name__ == "__main__":
    for structure, data in zip((Laguerre(4), SaturatedLag()), records(), strict=True):
        train, test = data.split(0.6)
        post = bs.fit(structure, train)
        print(post, bs.compare(post, test), bs.certify(post).statement, "", sep="\n\n")
