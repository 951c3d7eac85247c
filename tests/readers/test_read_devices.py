"""Serial logs, MATLAB's iddata, and spreadsheets of other kinds."""

import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat
from scipy.io.matlab import MatlabObject

from bayes_sysid import DataError, SysIdWarning, read

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("error::bayes_sysid.errors.SysIdWarning")]

ROWS = [(row / 4, row % 2, row / 8 - 1) for row in range(12)]


def lines(form):
    return "".join(form.format(t=t, u=u, y=y) + "\r\n" for t, u, y in ROWS)


def assert_reads(data):
    assert data.dt == 0.25
    assert_array_equal(np.hstack([data.u, data.y]), np.array(ROWS)[:, 1:])


@pytest.mark.parametrize(
    "text",
    [
        lines("t:{t},out:{u},pv:{y}"),
        lines("t={t} out={u} pv={y}"),
        lines("t = {t}; out = {u}; pv = {y};").replace(".", ","),
        lines("t: {t} s\tout: {u} %\tpv: {y} °C"),
        lines("t:{t} pv(V):{y} mode:auto out:{u}"),
        lines("t: {t}, Set point: 5, out: {u}, pv: {y}"),
        lines("12:00:{t:06.3f} -> out:{u} pv:{y}"),
        lines(">t:{t}\n>out:{u}\n>pv:{y}"),
        "Booting v1.2\nKp=2.5 Ki=0.1\n" + lines("t={t} out={u} pv={y}") + "done\n",
    ],
)
def test_serial_logs(file, text):
    assert_reads(read(file(text), inputs="out", outputs="pv"))


def test_a_serial_log_may_be_cut_at_both_ends_and_lose_a_value(file):
    whole = lines("t:{t},out:{u},pv:{y}")
    with pytest.warns(SysIdWarning, match="row (1|14) is incomplete"):
        assert_reads(read(file(f"ut:1,pv:0.5\n{whole}t:3,ou"), inputs="out", outputs="pv"))
    with pytest.raises(DataError, match="row 5.*'pv' is missing"):
        read(file(whole.replace(",pv:-0.5", "")), inputs="out", outputs="pv")


def test_settings_and_remarks_do_not_make_a_table_a_serial_log(file):
    settings = "".join(f"Setting{number}: {number}\n" for number in range(30))
    for text in (
        settings + "t,out,pv\n" + lines("{t},{u},{y}"),
        "t,out,pv,note\n" + lines("{t},{u},{y},Kp=2"),
    ):
        assert_reads(read(file(text), inputs="out", outputs="pv"))


@pytest.mark.parametrize(
    "header",
    ["時間（s）,弁［%］,温度（℃）", "時間 (s),弁【%】,温度　（℃）", "時間,弁,温度\n（s）,（%）,（℃）"],
)
def test_full_width_brackets_hold_a_unit(file, header):
    data = read(file(f"{header}\n" + lines("{t},{u},{y}")), inputs="弁", outputs="温度", time="時間")
    assert_reads(data)
    assert (data.output_names, data.output_units, data.input_units) == (("温度",), ("℃",), ("%",))


def iddata(path, **fields):
    value = np.zeros((1, 1), dtype=[(name, object) for name in fields])
    for name, items in fields.items():
        value[name][0, 0] = cell = np.empty((1, len(items)), dtype=object)
        for position, item in enumerate(items):
            cell[0, position] = item
    savemat(path, {"z": MatlabObject(value, "iddata")})
    return path


def test_an_iddata_object(tmp_path):
    t, u, y = np.array(ROWS).T[:, :, None]
    labels = {"OutputName": ["speed"], "OutputUnit": ["rad/s"], "TimeUnit": ["seconds"]}
    path = iddata(tmp_path / "a.mat", OutputData=[y], InputData=[u], Ts=[0.25], **labels)
    for name in ("z.OutputData", "OutputData", "speed"):
        assert_reads(data := read(path, inputs="InputData", outputs=name))
        assert (data.output_names, data.output_units, data.time_unit) == (("speed",), ("rad/s",), "s")
    iddata(path, OutputData=[y], InputData=[u], Ts=[np.zeros(0)], SamplingInstants=[t])
    assert_reads(read(path, inputs="InputData", outputs="OutputData"))


def test_the_experiments_of_an_iddata_keep_their_own_step(tmp_path):
    _, u, y = np.array(ROWS).T[:, :, None]
    signals = {"OutputData": [np.ones((20, 1)), y], "InputData": [np.ones((20, 1)), u]}
    second = {"inputs": "z(2).InputData", "outputs": "z(2).OutputData"}
    assert_reads(read(iddata(tmp_path / "a.mat", **signals, Ts=[0.25, 0.25]), **second))
    with pytest.warns(SysIdWarning, match=r"z\(2\)\.Ts = 0\.25.*Give `dt`"):
        read(iddata(tmp_path / "a.mat", **signals, Ts=[2.0, 0.25]), **second)


@pytest.mark.parametrize(
    ("members", "kind"),
    [
        (
            {"xl/workbook.xml": '<workbook xmlns="http://purl.oclc.org/ooxml/spreadsheetml/main"/>'},
            "Strict Open XML",
        ),
        ({"xl/workbook.bin": ""}, r"\.xlsb"),
        ({"mimetype": "", "content.xml": ""}, "OpenDocument"),
    ],
)
def test_other_spreadsheets_are_named(tmp_path, members, kind):
    with zipfile.ZipFile(path := tmp_path / "a.xlsx", "w") as archive:
        for name, content in {"[Content_Types].xml": "", **members}.items():
            archive.writestr(name, content)
    with pytest.raises(DataError, match=f"{kind}.*Save it as"):
        read(path, outputs=0)
