"""`bayes-sysid tune`."""

from argparse import Namespace
from pathlib import Path

import bayes_sysid as bs

from .console import Result, to_json, with_flags
from .files import check_writable, linear_posterior, posterior_path, write_file


def run(args: Namespace, warned: list[str]) -> Result:
    if args.pi and args.max_noise is not None:
        raise ValueError("--max-noise limits a derivative, which --pi leaves out. Give one of them.")
    paths = [] if args.out is None else [Path(args.out)]
    check_writable(paths, args.force, [posterior_path(args.posterior)])
    posterior = linear_posterior(args)
    options = {name: getattr(args, name) for name in ("max_sensitivity", "probability", "output", "input")}
    if args.pi:
        tuning = bs.tune_pi(posterior, **options, force=args.even_if_bad)
    else:
        tuning = bs.tune_pid(posterior, **options, max_noise=args.max_noise, force=args.even_if_bad)

    lines = [with_flags(line) for line in str(tuning).splitlines() if not line.startswith("WARNING")]
    for path in paths:
        write_file(path, f"{to_json(tuning.to_dict())}\n".encode())
        lines.append(f"Wrote {path}")
    return Result("\n".join(lines), {**tuning.to_dict(), "files": list(map(str, paths))})
