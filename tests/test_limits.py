"""Past a limit a call is refused before it allocates, and every flag survives a wrong value."""

import contextlib
import io
import itertools
import subprocess
import sys

import pytest
from helpers import ROOT

import bayes_sysid as bs
from bayes_sysid.cli import main
from bayes_sysid.cli.parser import build_parser

VALUES = ("", "x", "-1", "0", "1.5", "nan", "inf", "1e150", "1e-150", "9" * 30, "\u00b2")
POSITIVE, COUNTS = {"1.5", "1e150", "1e-150", "9" * 30}, {"0", "9" * 30}
SOUND = {  # the values that each flag may accept
    **dict.fromkeys(["--inputs", "--outputs", "--time", "--delay", "--skip-rows"], {"0"}),
    **dict.fromkeys(["--dt", "--temperature", "--noise-std", "--time-limit"], POSITIVE),
    **dict.fromkeys(["--confidence", "--max-pole"], {"1e-150"}),
    **dict.fromkeys(["--out", "--sheet", "--missing"], set(VALUES)),  # names
    **dict.fromkeys(["--min-rows", "--seed"], COUNTS | {"-1"}),  # not every command uses them
    "--resample": {"1.5"},  # of the time column, which is found unasked
    "--horizon": {"9" * 30},
    "--encoding": {""},
}
OVERSIZED = """
import resource
import numpy as np
import bayes_sysid as bs

rng = np.random.default_rng(0)
small, wide = bs.Data(*rng.normal(size=(2, 3000))), bs.Data(*rng.normal(size=(2, 40_000, 40)))
long, post = bs.Data(*rng.normal(size=(2, 10**6))), bs.load("tests/fixtures/format1.nc")
endless = bs.Data(*rng.normal(size=(2, 10)))
vars(endless).update(y=np.broadcast_to(1.0, (10**9 + 1, 1)), u=np.broadcast_to(1.0, (10**9 + 1, 1)))
table, taps = np.zeros((100, 65)), bs.Model(np.eye(2000, k=1), np.ones(2000), np.eye(2000)[0], 0)
calls = [
    lambda: bs.fit(bs.StateSpace(2), endless),
    lambda: bs.fit(bs.StateSpace(2), [small] * 201),
    lambda: bs.Data(table),
    lambda: bs.StateSpace(10**6),
    lambda: bs.ARMAX(1, 1, 10**6),
    lambda: bs.FIR(10**9),
    lambda: bs.StateSpace(2, delay=10**9),
    lambda: bs.fit(bs.FIR(2000), wide),
    lambda: bs.fit(bs.StateSpace(2), wide),
    lambda: bs.fit(bs.FIR(1000), long, loss="huber"),
    lambda: bs.KernelRegression(rank=10**6),
    lambda: bs.fit(bs.KernelRegression(na=200), wide),
    lambda: bs.fit(bs.StateSpace(2), small, draws=10**9),
    lambda: bs.fit(bs.StateSpace(2), small, chains=10**6),
    lambda: bs.evidence(post, samples=10**10),
    lambda: bs.prior_predictive(bs.StateSpace(2), long, draws=10**6),
    lambda: bs.check_residuals(post, lags=10**9),
    lambda: taps.impulse(10**6),
    lambda: bs.forecast(post, post.records[0], np.broadcast_to(1.0, 10**7)),
]
[getattr(bs, name) for name in bs.__all__]
held = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (held + 300 * 2**20,) * 2)
for index, call in enumerate(calls):
    try:
        call()
    except ValueError as error:
        assert "limit" in str(error), (index, error)
    else:
        raise AssertionError(f"call {index} was accepted")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the process's size from /proc.")
@pytest.mark.slow
def test_oversized_calls_are_refused_under_a_cap_on_memory_and_time():
    done = subprocess.run(
        [sys.executable, "-c", OVERSIZED], capture_output=True, text=True, cwd=ROOT, timeout=240
    )
    assert done.returncode == 0, done.stderr


def flags_with_values(command):
    (commands,) = [action for action in build_parser()._actions if action.dest == "command"]
    return [
        a.option_strings[0] for a in commands.choices[command]._actions if a.option_strings and a.nargs != 0
    ]


@pytest.mark.parametrize("command", ["fit", "certify", "predict", "report", "inspect"])
@pytest.mark.slow
def test_a_wrong_value_for_any_flag_gives_an_error_line(command, monkeypatch, tmp_path):
    def accept(*args, **options):
        raise KeyboardInterrupt  # the long part of the work would begin

    for name in (
        "inference.fit.explore",
        "inference.selection.explore",
        "certification.budget.change_of_measure.learn_reference",
    ):
        module, _, function = f"bayes_sysid.{name}".rpartition(".")
        monkeypatch.setattr(__import__(module, fromlist=[function]), function, accept)
    monkeypatch.setattr(bs.Posterior, "models", accept)
    monkeypatch.chdir(tmp_path)
    saved, record = str(ROOT / "tests/fixtures/format1.nc"), str(ROOT / "examples/heater.csv")
    base = {
        "fit": [record, "--inputs", "1", "--outputs", "2", "--order", "2"],
        "certify": [saved, "--method", "all"],
        "predict": [saved, record, "--out", "out.csv"],
        "report": [saved, record, "--out", "out.html"],
        "inspect": [record],
    }[command]
    assert len(flags := flags_with_values(command)) >= 5
    accepted = {flag: [] for flag in flags}
    for flag, value in itertools.product(flags, VALUES):
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
            code = main([command, *base, f"{flag}={value}"])
        if code in (0, 130):
            accepted[flag].append(value)
        else:
            assert code in (2, 3, 4, 5) and "error: " in errors.getvalue(), (flag, value)
    for flag, values in accepted.items():
        assert set(values) <= SOUND.get(flag, set()), flag
    assert accepted[
        "--skip-rows" if command == "inspect" else "--seed"
    ]  # so the rest of the command is sound
