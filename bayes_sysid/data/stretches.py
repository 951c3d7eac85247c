"""The stretches of a log that lie between its gaps."""

import warnings
from collections.abc import Sequence

import numpy as np

from ..errors import DataError, SysIdWarning, require_count

MIN_ROWS = 10


def stretches(good: np.ndarray, breaks: Sequence[int], min_rows: int) -> list[slice]:
    """The runs of good rows, cut also before each row in `breaks`."""
    min_rows = require_count("min_rows", min_rows, 1)
    joined = np.r_[False, good[:-1] & good[1:], False]  # whether each row continues the one before
    joined[list(breaks)] = False
    starts, ends = np.flatnonzero(good & ~joined[:-1]), np.flatnonzero(good & ~joined[1:]) + 1
    lengths = ends - starts
    kept = lengths >= min_rows
    if not lengths.size:
        raise DataError("Every row has a missing value. Leave out the channel that is empty.")
    if not kept.any():
        raise DataError(
            f"The longest stretch without a gap has {lengths.max()} rows, and `min_rows` is {min_rows}. "
            'If only outputs are missing, keep them with gaps="keep". Otherwise leave out the channel with the '
            "most gaps, or lower `min_rows`."
        )
    if not kept.all():
        lost = f"{lengths[~kept].sum()} rows are left out, in {(~kept).sum()} of {len(kept)} stretches"
        warnings.warn(f"{lost}, as those are shorter than min_rows={min_rows}.", SysIdWarning, stacklevel=4)
    return [slice(start, end) for start, end in zip(starts[kept], ends[kept], strict=True)]
