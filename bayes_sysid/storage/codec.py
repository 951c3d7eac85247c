"""Nested dicts, lists and arrays as a JSON tree and one vector of numbers, and back."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np


def encode(value: Any, numbers: list[np.ndarray]) -> Any:
    """Arrays are appended to `numbers`."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"type": "float", "value": repr(value)}
    if isinstance(value, Mapping):
        return {name: encode(item, numbers) for name, item in value.items()}
    if isinstance(value, tuple | list):
        return [encode(item, numbers) for item in value]
    if not hasattr(value, "__array__"):
        return value
    # The order in memory is kept, because it decides the order of sums and so their last digit.
    array = np.asarray(value)
    axes, start = np.argsort(-np.abs(array.strides), kind="stable"), sum(map(len, numbers))
    numbers.append((laid := array.transpose(axes)).astype(np.float64).ravel())
    layout = {"start": start, "shape": laid.shape, "axes": axes.tolist()}
    return {"type": "array", "dtype": array.dtype.name, **layout}


def decode(node: Any, numbers: np.ndarray) -> Any:
    match node:
        case list():
            return tuple(decode(item, numbers) for item in node)
        case {"type": "float"}:
            return float(node["value"])
        case {"type": "array", "dtype": dtype, "start": start, "shape": shape, "axes": axes}:
            laid = numbers[start:][: math.prod(shape)].astype(dtype).reshape(shape)
            return laid.transpose(np.argsort(axes))
        case dict():
            return {name: decode(item, numbers) for name, item in node.items()}
    return node
