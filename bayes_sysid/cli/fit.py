"""`bayes-sysid fit`."""

import dataclasses
import itertools
from argparse import Namespace
from pathlib import Path
from typing import Any

import bayes_sysid as bs

from ..atomic import write_files
from ..data.record import Data
from ..errors import DataError
from ..model.structure import BaseStructure
from ..reporting.findings import gather
from ..reporting.page import render
from ..storage.netcdf import to_bytes
from .console import Result, to_json, with_flags
from .files import POSTERIOR_FILE, check_writable, read_records
from .parser import MODELS, POLYNOMIALS
from .process import import_meanwhile

FILES = (POSTERIOR_FILE, "summary.json", "report.html")
AUTO_ORDERS, AUTO_TAPS, AUTO_DELAYS = (1, 2, 3, 4, 5, 6), (10, 20, 40, 80), (0, 1, 2, 3, 4, 5)


def run(args: Namespace, warned: list[str]) -> Result:
    structures = candidates(args)
    paths = [] if args.out is None else [Path(args.out, name) for name in FILES]
    check_writable(paths, args.force, [args.file])
    records = read_records(args)
    train = training_part(
        records, args.train, 1 if args.initial_state == "rest" else max(s.memory for s in structures)
    )

    if paths:
        import_meanwhile("bayes_sysid.plots", "matplotlib.backends.backend_svg", "pandas")
    options = {
        name: getattr(args, name)
        for name in ("loss", "stable", "robust", "disturbance", "initial_state", "chains", "draws", "seed")
    }
    options |= {"inverse_temperature": args.temperature, "time_limit": args.time_limit}
    selection = bs.select(structures, train, **options) if len(structures) > 1 else None
    posterior = bs.fit(structures[0], train, **options) if selection is None else selection.best
    claim = {name: getattr(args, name) for name in ("confidence", "estimate", "horizon", "seed")}
    findings = gather(posterior, records, selection=selection, **claim)

    text = with_flags(str(findings))
    values = {"source": args.file, "seed": args.seed, **findings.to_dict(), "files": list(map(str, paths))}
    if paths:
        page = render(findings, title=Path(args.file).name, warnings=warned)
        contents = to_bytes(posterior), f"{to_json({**values, 'warnings': warned})}\n".encode(), page
        check_writable(paths, args.force, [])  # another run may have finished in the meantime
        paths[0].parent.mkdir(parents=True, exist_ok=True)
        write_files(dict(zip(paths, contents, strict=True)))
        text += f"\n\nWrote {', '.join(map(str, paths))}"
    return Result(text, values)


def candidates(args: Namespace) -> list[BaseStructure]:
    """A structure for each pair of an order and a delay."""
    kind = getattr(bs, MODELS[args.model])
    fields = [field.name for field in dataclasses.fields(kind)]
    flags = (
        "noise",
        "feedthrough",
        "kernel",
        "max_pole",
        "zero",
        "integrator",
        "underdamped",
        "dead_time",
        *POLYNOMIALS,
    )
    given = {name: getattr(args, name) for name in flags if getattr(args, name) is not None}
    for name in given.keys() - fields:
        raise ValueError(f"`{name}` means nothing to --model {args.model}. Leave it out.")
    if args.model == "process":
        if args.delay:
            raise ValueError("A process model estimates its dead time. Leave out --delay.")
        every = range(2 if args.underdamped else 0 if args.integrator else 1, 4)
        return [kind(lags, **given) for lags in _values(args.order or [2], tuple(every))]
    sizes = [name for name in fields if name in ("order", "length", *POLYNOMIALS) and name not in given]
    if sizes and args.order is None:
        raise ValueError("Give the model's size with --order N, or let the evidence pick it: --order auto.")
    if args.order and not sizes:
        raise ValueError("Every polynomial has its own order, so --order means nothing. Leave it out.")
    orders = _values(args.order or [0], AUTO_TAPS if args.model == "fir" else AUTO_ORDERS)
    return [
        kind(**dict.fromkeys(sizes, order), **given, delay=delay)
        for order, delay in itertools.product(orders, _values(args.delay or [0], AUTO_DELAYS))
    ]


def _values(given: list[Any], auto: tuple[int, ...]) -> list[Any]:
    values = {value for word in given for value in (auto if word == "auto" else [word])}
    return sorted(values, key=lambda value: value if isinstance(value, tuple) else (value,))


def training_part(records: list[Data], share: float, history: int) -> list[Data]:
    """The first `share` of all rows. A later record is left out if too little of it falls within them."""
    if not 0 < share <= 1:
        raise ValueError(f"--train must be above 0 and at most 1, but is {share:g}.")
    left = int(share * sum(map(len, records)))
    if not left:
        raise DataError(f"--train {share:g} leaves no rows to fit. Use a larger share or a longer record.")
    train: list[Data] = []
    for record in records:
        if not train or left >= min(len(record), history + 10):
            train.append(record[:left])
        left -= len(record)
    return train
