"""What `monitor` found, as values and in words."""

import textwrap
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...data.record import Data
from ...data.units import time_unit
from ..dynamics import spread
from .paths import CAUSES

ALL_CAUSES = (*CAUSES, "offset", "noise")
RATIOS = ("gain", "time_constant", "noise")
FAR = 2.0  # the factor by which a path must move for the model to be of no use
FAR_BEYOND = 1.25  # times the limit on the peak sensitivity
MOST_UNSTABLE = 0.05  # of the draws


class Move(NamedTuple):
    """What the new record says of one `cause`, on the path from `input` to `output`. Offset and noise have no input.

    Its `state` is "moved", "same" or "unknown". `size` is the new value over the old for a gain, a time constant or
    the noise, and the new less the old for a dead time or an offset. `lower` and `upper` are its 90% interval. A move
    shows from about that `row`.
    """

    cause: str
    output: str
    input: str | None
    state: str
    size: float
    lower: float
    upper: float
    row: int


@dataclass(frozen=True, eq=False, repr=False)
class Change:
    """The result of `monitor`. `moves` has a `Move` for each cause on each path.

    Given a controller, `peak_sensitivity` has the loop's for each draw of the plant as it is now. It is infinite where
    the loop is unstable.
    """

    moves: tuple[Move, ...]
    peak_sensitivity: np.ndarray | None
    max_sensitivity: float | None
    notes: tuple[str, ...]
    _is_far: bool  # whether some path has moved by the factor FAR
    _record: Data

    @property
    def changed(self) -> list[str]:
        """Those of "gain", "time_constant", "dead_time", "offset" and "noise" that have moved."""
        return self._causes("moved")

    @property
    def unknown(self) -> list[str]:
        """Those of which the new record cannot tell, on some path."""
        return self._causes("unknown")

    @property
    def within_limit(self) -> bool | None:
        """Whether the loop is stable for 95% of the draws, and within `max_sensitivity` for half of them."""
        if self.peak_sensitivity is None:
            return None
        return self._loop_is_within(1.0)

    @property
    def level(self) -> str:
        """It is "good", "care" or "bad", as for a verdict."""
        if self._is_far or self.peak_sensitivity is not None and not self._loop_is_within(FAR_BEYOND):
            return "bad"
        return "care" if self._is_harmed or self._is_blind or self.within_limit is False else "good"

    def to_dict(self) -> dict[str, Any]:
        """Plain values."""
        names = ("level", "changed", "unknown", "within_limit", "max_sensitivity", "notes")
        peaks = self.peak_sensitivity
        return {name: getattr(self, name) for name in names} | {
            "peak_sensitivity": None if peaks is None else float(np.median(peaks)),
            "moves": [move._asdict() for move in self.moves],
        }

    def _causes(self, state: str) -> list[str]:
        return [
            cause for cause in ALL_CAUSES if any(m.cause == cause and m.state == state for m in self.moves)
        ]

    def _loop_is_within(self, factor: float) -> bool:
        assert self.peak_sensitivity is not None and self.max_sensitivity
        is_stable = np.isinf(self.peak_sensitivity).mean() <= MOST_UNSTABLE
        return bool(is_stable and np.median(self.peak_sensitivity) <= factor * self.max_sensitivity)

    @property
    def _is_harmed(self) -> bool:
        moved = [move for move in self.moves if move.state == "moved"]
        return any(move.cause in CAUSES or move.cause == "noise" and move.size > 1 for move in moved)

    @property
    def _is_blind(self) -> bool:
        return all(move.state == "unknown" for move in self.moves if move.cause in CAUSES)

    @property
    def _headline(self) -> str:
        if set(self.changed) & set(CAUSES):
            return "The plant has changed. Fit the new record, and tune again."
        if self._is_harmed:
            return (
                "The errors are larger. That is more noise, or a change of the plant that is none of these."
            )
        if self._is_blind:
            return "The new record cannot tell whether the plant has changed. Move an input or a setpoint."
        if "offset" in self.changed:
            return "The offset has moved, which does no harm under integral action."
        return "The plant answers as it did."

    def _in_words(self, move: Move) -> str:
        record, name = self._record, move.cause.replace("_", " ")
        if move.state == "unknown":
            return f"{name}: cannot tell"
        unit = (
            time_unit(record) if move.input else record.output_units[record.output_names.index(move.output)]
        )

        if move.cause in RATIOS:
            size, lower, upper = (f"{value - 1:+z.0%}" for value in (move.size, move.lower, move.upper))
        else:
            size, lower, upper = (
                f"{move.size:+.3g} {unit}".rstrip(),
                f"{move.lower:+.2g}",
                f"{move.upper:+.2g}",
            )
        interval = f"{lower} to {upper}"
        if move.state == "same":
            return f"{name}: about the same ({interval})"
        when = f"from about row {move.row}" if move.row else "from the start"
        return f"{name}: MOVED by {size} ({interval}), {when}"

    def __repr__(self) -> str:
        lines = [f"Level: {self.level}. {self._headline}"]
        for output, source in dict.fromkeys((move.output, move.input) for move in self.moves):
            lines.append(f"{source!r} to {output!r}" if source else f"{output!r}")
            lines += [f"  {self._in_words(m)}" for m in self.moves if (m.output, m.input) == (output, source)]
        if (peaks := self.peak_sensitivity) is not None:
            state = "within" if self.within_limit else "NOT within"
            loop = f"The loop is {state} its limit of {self.max_sensitivity:g}. "
            loop += f"Its peak sensitivity is {spread(peaks)}."
            if unstable := np.isinf(peaks).mean():
                loop += f" It is unstable for {unstable:.0%} of the draws."
            if set(self.unknown) & set(CAUSES):
                loop += " What the record cannot tell is taken as unchanged."
            lines.append(loop)
        return "\n".join(textwrap.fill(line, 110, subsequent_indent="  ") for line in (*lines, *self.notes))
