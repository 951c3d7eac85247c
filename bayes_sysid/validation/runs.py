"""Running models over a record, all with an initial state from the same first rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..cleaning.faults import find_faults
from ..data.channels import order_of
from ..data.record import Data, matched
from ..data.repairs import repaired
from ..errors import DataError
from ..inference.faults import fault_places
from ..inference.posterior import Posterior, sample_of
from ..kernels.model import KernelModel, free_runs
from ..lti.model import Model
from ..structures.predictor_model import PredictorModel
from .held_out import held_out

MAX_HORIZON = 1000


def require_model(name: str, model: Any, otherwise: str = "") -> None:
    if not isinstance(model, Model | KernelModel | PredictorModel):
        raise ValueError(
            f"`{name}` must be {otherwise}a bs.Model, not {type(model).__name__}. For another library's system, "
            "use bs.Model.from_control or bs.Model.from_scipy."
        )


def checked_model(name: str, model: Any, record: Data, otherwise: str = "") -> Any:
    """The user's model, once it is known to suit `record`. A linear one gets its channels in that order."""
    require_model(name, model, otherwise)
    if not isinstance(model, Model):
        matched(record, model._channels)
        return model
    if (model.ny, model.nu) != (record.ny, record.nu):
        raise DataError(f"The record is {record!r}, but `{name}` is a {model!r}. Give it the same channels.")
    return model._in_order(order_of(model._channels, record._channels, "the model", "the record"))


def start_up_rows(model: Any, data: Data) -> int:
    """The rows that set the initial state. A slow model gets at most half of a short record."""
    if not isinstance(model, Model):
        return model.initial_rows
    return min(model._start_up_rows(data.y), max(model._fewest_rows, len(data) // 2))


def start_up_of(posterior: Posterior, data: Data) -> int:
    """Enough for the MAP, and for each other form in a pool."""
    return max(start_up_rows(model, data) for model in sample_of(posterior).forms())


def short_start_note(model: Any, rows: int) -> list[str]:
    if rows >= model.initial_rows:
        return []
    return [
        f"This slow model needs {model.initial_rows} rows to find its initial state, and got {rows}, which adds "
        "to its errors. Give a longer record, or one that starts with the fitted rows."
    ]


def run(model: Any, data: Data, horizon: int | None, start_up: int, robust: bool = False) -> np.ndarray:
    """The prediction `horizon` steps ahead, or the free run if that is None."""
    start: dict[str, Any] = {"robust": True} if robust and horizon else {}
    if isinstance(model, Model):
        start["initial_state"] = model._state(model._deviations(data, start_up))
    return model.simulate(data, **start) if horizon is None else model.predict(data, horizon, **start)


def run_each(models: Sequence[Any], data: Data, horizon: int | None, start_up: int) -> Iterator[np.ndarray]:
    """The same for each of one posterior's draws."""
    if horizon is None and isinstance(models[0], KernelModel):
        return free_runs(models, data)
    return (run(model, data, horizon, start_up) for model in models)


def without_its_faults(posterior: Any, data: Data) -> tuple[Data, list[str]]:
    """For a fit that set faults aside, `data` without those of its outputs, and a note if there are any.

    The reading keeps the level that it had at the last fitted row, or else at its own first.
    """
    if not (isinstance(posterior, Posterior) and sample_of(posterior).problem.robust):
        return data, []
    if not (repairs := [repair.as_missing() for repair in find_faults([data]) if repair.channel < data.ny]):
        return data, []
    unseen = held_out(posterior.records, [data])
    note = f"The fit is robust, so this record's faults are set aside too: {fault_places(repairs, [data])}."
    return repaired(data, repairs, max(unseen.start - 1, 0) if unseen else -1), [note]
