"""The posterior as an ArviZ container, on ArviZ 0.23 and 1.x."""

import warnings
from typing import Any

import numpy as np

from .sample import Sample

Group = dict[str, tuple[list[str], np.ndarray]]  # each variable's and coordinate's dimensions and values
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


def posterior_groups(sample: Sample) -> dict[str, Group]:
    """ArviZ's groups. There is no pointwise log-likelihood: LOO would ignore time order."""
    problem, first, shape = sample.problem, sample.problem.records[0], sample.shape
    known: dict[str, Any] = {"output": first.output_names, "input": first.input_names}
    known["lag"] = problem.impulse_lags
    own_names = set(getattr(problem.design.structure, "parameters", ()))

    def dataset(variables: Group, indexed: bool = True) -> Group:
        labels = {dim: known.get(dim, range(size)) for dim, size in sizes(variables).items()}
        return variables | {dim: ([dim], np.array(labels[dim])) for dim in labels if dim in known or indexed}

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
            {name: per_draw(name, v) for name, v in problem.quantities(sample.draws).items()}
        ),
        "sample_stats": dataset(
            {name: (["chain", "draw"], values) for name, values in sample.statistics.items()}
        ),
        "observed_data": dataset({"y": (["row", "output"], joined("y"))}, indexed=False),
        "constant_data": dataset(constant, indexed=False),
    }


def sizes(group: Group) -> dict[str, int]:
    return {dim: n for dims, values in group.values() for dim, n in zip(dims, values.shape, strict=True)}


def container(plain: dict[str, Group]) -> Any:
    import xarray as xr

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # 0.23 announces 1.0 on import
        import arviz

    groups: Any = {name: xr.Dataset(group) for name, group in plain.items()}
    old = arviz.__version__.startswith("0.")
    return arviz.InferenceData(**groups) if old else xr.DataTree.from_dict(groups)
