"""Checking the matrices and vectors that a user gives."""

from typing import Any

import numpy as np


def as_array(name: str, values: Any, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """A finite, read-only copy. A scalar 0 fills `shape`, and a vector may stand for a row or a column."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("it is complex")
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must hold real numbers ({error}).") from None
    if not np.isfinite(array).all():
        raise ValueError(f"`{name}` holds NaN or infinity. Give finite numbers.")
    if shape is not None and array.shape != shape:
        if array.ndim == 0 and array == 0:
            array = np.zeros(shape)
        elif array.ndim < len(shape) and array.size == np.prod(shape) == max(shape):
            array = array.reshape(shape)
        else:
            raise ValueError(f"`{name}` has shape {array.shape}, but the other arguments call for {shape}.")
    array.flags.writeable = False
    return array


def positive_array(name: str, values: Any, count: int) -> np.ndarray:
    """(count,), from one number for all or from one for each."""
    array = as_array(name, values)
    if array.shape not in ((), (1,), (count,)) or not ((array > 1e-100) & (array < 1e100)).all():
        each = f", or {count} of them" if count > 1 else ""
        raise ValueError(f"`{name}` must be a positive number{each}, but is {values!r}.")
    return array * np.ones(count)
