"""`bayes-sysid predict`.

Each column's name begins with a word of ours, so that no spreadsheet takes it for a formula.
"""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import bayes_sysid as bs

from ..checks.bands import Band
from ..data.record import Data
from ..reporting.findings import labelled
from .console import Result
from .files import as_selected, check_writable, own_structure, posterior_path, read_records_like, write_table


def run(args: Namespace, warned: list[str]) -> Result:
    source, out = posterior_path(args.posterior), Path(args.out)
    check_writable([out], args.force, [source, args.file])
    posterior = bs.load(source, structure=own_structure(args))
    records = read_records_like(posterior.records[0], args)
    selected = [as_selected(record, posterior.records[0]) for record in records]
    if args.simulate:
        bands = [bs.simulate(posterior, record, level=args.confidence) for record in selected]
    else:
        horizon = 1 if args.horizon is None else args.horizon
        bands = [bs.predict(posterior, record, horizon, level=args.confidence) for record in selected]

    tables = list(map(_table, range(len(records)), records, bands))
    columns = zip(*([values for _, values in table] for table in tables), strict=True)
    write_table(out, [title for title, _ in tables[0]], list(map(np.concatenate, columns)))
    values = {
        "kind": bands[0].kind,
        "level": args.confidence,
        "outputs": records[0].output_names,
        "records": [
            {"rows": len(b.mean), "start": b.start, "coverage": b.coverage, "notes": b.notes} for b in bands
        ],
        "files": [str(out)],
    }
    return Result("\n".join([*map(str, bands), f"Wrote {out}"]), values)


def _table(index: int, record: Data, band: Band) -> list[tuple[str, Any]]:
    rows = np.arange(len(record))
    columns: list[tuple[str, Any]] = [("record", np.full(len(rows), index)), ("row", rows)]
    columns.append((labelled(["time"], [record.time_unit])[0], rows * record.dt))
    parts = {"measured": record.y, "predicted": band.mean, "lower": band.lower, "upper": band.upper}
    for i, name in enumerate(labelled(record.output_names, record.output_units)):
        columns += [(f"{part} {name}", values[:, i]) for part, values in parts.items()]
    return columns
