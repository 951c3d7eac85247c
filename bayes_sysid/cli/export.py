"""`bayes-sysid export`."""

from argparse import Namespace
from pathlib import Path

import bayes_sysid as bs

from ..storage.handover import require_known_suffix
from .console import Result
from .files import check_writable, linear_posterior, posterior_path


def run(args: Namespace, warned: list[str]) -> Result:
    paths = [require_known_suffix(Path(name)) for name in args.out]
    check_writable(paths, args.force, [posterior_path(args.posterior)])
    posterior = linear_posterior(args)
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        bs.export(posterior, path, estimate=args.estimate, draws=args.draws, step_response=args.step_response)
    return Result(f"Wrote {', '.join(args.out)}", {"files": args.out})
