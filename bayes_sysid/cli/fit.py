"""`bayes-sysid fit`.

Its summary holds what `--json` prints, and a part that could not be had is null, with the reason under "missing". The
three files are all on the disk before any replaces an earlier one. If a name is taken meanwhile, they go into a new
folder, which the error names. Of a record that was cut at gaps, the stretch with the most unfitted rows is scored.
"""

import dataclasses
import itertools
import math
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpyro.distributions as dist

import bayes_sysid as bs

from ..data.record import Data
from ..errors import DataError, SysIdWarning
from ..inference.posterior import Posterior
from ..inference.selection import Selection
from ..reporting.findings import gather
from ..reporting.page import render
from ..reporting.terminal import as_text
from ..storage.netcdf import to_bytes
from .console import Exit, Result, to_json, with_flags
from .files import POSTERIOR_FILE, check_writable, own_structure, read_records, write_results
from .parser import BOUNDS, MODELS, POLYNOMIALS
from .process import import_meanwhile

FILES = (POSTERIOR_FILE, "summary.json", "report.html")
AUTO_ORDERS, AUTO_TAPS, AUTO_DELAYS = (1, 2, 3, 4, 5, 6), (10, 20, 40, 80), (0, 1, 2, 3, 4, 5)
OF_STRUCTURE = (
    "noise",
    "feedthrough",
    "kernel",
    "max_pole",
    "zero",
    "integrator",
    "underdamped",
    "dead_time",
    "signals",
    "units",
)
BLOCK_FLAGS = ("input_block", "output_block")
OF_FIT = {
    "loss": "quadratic",
    "stable": False,
    "disturbance": None,
    "initial_state": None,
}  # with their defaults


def run(args: Namespace, warned: list[str]) -> Result:
    structures, priors = candidates(args), _priors(args)
    paths = [] if args.out is None else [Path(args.out, name) for name in FILES]
    check_writable(paths, args.force, [args.file])
    records = read_records(args)
    train = training_part(
        records,
        args.train,
        1 if args.initial_state == "rest" else max((getattr(s, "memory", 0) for s in structures), default=10),
    )

    if paths:
        import_meanwhile("bayes_sysid.plots", "matplotlib.backends.backend_svg", "pandas")
    posterior, selection = _fitted(args, structures, priors, train)
    claim = {name: getattr(args, name) for name in ("confidence", "estimate", "horizon", "seed")}
    findings = gather(posterior, records, selection=selection, **claim)

    text = as_text(findings, with_flags, args.details)
    values = {"source": args.file, "seed": args.seed, **findings.to_dict(), "files": list(map(str, paths))}
    if paths:
        page = render(findings, title=Path(args.file).name, warnings=warned, spelled=with_flags)
        contents = to_bytes(posterior), f"{to_json({**values, 'warnings': warned})}\n".encode(), page
        write_results(dict(zip(paths, contents, strict=True)), args.force)
        text += f"\n\nWrote {', '.join(map(str, paths))}"
    return Result(text, values, Exit.DONE if posterior.diagnostics.converged else Exit.NOT_CONVERGED)


def _fitted(
    args: Namespace, structures: list[Any], priors: dict[str, Any] | None, train: list[Data]
) -> tuple[Posterior, Selection | None]:
    options = {name: getattr(args, name) for name in ("sampler", "chains", "draws", "seed", "time_limit")}
    if not structures:
        return bs.identify(train, nonlinear=args.nonlinear, robust=args.robust, **options), None
    options |= {name: getattr(args, name) for name in (*OF_FIT, "robust")}
    options |= {"inverse_temperature": args.temperature, "priors": priors}
    if len(structures) == 1:
        return bs.fit(structures[0], train, **options), None
    selection = bs.select(structures, train, **options)
    _warn_of_the_edge(selection.best.structure, structures)
    return selection.best, selection


def _priors(args: Namespace) -> dict[str, Any] | None:
    """Uniform between the bounds that were given."""
    priors = {}
    for flag, name in BOUNDS.items():
        if (ends := getattr(args, flag.replace("-", "_"))) is None:
            continue
        if args.model != "process" or args.input_block or args.output_block:
            raise ValueError(
                f"--{flag} is for --model process, without blocks. Name that model, or leave it out."
            )
        if not -math.inf < ends[0] < ends[1] < math.inf or name != "gain" and ends[0] < 0:
            raise ValueError(f"--{flag} takes two finite numbers, the lower first. No time is negative.")
        priors[name] = dist.Uniform(*ends)
    return priors or None


def _warn_of_the_edge(best: Any, structures: list[Any]) -> None:
    for name in ("order", "length", "delay", *POLYNOMIALS):
        tried = {value for s in structures if isinstance(value := getattr(s, name, None), int)}
        if len(tried) > 1 and getattr(best, name) == max(tried):
            flag = "--delay" if name == "delay" else "--order"
            warnings.warn(
                f"The best {flag} is {max(tried)}, the largest that was tried, so a larger one may be better. Give "
                "larger values, or let bs.identify(data) choose.",
                SysIdWarning,
                stacklevel=1,
            )


def _refuse_hints(args: Namespace) -> None:
    """Of the structure and the fit, if the command is to choose them."""
    defaults = dict.fromkeys((*OF_STRUCTURE, *POLYNOMIALS, *BLOCK_FLAGS, "delay", "temperature")) | OF_FIT
    for name, default in defaults.items():
        if getattr(args, name) not in (default, "calibrated"):
            raise ValueError(
                f"`{name}` needs a model to apply to. Name one with --order N or --model, or leave it out, and the "
                "command chooses everything."
            )


def candidates(args: Namespace) -> list[Any]:
    """The structures to fit. There are none if the command is to choose."""
    if args.nonlinear and (args.structure or args.model or args.order):
        raise ValueError(
            "--nonlinear lets the command choose. Leave it out, or leave out --model, --order and --structure."
        )
    if args.structure is not None:
        for name in ("model", "order", "delay", *OF_STRUCTURE, *POLYNOMIALS, *BLOCK_FLAGS):
            if getattr(args, name) is not None:
                raise ValueError(
                    f"--structure names the whole model, so `{name}` means nothing. Leave it out."
                )
        return [own_structure(args)]
    if args.model is None and args.order is None:
        _refuse_hints(args)
        return []
    if not (args.input_block or args.output_block):
        return _linear_candidates(args)
    if args.model not in (None, "ss", "process"):
        raise ValueError(f"A block goes with --model process or --model ss, not with --model {args.model}.")
    before, after = (_blocks(getattr(args, name)) for name in BLOCK_FLAGS)
    return [bs.HammersteinWiener(linear, before, after) for linear in _linear_candidates(args)]


def _blocks(given: list[str] | None) -> Any:
    blocks = [None if word == "none" else word for word in given or ["none"]]
    return blocks if len(blocks) > 1 else blocks[0]


def _linear_candidates(args: Namespace) -> list[Any]:
    """A structure for each pair of an order and a delay."""
    model = args.model or "ss"
    kind = getattr(bs, MODELS[model])
    fields = [field.name for field in dataclasses.fields(kind)]
    given = {
        name: getattr(args, name) for name in (*OF_STRUCTURE, *POLYNOMIALS) if getattr(args, name) is not None
    }
    for name in given.keys() - fields:
        raise ValueError(f"`{name}` means nothing to --model {model}. Leave it out.")
    if model == "process":
        if args.delay:
            raise ValueError("A process model estimates its dead time. Leave out --delay.")
        every = range(2 if args.underdamped else 0 if args.integrator else 1, 4)
        return [kind(lags, **given) for lags in _values(args.order or [2], tuple(every))]
    sizes = [name for name in fields if name in ("order", "length", *POLYNOMIALS) and name not in given]
    if sizes and args.order is None:
        raise ValueError("Give the model's size with --order N or --order auto, or leave out --model too.")
    if args.order and not sizes:
        raise ValueError("Every polynomial has its own order, so --order means nothing. Leave it out.")
    orders = _values(args.order or [0], AUTO_TAPS if model == "fir" else AUTO_ORDERS)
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
