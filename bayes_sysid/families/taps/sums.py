"""The loss of a `Regression`, whose columns do not depend on any parameter and so are summed once."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from ...core.protocols import Dims
from ...core.tables import with_constant
from ...data.scaling import Signals
from ...lti.system import triangular_factor
from ..filters.lag_sums import correlations


class Window(Protocol):
    """What the sums need to know of a `Regression`."""

    @property
    def memory(self) -> int: ...
    def taps(self, dims: Dims) -> np.ndarray: ...
    def width(self, dims: Dims) -> int: ...
    def row_blocks(self, dims: Dims, records: Sequence[Signals]) -> Iterator[np.ndarray]: ...


class RegressorRows(NamedTuple):
    """Each row is (regressors, 1, y). For the quadratic loss the rows' triangular factor stands in for them."""

    rows: np.ndarray

    def root(self, template: Any, whitener: jax.Array) -> jax.Array:
        return jnp.kron(whitener, self.rows)

    def errors(self, template: Any, vector: jax.Array) -> jax.Array:
        return -self.rows @ vector.reshape(-1, self.rows.shape[1]).T


class NormalEquations(NamedTuple):
    products: np.ndarray

    def gram(self, template: Any, whitener: jax.Array) -> jax.Array:
        return jnp.kron(whitener.T @ whitener, self.products)


def factored_rows(structure: Window, dims: Dims, records: Sequence[Signals]) -> RegressorRows:
    size = structure.width(dims) + 1 + dims.ny
    root = np.zeros((size, size))
    for block in structure.row_blocks(dims, records):
        root = triangular_factor(np.vstack([root, block]))
    return RegressorRows(root)


def normal_equations(structure: Window, dims: Dims, records: Sequence[Signals]) -> NormalEquations:
    size = structure.width(dims) + 1 + dims.ny
    blocks = structure.row_blocks(dims, records)
    return NormalEquations(sum((b.T @ b for b in blocks), np.zeros((size, size))))


def lagged_equations(structure: Window, dims: Dims, records: Sequence[Signals]) -> NormalEquations:
    """The same, far sooner, where the regressors are the past values themselves and none is missing."""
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
