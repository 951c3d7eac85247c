"""`bayes-sysid inspect`."""

from argparse import Namespace

import bayes_sysid as bs

from .console import Result
from .files import own_structure, posterior_path, reader_options


def run(args: Namespace, warned: list[str]) -> Result:
    path = posterior_path(args.file)
    if path.suffix != ".nc":
        if args.structure is not None:
            raise ValueError("--structure is for a saved posterior, and this is a record. Leave it out.")
        summary = bs.inspect_file(args.file, **reader_options(args))
        return Result(str(summary), summary.to_dict())

    from ..reporting.findings import describe, described

    posterior = bs.load(path, structure=own_structure(args))
    return Result(f"{describe(posterior)}\n\n{posterior.diagnostics}", described(posterior))
