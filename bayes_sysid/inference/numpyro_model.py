"""The posterior that `fit` samples, written out as an ordinary NumPyro model with nothing integrated out."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from numpyro import handlers

from ..core.joint import joint_model
from ..core.protocols import Params, Structure
from ..core.structure import BaseStructure
from ..data.record import Data
from .arguments import build_problem
from .calibration import calibrated
from .exploration import explore, may_learn


def numpyro_model(
    structure: BaseStructure | Structure, data: Data | Sequence[Data], *, prefix: str = "", **options: Any
) -> Callable[..., Params]:
    """The NumPyro model whose posterior `fit` samples, for NumPyro's `MCMC`, `SVI` or `Predictive`.

    Its sites are the parameters, the scaled "coefficients", and in the data's units "noise_std" (ny,),
    "impulse_response" (lags, ny, nu), "dc_gain" (ny, nu), "poles" and the one-step "prediction" (rows, ny). It runs in
    the caller's precision.

    With the noise inferred it observes the site "y", row by row. A missing output is NaN there, and is marginalised.
    At a given temperature the loss enters as the factor "loss".

    Parameters
    ----------
    structure, data, **options
        As in `fit`. The options are those from `loss` to `disturbance`.
    prefix
        Put before each site's name, so that several models can be parts of one.

    Returns
    -------
    callable
        A call returns the sites' values as a dict, without the prefix. `model(observe=False)` samples "y", each row
        given the measured past. `model(priors=...)` takes priors that depend on sites of your own.

    Notes
    -----
    The call first makes the search that `fit` makes, to settle the disturbance, the faults and the tilt. Nothing is
    integrated out and no chain starts at a mode, so on a record with little noise NumPyro may not converge. Turn
    float64 on for the whole program, since JAX can fail when a model moves from one precision to the other.

    The "coefficients" are the structure's own, the offset and the initial states. Under a kernel prior the latent site
    is "unit_coefficients", in units of each one's prior size. The tilt, `stable=True` and priors on derived quantities
    are factors, which NumPyro ignores when it samples a prior. `prior_predictive` and `to_arviz` apply them.
    """
    if not isinstance(prefix, str):
        raise ValueError(f'`prefix` must be a string such as "plant_1/", not {prefix!r}.')
    with jax.core.eval_context(), handlers.block():  # the call may stand inside the user's own model
        problem = build_problem(structure, data, **options)
        if may_learn(problem) or problem.given.calibrated:
            rng = np.random.default_rng(0)
            problem = calibrated(explore(problem, rng), rng).problem
        return joint_model(problem, prefix)
