"""Whether a given controller stabilises the plants that the posterior finds plausible, and by how much."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..checks.linear import require_linear_draws
from ..data.record import Data
from ..errors import NotApplicableError, require_count, require_number
from ..inference.linearised import Linearised
from ..inference.posterior import Posterior
from ..lti.model import Model
from ..lti.norms import series
from ..lti.nyquist import loop_angles
from ..lti.system import System, frequency_response, respond
from .controllers import as_controller, is_continuous
from .dynamics import NOT_CONVERGED, spread
from .margins import closed, margins, peak_sensitivity

ON_THE_CIRCLE = 1e-12
MAX_LAGS = 20_000
STEP_DRAWS = 200


class StepBand(NamedTuple):
    """At each of `times`, the response (times, outputs, setpoints) of a stable loop to a unit step in a setpoint."""

    times: np.ndarray
    lower: np.ndarray
    median: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class ClosedLoop:
    """The result of `closed_loop`, with one row for each draw. `pole_radius` is that of the loop's slowest pole.

    The margins are (draws, nu): the least change of gain or phase, up or down, or the least added dead time, at one
    plant input that makes the loop unstable while the other loops stay closed. They are 0 where the loop is unstable
    already, and infinite where no such change exists. `peak_sensitivity` is the largest gain, at any frequency, from
    a disturbance at the outputs to the outputs. It is infinite where the loop is unstable.
    """

    pole_radius: np.ndarray
    gain_margin_db: np.ndarray
    phase_margin_deg: np.ndarray
    inputs: tuple[str, ...]
    notes: tuple[str, ...]
    delay_margin: np.ndarray
    peak_sensitivity: np.ndarray
    _models: list[Model]
    _controller: System
    _record: Data

    @property
    def stable(self) -> np.ndarray:
        """Whether each draw's loop is stable, (draws,)."""
        return self.pole_radius < 1 - ON_THE_CIRCLE

    @property
    def stable_probability(self) -> float:
        """The share of the draws with a stable loop. It is a Monte Carlo estimate, within the fitted structure."""
        return float(self.stable.mean())

    def step_band(self, lags: int | None = None, level: float = 0.9) -> StepBand:
        """Pointwise limits over the stable draws. By default it runs until a typical loop has settled."""
        tail, stable = (1 - require_number("level", level, 0, 1)) / 2, np.flatnonzero(self.stable)
        if not len(stable):
            raise NotApplicableError(
                "The loop is unstable for every draw, so it has no step response to show."
            )
        if lags is None:
            typical = _setpoint_steps(self._models[stable[len(stable) // 2]], self._controller, MAX_LAGS)
            moving = (np.abs(typical - typical[-1]) > 0.02 * np.abs(typical).max()).any(axis=(1, 2))
            lags = int(np.clip(1.5 * np.flatnonzero(moving).max(initial=0), 20, MAX_LAGS))
        lags, chosen = require_count("lags", lags, 2, MAX_LAGS), stable[:: -(-len(stable) // STEP_DRAWS)]
        steps = [_setpoint_steps(self._models[k], self._controller, lags) for k in chosen]
        return StepBand(
            np.arange(lags) * self._models[0].dt, *np.quantile(steps, [tail, 0.5, 1 - tail], axis=0)
        )

    def __repr__(self) -> str:
        lines = [
            f"The loop is stable for {self.stable.sum()} of {len(self.stable)} posterior draws "
            f"({self.stable_probability:.1%}). Margins, as median and 90% interval:"
        ]
        margins = zip(
            self.inputs, self.gain_margin_db.T, self.phase_margin_deg.T, self.delay_margin.T, strict=True
        )
        for name, gain, phase, delay in margins:
            lines.append(
                f"  at {name!r}: gain {spread(gain)} dB, phase {spread(phase)} degrees, delay {spread(delay)}"
            )
        return "\n".join([*lines, f"  peak sensitivity {spread(self.peak_sensitivity)}", *self.notes])


def closed_loop(posterior: Posterior | Linearised, controller: Any, *, draws: int = 500) -> ClosedLoop:
    """Close the loop u = controller(r - y) around each draw, and find its stability and margins.

    Parameters
    ----------
    posterior
        That of a linear structure, or a nonlinear one that is `linearised` at an operating point.
    controller
        The result of `tune_pi`, a `Model`, a system of python-control or SciPy, or a constant gain (nu, ny). One in
        continuous time is sampled by Tustin's rule. If its signals bear the plant's names, they are wired by name.
    draws
        The most draws to use.

    Returns
    -------
    ClosedLoop
        The probability of stability, and each draw's margins.

    Notes
    -----
    A continuous controller needs a filter on any derivative, and a discrete one with another `dt` is refused. Give one
    with several channels in a minimal state-space form, since a hidden integrator counts as an unstable pole.
    """
    models = require_linear_draws(posterior, draws, "`closed_loop`")
    system, nu = as_controller(controller, models[0]), models[0].nu
    radius, peak, found = zip(*(_judged(model, system) for model in models), strict=True)
    gain, phase, delay = np.moveaxis(np.array(found), -1, 0)
    notes = ["This is an estimate, not a guarantee: it leaves out dynamics that the structure lacks."]
    if is_continuous(controller) and system.A.size:
        notes.append(f"The controller is taken to run every {models[0].dt:g}, by Tustin's rule.")
    if nu > 1:
        notes.append("Each margin is for one input at a time. Smaller changes at several may destabilise.")
    if not posterior.diagnostics.converged:
        notes.append(NOT_CONVERGED)
    record = posterior.records[0]
    return ClosedLoop(
        pole_radius=np.array(radius),
        gain_margin_db=gain,
        phase_margin_deg=phase,
        inputs=record.input_names,
        notes=tuple(notes),
        delay_margin=delay * record.dt,
        peak_sensitivity=np.array(peak),
        _models=models,
        _controller=system,
        _record=record,
    )


def _judged(model: Model, controller: System) -> tuple[float, float, np.ndarray]:
    """The pole radius, the peak sensitivity, and each input's margins."""
    poles = np.linalg.eigvals(closed(series(model.plant, controller), np.ones(model.nu)).A)
    if not (radius := np.abs(poles).max()) < 1 - ON_THE_CIRCLE:
        return radius, np.inf, np.zeros((model.nu, 3))

    def at_inputs(w: np.ndarray) -> np.ndarray:
        return frequency_response(controller, w) @ model.frequency_response(w / model.dt)

    def at_outputs(w: np.ndarray) -> np.ndarray:
        return model.frequency_response(w / model.dt) @ frequency_response(controller, w)

    # A delay line's own poles lie close to the circle, and the even part of the grid resolves them.
    sharp = poles[np.abs(poles) ** len(poles) > 0.3]
    angles = loop_angles(np.r_[sharp, model.poles(), np.linalg.eigvals(controller.A)], len(poles))
    found = [margins(at_inputs, angles, channel) for channel in range(model.nu)]
    return radius, peak_sensitivity(at_outputs, angles), np.array(found)


def _setpoint_steps(model: Model, controller: System, lags: int) -> np.ndarray:
    loop = closed(series(controller, model.plant), np.ones(model.ny))
    steps = [respond(loop, np.tile(unit, (lags, 1)), np.zeros(len(loop.A)))[0] for unit in np.eye(model.ny)]
    return np.stack(steps, axis=-1)
