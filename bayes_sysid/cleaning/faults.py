"""Every fault of a list of records, channel by channel and piece by piece.

Wraps and held readings show in the readings alone. Runs of equal values, piles at the range's ends and values far from
a running median are only suspects, which `loop.py` settles. An input has a spike only where the outputs do not answer
it, so a real pulse stays.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from ..data.missing import held
from ..data.record import Data
from ..data.repairs import STEPS, Repair, level_of, repaired
from .chance import DECISIVE
from .loop import faults_of_output
from .readings import LAGS, far_outside, stale_rows, usual_size, wraps
from .rough_model import Drive, RoughModel

FEWEST_VALUES = 30
PIECE = 2**14  # rows that share a model
MOST_INPUT_SPIKES = 0.02  # of the rows. More are the input's own nature, as with rain
WEAK_ANSWER = 0.1  # of a linear one. A real plant may well answer a large pulse less than in proportion


def find_faults(records: Sequence[Data]) -> tuple[Repair, ...]:
    """One repair for each kind of fault in each channel of each record."""
    parts = defaultdict(list)
    for index, record in enumerate(records):
        for repair in _of_record(record):
            parts[index, repair.channel, repair.kind].append(repair)
    found = []
    for (index, channel, kind), own in sorted(parts.items()):
        rows, first = np.unique(np.concatenate([repair.rows for repair in own]), return_index=True)
        found.append(Repair(kind, index, channel, rows, np.concatenate([r.values for r in own])[first]))
    return tuple(found)


@np.errstate(all="ignore")
def _of_record(record: Data) -> list[Repair]:
    """Once the first piece of a long record has proved sound, the others are only searched if they stand out."""
    found, usual = [], None
    for start in range(0, len(record), PIECE):
        first = max(start - 1, 0)  # a reading may leap between two pieces
        piece = record[first : start + PIECE]
        if len(piece) < FEWEST_VALUES or usual is not None and (_extremes(piece) <= usual).all():
            continue
        own = list(_of_inputs(piece))
        u = repaired(piece, own).u
        own += [r._replace(channel=i) for i, y in enumerate(piece.y.T) for r in _of_output(y, u)]
        found += [repair._replace(rows=repair.rows + first) for repair in own]
        usual = 1.5 * _extremes(piece) + 1e-300 if usual is None and not found else usual
    return found


def _extremes(piece: Data) -> np.ndarray:
    """Each channel's largest kink, and the number of each output's readings that repeat the last."""
    moves = np.diff(held(np.hstack([piece.y, piece.u])), axis=0)
    return np.r_[np.abs(np.diff(moves, axis=0)).max(axis=0), (moves[:, : piece.ny] == 0).sum(axis=0) + 4]


def _of_output(y: np.ndarray, u: np.ndarray) -> list[Repair]:
    """An angle is unwrapped first. The rows between a slow sensor's readings are then closed up."""
    rows, found = np.flatnonzero(~np.isnan(y)), []
    if len(rows) < max(FEWEST_VALUES, 2 * u.shape[1]) or not np.ptp(y[rows]):
        return []
    if _follows_the_inputs(y, u):
        return []
    places, sizes = wraps(y[rows])
    unwrapped = y - level_of(rows[places], sizes, len(y))
    if len(places) and _cost(unwrapped, u) < _cost(y, u) - DECISIVE * len(places):
        found, y = [Repair("wrapped", 0, 0, rows[places], sizes)], unwrapped
    level = level_of(rows[places], sizes, len(y)) if found else np.zeros(len(y))

    stale = rows[stale_rows(y[rows])]
    if len(stale):
        found.append(Repair("held", 0, 0, stale, np.full(len(stale), np.nan)))
        rows = np.setdiff1d(rows, stale)
    if 2 * len(rows) > len(y) + 1:
        rows = np.arange(len(y))
    if len(rows) < max(FEWEST_VALUES, 2 * u.shape[1]):
        return found
    means = (
        np.diff(np.vstack([0 * u[:1], u.cumsum(axis=0)[rows]]), axis=0) / np.diff(np.r_[-1, rows])[:, None]
    )
    own, centre, scale = _standardised(y[rows])
    for repair in faults_of_output(own, _drive(own, u if len(rows) == len(y) else means)):
        places = rows[repair.rows]
        values = repair.values * scale + (0.0 if repair.kind in STEPS else centre + level[places])
        kind = "dropout" if repair.kind == "frozen" and y[places[0]] + level[places[0]] == 0 else repair.kind
        found.append(Repair(kind, 0, 0, places, values))
    return found


def _of_inputs(record: Data) -> Iterator[Repair]:
    """An input's far-out values, if the outputs show not even a weak answer to them."""
    for j, logged in enumerate(record.u.T):
        far = far_outside(logged)
        far &= ~np.logical_and.accumulate(far)  # the first rows are a baseline
        if not 0 < far.mean() <= MOST_INPUT_SPIKES:
            continue
        without = held(np.where(far, np.nan, logged)[:, None])[:, 0]
        costs = []
        for share in (0.0, WEAK_ANSWER):
            u = record.u.copy()
            u[:, j] = without + share * (logged - without)
            costs.append(sum(_cost(y, u) for y in record.y.T if np.sum(~np.isnan(y)) >= FEWEST_VALUES))
        if costs[0] < costs[1] - DECISIVE:
            yield Repair("spike", 0, record.ny + j, np.flatnonzero(far), without[far])


def _follows_the_inputs(y: np.ndarray, u: np.ndarray) -> bool:
    """Whether it does so exactly, as in a simulation without noise."""
    own = _standardised(y)[0]
    return bool(np.abs(RoughModel.of(own, _drive(own, u)).errors[LAGS:]).max() < 1e-4 * np.nanstd(own))


def _cost(y: np.ndarray, u: np.ndarray) -> float:
    """-ln of a rough model's likelihood, but for a constant."""
    own, _, scale = _standardised(y)
    model = RoughModel.of(own, _drive(own, u))
    return float(model.seen.sum() * np.log(scale * (model.errors.std() + 1e-7)))


def _drive(y: np.ndarray, u: np.ndarray) -> Drive:
    return Drive.of(u, held(y[:, None])[:, 0])


def _standardised(y: np.ndarray) -> tuple[np.ndarray, float, float]:
    apart = y - (centre := float(np.nanmedian(y)))
    scale = max(usual_size(apart[~np.isnan(y)]), 1e-4 * float(np.nanmax(np.abs(apart)))) or 1.0
    return apart / scale, centre, scale
