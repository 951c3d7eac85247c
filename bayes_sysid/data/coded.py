"""Arrays that hold a logger's codes for a lost value."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..readers.codes import equals_any, find_codes
from ..readers.request import ONLY_LISTED, Codes, missing_codes


class Decoded(NamedTuple):
    """A lost value is infinite in `signal`, which is how `fill` tells it from one that was never logged."""

    signal: np.ndarray
    losses: list[str]  # the codes that were found without being listed
    doubts: list[str]


def decode(name: str, signal: np.ndarray, channels: Sequence[str], missing: Codes) -> Decoded:
    """A `signal` without codes is not copied."""
    codes = missing_codes(missing)
    listed = [code for code in codes if isinstance(code, float)]
    result, losses, doubts = signal, [], []
    for channel, values in enumerate(signal.T):
        lost = np.zeros(0, dtype=int)
        if listed:
            lost = np.flatnonzero(equals_any(values, listed))
            values = values.copy()
            values[lost] = np.nan
        if ONLY_LISTED not in codes:
            coded, title = find_codes(values), f"`{name}`, channel {channel} ({channels[channel]!r})"
            for row in np.flatnonzero(coded.lost)[:1]:
                losses.append(f"At row {row}, {title} {coded.cause(values, coded.lost)}.")
            for row in np.flatnonzero(coded.doubtful)[:1]:
                doubts.append(f"At row {row}, {title} {coded.doubt(values)}")
            lost = np.r_[lost, np.flatnonzero(coded.lost)]
        if lost.size:
            result = signal.copy() if result is signal else result
            result[lost, channel] = np.inf
    result.flags.writeable = False
    return Decoded(result, losses, doubts)
