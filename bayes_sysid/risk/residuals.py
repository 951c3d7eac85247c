"""Prediction errors of many draws in NumPy, a stretch of rows at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..data.scaling import Signals
from ..lti.system import respond
from ..structures.base import Filter, Regression
from ..structures.design import Design


def residuals(
    design: Design, records: Sequence[Signals], template: Any, coefficients: np.ndarray, first: int = 0
) -> Iterator[np.ndarray]:
    """Scaled errors (draws, rows, ny) on the records' rows taken end to end, from row `first` on."""
    structure, dims = design.structure, design.dims
    own, offset, initial = design.split(coefficients)
    width = structure.width(dims) if isinstance(structure, Regression) else dims.nz
    for index, record in enumerate(records):
        state = initial[:, index]
        for start, stop in record.stretches(max(1024, 2**21 // max(len(own) * dims.ny, width))):
            if isinstance(structure, Filter):
                z = record.rows(start, stop)
                predicted, state = respond(structure.predictor(template, own, dims), z, state)
            else:
                assert isinstance(structure, Regression)
                z = record.rows(start - structure.memory, stop)
                weights = structure.weights(template, own, dims)
                flat = weights.reshape(-1, width) @ structure.regressors(z, dims).T
                predicted, z = flat.reshape(len(own), dims.ny, -1).mT, z[structure.memory :]
            if first < len(z):
                yield z[first:, : dims.ny] - predicted[:, first:] - offset[:, None]
            first = max(first - len(z), 0)
