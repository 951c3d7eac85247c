"""One model for a whole pool: the members' mean plant, with a disturbance that is fitted to what that leaves."""

from collections.abc import Sequence

import numpy as np

from ..data.record import Data
from ..data.scaling import Scaling
from ..least_squares.rows import sizes_of
from ..lti.average import mean_plant
from ..lti.delays import Delayed
from ..lti.model import Model
from ..lti.predictors import as_predictor, cascade, model_in_units
from ..lti.settling import settled_after
from .colour import MOST_ROWS, fitted_noise

CLOSE = 0.005  # of the step response. A leader that is so near to the mean stands for it


def mean_model(models: Sequence[Model], weights: Sequence[float], records: Sequence[Data]) -> Model | None:
    """None if the first model will do, or if the plants have no mean because one of them is unstable."""
    leader, record = models[0], max(records, key=len)[:MOST_ROWS]
    if len(models) == 1 or not leader.nu or any(model.diverges for model in models):
        return None
    scale, ny = sizes_of(records), leader.ny
    steps = np.array([model.step(len(record)) for model in models]) * scale[ny:] / scale[:ny, None]
    mean = np.tensordot(weights, steps, 1)
    lags = settled_after(mean)
    if np.linalg.norm((steps[0] - mean)[:lags]) <= CLOSE * np.linalg.norm(mean[:lags]):
        return None

    plant, delays = mean_plant(models, weights, scale, len(record))
    scaling, rest = Scaling(_operating_point(models, weights, record), scale), np.zeros(len(scale))
    alone = model_in_units(Delayed(as_predictor(plant), delays), rest, np.eye(ny), scaling, record._channels)
    errors = (record.y - alone.simulate(record, alone.start_from(record))) / scale[:ny]
    noise, noise_cov = fitted_noise(record._with_outputs(errors))
    predictor = cascade(as_predictor(plant), noise)
    added = len(predictor.A) - len(plant.A)
    return model_in_units(
        Delayed(predictor, delays),
        rest,
        noise_cov,
        scaling,
        record._channels,
        disturbance_states=added,
    )


def _operating_point(models: Sequence[Model], weights: Sequence[float], record: Data) -> np.ndarray:
    """Of (y, u). Only an integrator says which inputs the plant rests at."""
    shares = np.array([weight * (not model.stable) for model, weight in zip(models, weights, strict=True)])
    u = (
        shares @ [model.u_offset for model in models] / shares.sum()
        if shares.any()
        else record.u.mean(axis=0)
    )
    levels = [
        model.y_offset + np.nan_to_num(model.dc_gain(), posinf=0.0, neginf=0.0) @ (u - model.u_offset)
        for model in models
    ]
    return np.r_[np.dot(weights, levels), u]
