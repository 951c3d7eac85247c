"""Running jobs on an executor, so that neither an error nor a worker that dies costs any other job its result."""

import contextlib
import os
import pickle
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, NamedTuple

from .worker_warnings import Caught, collected_warnings

Job = Callable[[Any], Any]
_IMPORT = uuid.uuid4().hex  # with the process number, it tells this process from any worker


class Outcome(NamedTuple):
    """A job's result or its error, and the warnings that it gave in another process."""

    value: Any
    warnings: Caught
    worker_died: bool = False


class JobFailed(Exception):
    """Carries an `Outcome` out of a worker. It is raised and not returned, so that an executor can retry the job."""

    def __str__(self) -> str:
        return repr(self.args[0].value)


def outcomes(executor: Executor, job: Job, items: Sequence[Any]) -> list[Outcome]:
    """One for each item, in order."""
    with _submitted(executor, job, items) as futures:
        found = [_outcome(future) for future in futures]
    lost = {index: items[index] for index, outcome in enumerate(found) if outcome.worker_died}
    if isinstance(executor, ProcessPoolExecutor):
        again = _in_new_pools(executor, job, lost)
    else:
        again = {index: _alone(executor, job, item) for index, item in lost.items()}
    return [again.get(index, outcome) for index, outcome in enumerate(found)]


def _alone(executor: Executor, job: Job, item: Any) -> Outcome:
    """Dask blames every job that a dead worker held, so each gets another chance without the others."""
    with _submitted(executor, job, [item]) as (future,):
        return _outcome(future)


def _in_new_pools(broken: Any, job: Job, items: Mapping[int, Any]) -> dict[int, Outcome]:
    """A process pool fails all its jobs when one worker dies, and stays broken. So pools like it take over.

    Each has one worker, which takes its jobs in order. The first job that is lost there is the one to blame.
    """
    settings = broken._mp_context, broken._initializer, broken._initargs
    found: dict[int, Outcome] = {}
    while waiting := [index for index in items if index not in found]:
        count = min(broken._max_workers, len(waiting))
        with contextlib.ExitStack() as stack:
            queues = []
            for share in (waiting[first::count] for first in range(count)):
                pool = stack.enter_context(ProcessPoolExecutor(1, *settings))
                futures = stack.enter_context(_submitted(pool, job, [items[index] for index in share]))
                queues.append(zip(share, futures, strict=True))
            for queue in queues:
                for index, future in queue:
                    found[index] = _outcome(future)
                    if found[index].worker_died:
                        break
    return found


@contextlib.contextmanager
def _submitted(executor: Executor, job: Job, items: Sequence[Any]) -> Iterator[list[Future[Outcome]]]:
    """What has not started when the block ends, as after Ctrl-C, is cancelled."""
    futures: list[Future[Outcome]] = []
    try:
        for item in items:
            futures.append(_submit(executor, job, item))
        yield futures
    finally:
        for future in futures:
            future.cancel()


def _submit(executor: Executor, job: Job, item: Any) -> Future[Outcome]:
    ticket = uuid.uuid4().hex  # without one, Dask would run equal jobs only once
    try:
        return executor.submit(_in_worker, job, item, _process(), ticket)
    except BrokenExecutor as error:  # an earlier job has ended its worker already
        refused: Future[Outcome] = Future()
        refused.set_exception(error)
        return refused


def _outcome(future: Future[Outcome]) -> Outcome:
    try:
        return future.result()
    except JobFailed as failure:
        return failure.args[0]
    except Exception as error:
        died = (
            isinstance(error, BrokenProcessPool) or type(error).__name__ == "KilledWorker"
        )  # that is Dask's
        return Outcome(error, [], died)


def _process() -> tuple[str, int]:
    return _IMPORT, os.getpid()


def _in_worker(job: Job, item: Any, caller: Any, ticket: str) -> Outcome:
    if caller == _process():  # a thread's errors and warnings reach the caller unaided
        return Outcome(job(item), [])
    with collected_warnings() as caught:
        try:
            return Outcome(job(item), caught)
        except Exception as error:
            raise JobFailed(Outcome(_portable(error), caught)) from None


def _portable(error: Exception) -> Exception:
    """An error that cannot be unpickled, such as JAX's about a tracer, is replaced by a plain one with its words."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return error
