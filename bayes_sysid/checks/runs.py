"""Running models over a record, all with an initial state from the same first rows."""

from collections.abc import Iterator, Sequence
from typing import Any

from ..cleaning.faults import find_faults
from ..core.fitted import Fitted
from ..data.channels import order_of
from ..data.record import Data, matched
from ..data.repairs import repaired
from ..errors import DataError
from ..inference.faults import fault_places
from ..inference.posterior import Posterior, sample_of
from ..lti.assembly import in_order
from ..lti.run import Run
from .held_out import held_out
from .linear import as_linear

MAX_HORIZON = 1000


def require_model(name: str, model: Any, otherwise: str = "") -> None:
    if not isinstance(model, Fitted):
        raise ValueError(
            f"`{name}` must be {otherwise}a bs.Model, not {type(model).__name__}. For another library's system, "
            "use bs.Model.from_control or bs.Model.from_scipy."
        )


def checked_model(name: str, model: Any, record: Data, otherwise: str = "") -> Any:
    """The user's model, once it is known to suit `record`. A linear one gets its channels in that order."""
    require_model(name, model, otherwise)
    if not as_linear(model):
        matched(record, model.channels)
        return model
    if (model.ny, model.nu) != (record.ny, record.nu):
        raise DataError(f"The record is {record!r}, but `{name}` is a {model!r}. Give it the same channels.")
    return in_order(model, order_of(model.channels, record._channels, "the model", "the record"))


def start_up_of(posterior: Posterior, data: Data) -> int:
    """Enough for the MAP, and for each other form in a pool."""
    return max(model.start_up(data) for model in sample_of(posterior).forms())


def has_free_run(posterior: Posterior) -> bool:
    """Whether there is one to speak of: inputs drive it, and most draws are stable."""
    return posterior.records[0].nu > 0 and (posterior.diagnostics.unstable_share or 0) < 0.5


def short_start_note(model: Fitted, rows: int) -> list[str]:
    if rows >= model.initial_rows:
        return []
    return [
        f"This slow model needs {model.initial_rows} rows to find its initial state, and got {rows}, which adds "
        "to its errors. Give a longer record, or one that starts with the fitted rows."
    ]


def run_each(models: Sequence[Any], data: Data, horizon: int | None, start_up: int) -> Iterator[Run]:
    """For one posterior's draws. A kind of model may know how to let many run freely at once."""
    if horizon is None and hasattr(models[0], "free_runs"):
        return map(Run, models[0].free_runs(models, data))
    return (model.run(data, horizon=horizon, start_up=start_up) for model in models)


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
