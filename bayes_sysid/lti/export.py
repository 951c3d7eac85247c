"""A model in the forms that python-control, SciPy and MATLAB read."""

from __future__ import annotations

import io
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from ..atomic import as_path, write_files
from ..errors import NotApplicableError, require_extra

if TYPE_CHECKING:
    from .model import Model


def to_control(model: Model) -> Any:
    return require_extra("control", "control", "`to_control`").ss(*_matrices(model), model.dt)


def to_scipy(model: Model) -> Any:
    from scipy import signal

    return signal.StateSpace(*_matrices(model), dt=model.dt)


def to_mat(model: Model, path: str | os.PathLike[str]) -> None:
    from scipy.io import savemat

    target = as_path(path)
    if target.is_dir() or not target.parent.is_dir():
        raise ValueError(f"Cannot write {str(target)!r}. Give the name of a file in a folder that exists.")
    names = ("A", "B", "C", "D", "K", "u_offset", "y_offset", "noise_cov")
    values = {name: getattr(model, name) for name in names if getattr(model, name) is not None}
    content = io.BytesIO()
    savemat(content, values | {"Ts": model.dt}, oned_as="column")
    write_files({target: content.getvalue()})


def _matrices(model: Model) -> list[np.ndarray]:
    if not model.nu:
        raise NotApplicableError(
            "The model has no inputs, so there is no plant to export. Its noise model is (A, K, C, I)."
        )
    return [np.array(matrix) for matrix in model.plant]
