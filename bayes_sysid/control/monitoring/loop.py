"""The loop around the plant as it is now."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ...lti.model import Model
from ...lti.nyquist import encircles_nothing, pole_turns
from ...lti.system import System, frequency_response
from ..margins import sensitivities
from ..pid_search import angles_for, stacked_poles
from .moves import Found


def peak_sensitivities(models: Sequence[Model], findings: Sequence[Found], controller: System) -> np.ndarray:
    """Each draw gets its own draw of the moves."""
    poles = stacked_poles([model.delayed_plant.poles().astype(complex) for model in models])
    added = [
        sizes[2] * path.delay_unit
        for f in findings
        for path, sizes in zip(f.output.paths, f.story.sizes, strict=True)
    ]
    angles = angles_for(poles, max(model.order for model in models) + int(2 * max(0, *added)))
    responses, rng = (
        np.array([model.frequency_response(angles / model.dt) for model in models]),
        np.random.default_rng(0),
    )
    for i, output, story, _, cov in findings:
        draws = rng.multivariate_normal(story.sizes.ravel(), cov, len(models)).reshape(len(models), -1, 3)
        for k, p in np.argwhere((draws := draws * (story.sizes != 0)).any(axis=-1)):
            path = output.paths[p]
            own = partial(_path_response, models[k], i, path.source)
            responses[k, :, i, path.source] = path.moved_response(own, draws[k, p], story.stretches, angles)
    gains, difference = sensitivities(responses @ frequency_response(controller, angles))
    turns = pole_turns(poles, angles) * pole_turns(np.linalg.eigvals(controller.A), angles)
    return np.where(encircles_nothing(difference * turns), gains.max(axis=1), np.inf)


def _path_response(model: Model, i: int, j: int, angles: np.ndarray) -> np.ndarray:
    return model.frequency_response(angles / model.dt)[:, i, j]
