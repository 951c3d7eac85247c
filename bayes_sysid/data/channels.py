"""Whether two sets of channels are the same: by their names and sampling times, wherever the user gave those."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError
from ..readers.table import fold, labelled, warn

SAME_STEP = 0.02  # sampling times that were measured from two logs differ a little


class Clock(NamedTuple):
    """Whether `dt` was `stated` or left at 1, and the step in seconds of the pandas index, if it had one."""

    stated: bool
    index_step: float | None = None


class Channels(NamedTuple):
    """The labels of a record or a model. Names such as u0, u1 were not given. Without a `clock`, any `dt` fits."""

    outputs: tuple[str, ...]
    inputs: tuple[str, ...]
    dt: float
    clock: Clock | None


class Order(NamedTuple):
    """For each wanted channel, its position among the given ones."""

    outputs: list[int]
    inputs: list[int]

    @property
    def unchanged(self) -> bool:
        return all(side == sorted(side) for side in self)


def order_of(given: Channels, wanted: Channels, what: str, owner: str) -> Order:
    """Match `what`, which has the `given` channels, to `owner`. Both have the same numbers of channels."""
    require_same_step(given, wanted, what, owner)
    for name in {*given.inputs} & {*wanted.outputs} - {*wanted.inputs} - {*given.outputs}:
        raise DataError(f"{name!r} is an input of {what}, but an output of {owner}. Check `y` and `u`.")
    outputs = positions(given.outputs, wanted.outputs, "output", what, owner)
    return Order(outputs, positions(given.inputs, wanted.inputs, "input", what, owner))


def require_same_order(given: Channels, wanted: Channels, what: str, owner: str) -> None:
    if not order_of(given, wanted, what, owner).unchanged:
        raise DataError(
            f"The outputs and inputs of {what} are {[*given.outputs, *given.inputs]}, but those of {owner} are "
            f"in the order {[*wanted.outputs, *wanted.inputs]}. Give both the same order."
        )


def positions(given: Sequence[str], wanted: Sequence[str], side: str, what: str, owner: str) -> list[int]:
    """Names decide. Failing that, a side that is unnamed, or wholly renamed, goes by position."""
    for spell in (str, _bare):
        have, want = list(map(spell, given)), list(map(spell, wanted))
        if sorted(have) == sorted(want) and len(set(have)) == len(have):
            return [have.index(name) for name in want]
    if default_names(side, len(given)) not in (tuple(given), tuple(wanted)):
        found = f"The {side}s of {what} are {list(given)}, but those of {owner} are {list(wanted)}."
        if set(have) & set(want):
            raise DataError(f"{found} Select the same channels, or give them the same names.")
        warn(f"{found} They are matched by position. Give them the same names to confirm that.")
    return list(range(len(given)))


def require_same_step(given: Channels, wanted: Channels, what: str, owner: str) -> None:
    if given.clock is None or wanted.clock is None:
        return
    remedy = "Resample the record, or state the right `dt` in the same unit."
    own, other = given.clock.index_step, wanted.clock.index_step
    if own and other and not _close(own, other):
        raise DataError(
            f"The index of {what} advances by {own:g} s, but that of {owner} by {other:g} s. {remedy}"
        )
    pairs = (given.dt, wanted.dt), (own or math.nan, wanted.dt), (given.dt, other or math.nan)
    if any(_close(*pair) for pair in pairs):
        return
    found = f"The sampling time of {what} is dt = {given.dt:g}, but that of {owner} is dt = {wanted.dt:g}."
    if given.clock.stated and wanted.clock.stated:
        raise DataError(f"{found} {remedy}")
    warn(f"{found} The 1 is only a default, so they are taken to be the same. Give `dt` to confirm that.")


def default_names(side: str, count: int) -> tuple[str, ...]:
    return tuple(f"{'y' if side == 'output' else 'u'}{index}" for index in range(count))


def channel_names(side: str, given: Sequence[str] | None, count: int, source: Any = None) -> tuple[str, ...]:
    """The given names, else those of the pandas object `source`, else y0, y1, ... or u0, u1, ..."""
    if given is None:
        found = list(getattr(source, "columns", [getattr(source, "name", None)]))
        usable = len(set(found)) == count and all(isinstance(label, str) for label in found)
        return tuple(found) if usable else default_names(side, count)
    names = labels(f"{side}_names", given, count)
    if len(set(names)) < count:
        raise DataError(f"`{side}_names` repeats a name: {list(names)}. Give each channel its own.")
    return names


def labels(name: str, given: Sequence[str] | None, count: int) -> tuple[str, ...]:
    if given is None:
        return ("",) * count
    several = isinstance(given, Iterable) and not isinstance(given, str)
    found = tuple(map(str, given)) if several else (str(given),)
    if len(found) != count:
        raise DataError(f"`{name}` has {len(found)} entries for {count} channels. Give one for each.")
    return found


def _bare(name: str) -> str:
    """Without its unit, case and blanks, as `read` compares names."""
    return fold(labelled(name, np.zeros(0)).name)


def _close(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=SAME_STEP)
