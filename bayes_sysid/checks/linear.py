"""The linear models that stand for fitted ones. Other modules need not ask what kind a model is."""

from collections.abc import Sequence

import numpy as np

from ..core.fitted import Fitted
from ..core.nonlinear_model import Curve, NonlinearModel
from ..data.record import Data
from ..errors import NotApplicableError, require_count
from ..inference.linearised import Linearised
from ..inference.posterior import Posterior, sample_of
from ..lti.model import Model

FAINT = 0.1  # of a path's largest response at the three levels
LAGS = 500  # over which that is looked for


def as_linear(model: Fitted, u: np.ndarray | None = None) -> Model | None:
    """Its linearisation at the steady inputs `u`, if it has one. Without them, only a linear model has."""
    try:
        return model.linearised(u)
    except NotApplicableError:
        return None


def at_usual_input(model: Fitted, records: Sequence[Data]) -> Model | None:
    """Its linearisation at the inputs' mean, if it settles there.

    In a dead zone or at a limit it hardly answers. A low or a high level of the inputs then serves instead.
    """
    if linear := as_linear(model):
        return linear
    u = np.vstack([record.u for record in records])
    if not (middle := as_linear(model, np.mean([record.u.mean(axis=0) for record in records], axis=0))):
        return None
    found = [middle, *filter(None, (as_linear(model, level) for level in np.quantile(u, [0.1, 0.9], axis=0)))]
    sizes = np.nan_to_num([np.abs(own.step(min(len(u), LAGS))).max(axis=0) for own in found])
    weakest = (sizes / (sizes.max(axis=0) + 1e-300) + ~sizes.any(axis=0)).min(axis=(1, 2), initial=1.0)
    return middle if weakest[0] >= FAINT else found[int(weakest.argmax())]


def steady_outputs(model: Fitted, u: np.ndarray) -> np.ndarray:
    """Those at which it rests under the inputs `u`. A path that integrates adds nothing."""
    linear = model.linearised(u)
    return linear.y_offset + np.nan_to_num(linear.dc_gain(), posinf=0.0, neginf=0.0) @ (u - linear.u_offset)


def steady_point(model: Fitted, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The outputs and the inputs at which it rests. An input that is integrated takes the level that balances it."""
    linear = model.linearised(u)
    u = np.where(np.isfinite(linear.dc_gain()).all(axis=0), u, linear.u_offset)
    return steady_outputs(model, u), u


def curves_of(model: Fitted) -> list[Curve]:
    return model.curves() if isinstance(model, NonlinearModel) else []


def beyond_the_record(model: Fitted, u: np.ndarray) -> list[str]:
    """A sentence, if these inputs take a nonlinear model where its record has not been."""
    message = model.beyond(u) if isinstance(model, NonlinearModel) else None
    return [message] if message else []


def source_of(posterior: Posterior | Linearised) -> Posterior:
    return posterior.source if isinstance(posterior, Linearised) else posterior


def linear_draws(posterior: Posterior | Linearised, count: int) -> list[Model]:
    """Up to `count` draws, or none if they would need an operating point."""
    if isinstance(posterior, Linearised):
        return posterior.models(count)
    if not as_linear(sample_of(posterior).model("map")):
        return []
    return [draw.linearised() for draw in posterior.models(count)]


def require_linear_draws(
    posterior: Posterior | Linearised, draws: int, purpose: str, *, inputs: bool = True
) -> list[Model]:
    """The draws, for a `purpose` that needs a linear model and, if so marked, one with inputs."""
    models = linear_draws(posterior, require_count("draws", draws, 1))
    if not models:
        raise NotApplicableError(
            f"{purpose} needs a linear model, and {type(source_of(posterior).structure).__name__} is not one. Give "
            "it post.linearised(u=...) for the steady inputs at which the plant is to run."
        )
    if inputs and not posterior.records[0].nu:
        raise NotApplicableError(f"{purpose} needs a model with inputs. Fit a record that has `u`.")
    return models
