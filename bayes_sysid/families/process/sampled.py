"""The exact sampled form of each path, for inputs that are held between samples. Time is counted in rows."""

from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import linalg

from ...lti.delays import Delayed
from ...lti.system import System
from ..matrices import exponential
from .paths import MAX_LAGS, Paths

INTEGRATION = 100.0  # the rows in which an integrator of unit gain rises by 1, which sizes it like a lag
SHORTEST = 1e-7  # added to every time constant, so that its rate stays finite


class Times(NamedTuple):
    """For each path, with zeros for what it lacks. `lags` (paths, 3) has the real ones, slowest first."""

    lags: Any
    dead_time: Any
    frequency: Any
    damping: Any
    span: Any  # a typical time of its response, by which a zero's term is measured


class Sampled(NamedTuple):
    """x+ = A x + newer u[t - rows] + older u[t - rows - 1], for each path.

    `span` times the derivative of the path's output is `slope` x, plus `direct` times those two inputs.
    """

    times: Times
    rows: Any
    A: Any
    newer: Any
    older: Any
    slope: Any
    direct: Any


def sampled(times: Times, paths: Paths) -> Sampled:
    """Over one row, the older input acts for the dead time's fraction of it, and the newer one for the rest.

    In NumPy or JAX.
    """
    rates, n, xp = _rates(times, paths), paths.width, times.dead_time.__array_namespace__()
    rows = xp.floor(times.dead_time)
    fraction = times.dead_time - rows
    both = xp.concatenate([rates, rates * (1 - fraction)[:, None, None]])
    whole, rest = xp.split((linalg.expm if xp is np else jax.vmap(exponential))(both)[:, :n], 2)
    slope = xp.einsum("pk,pkl->pl", paths.last, rates[:, :n]) * times.span[:, None]
    direct = slope[:, n:] * xp.stack([fraction == 0, fraction > 0], axis=1)
    newer, older = rest[..., n], whole[..., n] - rest[..., n]
    return Sampled(times, rows.astype(int), whole[..., :n], newer, older, slope[:, :n], direct)


def _rates(times: Times, paths: Paths) -> Any:
    """[[A, B], [0, 0]] in continuous time, (paths, width + 1, width + 1). Each state follows the one before it."""
    n, xp = paths.width, times.dead_time.__array_namespace__()
    patterns = np.zeros((len(paths), MAX_LAGS + 3, n + 1, n + 1))
    for pattern, lags, pair, integrator in zip(
        patterns, paths.lags, paths.underdamped, paths.integrator, strict=True
    ):
        for place, state in enumerate(range(2 * pair, lags)):
            pattern[place, state, [state - 1, state]] = 1, -1  # the column before the first is the input's
        if pair:
            pattern[MAX_LAGS, [0, 0, 1], [-1, 1, 0]] = 1, -1, 1
            pattern[MAX_LAGS + 1, 0, 0] = -2
        if integrator:
            pattern[MAX_LAGS + 2, lags, lags - 1] = 1 / INTEGRATION
    others = xp.stack([times.frequency, times.frequency * times.damping, xp.ones(len(paths))], axis=1)
    return xp.einsum("pk,pkij->pij", xp.hstack([1 / (times.lags + SHORTEST), others]), patterns)


def one_input(template: Sampled, paths: Paths) -> System:
    """Each path with the older input as a further state. Its outputs are the unit gain's and the zero's term.

    B and D are vectors. In NumPy or JAX, with any batch axes.
    """
    xp, newer, (now, before) = (
        template.A.__array_namespace__(),
        template.newer,
        (template.direct[..., [k]] for k in (0, 1)),
    )
    above = xp.concat([template.A, template.older[..., None]], axis=-1)
    slope = xp.concat([template.slope, before], axis=-1)
    return System(
        xp.concat([above, xp.zeros_like(above[..., :1, :])], axis=-2),
        xp.concat([newer, xp.ones_like(now)], axis=-1),
        xp.stack([np.broadcast_to(np.pad(paths.last, ((0, 0), (0, 1))), slope.shape), slope], axis=-2),
        xp.concat([xp.zeros_like(now), now], axis=-1),
    )


def read_outs(template: Sampled, paths: Paths, own: Any) -> tuple[Any, Any]:
    """What each path adds to its output for its state (..., paths, width), and for its two inputs."""
    gain, zero, _ = paths.split(own)
    last = np.broadcast_to(paths.last, (*gain.shape, paths.width))
    return gain[..., None] * last + zero[..., None] * template.slope, zero[..., None] * template.direct


def state_matrix(template: Sampled, paths: Paths) -> Any:
    """Of all paths' states, end to end."""
    path, place = np.nonzero(paths.used)
    A = template.A[..., path[:, None], place[:, None], place]
    return A * np.broadcast_to(path[:, None] == path, A.shape)


def as_predictor(template: Sampled, paths: Paths, own: Any) -> Delayed:
    """Each output has two copies of every input, the newer and the older. In NumPy or JAX, with any batch axes."""
    (ny, nu), (path, place), xp = paths.shape, np.nonzero(paths.used), own.__array_namespace__()
    columns = np.eye(ny + 2 * ny * nu)[ny + (2 * paths.output[:, None] + [0, 1]) * nu + paths.source[:, None]]
    outputs, (seen, direct) = np.eye(ny)[paths.output], read_outs(template, paths, own)
    drives = xp.stack([template.newer, template.older], axis=-1)[..., path, place, :]
    system = System(
        state_matrix(template, paths),
        xp.einsum("...sc,sck->...sk", drives, columns[path]),
        xp.einsum("...s,so->...os", seen[..., path, place], outputs[path]),
        xp.einsum("...pc,po,pck->...ok", direct, outputs, columns),
    )
    system = _with_shared_integrators(system, paths) if paths.integrator.sum() > len(paths.levels) else system
    newer = paths.table(template.rows)
    older = paths.table(template.rows + np.broadcast_to(paths.dead_time, template.rows.shape))
    return Delayed(system, xp.stack([newer, older], axis=-2).reshape(*newer.shape[:-2], 2 * ny, nu))


def _with_shared_integrators(system: System, paths: Paths) -> System:
    """The integrators of one output become a single state, their weighted sum. No controller could hold them apart."""
    (A, B, C, D), (path, place) = system, np.nonzero(paths.used)
    xp, lags = B.__array_namespace__(), np.eye(len(path))[place < paths.lags[path]]
    sums = C[..., paths.levels, :] @ (np.eye(len(path)) - lags.T @ lags)
    merge = xp.concat([np.broadcast_to(lags, (*B.shape[:-2], *lags.shape)), sums], axis=-2)
    kept = np.broadcast_to(np.eye(merge.shape[-2])[:, len(lags) :], (*merge.shape[:-1], len(paths.levels)))
    seen = np.broadcast_to(np.eye(paths.shape[0])[:, paths.levels], (*C.shape[:-1], len(paths.levels)))
    return System(
        xp.concat([merge @ A @ lags.T, kept], axis=-1), merge @ B, xp.concat([C @ lags.T, seen], axis=-1), D
    )


def steps_at(template: Sampled, paths: Paths, own: Any, lags: np.ndarray) -> Any:
    """The response (..., lags, paths) to a unit step. In NumPy or JAX."""
    xp, (seen, direct) = own.__array_namespace__(), read_outs(template, paths, own)
    since = (
        np.broadcast_to(lags[:, None], (*template.rows.shape[:-1], len(lags), len(paths)))
        - template.rows[..., None, :]
    )
    # After k rows, x -> power x + push. The row on which the step arrives is the only one without the older input.
    power, push = template.A, template.newer + template.older
    state = template.newer[..., None, :, :] * (since > 0)[..., None]
    for bit in range(int(lags.max(initial=0)).bit_length()):
        moved = xp.einsum("...pij,...lpj->...lpi", power, state) + push[..., None, :, :]
        state = xp.where(((since > 0) & ((since - 1) >> bit & 1 == 1))[..., None], moved, state)
        power, push = power @ power, xp.einsum("...pij,...pj->...pi", power, push) + push
    at_once = direct[..., None, :, 0] * (since >= 0) + direct[..., None, :, 1] * (since > 0)
    return xp.einsum("...pi,...lpi->...lp", seen, state) + at_once
