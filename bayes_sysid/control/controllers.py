"""The controllers that a loop can be closed with, as sampled systems."""

import math
from typing import Any

import numpy as np
import scipy  # loads scipy.signal only when it is used, which saves the command half a second

from ..errors import require_extra
from ..lti.arrays import as_array
from ..lti.model import Model
from ..lti.system import System
from ..lti.wiring import static
from .pid import PID, continuous_system


def as_controller(controller: Any, plant: Model) -> System:
    if isinstance(controller, PID):
        return _wired_pid(controller, plant)
    if hasattr(controller, "dt"):
        system = _state_space(controller)
    else:
        system = static(np.atleast_2d(as_array("controller", controller)))
    if system.A.size and is_continuous(controller):
        system = _by_tustin(system, plant.dt)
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


def _by_tustin(system: System, dt: float) -> System:
    return System(*scipy.signal.cont2discrete(tuple(system), dt, "bilinear")[:4]) if system.A.size else system


def _wired_pid(controller: PID, plant: Model) -> System:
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
    A, B, C, D = _by_tustin(continuous_system(controller), plant.dt)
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
