"""Predictors that read a finite window of the past."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import accumulate, count, islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ...core.linear import IMPULSE_LAGS, LinearStructure
from ...core.offers import Summed, Windowed
from ...core.protocols import Dims, Params
from ...core.structure import BaseStructure, Coefficients, Reads
from ...core.tables import require_room, with_constant
from ...data.missing import has_gaps
from ...data.scaling import Signals
from ...lti.delays import SHORT_LINE, Delayed
from ...lti.system import System
from .disturbed_sums import tap_sums
from .sums import RegressorRows, factored_rows, lagged_equations, normal_equations


class Regression(BaseStructure, Summed, Windowed):
    """prediction = weights @ regressors, with the same regressors for every output.

    The vector of its `RowTable` is, for each output in turn, the weights, the offset and a row of -I.
    """

    @abstractmethod
    def taps(self, dims: Dims) -> np.ndarray:
        """The (channel of z, lag) of each past value that is read."""

    def width(self, dims: Dims) -> int:
        return len(self.taps(dims))

    def size(self, dims: Dims) -> int:
        return 0 if self.bounded else dims.ny * self.width(dims)

    def template(self, params: Params, dims: Dims) -> Any:
        """The weights that are parameters: all of them under a bounded prior, and otherwise none."""
        return params["bounded_coefficients"].ravel() if self.bounded else np.zeros(0)

    def weights(self, template: Any, coefficients: Any, dims: Dims) -> Any:
        flat = template if self.bounded else coefficients
        return flat.reshape(*flat.shape[:-1], dims.ny, self.width(dims))

    def regressors(self, z: np.ndarray, dims: Dims) -> np.ndarray:
        """One row for each row of `z` after the first `memory`, in NumPy."""
        channels, lags = self.taps(dims).T
        return z[np.arange(self.memory, len(z))[:, None] - lags, channels]

    def row_blocks(self, dims: Dims, records: Sequence[Signals]) -> Iterator[np.ndarray]:
        """A row that needs a missing value is left out."""
        for record in records:
            for start, stop in record.stretches(max(4096, 2**22 // self.width(dims))):
                z = record.rows(start - self.memory, stop)
                rows = np.hstack([with_constant(self.regressors(z, dims)), z[self.memory :, : dims.ny]])
                yield rows[~np.isnan(rows).any(axis=1)] if np.isnan(z).any() else rows

    def fixed_vector(self, template: Any, dims: Dims, records: int) -> jax.Array:
        weights = self.weights(template, np.zeros(self.size(dims)), dims)
        return jnp.hstack([weights, np.zeros((dims.ny, 1)), -np.eye(dims.ny)]).ravel()

    def positions(self, dims: Dims, records: int) -> Coefficients:
        width = self.width(dims)
        table = np.arange(dims.ny * (width + 1 + dims.ny)).reshape(dims.ny, -1)
        return Coefficients(table[:, :width].ravel(), table[:, width], np.zeros(0, dtype=int))

    def table(self, dims: Dims, records: Sequence[Signals], rows: int) -> RegressorRows:
        require_room(rows, self.width(dims))
        filled = np.vstack(list(self.row_blocks(dims, records)))
        return RegressorRows(np.pad(filled, ((0, rows - len(filled)), (0, 0))))

    def sums(self, dims: Dims, records: Sequence[Signals], rows: int, disturbed: bool) -> Any:
        return normal_equations(self, dims, records)

    def columns(self, dims: Dims, records: Sequence[Signals], rows: int) -> RegressorRows:
        return factored_rows(self, dims, records)

    def run(self, template: Any, parts: Coefficients, dims: Dims, record: Signals) -> Iterator[np.ndarray]:
        weights = self.weights(template, parts.own, dims).reshape(-1, self.width(dims))
        for start, stop in record.stretches(max(1024, 2**21 // max(weights.shape))):
            z = record.rows(start - self.memory, stop)
            predicted = (weights @ self.regressors(z, dims).T).reshape(len(parts.own), dims.ny, -1).mT
            yield z[self.memory :, : dims.ny] - predicted - parts.offset[:, None]

    def reads(self, template: Any, dims: Dims) -> Reads:
        channels, lags = self.taps(dims).T
        present = np.isin(np.arange(dims.ny, dims.nz), channels[lags == 0])
        return Reads(present, channels.min() < dims.ny, lags.any())


class LinearRegression(Regression, LinearStructure):
    """The regressors are the past values themselves."""

    def vector_size(self, dims: Dims, records: int) -> int:
        return dims.ny * (self.width(dims) + 1 + dims.ny)

    def sums(self, dims: Dims, records: Sequence[Signals], rows: int, disturbed: bool) -> Any:
        if disturbed:
            return tap_sums(self, dims, records)
        if has_gaps([signals.record for signals in records]):
            return normal_equations(self, dims, records)
        return lagged_equations(self, dims, records)

    def tap_matrices(self, template: Any, own: Any, dims: Dims) -> Any:
        """The weights as (..., lag, ny, nz), for at least lags 0 and 1."""
        weights, (channels, lags) = self.weights(template, own, dims), self.taps(dims).T
        xp, source = weights.__array_namespace__(), np.zeros((max(lags.max(), 1) + 1, dims.nz), dtype=int)
        source[lags, channels] = 1 + np.arange(len(lags))
        padded = xp.concat([xp.zeros((*weights.shape[:-1], 1)), weights], axis=-1)
        return padded[..., source].swapaxes(-3, -2)

    def predictor(self, template: Any, own: Any, dims: Dims) -> System:
        xp, taps = own.__array_namespace__(), self.tap_matrices(template, own, dims)
        batch, n = taps.shape[:-3], (taps.shape[-3] - 1) * dims.ny
        A, C = (xp.broadcast_to(m, (*batch, *m.shape)) for m in (np.eye(n, k=dims.ny), np.eye(dims.ny, n)))
        return System(A, taps[..., 1:, :, :].reshape(*batch, n, dims.nz), C, taps[..., 0, :, :])

    def delayed_predictor(self, template: Any, own: Any, dims: Dims) -> Delayed:
        """A short delay stays among the taps."""
        rows = np.broadcast_to(self.delay, dims.nu)
        if rows.sum() <= SHORT_LINE:
            return super().delayed_predictor(template, own, dims)
        return Delayed(self.with_delay(0).predictor(template, own, dims), rows[None])

    def channels(self, dims: Dims) -> np.ndarray:
        return np.tile(self.taps(dims)[:, 0], dims.ny)

    def plant_dynamics(self, template: Any, own: Any, dims: Dims) -> Any:
        row = self._feedback(template, own, dims)
        return np.eye(row.shape[-1], k=-dims.ny) + np.eye(row.shape[-1], dims.ny) @ row

    def impulse_lags(self, dims: Dims) -> np.ndarray:
        channels, lags = self.taps(dims).T
        driven = np.unique(lags[channels >= dims.ny])
        feedback = len(driven) and channels.min() < dims.ny
        return driven[0] + np.arange(max(IMPULSE_LAGS, np.ptp(driven) + 1)) if feedback else driven

    def impulse_response(self, template: Any, own: Any, dims: Dims) -> Any:
        xp, direct = own.__array_namespace__(), self.tap_matrices(template, own, dims)[..., dims.ny :]
        if not self.has_poles(dims):
            return direct[..., self.impulse_lags(dims), :, :]
        return xp.stack(
            list(islice(self._impulse(template, own, dims), len(self.impulse_lags(dims)))), axis=-3
        )

    def step_response(self, template: Any, own: np.ndarray, dims: Dims, lags: range) -> np.ndarray:
        sums = accumulate(self._impulse(template, own, dims))
        return np.stack(list(islice(sums, 0, lags.stop - lags.start, lags.step)), axis=-3)

    def steady_gains(self, template: Any, own: Any, dims: Dims) -> Any:
        return self.tap_matrices(template, own, dims).sum(axis=-3)

    def output_history(self, dims: Dims) -> int:
        channels, lags = self.taps(dims).T
        return int(lags[channels < dims.ny].max(initial=0))

    def has_poles(self, dims: Dims) -> bool:
        return bool(self.channels(dims).min() < dims.ny)

    def _impulse(self, template: Any, own: Any, dims: Dims) -> Iterator[Any]:
        """The response at each lag, from the first of `impulse_lags` on."""
        xp, direct = own.__array_namespace__(), self.tap_matrices(template, own, dims)[..., dims.ny :]
        row = self._feedback(template, own, dims)
        past = xp.zeros((*row.shape[:-2], row.shape[-1], dims.nu))
        for lag in count(self.impulse_lags(dims)[0]):
            yield (tap := row @ past + (direct[..., lag, :, :] if lag < direct.shape[-3] else 0.0))
            past = xp.concat([tap, past[..., : -dims.ny, :]], axis=-2)

    def excitation_needed(self, dims: Dims) -> int:
        return int(np.sum(self.taps(dims)[:, 0] == dims.ny))

    def rescaled_coefficients(
        self, old: Any, new: Any, parts: Coefficients, dims: Dims, ratio: np.ndarray, shift: np.ndarray
    ) -> tuple[Coefficients, Any, Any]:
        channels = self.taps(dims)[:, 0]
        gain = ratio[: dims.ny, None] / ratio[channels]
        weights = self.weights(None, parts.own, dims) * gain
        offset = ratio[: dims.ny] * parts.offset + shift[: dims.ny] - weights @ shift[channels]
        return Coefficients(weights.reshape(len(weights), -1), offset, parts.initial), np.log(gain).sum(), 0.0

    def _feedback(self, template: Any, own: Any, dims: Dims) -> Any:
        """The weights (..., ny, lags x ny) on the past outputs, the latest first."""
        channels, lags = self.taps(dims).T
        past = np.flatnonzero(channels < dims.ny)
        placed = np.eye(dims.ny * lags[past].max(initial=1))[(lags[past] - 1) * dims.ny + channels[past]]
        return self.weights(template, own, dims)[..., past] @ placed
