"""What predictions that need no model achieve. A bound is compared with these, and none of them enters it."""

from collections.abc import Callable, Iterator

import numpy as np

from ..data.record import CHUNK_ROWS
from ..model.problem import Problem


def measure_baselines(
    problem: Problem, first: int, loss: Callable[[np.ndarray], np.ndarray]
) -> dict[str, float]:
    """The mean `loss` on the rows from `first` on, of predicting their own mean and of repeating the last sample.

    `loss` takes errors (rows, ny) in the data's units. A record's very first row has no last sample.
    """

    def stretches() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Scored outputs, and the same with the row before them."""
        lead = first
        for record, signals in zip(problem.records, problem.signals, strict=True):
            for start in range(signals.skip + lead, len(record), CHUNK_ROWS):
                yield record.y[start : start + CHUNK_ROWS], record.y[max(start - 1, 0) : start + CHUNK_ROWS]
            lead = max(lead - len(signals), 0)

    rows = problem.rows - first
    mean = sum(y.sum(axis=0) / rows for y, _ in stretches())
    with np.errstate(over="ignore"):
        constant = sum(loss(y - mean).sum() for y, _ in stretches())
        repeated = sum(loss(np.diff(y, axis=0)).sum() for _, y in stretches())
    steps = sum(len(y) - 1 for _, y in stretches())
    return {"mean": float(constant / rows), "persistence": float(repeated / max(steps, 1))}
