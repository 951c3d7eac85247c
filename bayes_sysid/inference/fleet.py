"""Many fits through any `concurrent.futures` executor, such as a Dask client's."""

import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from ..core.protocols import Structure
from ..core.structure import BaseStructure
from ..data.record import Data
from ..runtime.threads import on_this_device
from ..runtime.workers import outcomes
from .fit import fit
from .posterior import Posterior

T = TypeVar("T")


def map_jobs(
    job: Callable[[Any], T], items: Iterable[Any], executor: Executor | None = None
) -> list[T | Exception]:
    """Run a function on each of many items, so that one failure stops no other.

    Warnings from other processes are raised again here, after the job's number. If a worker dies, the jobs that were
    lost with it are run again.

    Parameters
    ----------
    job
        A function of one item.
    items
        Its arguments.
    executor
        A `concurrent.futures` executor. Without one, the jobs run in turn.

    Returns
    -------
    list
        `job(item)` for each item, in order. A job that failed leaves its exception in its place.

    Notes
    -----
    A job may be started more than once. It fails with `BrokenProcessPool`, or with Dask's `KilledWorker`, only if it
    kills its worker again when it runs alone. An error that cannot be unpickled arrives as a `RuntimeError` with its
    name and text.
    """
    if executor is not None and not hasattr(executor, "submit"):
        raise ValueError(f"`executor` must be a concurrent.futures executor, not {type(executor).__name__}.")
    if not isinstance(items, Iterable):
        raise ValueError(f"Expected a list of records or jobs, but got {type(items).__name__}.")
    if executor is None:
        return [_attempt(job, item) for item in items]
    if isinstance(executor, ThreadPoolExecutor):
        job = on_this_device(job)
    found = outcomes(executor, job, list(items))
    for index, outcome in enumerate(found):
        for message, category in outcome.warnings:
            warnings.warn(f"Job {index}: {message}", category, stacklevel=2)
    return [outcome.value for outcome in found]


def fit_many(
    structure: BaseStructure | Structure,
    records: Iterable[Data | Sequence[Data]],
    *,
    executor: Executor | None = None,
    **options: Any,
) -> list[Posterior | Exception]:
    """A separate `fit` for each of many plants, with the same options and seed.

    Parameters
    ----------
    structure, **options
        As in `fit`.
    records
        For each plant, a record or a list of its experiments.
    executor
        A `concurrent.futures` executor, such as Dask's. Without one, the fits run in turn.

    Returns
    -------
    list
        A `Posterior` for each plant, in order. A fit that failed leaves its exception.
    """
    if isinstance(records, Data):
        raise ValueError("`records` must be a list of `Data`. For one record use bs.fit.")
    return map_jobs(partial(fit, structure, **{"progress": False, **options}), records, executor)


def _attempt(job: Callable[[Any], T], item: Any) -> T | Exception:
    try:
        return job(item)
    except Exception as error:
        return error
