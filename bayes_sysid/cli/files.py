"""The files that the flags name."""

import copy
import errno
import json
import math
import os
import re
import runpy
import secrets
from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import bayes_sysid as bs

from ..atomic import undisturbed, write_files
from ..control.pid import PID, pid_from
from ..data.channels import SAME_STEP, Clock
from ..data.record import Data
from ..errors import DataError, set_fields
from ..readers.table import warn

POSTERIOR_FILE = "posterior.nc"


def reader_options(args: Namespace) -> dict[str, Any]:
    names = ("missing", "long", "decimal", "day_first", "separator", "encoding", "skip_rows", "sheet")
    return {name: getattr(args, name) for name in names}


def read_records(args: Namespace, **replaced: Any) -> list[Data]:
    options = {name: _columns(getattr(args, name)) for name in ("inputs", "outputs", "time")}
    options |= {"dt": args.dt, "gaps": args.gaps, "min_rows": args.min_rows, "resample": args.resample}
    options |= reader_options(args)
    found = bs.read(args.file, **{**options, **replaced})
    records = found if isinstance(found, list) else [found]
    rows, lost = sum(map(len, records)), sum(np.isnan(record.y).sum(axis=0) for record in records)
    for name, count in zip(records[0].output_names, np.ravel(lost), strict=True):
        if count and not (args.resample or args.long):  # a new grid has its own note
            warn(
                f"The output {name!r} is missing in {count:,} of {rows:,} rows. The gaps are kept, not filled in."
            )
    return records


def read_records_like(fitted: Data, args: Namespace) -> list[Data]:
    """Columns that the flags leave open have the fitted record's names, and its sampling time must hold."""
    defaults: dict[str, Any] = {}
    if args.outputs is None:
        defaults["outputs"] = fitted.output_names
    if args.inputs is None and fitted.nu:
        defaults["inputs"] = fitted.input_names
    by_name = bool(defaults)
    untimed = fitted.dt == 1 and not fitted.time_unit
    if args.long:
        defaults["resample"] = args.resample or args.dt or fitted.dt
    elif args.dt is None and args.time is None and untimed:
        defaults["dt"] = 1.0  # the model counts in rows, whatever time the file has
    elif args.dt is None and args.time is None:
        summary = bs.inspect_file(args.file, **reader_options(args))  # a time column must not go unchecked
        unknown = summary.time is summary.dt is args.resample is None
        defaults |= {"time": summary.time, "dt": fitted.dt if unknown else None}
    try:
        records = read_records(args, **defaults)
    except DataError as error:
        if by_name and "no column" in str(error).lower():
            raise DataError(f"{error} Select the columns with --inputs and --outputs.") from None
        raise
    found = records[0]
    if (found.nu, found.ny) != (fitted.nu, fitted.ny):
        raise DataError(
            f"The model has {fitted.nu} inputs and {fitted.ny} outputs, but {found.nu} and {found.ny} are "
            "selected. Give it the same channels."
        )
    if not untimed and not math.isclose(found.dt, fitted.dt, rel_tol=SAME_STEP):
        raise DataError(
            f"The model was fitted at dt = {fitted.dt:g}, but {args.file} has dt = {found.dt:g}. "
            "Use a record with the same sampling time, or check --time and --dt."
        )
    return records


def as_selected(record: Data, fitted: Data) -> Data:
    """Columns that the flags chose stand for the model's channels in turn, unless their names say otherwise."""
    names = {}
    for side in ("output_names", "input_names"):
        own, wanted = getattr(record, side), getattr(fitted, side)
        in_place = all(name == other or name not in wanted for name, other in zip(own, wanted, strict=True))
        swapped = set(own) & {*fitted.output_names, *fitted.input_names} - set(wanted)
        names[side] = wanted if in_place and not swapped else own
    selected = copy.copy(record)
    set_fields(selected, **names, _clock=Clock(record.dt != 1))
    return selected


def _columns(given: list[str] | None) -> list[str] | None:
    """Positions may also be joined by commas. Names may not, since a name can hold one."""
    if given is None:
        return None
    return [key for word in given for key in (word.split(",") if re.fullmatch(r"[\d,]+", word) else [word])]


def posterior_path(given: str) -> Path:
    return Path(given, POSTERIOR_FILE) if os.path.isdir(given) else Path(given)


def own_structure(args: Namespace) -> Any:
    """What --structure names, or None."""
    if args.structure is None:
        return None
    path, _, name = args.structure.rpartition(":")
    if not (path and name.isidentifier()):
        raise ValueError(
            f"--structure takes a file and a name, such as tank.py:model, not {args.structure!r}."
        )
    try:
        names = runpy.run_path(path)
    except Exception as error:  # the user's own code may raise anything
        raise DataError(f"Running {path} failed: {type(error).__name__}: {error}") from None
    if name not in names:
        raise DataError(f"{path} has no variable {name!r}. Assign the structure to that name.")
    return names[name]


def linear_posterior(args: Namespace) -> Any:
    """The saved one, at the operating point that --at gives."""
    posterior = bs.load(posterior_path(args.posterior), structure=own_structure(args))
    if args.at is None:
        return posterior
    if len(args.at) != len(names := posterior.records[0].input_names):
        raise ValueError(
            f"--at takes one level for each of the inputs {list(names)}, but has {len(args.at)}."
        )
    return posterior.linearised(args.at)


def read_json(path: str) -> Any:
    try:
        return json.loads(Path(path).read_bytes())
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not JSON ({error}).") from None


def read_controller(path: str | None, record: Data) -> PID | None:
    if path is None:
        return None
    settings = read_json(path)
    try:
        return pid_from(settings, record)
    except ValueError as error:
        raise DataError(f"{path}: {error}".replace("`", "")) from None  # these are keys, not flags


def write_file(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_files({path: content})


def write_table(path: Path, titles: Sequence[str], columns: Sequence[np.ndarray], **options: Any) -> None:
    """As CSV, with the `options` of pandas."""
    import pandas as pd

    table = pd.DataFrame(dict(enumerate(columns))).set_axis(list(map(_as_text, titles)), axis=1)
    text = table.to_csv(index=False, lineterminator="\n", **options)
    encoding = "ascii" if text.isascii() else "utf-8-sig"  # Excel needs the mark to show a unit such as °C
    write_file(path, text.encode(encoding, "replace"))


def _as_text(title: str) -> str:
    """No formula may start a title, or follow a mark at which a spreadsheet could cut it."""
    return re.sub(r'((?:^|[;,])[\s"]*)([=+\-@])', r"\1'\2", " ".join(title.split()))


def check_writable(paths: Iterable[Path], force: bool, sources: Iterable[str | Path | None]) -> None:
    """Fail now, and not after the work, if a result could not be written. Nothing is left behind."""
    read = [source for source in sources if source and os.path.exists(source)]
    for path in paths:
        if path.exists():
            if not path.is_file():
                raise OSError(errno.EINVAL, "It is a folder or a device, not a file", str(path))
            if any(map(path.samefile, read)):
                raise OSError(errno.EEXIST, "It is this command's input. Choose another --out", str(path))
            if not force:
                raise OSError(errno.EEXIST, "It exists. Use --force to overwrite it", str(path))
            _require_replaceable(path)
        folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
        probe = folder / f".{secrets.token_hex(8)}.part"  # on Windows, `tempfile` would retry for ever
        try:
            with undisturbed():
                probe.touch(exist_ok=False)
                probe.unlink()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None


def _require_replaceable(path: Path) -> None:
    """Renaming a file to its own name changes nothing, but Windows refuses it while the file is open."""
    try:
        os.replace(path, path)
    except PermissionError:
        reason = (
            "It is protected, or open in another program such as ArviZ. Close it, or choose another --out"
        )
        raise OSError(errno.EACCES, reason, str(path)) from None


def write_results(contents: dict[Path, bytes], force: bool) -> None:
    """Write a fit's files. If one of their names was taken or opened during the fit, they go into a new folder."""
    folder = next(iter(contents)).parent
    folder.mkdir(parents=True, exist_ok=True)
    try:
        check_writable(contents, force, [])
        write_files(contents)
    except (FileExistsError, PermissionError) as error:
        spare = folder / f"new-{secrets.token_hex(4)}"
        spare.mkdir()
        write_files({spare / path.name: content for path, content in contents.items()})
        reason = f"{error.strerror}. This fit's results are kept in {spare}"
        raise OSError(error.errno, reason, error.filename) from None
