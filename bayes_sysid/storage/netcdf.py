"""A posterior as one netCDF file: ArviZ's groups, and one more from which the posterior is rebuilt."""

import hashlib
import io
import json
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import h5netcdf
import h5py
import numpy as np

from .. import __version__
from ..atomic import FilePath, as_path, write_files
from ..core.offers import ManyModes
from ..errors import DataError
from ..inference.arguments import require_structure
from ..inference.idata import posterior_groups
from ..inference.posterior import Posterior, sample_of
from ..inference.sample import Sample
from ..lti.system import markov
from ..runtime.threads import float64
from .codec import decode, encode
from .content import content_of, problem_from, sample_from
from .earlier import upgraded
from .objects import UnknownPart

FORMAT = 5
GROUP = "bayes_sysid"
VERSION_ATTRIBUTE = "bayes_sysid_format"


class Saved(NamedTuple):
    """What was read from a file. `name` is what messages call that file."""

    name: str
    version: int
    content: Any
    y: np.ndarray
    u: np.ndarray


def save(posterior: Posterior, path: FilePath) -> None:
    """Write a posterior and its records to a netCDF file, which `load` and `arviz.from_netcdf` open.

    Parameters
    ----------
    posterior
        The result of a fit.
    path
        The file. An existing one is replaced only once the new one is whole, and has been read back.
    """
    content = to_bytes(posterior)
    write_files({as_path(path): content})


@float64
def to_bytes(posterior: Posterior) -> bytes:
    """The content of a file that `load` is known to open."""
    sample = sample_of(posterior)
    content = _written(sample)
    try:
        _rebuilt(_read(io.BytesIO(content), "The new file"), _own_code(sample))
    except DataError as error:
        raise DataError(
            "This posterior could not be read back from its file, so nothing was saved and any earlier file is "
            "untouched. That is a fault in bayes_sysid. `posterior.idata.to_netcdf` keeps the draws."
        ) from error
    return content


def _own_code(sample: Sample) -> dict[str, Any]:
    """What `load` may ask for, as the fit froze it. The user's global variables may have changed since."""
    design = sample.problem.design
    return {
        "structure": design.structure,
        "priors": design.prior.given,
        "loss": sample.problem.observation.loss,
    }


def _written(sample: Sample) -> bytes:
    """The file is built in memory, because HDF5 does not recover from a failed write."""
    import xarray as xr  # `load` has no need of it

    arrays = [np.zeros(0)]
    content = content_of(sample)
    content["checks"] = {"responses": _responses(sample)}
    if content["needs"]:
        content["checks"]["log_density"] = _log_density(sample)
    text = np.frombuffer(json.dumps(encode(content, arrays), allow_nan=False).encode(), np.uint8)
    numbers, groups = np.concatenate(arrays), posterior_groups(sample)
    inputs = groups["constant_data"].get("u", ((), ()))[1]
    digest = _digest(text, numbers, groups["observed_data"]["y"][1], inputs)
    private: dict[str, Any] = {"state": text, "numbers": numbers, "sha256": digest}
    groups[GROUP] = {name: ([f"{name}_index"], values) for name, values in private.items()}
    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w") as file:
        file.attrs.update({VERSION_ATTRIBUTE: FORMAT, "bayes_sysid_version": __version__})
        for name, dataset in groups.items():
            store = xr.backends.H5NetCDFStore(file.create_group(name), mode="w", lock=False)
            xr.Dataset(dataset).dump_to_store(store)
    return buffer.getvalue()


@float64
def load(path: FilePath, *, structure: Any = None, priors: Any = None, loss: Any = None) -> Posterior:
    """Read a file that `save` wrote.

    Parameters
    ----------
    path
        The file, of this release or an earlier one.
    structure, priors, loss
        A file cannot hold code. So give again a `GreyBox` or a structure of your own, priors of a class that is not
        NumPyro's, and a loss that is a function. They must reproduce the saved responses and density.

    Returns
    -------
    Posterior
        It has the same draws, records and diagnostics as the one that was saved.

    Notes
    -----
    Nothing is pickled. A `DataError` is raised for a file that is cut short or changed, for one of a newer format, for
    one that was written from `idata` alone, and if this release would turn the stored numbers into other models. A file
    of an earlier release keeps the priors of its time. Formats 1 and 2 do not say whether a `dt` of 1 was given, so it
    counts as the default.
    """
    if structure is not None:
        require_structure(structure)
    if not (loss is None or callable(loss)) or not isinstance(priors, Mapping | None):
        raise ValueError("`loss` must be a function and `priors` a dict, as they were in `fit`.")
    try:
        stream = as_path(path).open("rb")
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    with stream:
        saved = _read(stream, str(path))
    posterior = _rebuilt(saved, {"structure": structure, "priors": priors, "loss": loss})
    if structure not in (None, posterior.structure):
        raise _other_code(saved, _needs(saved) or {"structure": posterior.structure})
    return posterior


def _rebuilt(saved: Saved, again: dict[str, Any]) -> Posterior:
    """`again` has the user's own code, which a file cannot hold."""
    needs, content = _needs(saved), saved.content
    for name, what in needs.items():
        if again[name] is None:
            raise DataError(
                f"{saved.name} holds a posterior with the {name} {what}, whose code cannot be stored. "
                f"In Python, give it again: bs.load(path, {name}=...)."
            )
    try:
        content = upgraded(saved.version, content, saved.y, saved.u, again["structure"])
        sample = sample_from(content, problem_from(content, saved.y, saved.u, again))
        if _reproduces(sample, content["checks"]):
            return Posterior(sample)
        cause = None
    except UnknownPart as error:
        raise DataError(
            f"{saved.name} uses `{error}`, which bayes_sysid {__version__} does not have. Upgrade the package."
        ) from None
    except (
        ValueError,
        TypeError,
        IndexError,
        KeyError,
    ) as error:  # its sites or shapes do not suit the draws
        cause = error
    if needs:
        raise _other_code(saved, needs) from cause
    raise DataError(
        f"{saved.name} was written by a version of bayes_sysid whose models this one does not reproduce. "
        "Open it with that version, or fit again."
    ) from cause


def _needs(saved: Saved) -> dict[str, str]:
    needs = saved.content["needs"]
    if saved.version < 3:  # these formats could lack only a structure
        return {"structure": needs} if needs else {}
    return needs


def _other_code(saved: Saved, had: dict[str, Any]) -> DataError:
    return DataError(
        f"{' or '.join(f'`{name}`' for name in had)} does not reproduce the posterior saved in {saved.name}, "
        f"which had {' and '.join(map(str, had.values()))}. Give the same, with the same options and priors."
    )


def _read(stream: BinaryIO, name: str) -> Saved:
    """Only numeric arrays are read: HDF5 can hang on the damaged heap of a string."""
    foreign = DataError(f"{name} is not a saved posterior. Give a file that `bs.save` or `fit --out` wrote.")
    damaged = DataError(f"{name} is damaged, cut short or edited. Restore it from a copy, or fit again.")
    if stream.read(4) != b"\x89HDF":
        raise foreign
    try:
        with h5py.File(stream, "r") as file:
            if VERSION_ATTRIBUTE not in file.attrs:
                raise foreign
            if (version := int(np.ravel(file.attrs[VERSION_ATTRIBUTE])[0])) > FORMAT:
                raise DataError(
                    f"{name} has the newer format {version}, and bayes_sysid {__version__} reads formats "
                    f"up to {FORMAT}. Upgrade the package."
                )
            text, numbers, digest = (file[GROUP][part][()] for part in ("state", "numbers", "sha256"))
            y, constant = file["observed_data/y"][()], file["constant_data"]
            u = constant["u"][()] if "u" in constant else np.zeros((len(y), 0))
        if not np.array_equal(digest, _digest(text, numbers, y, u)):
            raise damaged
        return Saved(name, version, decode(json.loads(text.tobytes()), numbers), y, u)
    except DataError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise damaged from error


def _digest(text: np.ndarray, *arrays: Any) -> np.ndarray:
    digest = hashlib.sha256(text.tobytes())
    for array in arrays:
        digest.update(np.ascontiguousarray(array, "<f8").ravel().data)
    return np.frombuffer(digest.digest(), np.uint8)


def _responses(sample: Sample) -> np.ndarray:
    """What the stored numbers of the MAP and the MEP mean to this code: (estimates, lags or rows, ...)."""
    structure, estimates = sample.problem.design.structure, sample.problem.models(sample.estimates)
    if structure.is_linear:
        return np.array([markov(model.predictor, 30) for model in estimates])
    head = sample.problem.records[0][: structure.memory + 30]
    if isinstance(structure, ManyModes):  # the search for its start need not end alike on every machine
        return np.array([model.predict(head, 1, model.to_jax().state) for model in estimates])
    return np.array([model.predict(head) for model in estimates])


def _log_density(sample: Sample) -> np.ndarray:
    """Of a few draws. It shows the priors too."""
    return sample.log_densities(sample.draws.spread_out(8))[0]


def _reproduces(sample: Sample, checks: dict[str, Any]) -> bool:
    saved, found = checks["responses"], _responses(sample)
    tolerance = 1e-6 * np.abs(saved).max(axis=(0, 1)) + 1e-300
    if found.shape != saved.shape or not (np.abs(found - saved) <= tolerance).all():
        return False
    if checks.get("potential") is not None:  # what formats 1 and 2 hold in place of the density
        x = sample.solver.coordinates(sample.draws.spread_out(8))
        return np.allclose(sample.solver.potentials(x), checks["potential"], rtol=1e-8, atol=1e-4)
    saved = checks.get("log_density")
    return saved is None or np.allclose(_log_density(sample), saved, rtol=1e-8, atol=1e-4)
