"""Time as instruments, spreadsheets and xarray give it."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from bayes_sysid import Data, DataError, SysIdWarning, inspect_file, read, split_at_gaps

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("error::bayes_sysid.errors.SysIdWarning")]

AXES = {
    "dates": pd.date_range("2024-01-01", periods=100, freq="min"),
    "durations": pd.to_timedelta(np.arange(100), "s"),
    "floats": np.arange(100) / 10,
    "whole numbers": np.arange(100) * 5,
}


@pytest.mark.parametrize("dimension", ["time", "sample"])
@pytest.mark.parametrize("axis", AXES.values(), ids=AXES)
def test_a_hole_in_an_xarray_time_axis_is_never_closed_up(axis, dimension):
    y, u = np.random.default_rng(0).normal(size=(2, 100))
    whole = xr.Dataset({"y": (dimension, y), "u": (dimension, u)}, {"time": (dimension, axis)})
    assert_array_equal(Data(whole.y, whole.u).y[:, 0], y)
    holed = whole.isel({dimension: np.r_[:40, 45:100]})
    with pytest.raises(DataError, match='row 40.*not evenly rising.*gaps="keep"'):
        Data(holed.y, holed.u)
    with pytest.warns(SysIdWarning, match="follows a gap"):
        kept = Data(holed.y, gaps="keep")
    assert_array_equal(kept.y[:, 0], np.r_[y[:40], np.full(5, np.nan), y[45:]])
    assert list(map(len, split_at_gaps(holed.y, holed.u))) == [40, 55]


def test_xarray_signals_must_share_their_axis():
    signal = xr.DataArray(np.arange(100.0), {"time": AXES["dates"]})
    y, u = signal[5:], signal[:-5]
    with pytest.raises(DataError, match=r"different indexes.*xr\.align"):
        Data(y, u)
    data = Data(*xr.align(xr.DataArray(y), xr.DataArray(u)))
    assert_array_equal(data.y, data.u)


def test_an_oscilloscopes_settings_may_stand_beside_the_data(file):
    settings = [
        "Record Length,3.0e+01",
        "Sample Interval,2.000000e-05",
        "Trigger Point,1.5e+01",
        ",",
        "Source,CH2",
    ]
    settings += [","] * 25
    path = file("".join(f"{left},,{row * 2e-5:.9f},{row % 3:.5f},\n" for row, left in enumerate(settings)))
    data = read(path, outputs=4)
    assert (data.dt, inspect_file(path).dt, data.y.ravel().tolist()) == (2e-5, 2e-5, [0, 1, 2] * 10)


@pytest.mark.parametrize(
    "text",
    [
        "y,Time (s)\n1,0\n2,10\n3,20\n",
        ",y\n2024-01-31 23:59:50,1\n2024-02-01 00:00:00,2\n2024-02-01 00:00:10,3\n",
        "Date,Time,y\n31.01.2024,23:59:50,1\n01.02.2024,00:00:00,2\n01.02.2024,00:00:10,3\n",
        "date,t,y\n2024-01-31,0,1\n2024-01-31,10,2\n2024-01-31,20,3\n",
        "t,u,t,y\n0,5,0,1\n1,5,10,2\n2,5,20,3\n",
    ],
)
def test_an_evident_time_column_needs_no_naming(file, text):
    data = read(file(text), outputs="y")
    assert (data.dt, data.y.ravel().tolist()) == (10, [1, 2, 3])
    assert read(file(text), outputs="y", dt=7).dt == 7


def test_the_evident_time_is_checked_and_may_be_each_signals_own(file):
    with pytest.raises(DataError, match="row 5: time has a gap"):
        read(file("t,y\n0,1\n1,2\n2,3\n7,4\n8,5\n"), outputs="y")
    with pytest.warns(SysIdWarning):
        data = read(
            file("time,u,time,y\n0,5,1,1\n1,6,2,2\n2,7,3,3\n3,8,,\n"), inputs="u", outputs="y", gaps="keep"
        )
    assert_array_equal(np.hstack([data.u, data.y]), [[5, np.nan], [6, 1], [7, 2], [8, 3]])
    with pytest.raises(DataError, match="row 4.*not a date"):
        read(file(",y\n2024-02-28,1\n2024-02-29,2\n2024-02-30,3\n"), outputs="y")
    assert read(file("T,y\n20,1\n22,2\n24,3\n"), outputs="y").dt == 1


@pytest.mark.parametrize("halves", [("\u202fAM", "\u202fPM"), ("\xa0am", "\xa0pm"), (" a.m.", " p.m.")])
@pytest.mark.parametrize("day", ["1/31/24 ", "Jan 31, 2024, ", ""])
def test_spellings_of_am_and_pm(file, halves, day):
    clocks = [f"11:59:50{halves[0]}", f"12:00:00{halves[1]}", f"12:00:10{halves[1]}"]
    assert (
        read(file("t,y\n" + "".join(f'"{day}{clock}",1\n' for clock in clocks)), outputs="y", time="t").dt
        == 10
    )


def sheet(path, days, number_format, epoch=None):
    book = openpyxl.Workbook()
    book.epoch = epoch or book.epoch
    book.active.append(["t", "y"])
    for row, day in enumerate(days):
        book.active.append([day, row])
        book.active.cell(row + 2, 1).number_format = number_format
    book.save(path)
    return path


@pytest.mark.parametrize("epoch", [None, CALENDAR_MAC_1904])
def test_a_sheets_clock_passes_midnight(tmp_path, epoch):
    path = sheet(tmp_path / "a.xlsx", np.arange(22, 52) / 24, "h:mm:ss", epoch)
    assert read(path, outputs="y", time="t").dt == 3600
    assert Data.from_frame(pd.read_excel(path), outputs="y", time="t").dt == 3600


@pytest.mark.parametrize("year", [1900, 1904])
def test_true_dates_of_excels_first_weeks_stay_dates(tmp_path, year):
    days = [datetime.datetime(year, 1, 25) + datetime.timedelta(days=day) for day in range(15)]
    assert read(sheet(tmp_path / "a.xlsx", days, "yyyy-mm-dd"), outputs="y", time="t").dt == 86400


@pytest.mark.parametrize("rate", [256, 300, 400, 800, 2000])
@pytest.mark.parametrize("start", [0.5, 45000.5])
def test_a_fast_sheets_times_are_rounded_to_milliseconds(tmp_path, rate, start):
    path = sheet(tmp_path / "a.xlsx", start + np.arange(300) / rate / 86400, "h:mm:ss.000")
    data = read(path, outputs="y", time="t")
    assert data.dt == pytest.approx(1 / rate, rel=1e-3)
    assert_array_equal(data.y[:, 0], np.arange(300))


def test_rounding_hides_no_gap():
    frame = pd.DataFrame({"t": np.round(np.arange(400) / 400, 3), "y": np.arange(400.0)})
    assert Data.from_frame(frame, outputs="y").dt == 0.0025
    assert len(Data(frame.set_index("t").y)) == 400
    with pytest.warns(SysIdWarning, match="follows a gap"):
        data = Data.from_frame(frame.drop([101, 250, 251]), outputs="y", gaps="keep")
    assert (data.dt, np.flatnonzero(np.isnan(data.y)).tolist()) == (0.0025, [101, 250, 251])
    lost = np.random.default_rng(0).random(400) < 0.15
    for rows in (frame.assign(t=frame.y / 1000)[~lost], frame.assign(t=frame.y / 10)[frame.y % 5 > 0]):
        with pytest.raises(DataError, match="time has a gap"):
            Data.from_frame(rows, outputs="y")
