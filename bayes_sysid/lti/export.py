"""A model in the forms that python-control, SciPy and MATLAB read."""

import io
import os
from typing import Any

import numpy as np

from ..atomic import as_path, write_files
from ..errors import NotApplicableError, require_extra
from .system import System


def to_control(plant: System, dt: float) -> Any:
    return require_extra("control", "control", "`to_control`").ss(*_matrices(plant), dt)


def to_scipy(plant: System, dt: float) -> Any:
    from scipy import signal

    return signal.StateSpace(*_matrices(plant), dt=dt)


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
