"""Each channel's range in round numbers, and what a certificate pays for having read it off the record."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.given import Pick, Picks
from ...data.record import Data
from ...errors import DataError

MOST_STEPS = 25  # in a range before it is rounded. There are then from 10 to 27 after it
COUNTS = 20  # at least as many as that leaves to choose from


class Range(NamedTuple):
    low: float
    high: float

    @property
    def middle(self) -> float:
        return (self.low + self.high) / 2

    @property
    def half(self) -> float:
        return (self.high - self.low) / 2

    def at(self, share: float) -> float:
        return self.low + share * (self.high - self.low)


def picked_ranges(records: Sequence[Data]) -> Picks:
    """Of the outputs and then the inputs."""
    z = np.vstack([np.hstack([record.y, record.u]) for record in records])
    names, found = (*records[0].output_names, *records[0].input_names), []
    for name, low, high in zip(names, np.nanmin(z, axis=0), np.nanmax(z, axis=0), strict=True):
        if not high - low > 1e-12 * abs(high):
            raise DataError(
                f"Channel {name!r} is constant ({high:g}), so it says nothing about the plant. Leave it out, or use "
                "a stretch in which it moves."
            )
        found.append(rounded(float(low), float(high)))
    ranges, prices = zip(*found, strict=True)
    return {"the channels' ranges": Pick("form", tuple(map(tuple, ranges)), sum(prices))}


def rounded(low: float, high: float) -> tuple[Range, float]:
    """Outwards, to whole steps of 1, 2 or 5 times a power of 10. The price is that of the three integers."""
    index = 3 * math.floor(math.log10((high - low) / MOST_STEPS))
    while (high - low) / (step := (1, 2, 5)[index % 3] * 10.0 ** (index // 3)) > MOST_STEPS:
        index += 1
    first, last = math.floor(round(low / step, 9)), math.ceil(round(high / step, 9))
    return Range(first * step, last * step), _price(index) + _price(first) + math.log(COUNTS)


def _price(number: int) -> float:
    """The weights of all integers sum to 1."""
    return math.log(1.5 * (abs(number) + 1) * (abs(number) + 2))
