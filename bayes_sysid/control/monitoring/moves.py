"""From an output's story to what is said of each cause."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...checks.linear import steady_outputs
from ...data.record import Data
from ..steps import Steps
from .output import SHORTEST_STRETCH, Noise, Output, Story
from .paths import CAUSES
from .result import FAR, Move

Z = 1.645  # deviations to either side, in a 90% interval
MATTERS = 0.15  # the least size of a path's move that is named
TOLD = 0.3  # a path that did not move is called the same if its interval lies within this
OFFSET = 2.5  # deviations of the level's doubt and of the whole disturbance, beyond which it has moved
NOISIER = 1.5  # the least factor by which the noise is said to move


class Found(NamedTuple):
    """For the output numbered `i`. `sizes` and their `cov` are the estimate if all may have moved."""

    i: int
    output: Output
    story: Story
    sizes: np.ndarray
    cov: np.ndarray

    @property
    def moved(self) -> np.ndarray:
        return np.abs(self.story.sizes) >= MATTERS

    @property
    def is_far(self) -> bool:
        """Whether a path has moved by the factor FAR. An added dead time counts against the old one and the lag."""
        gains, slower, later = self.story.sizes.T
        spans = np.array([(path.dead_time + path.lag / 2) / path.delay_unit for path in self.output.paths])
        factors = np.array([1 + gains, np.exp(slower), 1 + np.maximum(later, 0) / spans])
        return bool(((factors < 1 / FAR) | (factors > FAR)).any())


def of_paths(found: Found, data: Data) -> Iterator[Move]:
    story, reach = found.story, Z * np.sqrt(np.diag(found.cov)).reshape(-1, 3)
    for (p, cause), size in np.ndenumerate(np.where(found.moved, story.sizes, found.sizes)):
        path, sizes = found.output.paths[p], size + np.array([0.0, -1.0, 1.0]) * reach[p, cause]
        state, row = "same" if np.abs(sizes).max() < TOLD else "unknown", 0
        if found.moved[p, cause]:
            state, row = "moved", story.row
        if row and row not in story.shifts:  # it shows only at the input's next move
            row += int(np.argmax(found.output.moves[row:, path.source] != 0))
        size, lower, upper = (1 + sizes, np.exp(sizes), sizes * path.delay_unit * data.dt)[cause].tolist()
        names = data.output_names[found.i], data.input_names[path.source]
        yield Move(CAUSES[cause], *names, state, size, lower, upper, row)


def of_offset(found: Found, data: Data, steps: Steps, first: np.ndarray, before: Noise) -> Move:
    """At the end of a record that began at the inputs `first`.

    An integrator has no level to return to, and another gain moves the level too.
    """
    (i, output, story, *_), name = found, data.output_names[found.i]
    if steps.integrates[i].any() or found.moved[:, 0].any():
        return Move("offset", name, None, "unknown", 0.0, -np.inf, np.inf, 0)
    errors = output.errors - output.added(story)
    last = output.rows >= (max(story.shifts, default=0) + output.rows[-1]) / 2
    now, levels = (
        np.median(errors[last]),
        np.array([steady_outputs(model, first)[i] for model in steps.models]),
    )
    doubt = levels + output.spread[:, last].mean(axis=1) * np.sqrt(len(levels) - 1)
    size = float(now - levels.mean())
    deviation = float(np.hypot(doubt.std(), max(before.deviation, output.noise.deviation)))
    interval = size - Z * deviation, size + Z * deviation
    if abs(size) <= OFFSET * deviation:
        return Move("offset", name, None, "same", size, *interval, 0)
    for row in reversed(story.shifts):  # the last one before which the level had not come half of the way
        earlier = errors[output.rows < row][-SHORTEST_STRETCH:]
        if len(earlier) and abs(np.median(earlier) - now) > abs(size) / 2:
            return Move("offset", name, None, "moved", size, *interval, row)
    return Move("offset", name, None, "moved", size, *interval, 0)


def of_noise(found: Found, data: Data, before: Noise, count: int) -> Move:
    """Errors that are smooth or heavy-tailed vary more than Gaussian ones, so the interval is twice as wide."""
    noise, rows = found.output.noise, found.output.rows
    ratio = float(noise.latest / before.latest)
    reach = float(np.exp(2 * Z * np.sqrt(1 / (len(rows) - noise.since) / 2 + 1 / count / 2)))
    state = "moved" if max(ratio, 1 / ratio) > max(NOISIER, reach**2) else "same"
    row = int(rows[noise.since]) if noise.since and state == "moved" else 0
    return Move("noise", data.output_names[found.i], None, state, ratio, ratio / reach, ratio * reach, row)
