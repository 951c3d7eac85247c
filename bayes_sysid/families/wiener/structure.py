"""A linear plant that is seen through a sensor with a known, saturating curve."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from ...core.protocols import Dims, Params, Predictor
from ...data.record import Data
from ...errors import DataError, require_choice, require_count, require_number, set_fields

CURVES = {  # each rises from -1 to 1, with the slope 1 at 0
    "tanh": jnp.tanh,
    "arctan": lambda x: 2 / np.pi * jnp.arctan(np.pi / 2 * x),
    "clip": lambda x: jnp.clip(x, -1.0, 1.0),
}


@dataclass(frozen=True)
class Wiener:
    """y = curve(lags(bias + gain u)) + e, in the data's own units. Each output has its own lags, gains and bias.

    Parameters
    ----------
    curve
        "tanh", "arctan" or "clip". Midway between the limits, each passes its argument on unchanged.
    limits
        The lowest and the highest value of the curve, for all outputs. Take them from what you know of the sensor,
        since a certificate assumes that they were not read off the record.
    lags
        How many first-order lags lie in series, from 1 to 3.

    Notes
    -----
    With m for the middle of the limits and h for half their distance, an output is m + h f((x - m) / h), where x leaves
    the last lag. For "arctan", f(s) is (2 / pi) arctan(pi s / 2). An input first acts one row later, and there is no
    dead time. `gain` is Cauchy about 0 and `bias` about m, both with the scale 2h. The slowest `time_constant` is
    log-normal about 10 rows, with a deviation of 2 in its logarithm, and each further `lag_ratio` is uniform from 0 to
    1.
    """

    curve: str
    limits: tuple[float, float]
    lags: int = 1

    initial_std = 3.0  # the states are in the units of `CURVES`

    def __post_init__(self) -> None:
        require_choice("curve", self.curve, CURVES)
        if not isinstance(self.limits, tuple | list) or len(self.limits) != 2:
            raise ValueError(f"`limits` must be a pair such as (0, 100), but is {self.limits!r}.")
        low = require_number("limits[0]", self.limits[0], -1e12, 1e12)
        high = require_number("limits[1]", self.limits[1], low, 1e12)
        set_fields(self, limits=(low, high), lags=require_count("lags", self.lags, 1, 3))

    @property
    def words(self) -> str:
        lags = "1 lag" if self.lags == 1 else f"{self.lags} lags"
        return f"a Wiener model with {lags} and the curve {self.curve}"

    def check_record(self, record: Data) -> None:
        """Noise, spikes and some drift may pass the limits, but not a tenth of the values by a quarter of the span."""
        low, high = self.limits
        margin = (high - low) / 4
        beyond = ((record.y < low - margin) | (record.y > high + margin)).sum(axis=0)
        for i in np.flatnonzero(beyond > 0.1 * np.isfinite(record.y).sum(axis=0)):
            raise DataError(
                f"Output {record.output_names[i]!r} has {beyond[i]} values far outside `limits`, which are {low:g} "
                f"and {high:g}. Give the sensor's range in the record's units."
            )

    def prior(self, dims: Dims) -> Params:
        """The inputs' units and levels are not known, so the gain and the bias have heavy tails."""
        (low, high), outputs = self.limits, np.ones(dims.ny)
        sites = {
            "gain": dist.Cauchy(np.zeros((dims.ny, dims.nu)), high - low),
            "bias": dist.Cauchy(outputs * (low + high) / 2, high - low),
            "time_constant": dist.LogNormal(outputs * np.log(10 * dims.dt), 2.0),
        }
        if self.lags > 1:  # each further time constant over the one before it, so that the lags cannot swap
            sites["lag_ratio"] = dist.Uniform(np.zeros((dims.ny, self.lags - 1)), 1.0)
        return {name: numpyro.sample(name, prior) for name, prior in sites.items()}

    def predictor(self, params: Params, dims: Dims) -> Predictor:
        low, high = self.limits
        middle, half = (low + high) / 2, (high - low) / 2
        times = [params["time_constant"]]
        for lag in range(self.lags - 1):
            times.append(times[-1] * params["lag_ratio"][:, lag])
        poles = [jnp.exp(-dims.dt / time) for time in times]

        def predict(state: jax.Array, u: jax.Array) -> jax.Array:
            return middle + half * CURVES[self.curve](state[-1])

        def update(state: jax.Array, y: jax.Array, u: jax.Array) -> jax.Array:
            signal, following = (params["bias"] + params["gain"] @ u - middle) / half, []
            for pole, x in zip(poles, state, strict=True):
                signal = pole * x + (1 - pole) * signal
                following.append(signal)
            return jnp.stack(following)

        return Predictor(jnp.zeros((self.lags, dims.ny)), predict, update)
