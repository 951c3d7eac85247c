"""The time limit of a fit, and what it says to someone who has to wait."""

import contextlib
import itertools
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar

from ..errors import require_number

LONG_WAIT = 120.0  # seconds
ADVICE = " With a time limit (time_limit=, or --time-limit) it would return what there is."

# These notes depend on the clock, so they are no warnings, which a program may have turned into errors.
log = logging.getLogger("bayes_sysid")
deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


@contextlib.contextmanager
def limited(seconds: float | None) -> Iterator[None]:
    """Inside, searches and chains stop early once `time_is_up`. None lifts the limit."""
    token = deadline.set(
        math.inf if seconds is None else time.monotonic() + require_number("time_limit", seconds)
    )
    try:
        yield
    finally:
        deadline.reset(token)


def time_is_up() -> bool:
    return time.monotonic() > deadline.get()


def has_deadline() -> bool:
    return deadline.get() < math.inf


@contextlib.contextmanager
def signs_of_life(stage: Callable[[], str]) -> Iterator[None]:
    """Name the `stage` after a long wait, and again each time that the wait has doubled.

    The rest of the wait is not forecast, since it depends on how many rounds the chains will need.
    """
    advice = "" if has_deadline() else ADVICE
    done, began = threading.Event(), time.monotonic()

    def watch() -> None:
        for doublings in itertools.count():
            if done.wait(began + LONG_WAIT * 2**doublings - time.monotonic()):
                return
            log.warning(
                "The fit has run for %.0f minutes, and is %s.%s",
                (time.monotonic() - began) / 60,
                stage(),
                advice,
            )

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        done.set()
