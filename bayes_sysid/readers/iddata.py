"""An iddata object of MATLAB's System Identification Toolbox, in the older form that SciPy can read."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .table import Table

Labels = dict[str, tuple[str, str]]  # the name and the unit that go with a variable's label


def iddata_variables(name: str, value: Any, labels: Labels) -> Iterator[tuple[str, np.ndarray]]:
    """The signals and the time of each experiment. Their names and units are added to `labels`."""
    fields = value.flat[0]
    if not {"OutputData", "InputData", "Ts"} <= set(value.dtype.names):
        return

    def words(field: str) -> list[str]:
        cells = fields[field].flat if field in value.dtype.names else ()
        return ["".join(map(str, np.ravel(cell))) for cell in cells]

    if words("Domain") == ["Frequency"]:
        return
    time_unit = "".join(words("TimeUnit")[:1]).replace("seconds", "s")
    experiments = fields["OutputData"].size
    for number in range(experiments):
        prefix = f"{name}({number + 1})" if experiments > 1 else name
        for side in ("Output", "Input"):
            signals, label = fields[f"{side}Data"].flat[number], f"{prefix}.{side}Data"
            yield label, signals
            for channel, pair in enumerate(zip(words(f"{side}Name"), words(f"{side}Unit"), strict=False)):
                labels[f"{label}[{channel}]" if signals.shape[1] > 1 else label] = pair
        step = fields["Ts"].flat[number]
        if step.size:
            yield f"{prefix}.Ts", step
            labels["Ts"] = "", time_unit
        else:  # the samples are not evenly spaced
            yield f"{prefix}.time", fields["SamplingInstants"].flat[number]
            labels[f"{prefix}.time"] = "time", time_unit


def with_labels(table: Table, labels: Labels) -> Table:
    columns = []
    for column in table.columns:
        name, unit = labels.get(column.label, ("", column.unit))
        aliases = column.aliases or ((column.name,) if name else ())
        columns.append(column._replace(name=name or column.name, unit=unit, aliases=aliases))
    return table._replace(
        columns=tuple(columns), dt_unit=labels["Ts"][1] if table.dt and "Ts" in labels else ""
    )
