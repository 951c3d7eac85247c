"""Jobs that go wrong in a worker. This module imports little, so that a worker starts quickly."""

import os
import time
import warnings

mark = None


def set_mark(value):
    global mark
    mark = value


class OneWay(Exception):
    """It pickles, but does not unpickle."""

    def __init__(self, name, reason):
        super().__init__(f"{name} is {reason}")


def troubled(item):
    time.sleep(0.05)
    if item == "die":
        os._exit(1)
    if item == "one way":
        raise OneWay("this", "stuck")
    if item == "tracer":
        import jax

        jax.jit(lambda x: 1 if x else 0)(1.0)
    if item == "plain":
        warnings.warn("before the error", stacklevel=1)
        raise KeyError(item)
    return item, mark


def fails_once(path):
    if not path.exists():
        path.touch()
        raise OSError("not yet")
    return "done"
