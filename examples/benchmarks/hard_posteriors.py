"""Simulated fits that are hard to sample, on which the sampler's constants are chosen.

Each is held to NumPyro's own NUTS where that converges. It makes no jump, and so does not rely on them to find a tail.
"""

import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np
from plant_families import case_of
from plant_tests import lone_step
from scipy import signal
from systems import print_row, s4_record, simulated

import bayes_sysid as bs
from bayes_sysid.inference.posterior import sample_of

CAREFUL = {"target_accept_prob": 0.95}
CAP = 30.0  # seconds for NumPyro


def many_outputs(order: int, ny: int, nu: int, noise: float, seed: int) -> bs.Data:
    rng = np.random.default_rng([21, seed])
    A = np.diag(rng.uniform(0.3, 0.95, order)) + 0.1 * np.eye(order, k=1)
    B, C = rng.normal(size=(order, nu)), rng.normal(size=(ny, order))
    plant = bs.Model(A, B, C, 0, 0.05 * rng.normal(size=(order, ny)), noise_cov=noise**2 * np.eye(ny))
    return simulated(plant, 600, seed)[0]


def faint_lag(rows: int, seed: int) -> bs.Data:
    """The record hardly shows its second lag, whose pole then has a long tail."""
    u, e = np.random.default_rng([22, seed]).standard_normal((2, rows))
    u = signal.lfilter([1], [1, -0.7], u)
    y = signal.lfilter([0, 1], [1, -0.6], u) + signal.lfilter([0, 0.03], [1, -0.93], u)
    return bs.Data(y + signal.lfilter([0.4], [1, -0.5], e), u)


def valve_with_one_stop() -> bs.Data:
    """The upper limit may lie anywhere above the highest level, or just below it."""
    rng = np.random.default_rng(25)
    u = np.repeat(rng.uniform(-1, 0.5, 12), 50)
    return bs.Data(
        signal.lfilter([0, 0, 0.1], [1, -0.95], np.maximum(u, -0.6)) + 0.02 * rng.normal(size=600), u
    )


def wandering(data: bs.Data) -> bs.Data:
    drift = signal.lfilter([0.1], [1, -0.98], np.random.default_rng(24).normal(size=data.y.shape), axis=0)
    return bs.Data(data.y + drift, data.u)


def with_gaps(data: bs.Data, share: float) -> bs.Data:
    missing = np.random.default_rng(23).random(data.y.shape) < share
    return bs.Data(np.where(missing, np.nan, data.y), data.u, gaps="keep")


def family(name: str, seed: int, rows: int = 1500) -> bs.Data:
    return case_of(name, seed).data[:rows]


CASES: dict[str, Callable[[], tuple[Any, bs.Data]]] = {
    "short": lambda: (bs.StateSpace(4), s4_record(120, 201)),
    "spare state": lambda: (bs.StateSpace(5), s4_record(500, 202)),
    "faint lag": lambda: (bs.StateSpace(2), faint_lag(200, 0)),
    "faint lag, output error": lambda: (bs.StateSpace(2, "output"), faint_lag(300, 1)),
    "dead time as states": lambda: (bs.StateSpace(3, "output"), family("lag", 203, 800)),
    "resonances": lambda: (bs.StateSpace(4, "output"), family("resonant", 204, 400)),
    "a resonance too few": lambda: (bs.StateSpace(3), family("resonant", 205, 600)),
    "many lags": lambda: (bs.StateSpace(3), family("distributed", 206, 800)),
    "loop": lambda: (bs.StateSpace(3), family("loop", 207, 800)),
    "column": lambda: (bs.StateSpace(4), family("column", 208, 800)),
    "three outputs": lambda: (bs.StateSpace(5), many_outputs(5, 3, 2, 0.5, 0)),
    "three outputs, a spare state": lambda: (bs.StateSpace(5), many_outputs(4, 3, 2, 0.3, 1)),
    "five outputs": lambda: (bs.StateSpace(4), many_outputs(6, 5, 2, 0.3, 2)),
    "lone step": lambda: (bs.ProcessModel(2), lone_step(209)[0]),
    "a spare lag": lambda: (bs.ProcessModel(3), family("lag", 210, 800)),
    "process model with gaps": lambda: (bs.ProcessModel(2), with_gaps(family("lag", 211, 600), 0.2)),
    "gaps": lambda: (bs.StateSpace(4), with_gaps(s4_record(400, 212), 0.2)),
    "polynomials": lambda: (bs.BoxJenkins(2, 1, 1, 2), faint_lag(400, 2)),
    "spare polynomials": lambda: (bs.ARMAX(3, 3, 3), faint_lag(300, 3)),
    "a lone step and three lags": lambda: (bs.ProcessModel(3), lone_step(213)[0]),
    "a lone step and a zero": lambda: (bs.ProcessModel(2, zero=True), lone_step(214, 0.02)[0]),
    "gaps and a faint lag": lambda: (bs.StateSpace(2), with_gaps(faint_lag(300, 4), 0.3)),
    "process models of a column": lambda: (bs.ProcessModel(2), family("column", 215, 600)),
    "a resonance too many": lambda: (bs.StateSpace(6, "output"), family("resonant", 216, 500)),
    "output error of a column": lambda: (bs.StateSpace(4, "output"), family("column", 217, 600)),
    "four outputs, output error": lambda: (bs.StateSpace(4, "output"), many_outputs(6, 4, 2, 0.3, 3)),
    "a spare state in a lag": lambda: (bs.StateSpace(3), faint_lag(400, 5)),
    "a spare state, output error": lambda: (bs.StateSpace(3, "output"), faint_lag(400, 6)),
    "two outputs, a spare state": lambda: (bs.StateSpace(3), many_outputs(2, 2, 1, 0.3, 4)),
    "six outputs": lambda: (bs.StateSpace(5), many_outputs(9, 6, 3, 0.3, 5)),
    "six outputs, slow noise": lambda: (bs.StateSpace(5), wandering(many_outputs(5, 6, 3, 0.3, 6))),
    "a limit that is never reached": lambda: (
        bs.HammersteinWiener(bs.ProcessModel(1), "saturation"),
        valve_with_one_stop(),
    ),
}


def quantities(post: bs.Posterior) -> np.ndarray:
    """(draws, count), of all that the diagnostics watch."""
    sample = sample_of(post)
    table = np.column_stack(
        [values.reshape(len(sample.draws), -1) for values in sample.problem.quantities(sample.draws).values()]
    )
    return table[:, np.ptp(table, axis=0) > 0]


def compared(name: str) -> tuple[Any, ...]:
    """The last cells are the least and the largest share of the draws in any of NumPyro's tails of 5%."""
    case, began = CASES[name](), time.perf_counter()
    post = bs.fit(*case)
    cells = name, f"{time.perf_counter() - began:.0f}", post.diagnostics.state
    plain = bs.fit(*case, sampler="nuts", sampler_options=CAREFUL, draws=1500, time_limit=CAP)
    if not plain.diagnostics.converged:
        return cells
    ours, (low, high) = quantities(post), np.quantile(quantities(plain), [0.05, 0.95], axis=0)
    shares = np.r_[(ours < low).mean(axis=0), (ours > high).mean(axis=0)]
    return *cells, f"{shares.min():.1%}", f"{shares.max():.1%}"


def report(pool: Executor) -> None:
    print_row("fit", "seconds on one core", "state", "least in a tail of 5%", "most")
    for cells in pool.map(compared, CASES):
        print_row(*cells)
