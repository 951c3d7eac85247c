"""Bounds on the norms of one linear system with Markov parameters h(0) = D, h(k) = C A^(k-1) B.

Infinite sums and the gaps between grid frequencies are bounded by proof (docs/theory/mixing.md). Rounding is
covered by a first-order allowance. A system that is unstable, or too ill-conditioned for that, gets infinity.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, linalg

from .system import System, triangular_factor

EPS = float(np.finfo(float).eps)
NEGLIGIBLE = 1e-17  # a power of A this small ends the squaring
MAX_SQUARINGS = 40
MAX_ENTRIES = 1 << 24  # of a table of Markov parameters or of a frequency response
GRID_SLACK = 8e-4


def series(first: System, second: System) -> System:
    """The output of `first` drives `second`. The state is that of `first`, then that of `second`."""
    A = np.block([[first.A, np.zeros((len(first.A), len(second.A)))], [second.B @ first.C, second.A]])
    B, C = np.vstack([first.B, second.B @ first.D]), np.hstack([second.D @ first.C, second.C])
    return System(A, B, C, second.D @ first.D)


def difference(first: System, second: System) -> System:
    """The output of `first` less that of `second`, for the same input."""
    B, C = np.vstack([first.B, second.B]), np.hstack([first.C, -second.C])
    return System(linalg.block_diag(first.A, second.A), B, C, first.D - second.D)


@np.errstate(all="ignore")
def l1_norm(system: System) -> float:
    """An upper bound on the sum of the spectral norms of h(k)."""
    if (taps := _taps(system)) is None:
        return math.inf
    return _upper(taps.scale * (_gains(taps.head).sum() + taps.rest))


@np.errstate(all="ignore")
def mixing_coefficient(system: System) -> float:
    """An upper bound on the sum of k times the spectral norm of h(k)."""
    if (taps := _taps(system._replace(D=np.zeros_like(system.D)))) is None:
        return math.inf
    return _upper(taps.scale * (np.arange(len(taps.head)) @ _gains(taps.head) + taps.weighted_rest))


@np.errstate(all="ignore")
def h2_norm(system: System) -> float:
    """The root of the sum of the squared Frobenius norms of h(k), exact but for rounding."""
    if (form := _triangular(system)) is None:
        return math.inf
    later = form.scale * _norm(form.C @ _gramian_root(form.powers, form.B))
    value = math.hypot(later, *np.ravel(system.D))
    return math.inf if math.isnan(value) else value


@np.errstate(all="ignore")
def lag_energy(system: System) -> float:
    """An upper bound on the sum of k times the squared Frobenius norm of h(k)."""
    if (form := _triangular(system)) is None:
        return math.inf
    # The Hankel matrix holds h(k) exactly k times.
    hankel = _gramian_root([P.T for P in form.powers], form.C.T).T @ _gramian_root(form.powers, form.B)
    root = form.scale * (_norm(hankel) + math.sqrt(form.horizon) * form.rounding)
    return _upper(root * root)


@np.errstate(all="ignore")
def peak_gain(system: System) -> float:
    """An upper bound, within about 0.1%, on the largest singular value over all frequencies.

    At the peak, Re(u* H v) has zero slope, and its curvature is at most the sum of k^2 ||h(k)||. That limits
    how much lower the nearest grid point can be.
    """
    if (taps := _taps(system)) is None:
        return math.inf
    head, sizes, rest = _shortened(taps)
    if not sizes.any():
        return _upper(taps.scale * rest)
    lags = np.arange(len(head))
    curvature = (lags - lags @ sizes / sizes.sum()) ** 2 @ sizes  # a pure delay changes no gain
    least_peak = _norm(sizes) / math.sqrt(min(head.shape[1:]))
    response, gap = _on_grid(head, curvature / least_peak)
    floor = _gains(response[[np.argmax(_frobenius(response))]])[0]
    peak = _gains(response, floor).max() + curvature * gap**2 / 2
    return _upper(taps.scale * (min(peak, sizes.sum()) + rest))


@np.errstate(all="ignore")
def least_gain(system: System) -> float:
    """A lower bound on the root of the smallest eigenvalue of H H* over all frequencies. Failure gives 0."""
    if (taps := _taps(system)) is None:
        return 0.0
    head, sizes, rest = _shortened(taps)
    if not sizes.any():
        return 0.0
    s0, s1, s2 = (np.arange(len(head), dtype=float) ** power @ sizes for power in range(3))
    curvature = 2 * max(s0 * s2 - s1**2, 0.0)  # the sum of (j - k)^2 ||h(j)|| ||h(k)||
    response, gap = _on_grid(head, curvature * head.shape[1] / (sizes @ sizes))
    least = np.linalg.eigvalsh(response @ response.conj().mT)[:, 0].min()
    least -= curvature * gap**2 / 2 + 1e-13 * s0**2
    return float(taps.scale * max(math.sqrt(max(least, 0.0)) - rest, 0.0))


class _Triangular(NamedTuple):
    """h(k) = scale * C A^(k-1) B for k >= 1, and `powers` holds A, A^2, A^4, ... until one is negligible."""

    powers: list[np.ndarray]
    B: np.ndarray
    C: np.ndarray
    scale: float
    rounding: float  # allowance for the l1 norm of the error in C A^(k-1) B

    @property
    def horizon(self) -> int:
        return 2 ** (len(self.powers) - 1)


def _triangular(system: System) -> _Triangular | None:
    """A balanced Schur form, whose powers keep their accuracy where those of a companion matrix do not."""
    A, B, C, D = (np.asarray(matrix, dtype=float) for matrix in system)
    if not all(np.isfinite(matrix).all() for matrix in (A, B, C, D)):
        return None
    n = len(A)
    if n == 0:
        return _Triangular([A], B, C, 0.0, 0.0)
    b, c = float(np.abs(B).max(initial=0.0)), float(np.abs(C).max(initial=0.0))
    B, C = B / (b or 1.0), C / (c or 1.0)
    border = np.zeros((n + 1, n + 1))
    border[:n, :n], border[:n, n], border[n, :n] = A, np.abs(B).sum(axis=1), np.abs(C).sum(axis=0)
    units = linalg.lapack.dgebal(border, scale=1, permute=0)[3][:n]  # powers of two, so exact
    A, B, C = A * units / units[:, None], B / units[:, None], C * units
    try:
        T, Z = linalg.schur(A)
    except ValueError:
        return None
    B, C, backward = Z.T @ B, C @ Z, 4 * _norm(Z @ T @ Z.T - A)
    powers, sizes = [T], [_norm(T)]
    while not sizes[-1] <= NEGLIGIBLE:
        if len(powers) > MAX_SQUARINGS or not math.isfinite(sizes[-1]):
            return None
        powers.append(powers[-1] @ powers[-1])
        sizes.append(_norm(powers[-1]))
    # Sums over k of ||A^k||, ||C A^k|| and ||A^k B||, judged from the lags that are powers of two.
    stack, spans = np.array(powers), 2.0 ** np.arange(len(powers))
    seen, reached = _norm(C) + spans @ _frobenius(C @ stack), _norm(B) + spans @ _frobenius(stack @ B)
    memory = 1 + spans @ sizes
    if not backward * memory < 0.1:
        return None
    products = 4 * EPS * (n + min(memory, spans[-1])) * (_norm(C) * reached + seen * _norm(B))
    return _Triangular(powers, B, C, b * c, float(backward * seen * reached + products))


def _gramian_root(powers: list[np.ndarray], B: np.ndarray) -> np.ndarray:
    """R with R R' the sum of A^k B B' A'^k. Working with R keeps the digits of a sum that nearly cancels."""
    for P in powers[:-1]:
        B = np.hstack([B, P @ B])
        if B.shape[1] > max(2 * len(B), 256):
            B = triangular_factor(B.T).T
    return B


class _Taps(NamedTuple):
    """h(k) / scale for the first lags, and bounds on what they leave out of sum ||h|| and sum k ||h||."""

    head: np.ndarray
    rest: float
    weighted_rest: float
    scale: float


def _taps(system: System) -> _Taps | None:
    if (form := _triangular(system)) is None:
        return None
    D, (ny, nu) = np.asarray(system.D, dtype=float), np.shape(system.D)
    scale = max(form.scale, float(np.abs(D).max(initial=0.0)))
    if scale == 0:
        return _Taps(D[None], 0.0, 0.0, 0.0)
    levels = min(len(form.powers) - 1, (MAX_ENTRIES // max(ny * nu, 4)).bit_length() - 1)
    lags, q = 2**levels, _norm(form.powers[levels])
    if not q < 1:
        return None
    left, right = form.C * (form.scale / scale), form.B  # the blocks C A^i, and A^(j * len(left)) B
    for P in form.powers[: levels // 2]:
        left = np.vstack([left, left @ P])
    for P in form.powers[levels // 2 : levels]:
        right = np.hstack([right, P @ right])
    near, far, n = len(left) // ny, right.shape[1] // nu, len(right)
    later = (left @ right).reshape(near, ny, far, nu).transpose(2, 0, 1, 3).reshape(lags, ny, nu)
    # The m-th further stretch of `lags` lags sums to at most stretch * q^m.
    stretch = _frobenius(left.reshape(near, ny, n)).sum() * _frobenius(right.T.reshape(far, nu, n)).sum()
    rounding = form.rounding * form.scale / scale
    rest = stretch * q / (1 - q) + rounding
    weighted = stretch * lags * q * (2 - q) / (1 - q) ** 2 + form.horizon * rounding
    if not math.isfinite(weighted + _norm(later)):
        return None
    return _Taps(np.concatenate([D[None] / scale, later]), rest, weighted, scale)


def _shortened(taps: _Taps) -> tuple[np.ndarray, np.ndarray, float]:
    """The lags that matter to a frequency response, their norms, and a bound on the sum of the others."""
    sizes = _frobenius(taps.head)
    count = max(1, int(np.count_nonzero(np.cumsum(sizes[::-1]) > 2e-5 * _norm(sizes))))
    return taps.head[:count], sizes[:count], taps.rest + sizes[count:].sum()


def _on_grid(head: np.ndarray, relative_curvature: float) -> tuple[np.ndarray, float]:
    """The response on an even grid, and the largest distance of a frequency from that grid."""
    wanted = min(math.pi * math.sqrt(relative_curvature / (2 * GRID_SLACK)), MAX_ENTRIES / head[0].size)
    points = fft.next_fast_len(max(len(head), math.ceil(wanted)), real=True)
    return fft.rfft(head, points, axis=0), math.pi / points


def _gains(matrices: np.ndarray, floor: float = 0.0) -> np.ndarray:
    """The spectral norms of a stack. The Frobenius norm stands in where it is at most `floor`."""
    sizes = _frobenius(matrices)
    if min(matrices.shape[1:]) > 1:
        chosen = sizes > max(floor, 1e-14 * sizes.max())
        X = matrices[chosen] if matrices.shape[1] <= matrices.shape[2] else matrices[chosen].mT
        if X.shape[1] == 2:
            a, d = _frobenius(X[:, :1]) ** 2, _frobenius(X[:, 1:]) ** 2
            cross = np.abs(np.einsum("ki,ki->k", X[:, 0], X[:, 1].conj()))
            sizes[chosen] = np.sqrt((a + d) / 2 + np.hypot((a - d) / 2, cross))
        else:
            sizes[chosen] = np.sqrt(np.linalg.eigvalsh(X @ X.conj().mT)[:, -1])
    return sizes


def _frobenius(matrices: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("kij,kij->k", matrices, matrices.conj()).real)


def _norm(array: np.ndarray) -> float:
    return math.sqrt(np.vdot(array, array))


def _upper(value: float) -> float:
    return math.inf if math.isnan(value) else float(value) * (1 + 1e-12)
