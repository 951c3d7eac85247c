"""The package's errors and warnings, and the checks of plain arguments that raise them."""

import importlib
import math
from collections.abc import Collection
from numbers import Integral, Real
from types import ModuleType
from typing import Any


class DataError(ValueError):
    """A record or a file cannot be used as it is."""


class NotApplicableError(ValueError):
    """The assumptions of a certificate or an analysis do not hold for this model."""


class SysIdWarning(UserWarning):
    """A result was produced, but something speaks against trusting it."""


class ConvergenceWarning(SysIdWarning):
    """The chains have not converged."""


def require_count(name: str, value: Any, least: int = 0, most: float = math.inf) -> int:
    """Return `value` as an int between `least` and `most`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ValueError(f"`{name}` must be a whole number, but is {value!r}.")
    count = int(value)
    if count < least:
        raise ValueError(f"`{name}` must be at least {least}, but is {count}.")
    if count > most:
        raise ValueError(f"`{name}` is {count}, and the package's limit is {most:,}. Use a smaller value.")
    return count


def require_number(name: str, value: Any, above: float = 0.0, below: float = math.inf) -> float:
    """Return `value` as a float strictly between `above` and `below`."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real) or not above < float(value) < below:
        allowed = f"above {above:g}" if below == math.inf else f"strictly between {above:g} and {below:g}"
        raise ValueError(f"`{name}` must be a finite number {allowed}, but is {value!r}.")
    return float(value)


def require_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}, but is {value!r}.")


def require_flag(name: str, value: Any) -> bool:
    """Return a truth value, or 0 or 1, as a bool."""
    if getattr(value, "ndim", 0) or value not in (None, False, True):
        raise ValueError(f"`{name}` must be True or False, but is {value!r}.")
    return bool(value)


def require_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs the package `{module}`. In the bayes_sysid checkout, run: "
            f'pip install ".[{extra}]"'
        ) from error


def set_fields(frozen: Any, **values: Any) -> None:
    """Fill the fields of a frozen dataclass that is still being made, usually with their checked values."""
    for name, value in values.items():
        object.__setattr__(frozen, name, value)
