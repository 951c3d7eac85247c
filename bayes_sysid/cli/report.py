"""`bayes-sysid report`."""

from argparse import Namespace
from pathlib import Path

import bayes_sysid as bs

from ..atomic import write_files
from ..reporting.findings import gather
from ..reporting.page import render
from .console import Result, with_flags
from .files import as_selected, check_writable, own_structure, posterior_path, read_records_like


def run(args: Namespace, warned: list[str]) -> Result:
    source, out = posterior_path(args.posterior), Path(args.out)
    check_writable([out], args.force, [source, args.file])
    posterior = bs.load(source, structure=own_structure(args))
    found = [] if args.file is None else read_records_like(posterior.records[0], args)
    records = [as_selected(record, posterior.records[0]) for record in found]
    claim = {name: getattr(args, name) for name in ("confidence", "estimate", "horizon", "seed")}
    findings = gather(posterior, records, **claim)
    page = render(findings, warnings=warned, spelled=with_flags)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_files({out: page})
    return Result(f"Wrote {out}", {**findings.to_dict(), "files": [str(out)]})
