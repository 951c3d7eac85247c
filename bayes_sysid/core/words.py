"""What the families' names in words have in common."""

from collections.abc import Mapping
from typing import Any

import numpy as np


def in_words(structure: Any) -> str:
    """Of a built-in structure, or of the user's own."""
    return str(getattr(structure, "words", f"your own {type(structure).__name__}"))


def with_timing(name: str, structure: Any) -> str:
    """The name with the structure's feedthrough and delays."""
    parts, delays = [], np.ravel(structure.delay)
    if getattr(structure, "feedthrough", False):
        parts.append("feedthrough")
    if len(delays) > 1:
        parts.append(f"delays of {', '.join(map(str, delays))} rows")
    elif delays[0]:
        parts.append(f"a delay of {delays[0]} {'row' if delays[0] == 1 else 'rows'}")
    return f"{name} with {' and '.join(parts)}" if parts else name


def with_orders(name: str, structure: Any, orders: tuple[str, ...]) -> str:
    listed = ", ".join(f"{order} = {getattr(structure, order)}" for order in orders)
    return with_timing(f"{name} of the orders {listed}", structure)


def reading_name(name: str, index: tuple[int, ...], present: np.ndarray, record: Any) -> str:
    """Such as "time_constant[level, valve, 0]", for a record or a model. A last place that cannot vary is left out."""
    places = [record.output_names[index[0]], record.input_names[index[1]]]
    if len(index) > 2 and present.shape[2] > 1:
        places.append(str(index[2]))
    return f"{name}[{', '.join(places)}]"


def by_path(
    draws: Mapping[str, np.ndarray], entries: Mapping[str, np.ndarray], record: Any
) -> dict[str, np.ndarray]:
    """The draws of each entry under the masks `entries`, path by path and under its `reading_name`."""
    found = [
        (index[:2], reading_name(name, index, present, record), draws[name][(slice(None), *index)])
        for name, present in entries.items()
        for index in map(tuple, np.argwhere(present))
    ]
    return {label: values for _, label, values in sorted(found, key=lambda row: row[0])}


def by_entry(draws: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The draws of each entry of each array, under a name such as "rate[0, 1]"."""
    return {
        name + (str(list(index)) if index else ""): values[(slice(None), *index)]
        for name, values in draws.items()
        for index in np.ndindex(values.shape[1:])
    }
