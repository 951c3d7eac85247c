"""The loss of a `Regression`, whose columns do not depend on any parameter and so are summed once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..data.missing import has_gaps
from ..data.scaling import Signals
from ..lti.system import triangular_factor
from ..model.protocols import Dims
from ..structures.regression import Regression, Rows
from ..structures.tables import with_constant
from .lag_sums import correlations


class NormalEquations(NamedTuple):
    products: np.ndarray

    def gram(self, template: Any, whitener: jax.Array) -> jax.Array:
        return jnp.kron(whitener.T @ whitener, self.products)


def factored_rows(structure: Regression, dims: Dims, records: Sequence[Signals]) -> Rows:
    size = structure.width(dims) + 1 + dims.ny
    root = np.zeros((size, size))
    for block in structure.row_blocks(dims, records):
        root = triangular_factor(np.vstack([root, block]))
    return Rows(root)


def normal_equations(structure: Regression, dims: Dims, records: Sequence[Signals]) -> NormalEquations:
    size = structure.width(dims) + 1 + dims.ny
    if not structure.linear or has_gaps([signals.record for signals in records]):
        blocks = structure.row_blocks(dims, records)
        return NormalEquations(sum((b.T @ b for b in blocks), np.zeros((size, size))))
    channels, lags = np.vstack([structure.taps(dims), [(dims.nz, 0)], [(i, 0) for i in range(dims.ny)]]).T
    table = sum(_lagged_products(record, structure.memory) for record in records if len(record))
    return NormalEquations(np.asarray(table)[lags[:, None], channels[:, None], lags, channels])


def _lagged_products(record: Signals, memory: int) -> np.ndarray:
    """T[k, c, l, d] = sum_t z_c(t-k) z_d(t-l). A step down a diagonal gains one row and loses another."""
    first = correlations(record, memory, history=True)
    table = np.empty((memory + 1, len(first), memory + 1, len(first)))
    table[0], table[:, :, 0] = first.transpose(0, 2, 1), first.transpose(2, 1, 0)
    gained = with_constant(record.rows(-memory, 0))[::-1]
    lost = with_constant(record.rows(len(record) - memory, len(record)))[::-1]
    for k in range(memory):
        change = np.multiply.outer(gained[k], gained) - np.multiply.outer(lost[k], lost)
        table[k + 1, :, 1:] = table[k, :, :-1] + change
    return table
