"""The controllers that a loop can be closed with, as sampled systems."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # loads scipy.signal only when it is used, which saves the command half a second

from ..errors import require_extra
from ..lti.arrays import as_array
from ..lti.model import Model
from ..lti.system import System
from ..lti.wiring import static


@dataclass(frozen=True, eq=False, repr=False)
class PIController:
    """u = gain (e + the integral of e / integral_time), with e = setpoint - y, in the record's units.

    `loops` names each loop's output and input. With one loop the other fields are numbers, and with several they
    are arrays in that order. `peak_sensitivity` is the loop's for each draw that it was tuned on, and `probability`
    the share of those that are stable and within `max_sensitivity`.
    """

    gain: Any
    integral_time: Any
    loops: tuple[tuple[str, str], ...]
    max_sensitivity: float
    probability: float
    peak_sensitivity: np.ndarray
    warnings: tuple[str, ...]

    @property
    def integral_gain(self) -> Any:
        """`gain` over `integral_time`, which says how fast a load is removed."""
        return self.gain / self.integral_time

    def to_control(self) -> Any:
        """A continuous `control.StateSpace`, from the loops' errors to their inputs."""
        gains, rates = (np.diag(np.atleast_1d(values)) for values in (self.gain, self.integral_gain))
        return require_extra("control", "control", "`to_control`").ss(
            0 * gains, np.eye(len(gains)), rates, gains
        )

    def __repr__(self) -> str:
        settings = zip(self.loops, np.atleast_1d(self.gain), np.atleast_1d(self.integral_time), strict=True)
        return "\n".join(
            [
                *(
                    f"PI from {y!r} to {u!r}: gain {gain:.4g}, integral time {time:.4g}"
                    for (y, u), gain, time in settings
                ),
                f"The peak sensitivity is at most {self.max_sensitivity:g} for {self.probability:.1%} of "
                f"{len(self.peak_sensitivity)} posterior draws. Its median is "
                f"{np.median(self.peak_sensitivity):.3g}.",
                "This is an estimate, not a guarantee: it leaves out dynamics that the structure lacks.",
                *(f"WARNING: {text}" for text in self.warnings),
            ]
        )


def sampled_pi(gains: np.ndarray, rates: np.ndarray) -> System:
    """Separate PI loops by Tustin's rule. `rates` are the integral gains for each row, and one of 0 needs no state."""
    integrating = np.eye(len(gains))[rates != 0]
    return System(
        np.eye(len(integrating)), integrating, rates[:, None] * integrating.T, np.diag(gains + rates / 2)
    )


def as_controller(controller: Any, plant: Model) -> System:
    if isinstance(controller, PIController):
        return _wired_pi(controller, plant)
    if hasattr(controller, "dt"):
        system = _state_space(controller)
    else:
        system = static(np.atleast_2d(as_array("controller", controller)))
    if system.A.size and is_continuous(controller):
        system = System(*scipy.signal.cont2discrete(tuple(system), plant.dt, "bilinear")[:4])
    elif system.A.size:
        _require_dt(controller, plant.dt)
    if system.D.shape != (plant.nu, plant.ny):
        raise ValueError(
            f"The controller's gain has shape {system.D.shape}, but it must take the plant's {plant.ny} "
            f"outputs to its {plant.nu} inputs: shape ({plant.nu}, {plant.ny})."
        )
    reads = _ports(controller, "input", plant.output_names)
    drives = _ports(controller, "output", plant.input_names)
    return System(system.A, system.B[:, reads], system.C[drives], system.D[drives][:, reads])


def is_continuous(controller: Any) -> bool:
    return isinstance(controller, scipy.signal.lti) or getattr(controller, "dt", None) == 0


def _wired_pi(controller: PIController, plant: Model) -> System:
    """By name. One loop fits a plant with one output and one input whatever their names."""
    outputs, inputs = zip(*controller.loops, strict=True)
    if len(outputs) == plant.ny == plant.nu == 1:
        outputs, inputs = plant.output_names, plant.input_names
    if not (set(outputs) <= set(plant.output_names) and set(inputs) <= set(plant.input_names)):
        raise ValueError(
            f"The controller closes the loops {list(controller.loops)}, but the plant has the outputs "
            f"{list(plant.output_names)} and the inputs {list(plant.input_names)}. Tune one for this plant."
        )
    reads, drives = np.equal.outer(outputs, plant.output_names), np.equal.outer(plant.input_names, inputs)
    A, B, C, D = sampled_pi(
        np.atleast_1d(controller.gain), np.atleast_1d(controller.integral_gain) * plant.dt
    )
    return System(A, B @ reads, drives @ C, drives @ D @ reads)


def _ports(controller: Any, side: str, names: tuple[str, ...]) -> list[int]:
    """The order of a controller's inputs or outputs: by name if they bear the plant's names, else as they stand."""
    frame_axis = getattr(controller, "columns" if side == "input" else "index", ())
    given = getattr(controller, f"{side}_names", getattr(controller, f"{side}_labels", frame_axis))
    own = [] if callable(given) else list(given)
    return [own.index(name) for name in names] if set(own) == set(names) else list(range(len(names)))


def _state_space(controller: Any) -> System:
    try:
        if isinstance(controller, scipy.signal.lti | scipy.signal.dlti):
            controller = controller.to_ss()
        elif type(controller).__module__.startswith("control."):
            controller = require_extra("control", "control", "This controller").ss(controller)
        return System(*[as_array("controller", getattr(controller, name)) for name in "ABCD"])
    except (ValueError, TypeError, AttributeError, NotImplementedError) as error:
        raise ValueError(
            f"The controller cannot be put in state-space form ({error}). Give a causal linear system, "
            "so with a filter on any derivative, and one with several channels as matrices: "
            "bs.Model(A, B, C, D, dt=...)."
        ) from None


def _require_dt(controller: Any, dt: float) -> None:
    unspecified = controller.dt is True or controller.dt is None
    if not unspecified and not math.isclose(controller.dt, dt, rel_tol=1e-3):
        raise ValueError(
            f"The controller has dt = {controller.dt:g} and the plant dt = {dt:g}. Give both the same."
        )
