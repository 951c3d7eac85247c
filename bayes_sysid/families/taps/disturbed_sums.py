"""The quadratic loss of a `Regression` with a disturbance, at a cost that does not depend on the record's length."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import fft

from ...core.disturbance import MAX_ZERO, Cascade
from ...core.protocols import Dims
from ...core.tables import require_room
from ...data.scaling import Signals
from ...lti.series import BLOCK, lyapunov, powers, series
from ..filters.lag_sums import lags_needed
from .sums import Window


class TapSums(NamedTuple):
    """The columns x_a of a `Regression`, each zero outside its record, through the noise filter (A, K, C).

    With P = A'PA + C'WC, M = K'PA - WC, R_ab(k) = sum_t x_a(t) x_b(t-k) and U_ab = sum_k A^(k-1) R_ab(k), the
    filtered columns' products over all time are (W + K'PK) R_ab(0) + M U_ab K + (M U_ba K)'. The state X_a at a
    record's end takes away X_a' P X_b. Most columns are the one before them a row later, so U_ab is U_(a-1)(b-1)
    but for the records' ends. `weights` therefore holds R only where a or b is one of the `leading` columns. After
    that come each record's columns from its start, the same from its end, and a 1 at its length.
    """

    weights: np.ndarray
    products: np.ndarray
    leading: np.ndarray
    first: np.ndarray  # (records, columns)
    last: np.ndarray

    def gram(self, template: Cascade, whitener: jax.Array) -> jax.Array:
        (A, K, C, _), W = template.noise, whitener.T @ whitener
        (records, width), (n, ny) = self.first.shape, K.shape
        stack, leap = powers(A)
        sums, seen = (
            series(stack, leap, self.weights, len(self.weights)),
            (whitener @ C @ stack).reshape(-1, n),
        )
        P = lyapunov(leap, seen.T @ seen)
        M = K.T @ P @ A - W @ C
        pairs, heads, ends, whole = jnp.split(
            sums, len(sums) - records * np.array([2 * width + 1, width + 1, 1])
        )
        heads, ends = heads.reshape(records, width, n, n), ends.reshape(records, width, n, n)

        half = self._along_diagonals(
            *(jnp.einsum("ik,...kl,lj->...ij", M, U, K) for U in (pairs, heads, ends))
        )
        half = half.transpose(2, 0, 3, 1).reshape(ny * width, -1)
        taps = jnp.kron(W + K.T @ P @ K, self.products) + half + half.T

        def from_edge(values: np.ndarray, later: jax.Array) -> jax.Array:
            return values[..., None, None] * np.eye(n)[None, None] + jnp.einsum("ik,rakj->raij", A, later)

        cross = -jnp.einsum("ok,rakj->rjoa", M, from_edge(self.first, heads)).reshape(records * n, -1)
        total = jnp.block([[taps, cross.T], [cross, jnp.kron(np.eye(records), P)]])
        driven = jnp.einsum("raik,ko->rioa", from_edge(self.last, ends), K).reshape(records, n, -1)
        free = jnp.einsum("rs,rij->risj", np.eye(records), whole).reshape(records, n, -1)
        final = jnp.concatenate([driven, -free], axis=2)
        return total - jnp.einsum("rkp,kl,rlq->pq", final, P, final)

    def _along_diagonals(self, pairs: jax.Array, heads: jax.Array, ends: jax.Array) -> jax.Array:
        """M U_ab K for all a and b, as (a, b, ny, ny)."""
        width = len(self.products)
        rows, columns = pairs.reshape(2, -1, width, *pairs.shape[1:])
        is_leading = jnp.any(self.leading, axis=0)
        known = is_leading[:, None] | is_leading[None, :]
        rows, columns = (
            jnp.einsum("la,lbij->abij", self.leading, rows),
            jnp.einsum("lb,laij->abij", self.leading, columns),
        )
        lost = jnp.roll(jnp.einsum("ra,rbij->abij", self.last, ends), (1, 1), axis=(0, 1))
        change = jnp.einsum("raij,rb->abij", heads, self.first) - lost
        given = jnp.where(is_leading[:, None, None, None], rows, columns)

        def down(above: jax.Array, row: Any) -> tuple[jax.Array, jax.Array]:
            found = jnp.where(row[0][:, None, None], row[1], jnp.roll(above, 1, axis=0) + row[2])
            return found, found

        return jax.lax.scan(down, jnp.zeros_like(change[0]), (known, given, change))[1]


def tap_sums(structure: Window, dims: Dims, records: Sequence[Signals]) -> TapSums:
    channels, lags = structure.taps(dims).T
    follows = (np.diff(channels, prepend=-1) == 0) & (np.diff(lags, prepend=0) == 1)
    leading = np.flatnonzero(np.r_[~follows, np.ones(1 + dims.ny, bool)])
    width, longest = len(lags) + 1 + dims.ny, max(map(len, records))
    count = max(BLOCK, 1 << (lags_needed(longest, MAX_ZERO) - 1).bit_length())
    require_room(max(count, longest), 2 * width * (len(leading) + len(records)))

    pairs, products = np.zeros((2, len(leading), width, count)), np.zeros((width, width))
    edges, whole = np.zeros((2, len(records), width, count + 1)), np.zeros((len(records), count))
    for index, record in enumerate(records):
        x = np.vstack([np.zeros((0, width)), *structure.row_blocks(dims, [record])]).T
        size, kept = fft.next_fast_len(len(record) + count + 1, real=True), min(len(record), count + 1)
        spectra = fft.rfft(x, size) if len(record) else np.zeros((width, size // 2 + 1))
        for place, column in enumerate(leading):
            correlation = fft.irfft(spectra[column] * spectra.conj(), size)
            pairs[:, place] += correlation[:, 1 : count + 1], correlation[:, : -count - 1 : -1]
        products += x @ x.T
        edges[:, index, :, :kept] = x[:, :kept], x[:, ::-1][:, :kept]
        whole[index, len(record) : len(record) + 1] = 1.0
    sequences = np.vstack([pairs.reshape(-1, count), edges[..., 1:].reshape(-1, count), whole])
    weights = sequences.reshape(len(sequences), -1, BLOCK).transpose(1, 0, 2)
    return TapSums(weights, products, np.eye(width)[leading], *edges[..., 0])
