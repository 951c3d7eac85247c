"""A model to and from the forms of python-control, SciPy and MATLAB."""

import io
import math
import os
from typing import Any

import numpy as np
from scipy import linalg

from ..atomic import as_path, write_files
from ..errors import NotApplicableError, require_extra, require_number
from .system import System


def to_control(plant: System, dt: float) -> Any:
    return require_extra("control", "control", "`to_control`").ss(*_matrices(plant), dt)


def to_scipy(plant: System, dt: float) -> Any:
    from scipy import signal

    return signal.StateSpace(*_matrices(plant), dt=dt)


def paths_to_control(paths: list[list[tuple[np.ndarray, np.ndarray]]]) -> Any:
    """Each path's numerator and denominator in s, as one state-space system.

    From a transfer function python-control would lose tiny coefficients, and simulate a slow plant wrongly.
    """
    from .transfer import balanced, canonical_form  # scipy.signal is slow to import

    plant = _joined([[balanced(canonical_form(*path))[0] for path in row] for row in paths])
    return to_control(plant, 0)


def from_control(system: Any, dt: float | None) -> tuple[System, float | None, dict[str, Any]]:
    """The plant, its sampling time if it has one, and the names that the user gave its signals."""
    from .transfer import canonical_form  # scipy.signal is slow to import

    control = require_extra("control", "control", "`from_control`")
    if not isinstance(system, control.StateSpace | control.TransferFunction):
        raise ValueError(
            f"`system` must be a StateSpace or a TransferFunction of python-control, not {type(system).__name__}."
        )
    if isinstance(system, control.TransferFunction):
        rows = zip(system.num, system.den, strict=True)
        plant = _joined([list(map(canonical_form, *row)) for row in rows])
    else:
        plant = System(system.A, system.B, system.C, system.D)
    if system.dt is None and len(plant.A):
        raise ValueError(
            "The system has dt=None, so it could be in continuous or in discrete time, and those are different "
            "plants. Build it with dt=0 if it is continuous, or with its sampling time if it is discrete."
        )
    labels = {"output_names": (system.output_labels, "y[0]"), "input_names": (system.input_labels, "u[0]")}
    names = {side: given for side, (given, default) in labels.items() if default not in given}
    return *_sampled(plant, system.dt, system.dt == 0 and len(plant.A) > 0, dt), names


def from_scipy(system: Any, dt: float | None) -> tuple[System, float | None]:
    from scipy import signal

    from .transfer import canonical_form

    if not isinstance(system, signal.lti | signal.dlti):
        raise ValueError(
            f"`system` must be an `lti` or a `dlti` of scipy.signal, not {type(system).__name__}."
        )
    if isinstance(system, signal.StateSpace):
        plant = System(system.A, system.B, system.C, system.D)
    elif isinstance(system, signal.ZerosPolesGain):
        plant = canonical_form(*signal.zpk2tf(system.zeros, system.poles, system.gain))
    else:
        plant = canonical_form(system.num, system.den)
    return _sampled(plant, system.dt, isinstance(system, signal.lti) and len(plant.A) > 0, dt)


def _joined(paths: list[list[System]]) -> System:
    """The system that has these as its blocks."""
    rows = []
    for row in paths:
        A, B, C, D = zip(*row, strict=True)
        rows.append(System(linalg.block_diag(*A), linalg.block_diag(*B), np.hstack(C), np.hstack(D)))
    A, B, C, D = zip(*rows, strict=True)
    return System(linalg.block_diag(*A), np.vstack(B), linalg.block_diag(*C), np.vstack(D))


def _sampled(plant: System, own: Any, continuous: bool, dt: float | None) -> tuple[System, float | None]:
    """`own` is the system's sampling time, which is True or None if it was left open."""
    from .transfer import sampled

    dt = None if dt is None else require_number("dt", dt)
    if not len(plant.A):  # a plain gain gets a state that does nothing
        plant = System(np.zeros((1, 1)), 0 * plant.D[:1], 0 * plant.D[:, :1], plant.D)
    if continuous:
        if dt is None:
            raise ValueError("The system is in continuous time. Give `dt`, the record's sampling time.")
        return sampled(plant, dt), dt
    if not own or own is True:
        return plant, dt
    if dt is not None and not math.isclose(own, dt, rel_tol=1e-3):
        raise ValueError(f"The system has dt = {own:g}, and `dt` is {dt:g}. Leave `dt` out.")
    return plant, own


def to_mat(values: dict[str, Any], path: str | os.PathLike[str]) -> None:
    from scipy.io import savemat

    target = as_path(path)
    if target.is_dir() or not target.parent.is_dir():
        raise ValueError(f"Cannot write {str(target)!r}. Give the name of a file in a folder that exists.")
    content = io.BytesIO()
    savemat(content, values, oned_as="column")
    write_files({target: content.getvalue()})


def _matrices(plant: System) -> list[np.ndarray]:
    if not plant.B.shape[1]:
        raise NotApplicableError(
            "The model has no inputs, so there is no plant to export. Its noise model is (A, K, C, I)."
        )
    return [np.array(matrix) for matrix in plant]
