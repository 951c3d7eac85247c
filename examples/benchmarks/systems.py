"""The systems and records that the benchmarks share."""

import json
import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from scipy import signal

import bayes_sysid as bs

S4_A = np.poly([0.9 * np.exp(0.3j), 0.9 * np.exp(-0.3j), 0.8 * np.exp(1.2j), 0.8 * np.exp(-1.2j)]).real
S4_B = np.array([0.0, 1.0, 0.5, -0.3, 0.2])
S4_C = np.poly([0.6, -0.4, 0.5 * np.exp(1j), 0.5 * np.exp(-1j)]).real
S4_NOISE = 0.5


def s4_model() -> bs.Model:
    """A(q) y = B(q) u + C(q) e in observer form."""
    A = np.eye(4, k=1) - np.outer(S4_A[1:], np.eye(4)[0])
    return bs.Model(A, S4_B[1:], np.eye(4)[0], 0, (S4_C - S4_A)[1:], noise_cov=S4_NOISE**2)


def s4_record(rows: int, seed: int) -> bs.Data:
    """White Gaussian input and noise, after 500 rows of start-up."""
    u, e = np.random.default_rng(seed).standard_normal((2, rows + 500))
    y = signal.lfilter(S4_B, S4_A, u) + signal.lfilter(S4_C, S4_A, S4_NOISE * e)
    return bs.Data(y[500:], u[500:])


def public_records(folder: str) -> list[tuple[dict[str, Any], bs.Data]]:
    """The entries of `records.json` in `folder`, each with its record."""
    entries = json.loads((Path(folder) / "records.json").read_text())["records"]
    return [
        (
            e,
            bs.read(
                Path(folder) / e["file"],
                inputs=e["inputs"],
                outputs=e["outputs"],
                dt=e["sampling_time_s"] or 1.0,
            ),
        )
        for e in entries
    ]


def process_pool() -> ProcessPoolExecutor:
    """One process on each core, which suits many small fits better than threads within each fit."""
    context = multiprocessing.get_context("spawn")
    free, cores = context.Queue(), sorted(os.sched_getaffinity(0))
    for core in cores:
        free.put(core)
    return ProcessPoolExecutor(len(cores), context, _pin, (free,))


def _pin(free: Any) -> None:
    os.sched_setaffinity(0, {free.get()})
    warnings.simplefilter("ignore", bs.SysIdWarning)
