"""What the command prints: results on stdout, and warnings and errors in its own terms on stderr."""

import contextlib
import json
import re
import sys
import warnings
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple, TextIO

from .parser import every_flag

RENAMED = {"inverse_temperature": "temperature", "length": "order", "fraction": "train"}
PHRASES = {
    "For its terms and prices, print its `breakdown()`": "`bayes-sysid certify --details` gives its terms",
    "day_first=True": "--day-first",
    "day_first=False": "--no-day-first",
    "In Python, give it again: bs.load(path, structure=...)": "Give it again, with --structure FILE.py:NAME",
    "it post.linearised(u=...) for": "--at with",
    "force=True": "--even-if-bad",
    "robust=True": "--robust",
    "robust=False": "--no-robust",
    "feedthrough=True": "--feedthrough",
    "stable=True": "--stable",
    "zero=True": "--zero",
    "dead_time=True": "--dead-time",
    "bs.identify(data) choose": "the command choose, by leaving out --model and --order",
    "bs.ProcessModel(integrator=True)": "--model process --integrator --lags 1",
    "bs.identify(data, nonlinear=True)": "--nonlinear with no model named",
    "generator=bs.Generator.from_data(data)": "--fit-generator",
    ", or `disturbance=` for a designed input, or `error_peak=` with `error_memory=`": "",
    'bs.StateSpace(order, noise="output")': "--noise output",
    "bs.StateSpace(order)": "--model ss with no further flags",
    "bs.ARX(na, 0) or bs.StateSpace": "--model arx or --model ss",
}


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    BAD_FILE = 3
    NOT_APPLICABLE = 4
    NOT_WRITTEN = 5
    NOT_CONVERGED = 6
    TAKE_CARE = 7
    BAD_CHANGE = 8
    INTERRUPTED = 130
    PIPE_CLOSED = 141


class Result(NamedTuple):
    """What a command found, in words and as values."""

    text: str
    values: dict[str, Any]
    code: Exit = Exit.DONE

    def show(self, as_json: bool) -> None:
        say(to_json(self.values) if as_json else self.text, sys.stdout)


def to_json(values: dict[str, Any]) -> str:
    """Strict JSON, with null for a number that is not finite."""
    text = json.dumps(values, default=lambda array: array.tolist())
    return json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2, allow_nan=False)


def say(text: str, stream: TextIO | None) -> None:
    """Print, escaping whatever in a file's names would steer the terminal or cannot be encoded."""
    if stream is None:  # it was closed, or the program has no console
        return
    text = re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def with_flags(message: str) -> str:
    """Turn `name` and name="value", as the library's messages spell options, into the command's flags."""

    def flag(found: re.Match[str]) -> str:
        name = found["quoted"] or found["name"]
        spelled = "--" + RENAMED.get(name, name).replace("_", "-")
        if spelled not in every_flag():
            return found[0]
        value = found["value"] or ""
        return f"{spelled} {value[1:-1] if value[1:-1].isalnum() else value}".rstrip()

    # A structure's repr, such as StateSpace(order=2, noise='output'), is left as it is.
    pattern = (
        r"""\w+\((?:[^()]|\([^()]*\))*\)|`(?P<quoted>\w+)=?`|\b(?P<name>\w+)=(?P<value>"[^"]*"|'[^']*')"""
    )
    for phrase, replacement in PHRASES.items():
        message = re.sub(rf"(?<!, )(?<!\(){re.escape(phrase)}", replacement, message)
    message = re.sub(
        r"(?:(?<=[Tt]ry )|(?<= and ))(order|length|lags|delay|n[abf])=(?=\d)",
        lambda found: f"--{RENAMED.get(found[1], found[1])} ",
        message,
    )
    message = re.sub(r"\blong=\((.+?), (.+?)\)(?=[,.] )", r"--long \1 \2", message)
    message = re.sub(
        r"\bmissing=\[([-+.\de, ]+)\]", lambda found: f"--missing {found[1].replace(',', '')}", message
    )
    message = re.sub(
        r"(?:(?<=[Pp]ass )|(?<=, or ))(dt|resample|skip_rows|time)=(?=\d)",
        lambda found: f"--{found[1].replace('_', '-')} ",
        message,
    )
    return re.sub(pattern, lambda found: flag(found) if found.lastindex else found[0], message)


@contextlib.contextmanager
def plain_warnings() -> Iterator[list[str]]:
    """Print each warning once, as one line, and collect them."""
    seen: list[str] = []

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if (text := with_flags(" ".join(str(message).split()))) not in seen:
            seen.append(text)
            with contextlib.suppress(OSError):
                say(f"warning: {text}", sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        for for_programmers in (DeprecationWarning, FutureWarning):
            warnings.simplefilter("ignore", for_programmers)
        warnings.filterwarnings("ignore", ".*persistent compilation cache")  # JAX just compiles again
        warnings.showwarning = show
        yield seen
