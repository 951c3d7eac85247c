"""The `bayes-sysid` command. NumPy and JAX are imported only after the arguments have been parsed."""

import argparse
import contextlib
import importlib
import io
import os
import sys
from collections.abc import Sequence

from ..errors import DataError, NotApplicableError
from . import memory
from .console import Exit, Result, plain_warnings, say, with_flags
from .parser import build_parser
from .process import own_process, use_compilation_cache


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code. A call with `argv` changes no setting and keeps no cache."""
    try:
        try:
            with contextlib.redirect_stdout(io.StringIO()) as shown:  # argparse would hide a closed pipe
                args = build_parser().parse_args(argv)
        except SystemExit as stop:
            if text := shown.getvalue().rstrip():
                say(text, sys.stdout)
            return int(stop.code or 0)
        with own_process() if argv is None else contextlib.nullcontext():
            result = _run(args, argv is None)
            result.show(args.json)
        return result.code
    except (KeyboardInterrupt, Exception) as error:
        return _fail(*_explained(error))


def _explained(error: BaseException) -> tuple[Exit, str]:
    """The exit code and the message. An error that is a bug is raised again, for its traceback."""
    if isinstance(error, KeyboardInterrupt) or isinstance(error.__cause__, KeyboardInterrupt):
        return (
            Exit.INTERRUPTED,
            "Interrupted.",
        )  # a compiled module that is starting turns it into an ImportError
    if isinstance(error, BrokenPipeError):
        return Exit.PIPE_CLOSED, ""
    if memory.ran_out(error):
        return Exit.FAILED, memory.message(error)
    if isinstance(error, NotApplicableError):
        return Exit.NOT_APPLICABLE, with_flags(str(error))
    if isinstance(error, DataError | ImportError):
        return Exit.BAD_FILE, with_flags(str(error))
    if isinstance(error, ValueError):
        return Exit.USAGE, with_flags(str(error))
    if isinstance(error, OSError):
        return Exit.NOT_WRITTEN, f"Cannot write {error.filename or 'the output'}: {error.strerror}."
    raise error


def _run(args: argparse.Namespace, alone: bool) -> Result:
    with plain_warnings() as warned:
        if alone and args.command == "fit":
            memory.require_room()
        if alone and args.command != "inspect":
            use_compilation_cache(not args.no_cache)
        result = importlib.import_module(f".{args.command}", __name__).run(args, warned)
    return result._replace(values={**result.values, "warnings": warned})


def _fail(code: Exit, message: str) -> int:
    if message:
        with contextlib.suppress(OSError):
            say(f"error: {message}", sys.stderr)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:  # Python would try again on leaving, and print a traceback
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return code
