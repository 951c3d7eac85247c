"""A state-space model as a form for least squares. Its states come in sections of one or two, each run by `lfilter`.

A section has the state matrix [[-a1, -a2], [1, 0]], so its two poles may be real or a pair. Its parameters are the
reflection coefficients' coordinates, and its columns of C. B, K, D and the initial state are linear.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from scipy import signal

from ...least_squares.descent import LIMIT
from ...least_squares.rows import Rows, late
from ...lti.system import System


@dataclass(frozen=True)
class SectionForm:
    """With `innovation`, the outputs drive the states too, and the poles are the predictor's."""

    sizes: tuple[int, ...]
    innovation: bool
    delays: tuple[int, ...]
    feedthrough: bool
    radius: float  # of the poles, at most

    @property
    def order(self) -> int:
        return sum(self.sizes)

    def bounded(self, rows: Rows, x: np.ndarray) -> np.ndarray:
        return np.r_[np.clip(x[: self.order], -LIMIT, LIMIT), x[self.order :]]

    def spreads(self, x: np.ndarray) -> np.ndarray:
        """With one output the coefficients can undo any change of C."""
        return np.r_[np.ones(self.order), np.full(len(x) - self.order, float(len(x) > 2 * self.order) / 3)]

    def pair(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A and C."""
        radius, reflections, A = self.radius, np.tanh(x[: self.order]), np.zeros((self.order, self.order))
        for own in self._sections():
            k, first = reflections[own], own.start
            if len(k) == 1:
                A[first, first] = -radius * k[0]
            else:
                A[own, own] = [-radius * k[0] * (1 + k[1]), -(radius**2) * k[1]], [1.0, 0.0]
        return A, x[self.order :].reshape(-1, self.order)

    def columns(self, rows: Rows, x: np.ndarray) -> np.ndarray:
        (A, C), z, ny = self.pair(x), self._signals(rows), len(rows.y)
        found = [np.einsum("oi,ik...->k...o", C[:, own], _states(A[own, own], z)) for own in self._sections()]
        driven = np.moveaxis(np.concatenate(found), -1, 2).reshape(-1, *rows.y.shape)
        direct = np.concatenate(
            [self._inputs(rows)[: len(rows.u) * self.feedthrough], rows.pulses[1:].cumsum(-1)]
        )
        direct = np.eye(ny)[:, None, :, None, None] * direct[:, None]
        return np.concatenate([driven, direct.reshape(-1, *rows.y.shape)])

    def slopes(self, rows: Rows, x: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        (A, C), z = self.pair(x), self._signals(rows)
        pushes = np.tensordot(coefficients[: self.order * len(z)].reshape(self.order, len(z)), z, 1)
        changes = [(self.pair(x + 1e-6 * unit)[0] - A) / 1e-6 for unit in np.eye(self.order, len(x))]
        of_poles, states = [], []
        for own in self._sections():
            states.append(np.einsum("ikk...->i...", _states(A[own, own], pushes[own])))
            moved = np.tensordot([change[own.start, own] for change in changes[own]], states[-1], 1)
            of_poles.append(np.einsum("oi,ip...->po...", C[:, own], _states(A[own, own], moved)[:, 0]))
        of_C = np.eye(len(C))[:, None, :, None, None] * np.concatenate(states)[:, None]
        return np.concatenate([*of_poles, of_C.reshape(-1, *rows.y.shape)])

    def predictor(self, rows: Rows, x: np.ndarray, coefficients: np.ndarray) -> System:
        """From the outputs and the delayed inputs."""
        (A, C), ny, nu, count = self.pair(x), len(rows.y), len(rows.u), len(self._signals(rows))
        gains, rest = np.split(coefficients, [self.order * count])
        gains = gains.reshape(self.order, count)
        K = gains[:, nu : nu + ny] if self.innovation else np.zeros((self.order, ny))
        width = nu * self.feedthrough + len(rows.lengths) - 1
        D = rest[: ny * width].reshape(ny, width)[:, :nu] if self.feedthrough else np.zeros((ny, nu))
        return System(A, np.hstack([K, gains[:, :nu]]), C, np.pad(D, ((0, 0), (ny, 0))))

    def _sections(self) -> Iterator[slice]:
        return (slice(end - size, end) for size, end in zip(self.sizes, accumulate(self.sizes), strict=True))

    def _inputs(self, rows: Rows) -> np.ndarray:
        return np.reshape(
            [late(u, delay) for u, delay in zip(rows.u, self.delays, strict=True)], rows.u.shape
        )

    def _signals(self, rows: Rows) -> np.ndarray:
        """What drives the states. A pulse sets the state with which the scored rows begin."""
        pulses = late(rows.pulses, max(self.delays, default=0))[: len(rows.lengths) * (not rows.steady)]
        return np.concatenate([self._inputs(rows), rows.y[: len(rows.y) * self.innovation], pulses])


def sections_of(A: np.ndarray, C: np.ndarray, radius: float) -> tuple[tuple[int, ...], np.ndarray]:
    """The sizes and x that have these poles and directions. Neighbouring real poles share a section."""
    poles, vectors = np.linalg.eig(A / radius)
    poles = poles / np.maximum(np.abs(poles), 1.0) ** 2 * 0.9999 + 1e-5 * np.arange(len(A)) * (
        poles.imag == 0
    )
    seen, real = C @ vectors, sorted(np.flatnonzero(poles.imag == 0), key=lambda k: -poles[k].real)
    seen = seen / (np.linalg.norm(seen, axis=0) + 1e-300)
    groups = [[k, k + 1] for k in np.flatnonzero(poles.imag > 0)] + [
        real[k : k + 2] for k in range(0, len(real), 2)
    ]
    reflections, columns = [], []
    for group in groups:
        a, own = np.poly(poles[group]).real[1:], seen[:, group]
        reflections += [a[0] / (1 + a[1]), a[1]] if len(group) == 2 else [a[0]]
        own = (own @ np.linalg.inv([poles[group], [1, 1]]) if len(group) == 2 else own).real
        columns.append(own / (np.linalg.norm(own) + 1e-300) if len(C) > 1 else np.eye(1, len(group)))
    x = np.r_[np.arctanh(np.clip(reflections, -0.99999, 0.99999)), np.hstack(columns).ravel()]
    return tuple(map(len, groups)), x


def _states(A: np.ndarray, z: np.ndarray) -> np.ndarray:
    """(i, k, ...): a section's state i when z drives its state k."""
    if len(A) == 1:
        return signal.lfilter([0.0, 1.0], [1.0, -A[0, 0]], z)[None, None]
    first = signal.lfilter([0.0, 1.0], [1.0, *-A[0]], z)
    second = late(first, 1)
    return np.array([[first, A[0, 1] * second], [second, first - A[0, 0] * second]])
