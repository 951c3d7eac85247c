"""The quadratic loss of a `Filter` from the record's lag sums, at a cost that does not depend on its length.

The regressor of column c of B is psi_c(t) = sum_k C A^(k-1) z_c(t-k); an initial state is one more column,
driven by a unit sample just before its record. With R_dc(k) = sum_t z_d(t) z_c(t-k), P = A'PA + C'WC,
U_dc = sum_k A^(k-1) R_dc(k) and X_c = sum_k A^(k-1) z_c(N-k),

    sum_t psi_c' W psi_d = P A U_cd + (P A U_dc)' + P R_cd(0) - X_c' P X_d,
    sum_t psi_c' W z_d   = U_dc' C' W.

The first three terms sum over all time, and the last takes away what comes after the record's end.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import fft

from ...core.tables import with_constant
from ...data.record import CHUNK_ROWS
from ...data.scaling import Signals
from ...errors import DataError
from ...lti.series import BLOCK, NEGLIGIBLE, lyapunov, powers, series
from ...lti.system import System
from .recursion import from_rest, rests_of

SMALLEST_TABLE = 640 * BLOCK  # lags. Enough for poles up to 0.999, so most records share compiled code
SPARE_ENTRIES = 2**23  # a larger table is cut to what the record needs
MAX_ENTRIES = 2 * 10**8


class LagSums(NamedTuple):
    """`weights` holds every sequence whose power series is needed, and `products` the sums at lag 0.

    `rests` is as for `from_rest`.
    """

    weights: np.ndarray
    filled: np.ndarray
    products: np.ndarray
    rests: np.ndarray | None

    def records(self, nz: int) -> int:
        return (self.weights.shape[1] // (nz + 1) - nz) // 2

    def gram(self, template: System, whitener: jax.Array) -> jax.Array:
        """The Gram matrix of the columns that `columns.full_vector` multiplies."""
        A, C = template.A, whitener @ template.C
        n, nz = template.B.shape
        records = self.records(nz)
        driven = nz + records

        stack, leap = powers(A)
        sums = series(stack, leap, self.weights, self.filled)
        seen = (C @ stack).reshape(-1, n)
        P = lyapunov(leap, seen.T @ seen)

        U = sums[: (nz + 1) * driven].reshape(nz + 1, driven, n, n)
        ends = sums[(nz + 1) * driven :].reshape(records, nz + 1, n, n)
        own_start = np.eye(records)[:, :, None, None] * ends[:, nz:]
        X = jnp.concatenate([ends[:, :nz], own_start], axis=1).transpose(0, 2, 1, 3).reshape(records, n, -1)

        half = jnp.einsum("ik,cdkj->cidj", P @ A, U[:nz]).reshape(nz * n, -1)
        half = jnp.pad(half, ((0, records * n), (0, 0)))
        at_zero = jax.scipy.linalg.block_diag(self.products[:nz, :nz], np.eye(records))
        state = half + half.T + jnp.kron(at_zero, P) - jnp.einsum("rkp,rkq->pq", X, P @ X)
        cross = jnp.einsum("ok,dckj->docj", whitener.T @ C, U).reshape(-1, driven * n)
        gram = jnp.block([[state, cross.T], [cross, jnp.kron(self.products, whitener.T @ whitener)]])
        if self.rests is None:
            return gram
        change = from_rest(template, self.rests, jnp.eye(len(gram)))
        return change.T @ gram @ change


def lags_needed(rows: int, max_pole: float) -> int:
    return min(rows + 1, math.ceil(1.1 * math.log(NEGLIGIBLE) / math.log(max_pole)) + 4 * BLOCK)


def lag_sums(records: Sequence[Signals], max_pole: float) -> LagSums:
    longest = max(map(len, records))
    lags = lags_needed(longest, max_pole)
    used, table = -(-lags // BLOCK) * BLOCK, SMALLEST_TABLE
    while table < lags:
        table *= 10
    nz = len(records[0].scaling.scale)
    count = (nz + 1) * (nz + 2 * len(records))
    if count * table > SPARE_ENTRIES:
        table = min(table, 1 << (used - 1).bit_length())
    if count * used > MAX_ENTRIES:
        raise DataError(
            f"{nz} channels and {len(records)} records need {count * used:,} lag sums for poles up to {max_pole}, "
            f"and the limit is {MAX_ENTRIES:,}. Lower `max_pole`, or use fewer channels or records."
        )

    sums = sum((correlations(record, used) for record in records[1:]), correlations(records[0], used))
    heads, ends = np.zeros((nz + 1, len(records), used)), np.zeros((len(records), nz + 1, used))
    for index, record in enumerate(records):
        count = min(len(record), used)
        heads[:, index, :count] = with_constant(record.rows(0, count)).T
        ends[index, :nz, :count] = record.rows(len(record) - count, len(record))[::-1].T
        ends[index, nz, len(record) : len(record) + 1] = 1.0
    driving = np.concatenate([sums[:, :nz, 1:], heads], axis=1)
    sequences = np.concatenate([driving.reshape(-1, used), ends.reshape(-1, used)])

    weights = np.full((table // BLOCK, len(sequences), BLOCK), np.nan)  # a lag that was not summed is no zero
    weights[: used // BLOCK] = sequences.reshape(len(sequences), -1, BLOCK).transpose(1, 0, 2)
    return LagSums(weights, np.asarray(longest // BLOCK + 1), sums[:, :, 0], rests_of(records))


def correlations(record: Signals, lags: int, history: bool = False) -> np.ndarray:
    """R[d, c, k] = sum_t z_d(t) z_c(t-k) for k = 0 ... `lags`, with a constant as the last channel.

    Rows before row 0 count as zero unless `history` is set.
    """
    channels = len(record.scaling.scale) + 1
    total = np.zeros((channels, channels, lags + 1))
    for start, stop in record.stretches(max(CHUNK_ROWS, lags)):
        back = lags if history else min(start, lags)
        z = record.rows(start - back, stop).T
        now, size = stop - start, fft.next_fast_len(stop - start + lags, real=True)
        padded = np.zeros((channels - 1, size))
        padded[:, :now] = z[:, back:]
        present = fft.rfft(padded)
        padded[:, size - back :] = z[:, :back]  # earlier rows wrap round to the end
        past = fft.rfft(padded).conj()
        for d, spectrum in enumerate(present):
            total[d, :-1] += fft.irfft(spectrum * past, size)[:, : lags + 1]
        running = np.concatenate([np.zeros((channels - 1, 1)), np.cumsum(z, axis=1)], axis=1)
        k = np.arange(lags + 1)
        total[-1, :-1] += running[:, np.maximum(back + now - k, 0)] - running[:, np.maximum(back - k, 0)]
        total[:-1, -1] += z[:, back:].sum(axis=1, keepdims=True)
        total[-1, -1] += now
    return total
