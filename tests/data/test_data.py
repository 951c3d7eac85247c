import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayes_sysid import Data, DataError, SysIdWarning, split_at_gaps
from bayes_sysid.data.record import as_records

pytestmark = pytest.mark.quick


@pytest.fixture
def signals():
    return np.random.default_rng(0).normal(size=(2, 500))


def test_vector_column_and_series_agree(signals):
    y, u = signals
    for spelling in (u, u[:, None], pd.Series(u), u.tolist()):
        assert_array_equal(Data(y, spelling).u, u.reshape(500, 1))


def test_time_on_the_wrong_axis_names_the_expected_shape(signals):
    with pytest.raises(DataError, match=r"\(500, 2\)"):
        Data(signals[0], signals)


def test_missing_samples_name_the_row_and_channel(signals):
    y, u = signals
    u[7] = np.nan
    with pytest.raises(DataError, match=r"`u`.*row 7, channel 0"):
        Data(y, u)
    y[100:105] = np.nan
    with pytest.raises(DataError, match=r"`y`.*row 100, channel 0"):
        Data(y, u)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": []}, "empty"),
        ({"y": [1j, 2]}, "real numbers"),
        ({"y": ["a", "b"]}, "real numbers"),
        ({"y": np.zeros((5, 1, 1))}, "shape"),
        ({"y": [1, 2, 3], "u": [1, 2]}, "3 rows"),
        ({"y": [1, 2], "dt": 0}, "dt"),
        ({"y": [1, 2], "output_names": ["a", "b"]}, "2 entries"),
        ({"y": np.eye(2), "output_names": ["a", "a"]}, "repeats"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        Data(**arguments)


def test_data_is_a_read_only_copy(signals):
    y = signals[0]
    data = Data(y)
    y[0] = 99
    assert data.y[0, 0] != 99
    assert not data.y.flags.writeable
    assert data.u.shape == (500, 0)


def test_split_and_slices_keep_time_consecutive(signals):
    data = Data(*signals, dt=0.1)
    train, test = data.split(0.6)
    assert (len(train), len(test), test.dt) == (300, 200, 0.1)
    assert_array_equal(test.u[:, 0], signals[1, 300:])
    with pytest.raises(DataError, match="consecutive"):
        data[::2]


def test_records_fitted_together_must_match(signals):
    with pytest.raises(DataError, match="same channels and sampling time"):
        as_records([Data(*signals), Data(*signals, dt=2)])


def test_split_at_gaps_never_closes_up_time(signals):
    y, u = signals
    y[100:105] = u[7] = np.nan
    with pytest.warns(SysIdWarning, match="7 rows are left out"):
        first, second = split_at_gaps(pd.Series(y, name="level"), u, 0.5, input_units=["V"])
    assert_array_equal(first.y[:, 0], y[8:100])
    assert_array_equal(second.u[:, 0], u[105:])
    assert (second.dt, second.output_names, second.input_units) == (0.5, ("level",), ("V",))
    assert np.isnan(y[100])
    assert [len(part) for part in split_at_gaps(y, u, min_rows=7)] == [7, 92, 395]


def test_split_at_gaps_cuts_at_masked_and_infinite_values():
    y = np.ma.masked_equal([1, 2, -999, 4, np.inf, 6], -999)
    assert [part.y.ravel().tolist() for part in split_at_gaps(y, min_rows=1)] == [[1, 2], [4], [6]]
    with pytest.raises(DataError, match="longest stretch without a gap has 2 rows"):
        split_at_gaps(y)
    with pytest.raises(DataError, match="Every row"):
        split_at_gaps([np.nan, np.nan])


@pytest.fixture
def frame():
    return pd.DataFrame({"t (ms)": [0, 5, 10, 15, 20], "Valve [%]": [1, 0, 1, 1, 0], "level": np.arange(5.0)})


def test_from_frame_selects_like_read(frame):
    data = Data.from_frame(frame.convert_dtypes(), inputs="valve", outputs=2, time="t")
    assert (data.dt, data.time_unit, data.input_names, data.input_units) == (5, "ms", ("Valve",), ("%",))
    assert_array_equal(data.y[:, 0], np.arange(5))
    assert Data.from_frame(frame.set_index("t (ms)"), outputs="level", time="t").dt == 5


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2024-03-31 01:00", periods=5, freq="30min", tz="Europe/Berlin"),  # the clocks change
        pd.timedelta_range(0, periods=5, freq="30min"),
        pd.period_range("2024-01-01", periods=5, freq="30min"),
    ],
)
def test_from_frame_takes_time_from_the_index(frame, index):
    frame.index = index
    data = Data.from_frame(frame, outputs="level")
    assert (data.dt, data.time_unit) == (1800, "s")
    with pytest.raises(DataError, match="index 2: time has a gap"):
        Data.from_frame(frame.iloc[[0, 1, 3, 4]], outputs="level")


def test_from_frame_notices_dropped_rows_and_missing_values(frame):
    with pytest.warns(SysIdWarning, match="jump in the index"):
        Data.from_frame(frame.drop(2), outputs="level", dt=1)
    frame["level"] = pd.array([1, None, 2, 3, 4], dtype="Int64")
    with pytest.raises(DataError, match="index 1.*'level' is missing"):
        Data.from_frame(frame, outputs="level", dt=1)
    with pytest.raises(DataError, match="DataFrame"):
        Data.from_frame(np.eye(3), outputs=0)


def test_the_readers_import_nothing_heavy():
    code = (
        "import sys, bayes_sysid.readers.summary; print({'jax', 'pandas', 'scipy', 'h5py'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
