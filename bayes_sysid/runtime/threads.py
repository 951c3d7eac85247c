"""Running JAX in float64 and on all cores, leaving every global setting as it was."""

import os
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
import scipy.linalg  # noqa: F401  (loads the LAPACK that JAX uses, so that `ThreadpoolController` finds it)
from threadpoolctl import OpenBLASController, ThreadpoolController
from tqdm import tqdm

from .waiting import deadline

P = ParamSpec("P")
T = TypeVar("T")
_worker = threading.local()


class _SerialAlgebra:
    """Holds BLAS to one thread while any call is under way. Its threads would only fight the chains for the cores."""

    def __init__(self) -> None:
        self.lock, self.users = threading.Lock(), 0
        self.libraries = ThreadpoolController().select(user_api="blas").lib_controllers

    def __enter__(self) -> None:
        with self.lock:
            if not self.users:
                self.before = [library.num_threads for library in self.libraries]
                self._allow([1] * len(self.libraries))
            self.users += 1

    def __exit__(self, *_: Any) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self._allow(self.before)

    def _allow(self, counts: list[int]) -> None:
        for library, count in zip(self.libraries, counts, strict=True):
            library.set_num_threads(count)
        OpenBLASController.clear_controlling_thread()  # or no other thread could set them, or set them back


_serial_algebra = _SerialAlgebra()


def float64(function: Callable[P, T]) -> Callable[P, T]:
    """JAX's precision is set for each thread, so every way into JAX goes through this."""

    @wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with jax.enable_x64(True), _serial_algebra:
            return function(*args, **kwargs)

    return wrapped


def on_this_device(function: Callable[P, T]) -> Callable[P, T]:
    """`function` for another thread, which would not see this one's `jax.default_device` or its deadline."""
    device, end = jax.default_device.value, deadline.get()

    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        token = deadline.set(end)
        try:
            with jax.default_device(device):
                return function(*args, **kwargs)
        finally:
            deadline.reset(token)

    return wrapped


def progress_bar(progress: bool | None, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """`progress=None` shows it on a terminal only. A program without a console has no `sys.stderr` at all."""
    hidden = True if sys.stderr is None else None if progress is None else not progress
    return tqdm(items, disable=hidden, leave=False, **options)


def own_stream(seed: int, purpose: str) -> np.random.Generator:
    """Random numbers that a fit with the same seed has not used, in its own stream or in any chain's."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=tuple(purpose.encode())))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(function: Callable[[Any], T], items: Iterable[Any], abreast: bool = False) -> list[T]:
    """`map` on all cores, or on all items `abreast`. After an error or Ctrl-C, each stops at its next `checkpoint`."""
    items, stop = list(items), threading.Event()
    count = len(items) if abreast else min(cores(), len(items))
    if count < 2 or hasattr(_worker, "stop"):
        return [float64(function)(item) for item in items]
    with ThreadPoolExecutor(count, initializer=setattr, initargs=(_worker, "stop", stop)) as pool:
        try:
            return list(pool.map(on_this_device(float64(function)), items))
        finally:
            stop.set()


def checkpoint() -> None:
    if hasattr(_worker, "stop") and _worker.stop.is_set():
        raise CancelledError
