"""The posterior that `fit` samples, written out as an ordinary NumPyro model with nothing integrated out."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..data.record import Data
from ..model.joint import joint_model
from ..model.structure import BaseStructure
from .arguments import build_problem
from .exploration import explore, tilt_awaits_search


def numpyro_model(
    structure: BaseStructure, data: Data | Sequence[Data], **options: Any
) -> Callable[..., None]:
    """A model for NumPyro's `MCMC`, `SVI` or `Predictive`. The options are `fit`'s, from `loss` to `stable`.

    Its sites are those of `Posterior.idata`, the scaled "coefficients", and the one-step "prediction". Ordinary
    Bayes with the quadratic loss observes the site "y"; `model(observe=False)` samples it instead, each row given
    the measured past. Any other posterior enters as the factor "loss". It runs in the caller's precision.
    """
    problem = build_problem(structure, data, **options)
    if tilt_awaits_search(problem):
        problem = explore(problem, np.random.default_rng(0)).problem
    return joint_model(problem)
