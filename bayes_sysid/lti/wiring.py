"""Ways to reach the innovation form of (y, u): from a plant and its experiment, or from a record."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from ..data.record import Data
from ..errors import DataError, SysIdWarning
from .arrays import as_array
from .autoregression import lagged_factor
from .model import Model
from .norms import series
from .system import System, spectral_radius

MAX_RADIUS = 1 - 1e-9  # a pole nearer the unit circle cannot be told from one on it


class Innovations(NamedTuple):
    """x+ = Ax + Ke, w = Cx + e, where e has covariance `cov`."""

    A: np.ndarray
    K: np.ndarray
    C: np.ndarray
    cov: np.ndarray


def static(D: np.ndarray) -> System:
    return System(np.zeros((0, 0)), np.zeros((0, D.shape[1])), np.zeros((len(D), 0)), D)


def as_system(name: str, given: Any, outputs: int, inputs: int) -> System:
    """A `Model` (its plant), a tuple (A, B, C, D) or a constant gain, as a system of the given size."""
    if isinstance(given, Model):
        given = given.plant
    if not isinstance(given, tuple):
        gain = as_array(name, given)
        square = gain.ndim == 0 and outputs == inputs
        return static(gain * np.eye(inputs) if square else as_array(name, gain, (outputs, inputs)))
    if len(given) != 4:
        raise ValueError(f"`{name}` must be a `Model`, a tuple (A, B, C, D) or a constant gain.")
    n = len(np.atleast_2d(as_array(f"{name}.A", given[0])))
    shapes = {"A": (n, n), "B": (n, inputs), "C": (outputs, n), "D": (outputs, inputs)}
    return System(*(as_array(f"{name}.{k}", M, shapes[k]) for k, M in zip(shapes, given, strict=True)))


def is_covariance(cov: np.ndarray) -> bool:
    """Symmetric and positive definite, whatever the channels' units."""
    if not (np.diag(cov) > 0).all():
        return False
    scale = np.sqrt(np.diag(cov))
    unit = cov / scale / scale[:, None]
    return bool(np.abs(unit - unit.T).max() < 1e-8 and np.linalg.eigvalsh(unit)[0] > 1e-14)


def experiment(
    model: Model, noise_root: np.ndarray, excitation: System, controller: System, at_reference: bool
) -> System:
    """From unit white noise to (y, u): u = controller(r - y) if `at_reference`, else r - controller(y)."""
    ny, nu = model.ny, model.nu
    reference, added = (np.eye(ny), np.zeros((nu, ny))) if at_reference else (np.zeros((ny, nu)), np.eye(nu))
    Ac, Bc, Cc, Dc = controller
    # With x the states of plant and controller, w = (y, u) and v = (e, r):
    # x+ = Ax + Fw + Gv and (I - loop) w = Cx + Hv.
    A, C = linalg.block_diag(model.A, Ac), linalg.block_diag(model.C, Cc)
    F = np.block([[np.zeros((model.order, ny)), model.B], [-Bc, np.zeros((len(Ac), nu))]])
    G, H = linalg.block_diag(model.K, Bc @ reference), linalg.block_diag(np.eye(ny), Dc @ reference + added)
    if np.abs(1 + np.linalg.eigvals(model.D @ Dc)).min() < 1e-10:
        raise ValueError(
            "The feed-through of the plant and that of `controller` form a loop with no solution. "
            "Give one of them a delay."
        )
    solved = np.linalg.inv(np.block([[np.eye(ny), -model.D], [Dc, np.eye(nu)]]))
    closed = System(A + F @ solved @ C, G + F @ solved @ H, solved @ C, solved @ H)
    k = len(excitation.A)
    B, C = np.hstack([np.zeros((k, ny)), excitation.B]), np.vstack([np.zeros((ny, k)), excitation.C])
    D = linalg.block_diag(noise_root, excitation.D)
    return series(System(excitation.A, B, C, D), closed)


def innovation_form(system: System) -> Innovations | None:
    """The minimum-phase form of a stable system driven by unit white noise, if its spectrum is regular."""
    A, B, C, D = system
    if is_covariance(cov := D @ D.T) and (D.shape[0] == D.shape[1] or not len(A)):
        K = B @ np.linalg.inv(D) if len(A) else np.zeros((0, len(D)))
        if spectral_radius(A - K @ C) < MAX_RADIUS:
            return Innovations(A, K, C, cov)
    try:
        with np.errstate(all="ignore"):
            P = linalg.solve_discrete_are(A.T, C.T, B @ B.T, cov, s=B @ D.T)
            cov = C @ P @ C.T + cov
            K = np.linalg.solve(cov, (A @ P @ C.T + B @ D.T).T).T
        # A double root on the unit circle is found only to half the digits.
        usable = is_covariance(cov) and spectral_radius(A - K @ C) < 1 - 1e-6
    except ValueError:
        return None
    return Innovations(A, K, C, (cov + cov.T) / 2) if usable else None


def autoregression(records: Sequence[Data], max_order: int) -> Innovations:
    """The least-squares vector autoregression of the centred (y, u), of the order with the least AIC."""
    signals = [np.hstack([record.y, record.u]) for record in records]
    signals = [w - w.mean(axis=0) for w in signals]
    m = signals[0].shape[1]
    scale = np.sqrt(sum((w**2).sum(axis=0) for w in signals) / sum(map(len, signals)))
    lags = max_order
    while lags and (rows := sum(max(len(w) - lags, 0) for w in signals)) < 5 * m * (lags + 1):
        lags -= 1
    if not lags:
        raise DataError(f"Fitting a generator to {m} channels needs more than {10 * m} rows. Give more rows.")
    R = lagged_factor([w / np.where(scale > 0, scale, 1.0) for w in signals], lags)
    scores = {}
    for p in range(1, lags + 1):
        least = np.linalg.svd(R[m * p :, -m:], compute_uv=False)
        if min(least[-1], np.abs(np.diag(R)[: m * p]).min()) < 1e-7 * np.sqrt(rows):
            break
        scores[p] = 2 * rows * np.log(least).sum() + 2 * p * m * m
    if not scores:
        raise DataError(
            "A channel of the record is constant, or follows exactly from the others and the past, so no "
            "generator with random innovations fits it. Leave that channel out."
        )
    p = min(scores, key=scores.__getitem__)
    stacked = linalg.solve_triangular(R[: m * p, : m * p], R[: m * p, -m:]).reshape(p, m, m).mT
    stacked = stacked * scale[:, None] / scale
    residual = R[m * p :, -m:] * scale
    shift, C = np.eye(m * p, k=m), np.eye(m, m * p)
    radius, limit = float(spectral_radius(shift + stacked.reshape(m * p, m) @ C)), 1 - 1 / rows
    if radius >= MAX_RADIUS:
        message = f"The record does not look stationary: the generator has a pole of radius {radius:.6g}."
        warnings.warn(f"{message} Its poles were pulled in to {limit:.6g}.", SysIdWarning, stacklevel=3)
        stacked = stacked * (limit / radius) ** np.arange(1, p + 1)[:, None, None]
    K = stacked.reshape(m * p, m)
    return Innovations(shift + K @ C, K, C, residual.T @ residual / (rows - m * p))
