"""`bayes-sysid monitor`."""

from argparse import Namespace

import bayes_sysid as bs

from ..readers.table import warn
from .console import Exit, Result
from .files import as_selected, linear_posterior, read_controller, read_records_like

CODES = {"good": Exit.DONE, "care": Exit.TAKE_CARE, "bad": Exit.BAD_CHANGE}


def run(args: Namespace, warned: list[str]) -> Result:
    posterior = linear_posterior(args)
    fitted = posterior.records[0]
    controller, records = read_controller(args.controller, fitted), read_records_like(fitted, args)
    record = as_selected(max(records, key=len), fitted)
    if len(records) > 1:
        warn(
            f"The file has {len(records)} stretches. Only the longest is checked, with its rows counted from 0."
        )
    change = bs.monitor(posterior, record, controller, max_sensitivity=args.max_sensitivity)
    return Result(str(change), change.to_dict(), CODES[change.level])
