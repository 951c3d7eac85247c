"""A building's heat-loss coefficient, from a grey box with process and measurement noise.

python heat_loss.py            simulates five days of a small test house, with a tenth of its readings lost.
python heat_loss.py FILE.csv   reads the Armadillo record, whose columns are Time, T_ext, P_hea and T_int.
"""

import sys

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import signal

import bayes_sysid as bs


def house(inner: float, outer: float, air: float, walls: float, draughts: float, sensor: float) -> tuple:
    """Resistances are in K/W and capacities in Wh/K. The states are the air's and the walls' temperatures."""
    conductances = jnp.array([[-1 / inner, 1 / inner], [1 / inner, -1 / inner - 1 / outer]])
    A = conductances / jnp.array([[air], [walls]])
    B = jnp.array(
        [[0.0, 1 / air], [1 / (outer * walls), 0.0]]
    )  # from the outdoor temperature and the heating
    return A, B, jnp.array([1.0, 0.0]), 0, jnp.array([0.0, draughts**2]), sensor**2


GUESSES = {"inner": 0.003, "outer": 0.01, "air": 300.0, "walls": 3000.0, "draughts": 0.1, "sensor": 0.05}
BOX = bs.GreyBox(
    {name: dist.LogNormal(np.log(guess), 1.5) for name, guess in GUESSES.items()},
    house,
    continuous=True,
    derived={"heat_loss": lambda inner, outer: 1 / (inner + outer)},
)


def simulated() -> bs.Data:
    """Its heat loss is 50 W/K."""
    rng, hours = np.random.default_rng(0), np.arange(240) / 2
    outdoors = 10 + 5 * np.sin(2 * np.pi * hours / 24) + np.cumsum(rng.normal(0, 0.2, 240))
    inputs = np.column_stack([outdoors, 1500 * np.repeat(rng.random(20) < 0.5, 12)])
    A, B = (np.array(matrix, float) for matrix in house(0.002, 0.018, 450.0, 4000.0, 0, 0)[:2])
    system = A, np.column_stack([B, [0, 1]]), [[1, 0]], np.zeros((1, 3))
    driven = np.column_stack([inputs, 0.1 * rng.normal(size=240) / np.sqrt(0.5)])
    indoors = signal.lsim(system, driven, hours, X0=[22, 21], interp=False)[1] + 0.03 * rng.normal(size=240)
    return bs.Data(np.where(rng.random(240) < 0.1, np.nan, indoors), inputs, dt=0.5, gaps="keep")


if __name__ == "__main__":
    data = (
        bs.read(sys.argv[1], inputs=["T_ext", "P_hea"], outputs="T_int", dt=0.5)
        if sys.argv[1:]
        else simulated()
    )
    post = bs.fit(BOX, data, robust=True)
    print(post.diagnostics, post.summary(), f"Rows set aside: {post.outliers[0]}", sep="\n\n")
    print(bs.check_residuals(post))
