"""The commands and their flags."""

import argparse
import re
from functools import cache, partial
from typing import Any

from .. import __version__

MODELS = {
    "ss": "StateSpace",
    "fir": "FIR",
    "arx": "ARX",
    "armax": "ARMAX",
    "bj": "BoxJenkins",
    "process": "ProcessModel",
    "network": "NonlinearStateSpace",
}
BLOCKS = ("curve", "saturation", "dead_zone", "backlash", "none")
POLYNOMIALS = ("na", "nb", "nc", "nd", "nf")
BOUNDS = {"gain-bounds": "gain", "lag-bounds": "time_constant", "dead-time-bounds": "dead_time"}
AGAIN = "needed again if the fit had one"
EPILOG = """\
example:
  bayes-sysid inspect log.csv
  bayes-sysid fit log.csv --time time --inputs power --outputs temperature --out run/

exit codes:
  0    done, perhaps with warnings      5    the results could not be written
  1    out of memory, or a bug          6    done, but the fit has not converged
  2    a wrong flag or value            7    monitor: take care
  3    a file cannot be used            8    monitor: a bad change
  4    the analysis does not apply      130  interrupted
                                        141  the output pipe was closed"""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bayes-sysid",
        description="Bayesian system identification: from a log file to a model with a certificate.",
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, add_flags) in COMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        command = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        add_flags(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON, and nothing else")
        if name != "inspect":
            command.add_argument("--seed", type=int, default=0, metavar="N", help="of all random choices (0)")
            command.add_argument("--no-cache", action="store_true", help="keep no compiled code on the disk")
    return parser


@cache
def every_flag() -> frozenset[str]:
    flags: set[str] = set()
    for _, add_flags in COMMANDS.values():
        add_flags(parser := argparse.ArgumentParser())
        flags.update(parser._option_string_actions)
    return frozenset({*flags, "--seed"})


def _fit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="the record: text, .mat, .npz, .xlsx or Parquet")
    _columns(parser, required=True)

    add = parser.add_argument_group(
        "model", "Without --model and --order, the command chooses one."
    ).add_argument
    add("--nonlinear", action="store_true", help="let it choose among nonlinear models as well")
    kinds = (
        "state space (the default with --order), FIR, ARX, ARMAX, Box-Jenkins, gain with lags and dead time, or "
        "nonlinear state space"
    )
    add("--model", choices=MODELS, help=kinds)
    several = partial(add, nargs="+", type=_count_or_auto, metavar="N")
    several(
        "--order",
        "--lags",
        help="the states, taps, lags or order of every polynomial. Several values, or 'auto', are all fitted and "
        "the evidence picks one",
    )
    delays = "extra dead time in samples (0), or 1,7 for one for each input; several values, or 'auto'"
    several("--delay", type=_delay, help=delays)
    add("--noise", choices=("innovation", "output"), help="for ss: with a noise model (default) or without")
    add(
        "--feedthrough",
        action=argparse.BooleanOptionalAction,
        help="let u[t] act on y[t] (only a network does)",
    )
    add("--stable", action="store_true", help="keep only models whose plant is stable")
    add(
        "--robust",
        action=argparse.BooleanOptionalAction,
        help="set sensor faults aside, or keep them (as the record needs)",
    )
    add(
        "--disturbance",
        choices=("coloured", "slow", "drift", "white"),
        help="add a noise model, a level that varies slowly, one that wanders off, or none (as the record needs)",
    )
    starts = (
        "estimate it (usually the default), take the plant as steady at the first row, or start from zero"
    )
    add("--initial-state", choices=("estimate", "rest", "zero"), help=starts)
    flag = partial(add, action="store_true", default=None)
    flag("--zero", help="for process: add a zero")
    flag("--integrator", help="for process: add an integrator")
    flag("--underdamped", help="for process: let two of the lags oscillate")
    add("--dead-time", action=argparse.BooleanOptionalAction, help="for process: estimate one (the default)")
    for name, quantity in BOUNDS.items():
        known = f"for process: what you know of each {quantity.replace('_', ' ')}, in the record's units"
        add(f"--{name}", nargs=2, type=float, metavar=("LOW", "HIGH"), help=known)
    for name in POLYNOMIALS:
        add(f"--{name}", type=int, metavar="N", help=f"the order of {name[1].upper()}(q), if not --order")
    add(
        "--kernel",
        choices=("auto", "tailed", "tc", "dc", "ss", "ridge"),
        help="for fir and arx: the taps' prior (auto for fir, tc for arx)",
    )
    add("--max-pole", type=float, metavar="R", help="for ss, armax and bj: the predictor's largest pole")
    add(
        "--signals",
        type=int,
        metavar="N",
        help="for network: the combinations of states and inputs that it bends (2)",
    )
    add("--units", type=int, metavar="N", help="for network: the tanh units on each of those (2)")
    for side, place in (("input", "before"), ("output", "after")):
        blocks = f"for process and ss: a nonlinear block {place} the model, or one for each {side}: {', '.join(BLOCKS)}"
        add(f"--{side}-block", nargs="+", choices=BLOCKS, metavar="BLOCK", help=blocks)
    _own_structure(parser, "fit this one, such as a bs.ODE")

    add = parser.add_argument_group("posterior").add_argument
    add("--train", type=float, default=0.6, metavar="SHARE", help="fit this share (0.6) and score the rest")
    add(
        "--loss",
        choices=("quadratic", "norm", "l1", "huber", "student"),
        default="quadratic",
        help="(quadratic)",
    )
    gibbs = (
        "sample prior x exp(-LAMBDA x mean loss). By default the noise level is inferred, and 'calibrated' "
    )
    gibbs += "also widens the bands to how far the estimate moves"
    add("--temperature", "--inverse-temperature", type=_temperature, metavar="LAMBDA", help=gibbs)
    add(
        "--sampler", choices=("nuts", "laplace"), help="NumPyro's own NUTS, or a quick and approximate answer"
    )
    add("--chains", type=int, default=4, metavar="N", help="(4)")
    add("--draws", type=int, metavar="N", help="for each chain. By default 500, with more work if needed")
    add("--time-limit", type=float, metavar="SECONDS", help="then return what there is, as not converged")
    _claim(parser, "of the certificate")
    parser.add_argument(
        "--details", action="store_true", help="also print the diagnostics, scores and assumptions"
    )
    _out(parser, "DIR", "write posterior.nc, summary.json and report.html here", required=False)
    _reader(parser)


def _certify(parser: argparse.ArgumentParser) -> None:
    _posterior(parser)
    parser.add_argument(
        "--method",
        choices=("sequential", "spectral", "mixing", "set", "all"),
        default="sequential",
        help="sequential (the default) needs nothing more; spectral and mixing need a generator; set is the "
        "confidence set, which holds the true system if the structure does",
    )
    _claim(parser, "of the whole statement")
    parser.add_argument(
        "--details", action="store_true", help="also print the bound's terms, prices and checks"
    )
    parser.add_argument(
        "--memory",
        nargs="+",
        metavar="VALUE",
        help="for set: SIZE and RATE of the limit size x rate^k on the true predictor's weights, or 'auto'",
    )
    parser.add_argument("--noise-std", type=float, metavar="S", help="for set and all: the noise level")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--generator", metavar="JSON", help="a file with A, K, C and noise_cov of the joint model of (y, u)")
    add("--fit-generator", action="store_true", help="fit one to the record: an estimate, not a guarantee")


def _predict(parser: argparse.ArgumentParser) -> None:
    _posterior(parser)
    parser.add_argument("file", metavar="FILE", help="the record to predict")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--horizon", type=int, metavar="K", help="predict K samples ahead (1)")
    add("--simulate", action="store_true", help="run free, driven by the inputs")
    _confidence(parser, "of the band")
    _out(parser, "CSV", "the table to write")
    _columns(parser)
    _reader(parser)


def _report(parser: argparse.ArgumentParser) -> None:
    _posterior(parser)
    parser.add_argument("file", metavar="FILE", nargs="?", help="a record whose unfitted rows are scored")
    _claim(parser, "of the certificate")
    _controller(parser, "show its loop, in place of a tuning")
    _out(parser, "HTML", "the page to write")
    _columns(parser)
    _reader(parser)


def _tune(parser: argparse.ArgumentParser) -> None:
    _linear_posterior(parser)
    add = parser.add_argument
    add("--pi", action="store_true", help="leave the derivative out")
    add("--max-sensitivity", type=float, default=1.6, metavar="PEAK", help="lower is calmer (1.6)")
    add("--probability", type=_probability, default=0.95, metavar="P", help="of staying within that (0.95)")
    noise = "the deviation by which noise may move each input (5%% of its range in the record)"
    add("--max-noise", nargs="+", type=float, metavar="SIZE", help=noise)
    for side in ("output", "input"):
        add(f"--{side}", metavar="NAME", help=f"the {side} of a single loop, with all others open")
    add("--even-if-bad", action="store_true", help="tune a model that the verdict calls bad")
    _out(parser, "JSON", "write the settings, for --controller of monitor and report", required=False)


def _design(parser: argparse.ArgumentParser) -> None:
    _linear_posterior(parser, nargs="?")
    parser.add_argument("--rows", type=int, default=600, metavar="N", help="the test's length (600)")
    each = partial(parser.add_argument, nargs="+", type=float, metavar="SIZE")
    each("--amplitude", help="how far each input may move either way (within its range in the record)")
    each("--rate-limit", help="how far each input may move in a unit of time")
    each("--output-limit", help="how far each output may be expected to move")
    each(
        "--centre",
        metavar="LEVEL",
        help="the inputs' levels at the start (the model's operating point, or 0)",
    )
    add = parser.add_argument_group("without a posterior").add_argument
    add("--settling-time", type=float, metavar="TIME", help="roughly how long a step response takes")
    add("--kind", choices=("binary", "multisine"), help="(binary)")
    add("--inputs", nargs="+", metavar="NAME", help="one name for each input")
    add("--dt", type=float, help="the time between two rows (1)")
    _out(parser, "CSV", "the table to write")


def _monitor(parser: argparse.ArgumentParser) -> None:
    _linear_posterior(parser)
    parser.add_argument("file", metavar="FILE", help="the new record, of the open or the closed loop")
    _controller(parser, "say whether its loop is still within its limit")
    parser.add_argument(
        "--max-sensitivity", type=float, metavar="PEAK", help="that limit (the controller's, or 2)"
    )
    _columns(parser)
    _reader(parser)


def _export(parser: argparse.ArgumentParser) -> None:
    _linear_posterior(parser)
    add = parser.add_argument
    add("--estimate", choices=("map", "mep"), help="the mode or the mean (the one that the verdict judged)")
    add("--draws", type=int, default=0, metavar="N", help="add so many draws of the plant")
    table = "add the step response with its band, until it settles or for so many rows"
    add("--step-response", nargs="?", type=int, const=True, default=False, metavar="ROWS", help=table)
    _out(parser, "FILE", "one or more, each ending in .mat or .json", nargs="+")


def _inspect(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a record, or a saved posterior")
    _own_structure(parser, AGAIN)
    _reader(parser)


COMMANDS = {
    "fit": ("choose and fit a model, judge it and certify it", _fit),
    "certify": ("bound the prediction error of a saved posterior", _certify),
    "predict": ("write a saved posterior's predictions, with bands, as CSV", _predict),
    "report": ("write the HTML report of a saved posterior", _report),
    "tune": ("tune a PID controller on a saved posterior", _tune),
    "design": ("write the inputs for the next test, as CSV", _design),
    "monitor": ("say what has changed since a saved posterior was fitted", _monitor),
    "export": ("write a saved posterior's model for MATLAB, or as JSON", _export),
    "inspect": ("list what is in a file", _inspect),
}


def _posterior(parser: argparse.ArgumentParser, **options: Any) -> None:
    parser.add_argument(
        "posterior", metavar="POSTERIOR", help="a saved posterior, or the folder of a fit", **options
    )
    _own_structure(parser, AGAIN)


def _linear_posterior(parser: argparse.ArgumentParser, **options: Any) -> None:
    _posterior(parser, **options)
    point = "for a nonlinear model: each input's level at the operating point"
    parser.add_argument("--at", nargs="+", type=float, metavar="LEVEL", help=point)


def _controller(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--controller", metavar="JSON", help=f"PID settings, as `tune` writes them: {purpose}"
    )


def _own_structure(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--structure",
        metavar="FILE.py:NAME",
        help=f"run that file, and take the structure NAME from it: {purpose}",
    )


def _claim(parser: argparse.ArgumentParser, of: str) -> None:
    which = "certify the draws on average (the default), the mode, the mean or the one draw that --seed picks"
    parser.add_argument(
        "--estimate", choices=("posterior", "map", "mep", "draw"), default="posterior", help=which
    )
    parser.add_argument(
        "--horizon", type=_horizon, default=1, metavar="K", help="judge predictions K rows ahead (1)"
    )
    _confidence(parser, of)


def _confidence(parser: argparse.ArgumentParser, of: str) -> None:
    parser.add_argument("--confidence", type=_probability, default=0.95, metavar="P", help=f"{of} (0.95)")


def _out(
    parser: argparse.ArgumentParser, name: str, purpose: str, required: bool = True, **options: Any
) -> None:
    parser.add_argument("--out", metavar=name, required=required, help=purpose, **options)
    parser.add_argument("--force", action="store_true", help="overwrite earlier results")


def _columns(parser: argparse.ArgumentParser, required: bool = False) -> None:
    default = "" if required else " Inputs and outputs default to the posterior's names."
    add = parser.add_argument_group("columns", f"By name, or by position from 0.{default}").add_argument
    several = partial(add, nargs="+", action="extend", metavar="COLUMN")
    several("--inputs", help="none for a time series")
    several("--outputs", required=required, help="one or more")
    several(
        "--time",
        help="numbers or dates that give the sampling time; or a date and a time of day; or one for each signal",
    )
    add("--dt", type=float, help="the sampling time, if no column gives it")
    gaps = "keep gaps as missing samples (the default), refuse them, or cut the record there"
    add("--gaps", choices=("keep", "error", "split"), default="keep", help=gaps)
    add("--resample", type=float, metavar="STEP", help="put the signals on an even grid; seconds for dates")
    add("--min-rows", type=int, default=10, metavar="N", help="leave out shorter stretches after a cut (10)")


def _reader(parser: argparse.ArgumentParser) -> None:
    parser._negative_number_matcher = re.compile(r"-\.?\d")  # argparse would take -9.9E+37 for a flag
    add = parser.add_argument_group("logs").add_argument
    add(
        "--missing",
        nargs="+",
        action="extend",
        metavar="CODE",
        help="what stands for no value, such as -9999. The usual codes are found anyway, unless one is only-listed",
    )
    add("--long", nargs=2, metavar=("TAG", "VALUE"), help="the columns of a file with one value in each row")
    add = parser.add_argument_group("reading", "Needed only where a file is ambiguous.").add_argument
    add("--decimal", metavar="MARK", help="the decimal mark, '.' or ','")
    add("--day-first", action=argparse.BooleanOptionalAction, help="whether 01/02/2024 is 1 February")
    add("--separator", type=_separator, metavar="MARK", help="',', ';', '|', 'tab' or 'space'")
    add("--encoding", metavar="NAME", help="such as cp1251")
    add("--skip-rows", type=int, default=0, metavar="N", help="rows to ignore above the header")
    add("--sheet", metavar="NAME", help="a workbook's sheet, by name or position")


def _count_or_auto(text: str) -> Any:
    if text != "auto" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number or 'auto', not {text!r}")
    return text if text == "auto" else int(text)


def _delay(text: str) -> Any:
    if "," not in text:
        return _count_or_auto(text)
    if not all(part.isdecimal() for part in text.split(",")):
        raise argparse.ArgumentTypeError(f"expected a whole number for each input, such as 1,7, not {text!r}")
    return tuple(map(int, text.split(",")))


def _temperature(text: str) -> float | str:
    try:
        return text if text == "calibrated" else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number or 'calibrated', not {text!r}") from None


def _horizon(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 1000):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 to 1000, not {text!r}")
    return int(text)


def _probability(text: str) -> float:
    try:
        if 0 < float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a probability between 0 and 1, such as 0.95, not {text!r}")


def _separator(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
