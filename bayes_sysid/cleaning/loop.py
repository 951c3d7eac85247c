"""The loop that settles one output's faults: fit without the suspects, put back what fits, and look for more.

A plant's own behaviour must survive it. A sensor that is coarser than its noise may repeat its reading for ever, and a
leap that fades is a kick to the plant. If the errors have a heavy tail, as a river's have in floods, only values that
are twice as far out as all the rest are spikes.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from ..data.repairs import Repair, level_of
from .chance import chance_limit
from .readings import LAGS, LONGEST_SPIKE, PLAIN, Suspect, piled_up, standing_out, stuck_runs
from .rough_model import Drive, RoughModel

TURNS = 8
HEAVY_TAIL = 0.004  # the share of errors beyond 3.5 deviations. Gaussian ones have a ninth of it
OWN_DOING = 3.0  # times what an input's step does just then, which a fault must exceed
LEAST_JUMP = 0.1  # of the output's deviation. A disturbance takes up a smaller one
MOST_JUMPS = 4  # more are the plant's own nature


def faults_of_output(y: np.ndarray, drive: Drive) -> list[Repair]:
    """In the units of `y`, with what the model expects in place of each faulty value. The record and channel are 0."""
    suspects, jumps = _first_suspects(y, drive), dict[int, float]()
    limit = chance_limit(max(len(y), 100))
    cleared = np.zeros(len(y), bool)
    for turn in range(TURNS + 1):
        level = level_of(np.array([*jumps], int), np.array([*jumps.values()]), len(y))
        model = RoughModel.of(np.where(_mask(suspects, len(y)), np.nan, y - level), drive)
        scores = _scores(suspects, y - level, model)
        kept = [suspect for suspect, score in zip(suspects, scores, strict=True) if score > limit - 0.5]
        if turn == TURNS:
            break
        cleared |= _mask(suspects, len(y)) & ~_mask(kept, len(y))
        spikes, jumps_now = _new_faults(model, jumps, cleared, limit)
        if len(kept) == len(suspects) and not spikes and jumps_now.keys() == jumps.keys():
            break
        suspects, jumps = kept + spikes, jumps_now

    bar = _bar(
        model, [s for suspect, s in zip(suspects, scores, strict=True) if suspect.kind == "spike"], limit
    )
    kept = [
        s for s, score in zip(suspects, scores, strict=True) if score >= (bar if s.kind == "spike" else limit)
    ]
    jumps = {row: size for row, size in jumps.items() if _lasts(model, row, jumps)}
    return _as_repairs(_ending_abruptly(kept, y - level, model), jumps, model.filled + level)


def _first_suspects(y: np.ndarray, drive: Drive) -> list[Suspect]:
    """Each kind is looked for among the rows that the kinds before it have left."""
    found: list[Suspect] = []

    def add(look: Callable[[np.ndarray], list[Suspect]]) -> None:
        rows = np.flatnonzero(~np.isnan(y) & ~_mask(found, len(y)))
        more = [suspect._replace(rows=rows[suspect.rows]) for suspect in look(rows)]
        if len(rows) - _mask(more, len(y)).sum() >= 2 * LAGS:
            found.extend(more)

    add(lambda rows: piled_up(y[rows]))
    add(lambda rows: stuck_runs(y[rows], drive.answers[rows]))
    add(lambda rows: standing_out(y[rows], drive.answers[rows]))
    return found


def _scores(suspects: list[Suspect], y: np.ndarray, model: RoughModel) -> list[float]:
    """How many deviations each lies from what the model expects. A run is judged at its ends."""
    if not suspects:
        return []
    ends = np.array([suspect.rows[[0, -1]] for suspect in suspects])
    apart = np.abs(y - model.filled)[ends]
    apart[apart < model.drive.pushes(model.input_weights)[ends]] = 0.0
    apart[ends < model.drive.baseline * (model.drive.steps.any(axis=1).sum() <= LAGS)] = 0.0
    scores = (apart / model.deviations(ends.ravel()).reshape(ends.shape)).max(axis=1)
    for index, suspect in enumerate(suspects):
        if suspect.kind == "clipped":
            scores[index] = np.inf if _goes_beyond(suspect.rows, y, model) else 0.0
        elif suspect.sure:
            scores[index] = np.inf
    return scores.tolist()


def _goes_beyond(rows: np.ndarray, y: np.ndarray, model: RoughModel) -> bool:
    """Whether the output would have passed the limit. One that only rests or starts there would not."""
    entered = rows[rows != np.arange(len(rows))]
    side = np.sign(y[rows[0]] - np.nanmean(y))
    return len(entered) > 0 and np.median(side * (model.filled - y)[entered]) > model.size


def _new_faults(
    model: RoughModel, jumps: dict[int, float], cleared: np.ndarray, limit: float
) -> tuple[list[Suspect], dict[int, float]]:
    """Further spikes, and all jumps at their best sizes. A kick that really moved the plant is neither.

    Such a kick leaves one large error, which no fault's pattern explains as well.
    """
    shapes = [np.ones(width) for width in (*range(1, LONGEST_SPIKE + 1), LAGS + 1)]
    sizes, scores = np.swapaxes([model.matched(shape) for shape in shapes], 0, 1)
    least_jump = LEAST_JUMP * model.filled[model.seen].std()
    found = {row: size + sizes[-1, row] for row, size in jumps.items()}
    found = {row: size for row, size in found.items() if abs(size) > least_jump}

    best, width = scores.max(axis=0), scores.argmax(axis=0)
    kicks = ndimage.maximum_filter1d(np.abs(model.errors) / model.sizes, 2 * LONGEST_SPIKE + 1)
    peaks = (best == ndimage.maximum_filter1d(best, 2 * LAGS + 1)) & (best > np.maximum(limit, 0.9 * kicks))
    least, spikes = np.maximum(least_jump, OWN_DOING * model.drive.pushes(model.input_weights)), []
    for row in np.flatnonzero(peaks).tolist():
        size, rows = sizes[width[row], row], np.arange(row, min(row + width[row] + 1, len(best)))
        if width[row] < LONGEST_SPIKE or row >= len(best) - LONGEST_SPIKE:
            rows = rows[model.seen[rows] & ~cleared[rows]]
            spikes += [Suspect("spike", np.array([own])) for own in rows]
        elif best[row] > 2 * limit and abs(size) > least[row] and row >= LAGS and _leaps(model, row, size):
            found.setdefault(row, size)
    return spikes, found if len(found) <= MOST_JUMPS and not _has_heavy_tail(model, found) else {}


def _leaps(model: RoughModel, row: int, size: float) -> bool:
    """Whether the reading itself does, and then stops. In a loop the model may only have missed a new setpoint."""
    leap, after = np.diff(model.filled[row - 1 : row + 2]) * np.sign(size)
    around = np.median(np.abs(np.diff(model.filled[row - LONGEST_SPIKE : row + LONGEST_SPIKE])))
    stands_out = leap > max(abs(size) / 3, PLAIN * model.sizes[row], 3 * around)
    return bool(stands_out and (after < leap / 3 or not model.drive.answers[row]))


def _lasts(model: RoughModel, row: int, jumps: dict[int, float]) -> bool:
    """Whether most of a jump is still there later on, beside what the inputs explain. A kick to the plant fades."""
    rows, stop = np.arange(len(model.filled)), min((other for other in jumps if other > row), default=None)
    late = (rows >= (row + (stop or len(rows))) / 2) & (rows < (stop or len(rows)))
    table = np.column_stack([late, (rows >= row) & ~late, np.ones(len(rows)), model.drive.smoothed])
    return bool(np.linalg.lstsq(table, model.filled, rcond=1e-6)[0][0] / jumps[row] > -0.5)


def _has_heavy_tail(model: RoughModel, jumps: dict[int, float]) -> bool:
    """Whether errors that are half as large as the smallest jump are common."""
    others = np.abs(model.errors) > min(map(abs, jumps.values()), default=np.inf) / 2
    for row in jumps:
        others[max(row - LAGS, 0) : row + LAGS + 1] = False
    return bool(others.sum() > 3 + HEAVY_TAIL * len(others))


def _bar(model: RoughModel, scores: list[float], limit: float) -> float:
    """The score that a spike needs. If the errors have a heavy tail, it is twice that of all the rest."""
    others = np.abs(model.errors[model.seen]) / model.size
    if np.sum(others > 3.5) <= 3 + HEAVY_TAIL * len(others):
        return limit
    sizes = np.r_[(np.abs(model.errors) / model.sizes).max(), np.sort(scores)]
    return float(sizes[1:][sizes[1:] > 2 * np.maximum.accumulate(sizes)[:-1]].min(initial=np.inf))


def _ending_abruptly(suspects: list[Suspect], y: np.ndarray, model: RoughModel) -> list[Suspect]:
    """With neighbouring spikes joined. They must leave the rows around them calm, as a plant's own moves do not."""
    found = [suspect for suspect in suspects if suspect.kind != "spike"]
    spikes = _mask([suspect for suspect in suspects if suspect.kind == "spike"], len(y))
    unrest = np.abs(model.errors) / model.sizes
    for (run,) in ndimage.find_objects(ndimage.label(spikes)[0]):
        apart = np.abs(y - model.filled)[run]
        near = unrest[max(run.start - 2, 0) : run.stop + LONGEST_SPIKE]
        fades = len(apart) > 2 and 4 < apart.max() / apart[-1] < 100
        if near.max() < max(4.0, apart.max() / model.sizes[run.start] / 10) and not fades:
            kind = "spike" if len(apart) <= LONGEST_SPIKE else "dropout"
            found.append(Suspect(kind, np.arange(run.start, run.stop)))
    return found


def _as_repairs(suspects: list[Suspect], jumps: dict[int, float], expected: np.ndarray) -> list[Repair]:
    """A jump that is soon taken back is a dropout."""
    rows = sorted(jumps)
    for start, stop in zip(rows, rows[1:], strict=False):
        there, back = jumps.get(start, 0.0), jumps[stop]
        if abs(there + back) < abs(there) / 2 and stop - start < len(expected) / 10:
            suspects = [*suspects, Suspect("dropout", np.arange(start, stop))]
            expected[start:stop] -= there
            jumps = {row: size for row, size in jumps.items() if row not in (start, stop)}
    repairs = [Repair(kind, 0, 0, own, expected[own]) for kind, own, _ in suspects]
    return repairs + [Repair("jump", 0, 0, np.array([row]), np.array([size])) for row, size in jumps.items()]


def _mask(suspects: list[Suspect], rows: int) -> np.ndarray:
    mask = np.zeros(rows, bool)
    for suspect in suspects:
        mask[suspect.rows] = True
    return mask
