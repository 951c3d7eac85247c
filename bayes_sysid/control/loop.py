"""Whether a given controller stabilises the plants that the posterior finds plausible, and by how much."""

import html
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import signal

from ..errors import require_extra
from ..inference.posterior import Posterior
from ..lti.model import Model, as_array
from ..lti.norms import series
from ..lti.system import System, spectral_radius
from ..lti.wiring import static
from .dynamics import NOT_CONVERGED, linear_models, spread
from .margins import closed, margins

ON_THE_CIRCLE = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class ClosedLoop:
    """One row for each draw. `pole_radius` is that of the closed loop's slowest pole.

    The margins are (draws, nu): the least change of gain or phase, up or down, at one plant input that makes
    the loop unstable while the other loops stay closed. They are 0 where the loop is unstable already, and
    infinite where no such change exists.
    """

    pole_radius: np.ndarray
    gain_margin_db: np.ndarray
    phase_margin_deg: np.ndarray
    inputs: tuple[str, ...]
    notes: tuple[str, ...]

    @property
    def stable(self) -> np.ndarray:
        return self.pole_radius < 1 - ON_THE_CIRCLE

    @property
    def stable_probability(self) -> float:
        """The share of the draws with a stable loop: a Monte Carlo estimate, within the fitted structure."""
        return float(self.stable.mean())

    def __repr__(self) -> str:
        lines = [
            f"The loop is stable for {self.stable.sum()} of {len(self.stable)} posterior draws "
            f"({self.stable_probability:.1%}). Margins, as median and 90% interval:"
        ]
        margins = zip(self.inputs, self.gain_margin_db.T, self.phase_margin_deg.T, strict=True)
        for name, gain, phase in margins:
            lines.append(f"  at {name!r}: gain {spread(gain)} dB, phase {spread(phase)} degrees")
        return "\n".join([*lines, *self.notes])

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def closed_loop(posterior: Posterior, controller: Any, *, draws: int = 500) -> ClosedLoop:
    """Close the loop u = controller(r - y) around each of up to `draws` draws.

    `controller` is a `Model`, a discrete-time system of python-control or SciPy, or a constant gain. If its
    signals bear the names of the plant's, they are wired by name.
    """
    models = linear_models(posterior, draws, "`closed_loop`")
    system, nu = as_controller(controller, models[0]), models[0].nu
    radius, found = np.empty(len(models)), np.zeros((len(models), nu, 2))
    for i, model in enumerate(models):
        loop = series(model.plant, system)
        radius[i] = spectral_radius(closed(loop, np.ones(nu)).A)
        if radius[i] < 1 - ON_THE_CIRCLE:
            found[i] = [margins(loop, channel) for channel in range(nu)]
    notes = ["This is an estimate, not a guarantee: it leaves out dynamics that the structure lacks."]
    if nu > 1:
        notes.append("Each margin is for one input at a time. Smaller changes at several may destabilise.")
    if not posterior.diagnostics.converged:
        notes.append(NOT_CONVERGED)
    return ClosedLoop(radius, found[..., 0], found[..., 1], posterior.records[0].input_names, tuple(notes))


def as_controller(controller: Any, plant: Model) -> System:
    if hasattr(controller, "dt"):
        system = _state_space(controller)
        if system.A.size:
            _require_dt(controller, plant.dt)
    else:
        system = static(np.atleast_2d(as_array("controller", controller)))
    if system.D.shape != (plant.nu, plant.ny):
        raise ValueError(
            f"The controller's gain has shape {system.D.shape}, but it must take the plant's {plant.ny} "
            f"outputs to its {plant.nu} inputs: shape ({plant.nu}, {plant.ny})."
        )
    reads = _ports(controller, "input", plant.output_names)
    drives = _ports(controller, "output", plant.input_names)
    return System(system.A, system.B[:, reads], system.C[drives], system.D[drives][:, reads])


def _ports(controller: Any, side: str, names: tuple[str, ...]) -> list[int]:
    """The order of a controller's inputs or outputs: by name if they bear the plant's names, else as they stand."""
    frame_axis = getattr(controller, "columns" if side == "input" else "index", ())
    given = getattr(controller, f"{side}_names", getattr(controller, f"{side}_labels", frame_axis))
    own = [] if callable(given) else list(given)
    return [own.index(name) for name in names] if set(own) == set(names) else list(range(len(names)))


def _state_space(controller: Any) -> System:
    try:
        if isinstance(controller, signal.lti | signal.dlti):
            controller = controller.to_ss()
        elif type(controller).__module__.startswith("control."):
            controller = require_extra("control", "control", "This controller").ss(controller)
        return System(*[as_array("controller", getattr(controller, name)) for name in "ABCD"])
    except (ValueError, TypeError, AttributeError, NotImplementedError) as error:
        raise ValueError(
            f"The controller cannot be put in state-space form ({error}). Give a causal linear system, and "
            "one with several channels as matrices: bs.Model(A, B, C, D, dt=...)."
        ) from None


def _require_dt(controller: Any, dt: float) -> None:
    if isinstance(controller, signal.lti) or controller.dt == 0:
        raise ValueError(
            f"The controller is in continuous time. Discretise it at dt = {dt:g} first: "
            f'`.sample({dt:g}, "tustin")` in python-control, or `.to_discrete({dt:g}, "bilinear")` in SciPy.'
        )
    unspecified = controller.dt is True or controller.dt is None
    if not unspecified and not math.isclose(controller.dt, dt, rel_tol=1e-3):
        raise ValueError(
            f"The controller has dt = {controller.dt:g} and the plant dt = {dt:g}. Give both the same."
        )
