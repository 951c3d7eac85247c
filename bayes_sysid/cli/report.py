"""`bayes-sysid report`."""

from argparse import Namespace
from pathlib import Path

import bayes_sysid as bs

from ..reporting.findings import gather
from ..reporting.page import render
from .console import Result, with_flags
from .files import (
    as_selected,
    check_writable,
    own_structure,
    posterior_path,
    read_controller,
    read_records_like,
    write_file,
)


def run(args: Namespace, warned: list[str]) -> Result:
    source, out = posterior_path(args.posterior), Path(args.out)
    check_writable([out], args.force, [source, args.file, args.controller])
    posterior = bs.load(source, structure=own_structure(args))
    found = [] if args.file is None else read_records_like(posterior.records[0], args)
    records = [as_selected(record, posterior.records[0]) for record in found]
    controller = read_controller(args.controller, posterior.records[0])
    claim = {name: getattr(args, name) for name in ("confidence", "estimate", "horizon", "seed")}
    findings = gather(posterior, records, **claim)
    write_file(out, render(findings, controller=controller, warnings=warned, spelled=with_flags))
    return Result(f"Wrote {out}", {**findings.to_dict(), "files": [str(out)]})
