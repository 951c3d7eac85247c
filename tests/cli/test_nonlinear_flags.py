"""The flags that name a nonlinear model."""

import pytest

import bayes_sysid as bs
from bayes_sysid.cli.fit import candidates
from bayes_sysid.cli.parser import build_parser

pytestmark = pytest.mark.quick


def named(flags):
    return candidates(build_parser().parse_args(["fit", "log.csv", "--outputs", "y", *flags.split()]))


def test_blocks_go_around_each_linear_candidate():
    found = named("--model process --lags 1 2 --input-block backlash none --output-block curve")
    assert found == [
        bs.HammersteinWiener(bs.ProcessModel(lags), ["backlash", None], "curve") for lags in (1, 2)
    ]
    assert named("--order 2 --output-block saturation") == [
        bs.HammersteinWiener(bs.StateSpace(2), None, "saturation")
    ]


def test_a_network_is_named_or_left_to_the_command():
    found = named("--model network --order 3 --signals 1 --units 8 --no-feedthrough --delay 2")
    assert found == [bs.NonlinearStateSpace(3, signals=1, units=8, feedthrough=False, delay=2)]
    assert named("--nonlinear") == []
    with pytest.raises(ValueError, match="lets the command choose"):
        named("--nonlinear --order 2")


def test_a_structure_comes_from_the_users_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text("import bayes_sysid as bs\nmodel = bs.FIR(3)\n")
    (tmp_path / "broken.py").write_text("1 / 0\n")
    assert named("--structure own.py:model") == [bs.FIR(3)]
    for flags, message in {
        "--structure own.py": "a file and a name",
        "--structure own.py:other": "no variable 'other'",
        "--structure broken.py:model": "ZeroDivisionError",
        "--structure own.py:model --order 2": "names the whole model",
        "--model fir --order 3 --input-block curve": "goes with --model process",
        "--input-block curve": "needs a model",
    }.items():
        with pytest.raises(ValueError, match=message):
            named(flags)
