"""From any object with a prior and a predictor, built in or the user's own, to a structure that a fit can keep."""

from typing import Any

import jax

from ...core.protocols import Dims, LinearPredictor, Predictor, name_of
from ...data.record import Data
from .recurrent import OwnRecurrent
from .structure import OwnLinear, OwnStructure, typical_sites


def adapted(user: Any, dims: Dims, record: Data) -> OwnStructure:
    """If it has a method `check_record`, that may refuse the first record."""
    if hasattr(user, "check_record"):
        user.check_record(record)
    sites, predictor = typical_sites(user, dims)
    if not isinstance(predictor, Predictor | LinearPredictor):
        raise ValueError(
            f"`predictor` must return a bs.Predictor or a bs.LinearPredictor, not {predictor!r}."
        )
    try:
        return (OwnLinear if isinstance(predictor, LinearPredictor) else OwnRecurrent)(user, dims, sites)
    except jax.errors.JAXTypeError as error:
        raise ValueError(
            f"{name_of(user)} failed: {str(error).splitlines()[0]} Its methods must use jax.numpy, and no Python "
            "`if` on the parameters, the state or the signals."
        ) from error
