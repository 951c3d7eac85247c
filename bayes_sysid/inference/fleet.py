"""Many fits through any `concurrent.futures` executor, such as a Dask client's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, TypeVar

from ..data.record import Data
from ..structures.base import Structure
from .fit import fit
from .posterior import Posterior

T = TypeVar("T")


def map_jobs(
    job: Callable[[Any], T], items: Iterable[Any], executor: Executor | None = None
) -> list[T | Exception]:
    """`job(item)` for each item, in order. A job that fails leaves its exception in its place and stops no other."""
    if executor is not None and not hasattr(executor, "submit"):
        raise ValueError(f"`executor` must be a concurrent.futures executor, not {type(executor).__name__}.")
    if not isinstance(items, Iterable):
        raise ValueError(f"Expected a list of records or jobs, but got {type(items).__name__}.")
    if executor is None:
        return [_attempt(job, item) for item in items]
    futures = [executor.submit(_attempt, job, item) for item in items]
    try:
        return [
            _attempt(lambda future: future.result(), future) for future in futures
        ]  # a worker may be lost
    finally:
        for future in futures:
            future.cancel()


def fit_many(
    structure: Structure,
    records: Iterable[Data | Sequence[Data]],
    *,
    executor: Executor | None = None,
    **options: Any,
) -> list[Posterior | Exception]:
    """A separate `fit` for each record, with the same options and seed. A failed fit leaves its exception."""
    if isinstance(records, Data):
        raise ValueError("`records` must be a list of `Data`. For one record use bs.fit.")
    return map_jobs(partial(fit, structure, **{"progress": False, **options}), records, executor)


def _attempt(job: Callable[[Any], T], item: Any) -> T | Exception:
    try:
        return job(item)
    except Exception as error:
        return error
