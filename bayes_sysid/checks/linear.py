"""The linear models that stand for fitted ones. Nothing here asks what kind a model is."""

from collections.abc import Sequence

import numpy as np

from ..core.fitted import Fitted
from ..data.record import Data
from ..errors import NotApplicableError, require_count
from ..inference.posterior import Posterior, sample_of
from ..lti.model import Model


def as_linear(model: Fitted) -> Model | None:
    """Its linearisation, if that needs no operating point."""
    try:
        return model.linearised()
    except NotApplicableError:
        return None


def at_mean_input(model: Fitted, records: Sequence[Data]) -> Model | None:
    """Its linearisation at the inputs' mean, if it settles there."""
    try:
        return model.linearised(np.mean([record.u.mean(axis=0) for record in records], axis=0))
    except NotApplicableError:
        return None


def linear_draws(posterior: Posterior, count: int) -> list[Model]:
    """Up to `count` draws, or none if they would need an operating point."""
    if not as_linear(sample_of(posterior).model("map")):
        return []
    return [draw.linearised() for draw in posterior.models(count)]


def require_linear_draws(
    posterior: Posterior, draws: int, purpose: str, *, inputs: bool = True
) -> list[Model]:
    """The draws, for a `purpose` that needs a linear model and, if so marked, one with inputs."""
    models = linear_draws(posterior, require_count("draws", draws, 1))
    if not models:
        raise NotApplicableError(
            f"{purpose} needs a linear model, and {type(posterior.structure).__name__} is not one. Judge "
            "it by `predict` and `simulate`, or fit a linear structure such as StateSpace."
        )
    if inputs and not posterior.records[0].nu:
        raise NotApplicableError(f"{purpose} needs a model with inputs. Fit a record that has `u`.")
    return models
