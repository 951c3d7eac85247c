"""A posterior as one netCDF file: ArviZ's groups, and one more from which the posterior is rebuilt."""

from __future__ import annotations

import hashlib
import io
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5netcdf
import h5py
import numpy as np

from .. import __version__
from ..atomic import FilePath, as_path, write_files
from ..errors import DataError
from ..inference.draws import models, points
from ..inference.idata import Group, sizes, to_groups
from ..inference.posterior import Posterior, require_posterior
from ..inference.runtime import float64
from ..lti.system import markov
from ..structures.base import Structure
from .state import Decoder, Encoder, UnknownPart

FORMAT = 2
GROUP = "bayes_sysid"
VERSION_ATTRIBUTE = "bayes_sysid_format"


def save(posterior: Posterior, path: FilePath) -> None:
    """Write `posterior` and its records to a netCDF file, which `load` and `arviz.from_netcdf` open.

    An existing file is replaced only once the new one is whole.
    """
    require_posterior(posterior)
    write_files({as_path(path): to_bytes(posterior)})


def to_bytes(posterior: Posterior) -> bytes:
    """The file is built in memory, because HDF5 does not recover from a failed write."""
    encoder = Encoder()
    state = {"posterior": encoder.encode(posterior)}
    state["needs"] = None if encoder.complete else repr(posterior.structure)
    state["checks"] = encoder.encode(
        (_responses(posterior), None if encoder.complete else _potential(posterior))
    )
    text = np.frombuffer(json.dumps(state, allow_nan=False).encode(), np.uint8)
    numbers = np.concatenate(encoder.numbers)

    groups = to_groups(posterior._problem, posterior._draws, posterior._stats)
    inputs = groups["constant_data"].get("u", ((), ()))[1]
    digest = _digest(text, numbers, groups["observed_data"]["y"][1], inputs)
    private = {"state": text, "numbers": numbers, "sha256": digest}
    groups[GROUP] = {name: ([f"{name}_index"], values) for name, values in private.items()}
    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w") as file:
        file.attrs.update({VERSION_ATTRIBUTE: FORMAT, "bayes_sysid_version": __version__})
        for name, dataset in groups.items():
            _write_group(file.create_group(name), dataset)
    return buffer.getvalue()


def _write_group(group: Any, dataset: Group) -> None:
    """As xarray would write it, without the second that importing xarray and Dask takes."""
    group.dimensions = sizes(dataset)
    for name, (dims, values) in dataset.items():
        if values.dtype.kind in "OU":
            values = values.astype(h5py.string_dtype())
        stored = np.dtype(np.int8) if values.dtype == bool else values.dtype
        written = group.create_variable(name, dims, stored, data=values.astype(stored, copy=False))
        if values.dtype == bool:
            written.attrs["dtype"] = "bool"


def load(path: FilePath, *, structure: Structure | None = None) -> Posterior:
    """Read a file that `save` wrote.

    A file cannot hold a function, so for a `GreyBox` pass the same one again as `structure`. It must
    reproduce the saved responses and posterior density.
    """
    if structure is not None and not isinstance(structure, Structure):
        raise ValueError(f"`structure` must be a structure such as a bs.GreyBox, not {structure!r}.")
    state, numbers, y, u = _read(as_path(path))
    if state["needs"] and structure is None:
        raise DataError(
            f"{path} holds a posterior of {state['needs']}, whose code cannot be stored. "
            "In Python, give it again: bs.load(path, structure=...)."
        )
    decoder = Decoder(numbers, y, u, structure)
    try:
        posterior = decoder.decode(state["posterior"])
    except UnknownPart as error:
        raise DataError(
            f"{path} uses `{error}`, which bayes_sysid {__version__} does not have. Upgrade the package."
        ) from None
    try:
        posterior = _with_snapshot(posterior)
    except ValueError:  # its shapes do not suit the saved record
        same = False
    else:
        same = _reproduces(posterior, *decoder.decode(state["checks"]))
    if not same and not state["needs"]:
        raise DataError(
            f"{path} was written by a version of bayes_sysid whose models this one does not reproduce. "
            "Open it with that version, or fit again."
        )
    if not same or (structure is not None and structure != posterior.structure):
        raise DataError(
            f"`structure` does not reproduce the {state['needs'] or posterior.structure} saved in {path}. "
            "Give the same model, with the same options and the same priors in the same order."
        )
    return posterior


def _with_snapshot(posterior: Posterior) -> Posterior:
    problem, design = posterior._problem, posterior._problem.design
    design = replace(design, structure=design.structure.snapshot(design.dims))
    return replace(posterior, _problem=replace(problem, design=design))


def _read(path: Path) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
    """Only numeric arrays are read: HDF5 can hang on the damaged heap of a string."""
    try:
        stream = path.open("rb")
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    foreign = DataError(f"{path} is not a saved posterior. Give a file that `bs.save` or `fit --out` wrote.")
    damaged = DataError(f"{path} is damaged, cut short or edited. Restore it from a copy, or fit again.")
    with stream:
        if stream.read(4) != b"\x89HDF":
            raise foreign
        try:
            with h5py.File(stream, "r") as file:
                if VERSION_ATTRIBUTE not in file.attrs:
                    raise foreign
                if (version := int(np.ravel(file.attrs[VERSION_ATTRIBUTE])[0])) > FORMAT:
                    raise DataError(
                        f"{path} has the newer format {version}, and bayes_sysid {__version__} reads formats "
                        f"up to {FORMAT}. Upgrade the package."
                    )
                text, numbers, digest = (file[GROUP][name][()] for name in ("state", "numbers", "sha256"))
                y, constant = file["observed_data/y"][()], file["constant_data"]
                u = constant["u"][()] if "u" in constant else np.zeros((len(y), 0))
            if not np.array_equal(digest, _digest(text, numbers, y, u)):
                raise damaged
            return json.loads(text.tobytes()), numbers, y, u
        except DataError:
            raise
        except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
            raise damaged from error


def _digest(text: np.ndarray, *arrays: Any) -> np.ndarray:
    digest = hashlib.sha256(text.tobytes())
    for array in arrays:
        digest.update(np.ascontiguousarray(array, "<f8").ravel().data)
    return np.frombuffer(digest.digest(), np.uint8)


def _responses(posterior: Posterior) -> np.ndarray:
    """What the stored numbers of the MAP and the MEP mean to this code: (estimates, lags or rows, ...)."""
    estimates = models(posterior._problem, posterior._estimates)
    if posterior.structure.linear:
        return np.array([markov(model.predictor, 30) for model in estimates])
    head = posterior.records[0][: posterior.structure.memory + 30]
    return np.array([model.predict(head) for model in estimates])


@float64
def _potential(posterior: Posterior) -> np.ndarray:
    """The posterior density of a few draws, which shows the priors too."""
    return points(posterior._target, posterior._draws.flat().spread_out(8).x).potential


@float64
def _reproduces(posterior: Posterior, responses: np.ndarray, potential: np.ndarray | None) -> bool:
    problem, draws = posterior._problem, posterior._draws
    try:
        if potential is not None:
            posterior.structure.check(problem.design.dims)
            sizes = posterior._target.size, problem.design.count
            if sizes != (draws.x.shape[-1], draws.coefficients.shape[-1]):
                return False
        found = _responses(posterior)
    except (ValueError, TypeError, IndexError):  # its shapes do not suit the saved draws
        return False
    tolerance = 1e-6 * np.abs(responses).max(axis=(0, 1)) + 1e-300
    if found.shape != responses.shape or not (np.abs(found - responses) <= tolerance).all():
        return False
    return potential is None or np.allclose(_potential(posterior), potential, rtol=1e-8, atol=1e-4)
