import contextlib
import csv
import errno
import io
import json
import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT
from numpy.testing import assert_allclose
from plants import ARMAX_MODEL, armax_record, lag_record

import bayes_sysid as bs
from bayes_sysid.cli import fit, main
from bayes_sysid.cli.console import say, to_json, with_flags
from bayes_sysid.cli.parser import build_parser
from bayes_sysid.reporting import findings, page

EXAMPLES = ROOT / "examples"
HEATER = EXAMPLES / "heater.csv"
COLUMNS = ["--time", "time", "--inputs", "power", "--outputs", "temperature"]
FIT = ["fit", HEATER, *COLUMNS, "--model", "ss", "--order", "2"]


def run(*words):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        code = main(list(map(str, words)))
    return code, out.getvalue(), err.getvalue()


def values_of(*words):
    code, out, err = run(*words, "--json")
    assert code == 0, err
    return json.loads(out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """The folder and the output of a fit with a given order."""
    folder = tmp_path_factory.mktemp("cli") / "new" / "run"
    return folder, *run(*FIT, "--out", folder)


@pytest.fixture
def folder(fitted):
    return fitted[0]


@pytest.fixture
def no_pictures(monkeypatch):
    monkeypatch.setattr(page, "pictures", lambda findings, loop: {})


@pytest.fixture
def no_fit(monkeypatch):
    monkeypatch.setattr(
        bs, "fit", lambda *args, **options: pytest.fail("It should have stopped before the fit.")
    )


def test_fit_prints_and_writes_its_results(fitted):
    folder, code, out, err = fitted
    assert (code, err) == (0, "")
    assert all(words in out for words in ("Converged", "single draw", "Rows 600 to 999", "at least 95%"))
    order = [
        "gain",
        "time constant",
        "unit step",
        "fit in simulation",
        "Verdict: good",
        "Guarantee",
        "last sample (",
    ]
    assert sorted(order, key=out.index) == order and "StateSpace(" not in out
    assert sorted(path.name for path in folder.iterdir()) == ["posterior.nc", "report.html", "summary.json"]
    summary = json.loads((folder / "summary.json").read_text())
    assert (summary["fitted_rows"], summary["dt"], summary["output_units"]) == ([600], 2.0, ["degC"])
    assert summary["comparison"]["simulation"]["map"][0] > 90 and not summary["certificate"]["vacuous"]
    model = bs.Model(**summary["map"])  # the simulated plant has a gain of 0.6 and lags of 8 s and 30 s
    assert model.step(500)[-1].item() == pytest.approx(0.6, rel=0.05)
    assert_allclose(np.sort(-2 / np.log(model.poles().real)), [8, 30], rtol=0.1)


@pytest.mark.slow
def test_without_an_order_the_command_chooses(tmp_path, no_pictures):
    code, out, err = run(*FIT[:-4], "--details", "--out", tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (code, err) == (0, "") and all(
        words in out for words in ("Chose a", "The pool, by weight", "log score")
    )
    assert (
        summary["verdict"]["level"] == "good"
        and "the choice of structure" in summary["certificate"]["prices"]
    )
    readings = [reading for group in summary["plant"].values() for reading in group]
    found = [r["median"] for r in readings if r["name"] in ("gain", "time constant")]
    assert_allclose(found[:3], [0.6, 30, 8], rtol=0.1)


def test_a_winner_at_the_edge_of_the_range_is_warned_of():
    structures = [bs.StateSpace(order, delay=delay) for order in (1, 2) for delay in (0, 5)]
    with pytest.warns(bs.SysIdWarning, match="best --delay is 5") as caught:
        fit._warn_of_the_edge(structures[1], structures)
    assert len(caught) == 1


def test_the_example_record_is_what_its_script_makes():
    made = runpy.run_path(str(EXAMPLES / "make_record.py"))["heater_record"]()
    assert_allclose(np.loadtxt(HEATER, delimiter=",", skiprows=1), made, atol=6e-4)


def test_report_and_certify_repeat_what_fit_found(folder, tmp_path, no_pictures):
    summary = json.loads((folder / "summary.json").read_text())
    again = values_of("report", folder, HEATER, "--out", tmp_path / "page.html")
    assert again["comparison"] == summary["comparison"]
    assert "Rows 600 to 999" in (tmp_path / "page.html").read_text()
    assert values_of("certify", folder / "posterior.nc") == {**summary["certificate"], "warnings": []}


def test_a_fit_without_convergence_or_certificate_is_still_written(tmp_path, monkeypatch, no_pictures):
    def refuse(*args, **options):
        raise bs.NotApplicableError("Some reason.")

    monkeypatch.setattr(findings, "certify", refuse)
    code, out, err = run(*FIT, "--draws", 8, "--out", tmp_path, "--json")
    summary = json.loads(out)
    assert code == 6 and summary == json.loads((tmp_path / "summary.json").read_text())
    assert err.startswith("warning: The chains have not converged.") and err.count("\n") == 1
    assert "more --draws" in err and summary["warnings"] == [err.removeprefix("warning: ").strip()]
    assert summary["certificate"] is None and summary["missing"] == {"certificate": "Some reason."}
    assert not bs.load(tmp_path / "posterior.nc").diagnostics.converged
    assert "Not yet" in (tmp_path / "report.html").read_text()


def test_several_candidates_go_to_select_and_the_choice_is_paid_for(tmp_path, no_pictures):
    # The second candidate fails at once, since its delay is longer than the record.
    summary = values_of(*FIT, "--delay", 0, 700, "--out", tmp_path)
    assert len(summary["selection"]["ranking"]) == len(summary["selection"]["failed"]) == 1
    assert summary["certificate"]["prices"]["the choice of structure"] == pytest.approx(np.log(2))


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--order 3 --noise output --feedthrough --delay 2", [bs.StateSpace(3, "output", True, 2)]),
        ("--model fir --order 30 --kernel dc", [bs.FIR(30, "dc")]),
        ("--model arx --order 2 --nb 5", [bs.ARX(2, 5)]),
        ("--model armax --na 1 --nb 2 --nc 3 --max-pole 0.9", [bs.ARMAX(1, 2, 3, max_pole=0.9)]),
        ("--model bj --order 2 1 --nc 0", [bs.BoxJenkins(1, 0, 1, 1), bs.BoxJenkins(2, 0, 2, 2)]),
        ("--order auto", [bs.StateSpace(order) for order in range(1, 7)]),
        ("--order 2 --delay auto", [bs.StateSpace(2, delay=delay) for delay in range(6)]),
    ],
)
def test_flags_name_the_structures(flags, expected):
    assert (
        fit.candidates(build_parser().parse_args(["fit", "x", "--outputs", "y", *flags.split()])) == expected
    )


@pytest.mark.parametrize(
    ("share", "rows"), [(0.2, [60]), (0.6, [100, 80]), (0.35, [100]), (1, [100, 150, 50])]
)
def test_training_rows_are_counted_across_stretches(share, rows):
    records = [armax_record(count) for count in (100, 150, 50)]
    assert list(map(len, fit.training_part(records, share, history=0))) == rows


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ([], 2, "required"),
        (FIT[:-2], 2, "--order auto"),
        ([*FIT[:-4], "--delay", 3], 2, "--delay needs a model"),
        ([*FIT, "--temperature", "warm"], 2, "'calibrated'"),
        ([*FIT, "--order", "two"], 2, "whole number"),
        ([*FIT, "--order", 0], 2, "--order must be at least 1"),
        ([*FIT, "--kernel", "tc"], 2, "--kernel means nothing to --model ss"),
        ([*FIT, "--train", 60], 2, "--train must be"),
        ([*FIT, "--confidence", 95], 2, "such as 0.95"),
        ([*FIT, "--temperature", "nan"], 2, "--temperature must be"),
        ([*FIT, "--chains", 0], 2, "--chains must be"),
        ([*FIT, "--seed", -1], 2, "--seed must be"),
        ([*FIT, "--train", 0.005], 3, "too short"),
        ([*FIT, "--inputs", "flow"], 3, "no column 'flow'"),
        (["fit", "absent.csv", *FIT[2:]], 3, "Cannot open absent.csv"),
        (["certify", HEATER], 3, "not a saved posterior"),
        (["certify", "x.nc", "--fit-generator"], 2, "means nothing to --method sequential"),
        ([*FIT, "--out", HEATER], 5, "Cannot write"),
    ],
)
def test_bad_input_gets_a_message_and_an_exit_code(words, code, message):
    found, out, err = run(*words)
    assert (found, out) == (code, "") and message in err


def test_reading_flags_reach_the_reader(tmp_path):
    rows = [f"{t};{t % 7},5;{'' if t == 30 else t % 5}" for t in range(60)]
    (path := tmp_path / "log.csv").write_bytes(
        "\n".join(["1;2;3", "t;\u0442\u043e\u043a;y", *rows]).encode("cp1251")
    )
    flags = ["--skip-rows", 1, "--encoding", "cp1251", "--decimal", ",", "--separator", ";"]
    column = values_of("inspect", path, *flags)["columns"][1]
    assert (column["name"], column["maximum"]) == ("\u0442\u043e\u043a", 6.5)
    columns = ["--time", "t", "--inputs", 1, "--outputs", "y"]
    code, _, err = run("fit", path, *flags, *columns, "--order", 2, "--gaps", "error")
    assert code == 3 and "row 33" in err and "Pass --gaps keep" in err and "--gaps split" in err


def test_inspect_describes_a_saved_posterior(folder):
    code, out, _ = run("inspect", folder)
    assert code == 0 and "power (W) -> temperature (degC), fitted to 600 rows" in out


def test_nothing_is_overwritten_without_force(folder, tmp_path, no_fit):
    (tmp_path / "report.html").write_text("mine")
    for words in (
        [*FIT, "--out", tmp_path],
        ["report", folder, "--out", tmp_path / "report.html"],
        ["predict", folder, HEATER, "--out", tmp_path / "report.html"],
    ):
        code, _, err = run(*words)
        assert code == 5 and "--force" in err and (tmp_path / "report.html").read_text() == "mine"
    code, _, err = run("report", folder, "--out", folder / "posterior.nc", "--force")
    assert code == 5 and "input" in err
    assert run("predict", folder, HEATER, "--out", tmp_path / "report.html", "--force")[0] == 0
    assert (
        (tmp_path / "report.html").read_text().startswith("record,row,time (s),measured temperature (degC)")
    )


@pytest.mark.parametrize(
    ("fault", "code"), [(OSError(errno.ENOSPC, "No space left"), 5), (KeyboardInterrupt(), 130)]
)
def test_a_fault_in_the_last_file_keeps_all_earlier_results(
    fault, code, folder, tmp_path, monkeypatch, no_pictures
):
    def sync(descriptor):
        if len(list(tmp_path.glob(".*.part"))) == 3:
            raise fault

    for name in fit.FILES:
        (tmp_path / name).write_text("earlier")
    monkeypatch.setattr(bs, "fit", lambda *args, **options: bs.load(folder / "posterior.nc"))
    monkeypatch.setattr(os, "fsync", sync)
    found, out, err = run(*FIT, "--out", tmp_path, "--force")
    assert (found, out, err.count("\n")) == (code, "", 1)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(fit.FILES, "earlier")


@pytest.mark.parametrize("flags", [[], ["--horizon", 5], ["--simulate"]])
def test_predict_writes_the_band(flags, folder, tmp_path):
    found = values_of("predict", folder, HEATER, *flags, "--confidence", 0.8, "--out", tmp_path / "out.csv")
    posterior, record = bs.load(folder / "posterior.nc"), bs.read(HEATER, inputs=1, outputs=2, time=0)
    if flags == ["--simulate"]:
        band = bs.simulate(posterior, record, level=0.8)
    else:
        band = bs.predict(posterior, record, 5 if flags else 1, level=0.8)
    table = np.loadtxt(tmp_path / "out.csv", delimiter=",", skiprows=1)
    assert_allclose(
        table[:, 2:], np.column_stack([2 * np.arange(1000), record.y, band.mean, band.lower, band.upper])
    )
    assert found["records"][0]["coverage"] == band.coverage.tolist()


def test_predict_refuses_another_sampling_time_or_other_channels(folder, tmp_path):
    (path := tmp_path / "log.txt").write_text("\n".join(f"{t % 3} {t % 7}" for t in range(50)))
    words = ["predict", folder, path, "--out", tmp_path / "out.csv"]
    for flags, message in (
        ([], "--inputs and --outputs"),
        (["--inputs", 0, "--outputs", 1, "--dt", 5], "fitted at dt = 2"),
    ):
        code, _, err = run(*words, *flags)
        assert code == 3 and message in err
    header, *rows = HEATER.read_text().splitlines()
    path.write_text("\n".join([header, *rows[::2]]))
    code, _, err = run(*words)
    assert code == 3 and "has dt = 4" in err


def test_no_cell_of_a_prediction_is_a_formula(folder, tmp_path):
    lines = HEATER.read_text().splitlines()[1:60]
    (path := tmp_path / "log.csv").write_text("\n".join(['t,u,"=SUM(A1);@B2"', *lines]))
    assert run("predict", folder, path, "--inputs", 1, "--outputs", 2, "--out", tmp_path / "out.csv")[0] == 0
    header = (tmp_path / "out.csv").read_text().splitlines()[0]
    assert "=SUM(A1)" in header
    for delimiter in ",;":
        assert not [cell for cell in next(csv.reader([header], delimiter=delimiter)) if cell[0] in "=+-@"]


def test_a_generator_from_a_file_guarantees_and_a_fitted_one_estimates(ss_posterior, tmp_path):
    bs.save(ss_posterior, path := tmp_path / "fit.nc")
    generator, given = bs.Generator.from_plant(ARMAX_MODEL), tmp_path / "generator.json"
    given.write_text(
        json.dumps({name: getattr(generator, name).tolist() for name in ("A", "K", "C", "noise_cov")})
    )
    words = ["certify", path, "--method", "spectral"]
    found = values_of(*words, "--generator", given, "--estimate", "map", "--confidence", 0.9)
    assert found["guarantee"] and found["bound"] >= generator.true_error(ss_posterior.map())
    assert found["bound"] == bs.certify(ss_posterior, "spectral", "map", 0.9, generator=generator).bound
    assert not values_of(*words, "--fit-generator")["guarantee"]
    code, _, err = run(*words)
    assert code == 4 and "--generator" in err and "--fit-generator" in err
    for text in (
        "{",
        "[]",
        '{"A": 1}',
        '{"A": 2, "K": [[0, 0]], "C": [[1], [0]], "noise_cov": [[1, 0], [0, 1]]}',
    ):
        given.write_text(text)
        code, _, err = run(*words, "--generator", given)
        assert code == 3 and str(given) in err


@pytest.mark.slow
def test_certify_all_reports_what_does_not_apply(folder):
    code, out, _ = run("certify", folder, "--method", "all")
    assert code == 0 and all(
        words in out for words in ("sequential: With", "mixing does not apply", "Confidence set")
    )


def test_messages_speak_of_flags():
    assert with_flags('Pass decimal="," or day_first=False.') == 'Pass --decimal "," or --no-day-first.'
    assert with_flags("Lower `max_pole`, not `lead_in`.") == "Lower --max-pole, not `lead_in`."
    assert with_flags("Try na=4 and nb=4. Try length=40.") == "Try --na 4 and --nb 4. Try --order 40."
    structure = "StateSpace(order=2, noise='output', feedthrough=True) needs rows."
    assert with_flags(structure) == structure


def test_output_is_strict_json_and_safe_for_any_terminal():
    assert json.loads(to_json({"x": np.array([np.nan, -np.inf, 1]), "y": "NaN"})) == {
        "x": [None, None, 1],
        "y": "NaN",
    }
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    say("\x1b[2J \u00b0C", stream)
    assert stream.buffer.getvalue() == rb"\x1b[2J \xb0C" + b"\n"


def test_help_imports_nothing_heavy_and_survives_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-E", "-X", "importtime", "-m", "bayes_sysid", "fit", "--help"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, cwd=EXAMPLES.parent)
    os.close(writer)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 141 and all(line.startswith("import time") for line in done.stderr.splitlines())
    assert "argparse" in imported and not imported & {"numpy", "jax", "pandas"}


@pytest.mark.slow
def test_the_command_certifies_the_map_further_ahead_and_a_set_with_a_memory(folder, no_pictures, tmp_path):
    claim = ["--estimate", "map", "--horizon", "3"]
    expected = bs.certify(bs.load(folder / "posterior.nc"), estimate="map", horizon=3)
    values = values_of("report", folder, HEATER, *claim, "--out", tmp_path / "report.html")
    assert values["certificate"]["bound"] == values_of("certify", folder, *claim)["bound"] == expected.bound
    assert values["comparison"]["horizon"] == 3 and "3-step" in (tmp_path / "report.html").read_text()
    short, whole = (run("certify", folder, *claim, *more)[1] for more in ([], ["--details"]))
    assert "degC" in short and "--details" in short and "paid for" in whole and "paid for" not in short
    region = values_of("certify", folder, "--method", "set", "--memory", "2", "0.9")
    assert region["memory"] == {"size": 2, "rate": 0.9} and region["dc_gain"]["exact"]
    assert run("certify", folder, "--method", "set", "--memory", "2")[0] == 2


def test_the_command_takes_a_log_with_gaps_and_spikes(tmp_path):
    record = lag_record()
    cells = [f"{value:.5f}" for value in record.y[:, 0]]
    cells[50], cells[70], cells[71], cells[90], cells[400] = "Bad Input", "", "-9999", "35", "-20"
    rows = [f"{row},{record.u[row, 0]:.5f},{cell}" for row, cell in enumerate(cells) if row != 120]
    (tmp_path / "log.csv").write_text("\n".join(["t,u,y", *rows]))
    flags = "--time t --inputs u --outputs y --missing -9999 --model fir --order 20 --robust"
    found = values_of("fit", tmp_path / "log.csv", *flags.split())
    assert (found["missing_values"], found["outliers"], found["fitted_rows"]) == (4, [[90]], [300])
    assert found["comparison"]["simulation"]["map"][0] > 90 and "and 400" in found["comparison"]["notes"][0]
    assert found["certificate"]["informative"] and found["certificate"]["details"]["clipped_share"] > 0


def test_the_flags_of_a_process_model_and_of_each_inputs_delay():
    def candidates(*words):
        return fit.candidates(build_parser().parse_args(["fit", "log.csv", "--outputs", "y", *words]))

    assert candidates("--model", "process") == [bs.ProcessModel()]
    assert candidates(
        "--model", "process", "--lags", "auto", "--underdamped", "--zero", "--no-dead-time"
    ) == [bs.ProcessModel(lags, dead_time=False, zero=True, underdamped=True) for lags in (2, 3)]
    assert candidates("--order", "2", "--delay", "1,7") == [bs.StateSpace(2, delay=[1, 7])]
    with pytest.raises(ValueError, match="Leave out --delay"):
        candidates("--model", "process", "--delay", "3")
