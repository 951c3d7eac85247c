"""Too little memory, which the libraries report in many ways, or by ending the process without a word."""

import errno
import sys

# Under `ulimit` caps below these, JAX's compiler aborts or hangs even in a small fit.
LEAST_ADDRESS_SPACE, LEAST_DATA = 2200 * 10**6, 700 * 10**6
SIGNS = ("RESOURCE_EXHAUSTED", "can't start new thread", "failed to map segment", "std::bad_alloc")


class CapTooLow(MemoryError):
    """The process may not have the memory that any fit needs."""


def require_room() -> None:
    if sys.platform != "linux":
        return
    import resource

    caps = {"-v": (resource.RLIMIT_AS, LEAST_ADDRESS_SPACE), "-d": (resource.RLIMIT_DATA, LEAST_DATA)}
    for flag, (kind, least) in caps.items():
        allowed = resource.getrlimit(kind)[0]
        if allowed != resource.RLIM_INFINITY and allowed < least:
            raise CapTooLow(
                f"Too little memory: `ulimit {flag}` allows this process {allowed // 10**6:,} MB, and a fit "
                f"needs at least {least // 10**6:,} MB. Raise that limit, or ask for more memory for the job."
            )


def ran_out(error: BaseException) -> bool:
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if isinstance(error, RuntimeError | ImportError):
        return any(sign in str(error) for sign in SIGNS)
    return isinstance(error, MemoryError)


def message(error: BaseException) -> str:
    if isinstance(error, CapTooLow):
        return str(error)
    return "Out of memory. Allow the command more, or use a shorter record, a smaller model or fewer draws."
