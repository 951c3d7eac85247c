"""The systems and records that the benchmarks share."""

import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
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


def simulated(plant: bs.Model, rows: int, seed: int) -> tuple[bs.Data, np.ndarray]:
    """A record under a white input, after 500 rows of start-up, and its innovations."""
    standard = np.random.default_rng(seed).standard_normal((plant.nu + plant.ny, rows + 500)).T
    u, e = standard[:, : plant.nu], standard[:, plant.nu :] @ np.linalg.cholesky(plant.noise_cov).T
    system = plant.A, np.hstack([plant.B, plant.K]), plant.C, np.hstack([plant.D, np.eye(plant.ny)]), 1
    return bs.Data(signal.dlsim(system, np.hstack([u, e]))[1][500:], u[500:]), e[500:]


def print_row(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def process_pool(cache: str | None) -> ProcessPoolExecutor:
    """One process on each core, which suits many small fits better than threads. They share the `cache`."""
    context = multiprocessing.get_context("spawn")
    free, cores = context.Queue(), sorted(os.sched_getaffinity(0))
    for core in cores:
        free.put(core)
    return ProcessPoolExecutor(len(cores), context, _pin, (free, cache))


def cold_pool() -> ProcessPoolExecutor:
    """A fresh process for each job in turn, whose time then includes loading the package's parts and compiling."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)


def _pin(free: Any, cache: str | None) -> None:
    jax.config.update("jax_compilation_cache_dir", cache)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    os.sched_setaffinity(0, {free.get()})
    warnings.simplefilter("ignore", bs.SysIdWarning)
