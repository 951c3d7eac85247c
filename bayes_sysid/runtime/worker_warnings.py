"""Collecting the warnings of one job, in a worker process whose other threads may run other jobs."""

import contextlib
import threading
import warnings
from collections.abc import Iterator
from typing import Any

Caught = list[tuple[str, type[Warning]]]
_lock = threading.Lock()
_jobs: dict[int, Caught] = {}  # by thread
_settings = contextlib.ExitStack()


@contextlib.contextmanager
def collected_warnings() -> Iterator[Caught]:
    """`catch_warnings` acts on the whole process, so the first job to start enters it and the last one leaves."""
    with _lock:
        if not _jobs:
            _settings.enter_context(warnings.catch_warnings())
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = _collector(warnings.showwarning)
        caught = _jobs[threading.get_ident()] = []
    try:
        yield caught
    finally:
        with _lock:
            del _jobs[threading.get_ident()]
            if not _jobs:
                _settings.close()


def _collector(show: Any) -> Any:
    def collect(message: Warning | str, category: type[Warning], *details: Any, **more: Any) -> None:
        if (caught := _jobs.get(threading.get_ident())) is None:
            show(message, category, *details, **more)
        elif (str(message), category) not in caught:
            caught.append((str(message), category))

    return collect
