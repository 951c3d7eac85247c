"""A grey box: the heat loss and heat capacities of a house, from a simulated week of half-hourly readings."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import signal

import bayes_sysid as bs

TRUTH = {"inner": 2.0, "outer": 12.0, "air": 1.5, "walls": 8.0}  # resistances in K/kW, capacities in kWh/K


def house(inner: float, outer: float, air: float, walls: float) -> tuple:
    """The states are the air's and the walls' temperatures; the inputs are the outdoor one and the heating."""
    A = jnp.array([[-1 / inner, 1 / inner], [1 / inner, -1 / inner - 1 / outer]]) / jnp.array(
        [[air], [walls]]
    )
    B = jnp.array([[0.0, 1 / air], [1 / (outer * walls), 0.0]])
    return A, B, jnp.array([[1.0, 0.0]]), jnp.zeros((1, 2))


rng, hours = np.random.default_rng(0), np.arange(336) / 2
outdoors = 4 + 5 * np.sin(2 * np.pi * hours / 24) + np.cumsum(rng.normal(0, 0.2, 336))
inputs = np.column_stack([outdoors, 2.5 * np.repeat(rng.random(42) < 0.5, 8)])
indoors = signal.lsim([np.array(m, float) for m in house(**TRUTH)], inputs, hours, X0=[19, 16], interp=False)[
    1
]
data = bs.Data(indoors + rng.normal(0, 0.1, 336), inputs, dt=0.5)

guesses = {"inner": 3.0, "outer": 8.0, "air": 1.0, "walls": 15.0}
priors = {name: dist.LogNormal(np.log(guess), 1.0) for name, guess in guesses.items()}
post = bs.fit(bs.GreyBox(priors, house, continuous=True), data)

print(post.diagnostics)
for name, truth in TRUTH.items():
    low, high = np.quantile(post.idata["posterior"][name].values, [0.05, 0.95])
    print(f"{name}: {low:.2f} to {high:.2f} (90%), truly {truth}")
print(bs.certify(post).statement)
