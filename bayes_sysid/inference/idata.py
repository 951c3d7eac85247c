"""The posterior as an ArviZ container, on ArviZ 0.23 and 1.x."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from .draws import Draws, impulse_lags, quantities
from .problem import Problem

DIMENSIONS = {
    "impulse_response": ["lag", "output", "input"],
    "noise_std": ["output"],
    "noise_scale": ["output"],
    "noise_coupling": ["output_pair"],
    "pole_coordinates": ["state", "output"],
    "c_coordinates": ["output", "c_lag"],
    "d_coordinates": ["output", "d_lag"],
    "f_coordinates": ["output", "input", "f_lag"],
    "coefficient_scale": ["coefficient_group"],
    "kernel_scale": ["output", "channel"],
    "amplitude": ["output"],
    "decay_rate": ["channel"],
    "correlation_coordinate": ["channel"],
    "bounded_coefficients": ["coefficient"],
}


def to_datasets(problem: Problem, draws: Draws, stats: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """ArviZ's groups, as xarray datasets. There is no pointwise log-likelihood: LOO would ignore time order."""
    import xarray as xr

    first, shape = problem.records[0], draws.x.shape[:2]
    known = {
        "output": list(first.output_names),
        "input": list(first.input_names),
        "lag": impulse_lags(problem),
    }
    own_names = set(getattr(problem.design.structure, "parameters", ()))

    def dataset(variables: Mapping[str, tuple[list[str], np.ndarray]], indexed: bool = True) -> Any:
        built = xr.Dataset(variables)
        dims = [dim for dim in built.dims if dim in known or indexed]
        return built.assign_coords({dim: known.get(str(dim), np.arange(built.sizes[dim])) for dim in dims})

    def per_draw(name: str, values: np.ndarray) -> tuple[list[str], np.ndarray]:
        numbered = [f"{name}_dim_{axis}" for axis in range(values.ndim - 1)]
        dims = numbered if name in own_names else DIMENSIONS.get(name, numbered)
        return ["chain", "draw", *dims], values.reshape(*shape, *values.shape[1:])

    def joined(signal: str) -> np.ndarray:
        parts = [getattr(record, signal) for record in problem.records]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    lengths = [len(record) for record in problem.records]
    constant = {"record_length": (["record"], np.array(lengths))}
    if first.nu:
        constant["u"] = (["row", "input"], joined("u"))
    return {
        "posterior": dataset(
            {name: per_draw(name, v) for name, v in quantities(problem, draws.flat()).items()}
        ),
        "sample_stats": dataset({name: (["chain", "draw"], values) for name, values in stats.items()}),
        "observed_data": dataset({"y": (["row", "output"], joined("y"))}, indexed=False),
        "constant_data": dataset(constant, indexed=False),
    }


def to_arviz(problem: Problem, draws: Draws, stats: Mapping[str, np.ndarray]) -> Any:
    import xarray as xr

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.0 on import
        import arviz

    groups = to_datasets(problem, draws, stats)
    return (
        arviz.InferenceData(**groups) if arviz.__version__.startswith("0.") else xr.DataTree.from_dict(groups)
    )
