"""Files as particular programs and instruments write them, and files that are too large."""

import datetime
import gzip
import zipfile

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.io import savemat

from bayes_sysid import Data, DataError, SysIdWarning, inspect_file, read
from bayes_sysid.readers.archives import LIMITS

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("error::bayes_sysid.errors.SysIdWarning")]

U, Y = [1.5, 2.5, 3.5], [-2.25, 0.5, 4.75]
LABVIEW = (
    "LabVIEW Measurement\t\nWriter_Version\t2\nX_Columns\tNo\n***End_of_Header***\t\n\t\nChannels\t2\t\t\n"
    "Samples\t3\t3\t\nX0\t0.0E+0\t0.0E+0\t\nDelta_X\t0.25\t0.25\t\n***End_of_Header***\t\t\t\nX_Value\tu\ty\tComment\n"
)


def rows(form):
    return "".join(
        form.format(i=i, n=i + 1, u=u, y=y) + "\n" for i, (u, y) in enumerate(zip(U, Y, strict=True))
    )


def both(data):
    return data.u.ravel().tolist(), data.y.ravel().tolist()


def test_every_float_reads_back_to_the_last_bit(file):
    values = np.random.default_rng(0).normal(size=2000) * 10.0 ** np.arange(-20, 20).repeat(50)
    lines = ["k;y", *(f"{k};{value!r}" for k, value in enumerate(values.tolist())), "2000;"]
    for text in ("\n".join(lines), "\n".join(lines).replace(".", ",")):
        assert_array_equal(read(file(text), outputs="y", gaps="keep").y[:-1, 0], values)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-be", "utf-32"])
def test_short_files_keep_their_letters(file, encoding):
    data = read(file("k;ΔT (m²)\n0;−1\n1;1\xa0200\n".encode(encoding)), outputs="ΔT")
    assert (data.output_units, data.y.ravel().tolist()) == (("m²",), [-1, 1200])


def test_names_in_an_unknown_code_page_do_not_spoil_the_numbers(file):
    path = file(
        "时间\t温度\t流量\r\n0\t-7003.0\t5877.0\r\n1\t1219.7\t1798.6\r\n2\t-1575.6\t31.25\r\n".encode("gbk")
    )
    assert read(path, outputs=1).y.ravel().tolist() == [-7003, 1219.7, -1575.6]
    assert read(path, outputs=1, encoding="gbk").output_names == ("温度",)


def test_a_null_does_not_cut_a_number_short(file):
    with pytest.raises(DataError, match="row 3.*not a number"):
        read(file("u,y\n1,2\n3,12\x0034\n" + "5,6\n" * 20), outputs="y")


@pytest.mark.parametrize("values", [["886", "1.518", "1.101"], ["1.886", "1.518", "1.101"]])
def test_a_point_among_german_dates_may_group_thousands(file, values):
    path = file("Datum;y\n" + "".join(f"0{day}.01.2024;{value}\n" for day, value in enumerate(values, 1)))
    with pytest.raises(DataError, match="ambiguous.*decimal="):
        read(path, outputs="y", time=0)
    assert read(path, outputs="y", time=0, decimal=",").y[1:, 0].tolist() == [1518, 1101]


@pytest.mark.parametrize("above", ["Min,1.5,-2.25\nMax,3.5,4.75\n", "Minimum,1,-3\nMaximum,4,5\ns,V,m\n"])
def test_limits_under_the_header_are_no_samples(file, above):
    with pytest.warns(SysIdWarning, match="row [23].*is a summary"):
        assert both(read(file("t,u,y\n" + above + rows("{i},{u},{y}")), inputs="u", outputs="y", dt=1)) == (
            U,
            Y,
        )


@pytest.mark.parametrize(
    "text",
    [
        '"u" "y"\n' + rows('"{n}" {u} {y}'),
        '"u","y"\n' + rows('"{n}",{u},{y}'),
        "u\ty\n" + rows("day{n}\t{u}\t{y}"),
        "u y state\n" + rows("{n} {u} {y} running"),
    ],
)
def test_r_has_no_name_for_its_row_labels(file, text):
    with pytest.warns(SysIdWarning, match="row labels"):
        assert both(read(file(text), inputs="u", outputs="y")) == (U, Y)


@pytest.mark.parametrize(
    "text", ["t,u,y\n" + rows("{i},{u}%,{y} °C"), "u;y\n" + rows("{u} %;{y}°C").replace(".", ",")]
)
def test_units_in_cells(file, text):
    data = read(file(text), inputs="u", outputs="y", dt=1)
    assert (*both(data), data.input_units, data.output_units) == (U, Y, ("%",), ("°C",))


@pytest.mark.parametrize("cells", [["1 kW", "2 W", "3 kW"], ["1", "2m", "3"], ["6.1%", "0.07", "6.3%"]])
def test_units_that_differ_are_refused(cells):
    with pytest.raises(DataError, match="not a number"):
        Data.from_frame(pd.DataFrame({"y": cells}), outputs="y")


def test_instruments_state_their_step(file):
    data = read(file(LABVIEW + rows("\t{u}\t{y}")), inputs="u", outputs="y")
    assert (*both(data), data.dt) == (U, Y, 0.25)
    path = file("X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-6.0e-03,2.0e-05\n" + rows("{i},{u},{y},"))
    for time in (None, "X"):
        data = read(path, inputs="CH1", outputs="CH2", time=time)
        assert (*both(data), data.dt) == (U, Y, 2e-5)
    assert inspect_file(path).dt == 2e-5


@pytest.mark.parametrize(
    ("times", "dt"),
    [
        (["1995-11", "1995-12", "1996-01"], 30.5 * 86400),
        (["0 days 23:59:50", "1 days 00:00:00", "1 days 00:00:10"], 10),
        (["23:59:50", "1 day, 0:00:00", "1 day, 0:00:10"], 10),
        (["2024-03-31 01:30:00 CET", "2024-03-31 03:00:00 CEST", "2024-03-31 03:30:00 CEST"], 1800),
        (["27.10.2024 02:30 MESZ", "27.10.2024 02:00 MEZ", "27.10.2024 02:30 MEZ"], 1800),
        (["202312312330", "202401010000", "202401010030"], 1800),
        (["20240229235959", "20240301000000", "20240301000001"], 1),
        (["20240131", "20240201", "20240202"], 86400),
        (["2000000000", "2000000060", "2000000120"], 60),
    ],
)
def test_stamps(file, times, dt):
    assert read(file("t;y\n" + "".join(f"{time};1\n" for time in times)), outputs="y", time="t").dt == dt


def test_several_variables_in_octaves_text_format_are_refused(file):
    block = "# name: {}\n# type: matrix\n# rows: 2\n# columns: 1\n 1.5\n 2.5\n\n\n"
    assert read(file(block.format("u")), outputs=0).y.ravel().tolist() == [1.5, 2.5]
    with pytest.raises(DataError, match="Octave.*-v7"):
        read(file(block.format("u") + block.format("y")), outputs=0)


def test_a_stored_sampling_time_must_be_the_signals_own(tmp_path):
    path, y = tmp_path / "a.mat", np.arange(6.0)
    savemat(path, {"y": y, "ctrl": {"Ts": 0.01, "num": [1.0, 2.0]}})
    with pytest.warns(SysIdWarning, match="ctrl.Ts = 0.01"):
        assert read(path, outputs="y").dt == 1
    savemat(path, {"y": y, "Ts": 0.5, "t": y / 2, "ctrl": {"Ts": 0.01}})
    assert read(path, outputs="y").dt == 0.5
    savemat(path, {"y": y, "Ts": 0.5, "t": [0, 0.5, 1, 5, 5.5, 6]})
    with pytest.raises(DataError, match="row 4: time has a gap"):
        read(path, outputs="y")
    savemat(path, {"tout": y / 2, "yout": y})
    assert read(path, outputs="yout").dt == 0.5


def test_simulinks_structure_keeps_each_signal(tmp_path):
    signals = np.array([(U, "u"), (Y, "y")], dtype=[("values", object), ("label", object)])
    savemat(tmp_path / "old.mat", {"out": {"time": [0, 0.5, 1], "signals": signals}})
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        for name, values in {"out/time": [0, 0.5, 1], "#refs#/a": U, "#refs#/b": Y}.items():
            file.create_dataset(name, data=[values]).attrs["MATLAB_class"] = np.bytes_("double")
        file["out/signals/values"] = np.array([[file[f"#refs#/{k}"].ref] for k in "ab"], h5py.ref_dtype)
        for name in ("out", "out/signals"):
            file[name].attrs["MATLAB_class"] = np.bytes_("struct")
    for name in ("old.mat", "new.mat"):
        data = read(
            tmp_path / name, inputs="out.signals(1).values", outputs="out.signals(2).values", time="time"
        )
        assert (*both(data), data.dt) == (U, Y, 0.5)


def workbook(path, times, **cells):
    book = openpyxl.Workbook()
    for row in [("t", "u", "y"), *zip(times, U, Y, strict=True)]:
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
        book.active[place].font = openpyxl.styles.Font(bold=True)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "cells", [{"XFD1": None, "A1048576": None}, {"E3": "Gain", "F3": 2.5, "E7": "by Kim"}]
)
def test_cells_beside_an_excel_table_do_no_harm(tmp_path, cells):
    assert both(
        read(workbook(tmp_path / "a.xlsx", [0, 1, 2], **cells), inputs="u", outputs="y", time="t")
    ) == (U, Y)


def test_excel_durations(tmp_path):
    past_midnight = [datetime.time(23), datetime.datetime(1900, 1, 1, 0), datetime.datetime(1900, 1, 1, 1)]
    assert read(workbook(tmp_path / "a.xlsx", past_midnight), outputs="y", time="t").dt == 3600
    with pytest.warns(SysIdWarning, match="in days.*dt=10"):
        read(workbook(tmp_path / "a.xlsx", np.arange(3) / 8640), outputs="y", time="t")


def test_a_zipped_table(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "log.zip", "w") as archive:
        archive.writestr("run/log.csv", "u,y\n" + rows("{u},{y}"))
        archive.writestr("__MACOSX/run/._log.csv", "\0")
    assert both(read(path, inputs="u", outputs="y")) == (U, Y)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("other.csv", "u,y\n")
    with pytest.raises(DataError, match="'run/log.csv', 'other.csv'.*Unpack"):
        read(path, outputs="y")


def test_text_and_archives_meet_their_limits(tmp_path, monkeypatch):
    text = b"u,y\n" + b"1,2\n" * 5000
    (tmp_path / "a.csv").write_bytes(text)
    (tmp_path / "a.gz").write_bytes(gzip.compress(text))
    np.savez_compressed(tmp_path / "a.npz", y=np.zeros(5000))
    workbook(tmp_path / "a.xlsx", [0, 1, 2])
    monkeypatch.setitem(LIMITS, "cells", 9000)
    with pytest.raises(DataError, match="limit of 9,000 cells"):
        read(tmp_path / "a.csv", outputs="y")
    monkeypatch.setitem(LIMITS, "bytes", 9000)
    for path in tmp_path.iterdir():
        with pytest.raises(DataError, match="limit of 9,000 bytes"):
            read(path, outputs="y")
