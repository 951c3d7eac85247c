"""The simplest story that explains an output: each part of it must earn its price in likelihood."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import optimize, signal

from .output import Output, Story
from .paths import Path

MOVE = 4.5  # nats, for each size that is not zero
LATE = 3.0  # for a move that begins within the record, unless the level shifts at that row
SHIFT = 5.0  # for a shift of the level, beside the price of naming its row
MOST_SHIFTS, MOST_TURNS = 4, 8
POLISHED = 3  # of the rivals in each turn
ROWS = (0.0, 0.3, 0.6, 0.85)  # shares of the record, at which a move is first tried
GAINS = (-2.0, -0.9, -0.5, -0.25, -0.08, 0.08, 0.3, 0.8, 2.0)
SLOWER = np.log([0.25, 0.5, 0.75, 0.92, 1.08, 1.35, 2.0, 4.0])
SLOWEST = np.log(20.0)
VAGUE = 2.0  # the deviation of a size about which the record says nothing
STEP = 1e-3  # of a size, for its slope


def explained(output: Output) -> tuple[Output, Story]:
    """With the noise that the story leaves. In a loop, other noise can pass for another plant, so both are tried."""
    first = _best_story(output)
    rivals = [first, first._replace(sizes=0 * first.sizes, row=0)] if first.sizes.any() else [first]
    found = [(own := output.with_noise_of(story), _best_story(own)) for story in rivals]
    output, story = min(found, key=lambda pair: _price(*pair))
    return output.with_noise_of(story), story


def all_sizes(output: Output, story: Story) -> tuple[np.ndarray, np.ndarray]:
    """One Gauss-Newton step in all sizes, moved or not, and their covariance. The noise's filter is unknown too."""
    left, count = output.left(story), story.sizes.size
    steps = STEP * np.eye(count).reshape(count, *story.sizes.shape)
    slopes = np.array([output.left(story._replace(sizes=story.sizes + step)) - left for step in steps]) / STEP
    white = left[: len(output.rows)]
    past = [np.r_[np.zeros(lag), white[:-lag], np.zeros(len(left) - len(white))] for lag in range(1, 9)]
    slopes = slopes - np.linalg.lstsq(np.transpose(past), slopes.T)[0].T @ past
    cov = np.linalg.inv(slopes @ slopes.T + np.eye(count) / VAGUE**2)
    return story.sizes - (cov @ slopes @ left).reshape(-1, 3), cov


def _price(output: Output, story: Story) -> float:
    moves = MOVE * np.count_nonzero(story.sizes) + LATE * (story.row not in (0, *story.shifts))
    return output.cost(story) + moves + (SHIFT + np.log(len(output.rows))) * len(story.shifts)


def _best_story(output: Output) -> Story:
    """One part is added or dropped in each turn, for as long as that pays."""
    story, price = Story(np.zeros((len(output.paths), 3))), partial(_price, output)
    for _ in range(MOST_TURNS):
        more = sorted(_with_a_further_move(output, story), key=price)[:POLISHED]
        rivals = [
            _polished(output, own) for own in (*more, *_with_other_shifts(output, story), *_with_fewer(story))
        ]
        best = min(rivals, key=price, default=story)
        if price(best) > price(story) - 0.1:
            break
        story = best
    return story


def _with_a_further_move(output: Output, story: Story) -> Iterator[Story]:
    """The best on a grid, for each size that is still zero."""
    rows = [story.row] if story.sizes.any() else [int(share * len(output.moves)) for share in ROWS]
    for p, cause in np.argwhere(story.sizes == 0):
        may_choose = cause == 1 and not story.sizes[:, 1].any()
        for stretches in (False, True) if may_choose else [story.stretches]:
            trials = []
            for size in (GAINS, SLOWER, _delays(output.paths[p], len(output.moves)))[cause]:
                sizes = story.sizes.copy()
                sizes[p, cause] = size
                trials += [Story(sizes, stretches, row, story.shifts) for row in rows]
            yield min(trials, key=partial(_price, output))


def _delays(path: Path, rows: int) -> np.ndarray:
    """Close enough together for a descent from one of them to find any in between."""
    reach = min(max(3 * path.dead_time, 2 * path.lag, 10), rows / 3)
    count = int(np.clip((path.dead_time + reach) / path.lag, 4, 60))
    far, near = np.linspace(-path.dead_time, reach, count) / path.delay_unit, [-0.3, -0.1, 0.1, 0.3, 0.7]
    return np.array([size for size in (*far, *near) if size and size * path.delay_unit >= -path.dead_time])


def _with_other_shifts(output: Output, story: Story) -> Iterator[Story]:
    """With one fewer, or with one more at the row where either of its shapes matches the errors best."""
    for row in story.shifts:
        yield story._replace(shifts=tuple(other for other in story.shifts if other != row))
    if len(story.shifts) == MOST_SHIFTS:
        return
    count = len(output.rows)
    white, shapes = output.left(story)[:count], output.shift_shapes(0)[:, :count]
    for shape in signal.lfilter(output.noise.filter, [1.0], shapes):
        along = signal.correlate(white, shape)[count - 1 :]
        row = int(output.rows[np.argmax(along**2 / (np.cumsum(shape**2)[::-1] + 1e-300))])
        yield story._replace(shifts=tuple(sorted({*story.shifts, row})))


def _with_fewer(story: Story) -> Iterator[Story]:
    for place in np.argwhere(story.sizes):
        sizes = story.sizes.copy()
        sizes[tuple(place)] = 0.0
        yield story._replace(sizes=sizes)


def _polished(output: Output, story: Story) -> Story:
    if not story.sizes.any():
        return story._replace(row=0)
    story = _with_best_sizes(output, story)
    best, width = story._replace(row=0), len(output.moves) / 2
    centre = width
    for _ in range(4):
        rows = np.unique(
            np.linspace(centre - width, centre + width, 9).clip(0, len(output.moves) - 1).astype(int)
        )
        best = min(
            [best, story, *(story._replace(row=int(row)) for row in (*rows, *story.shifts))],
            key=partial(_price, output),
        )
        centre, width = best.row, width / 4
        if not best.row:
            break
    return best if best.row == story.row else _with_best_sizes(output, best)


def _with_best_sizes(output: Output, story: Story) -> Story:
    free = story.sizes != 0
    ends = np.array([[-np.inf, -SLOWEST, -path.dead_time / path.delay_unit - 1e-6] for path in output.paths])
    bounds = ends[free], np.tile([np.inf, SLOWEST, np.inf], (len(ends), 1))[free]

    def with_sizes(x: np.ndarray) -> Story:
        sizes = np.zeros(free.shape)
        sizes[free] = x
        return story._replace(sizes=sizes)

    found = optimize.least_squares(
        lambda x: np.r_[output.left(with_sizes(x)), x / VAGUE],
        story.sizes[free],
        bounds=bounds,
        ftol=1e-4,
        max_nfev=20,
    )
    return with_sizes(found.x)
