"""Codes such as -9999 and quality columns mark a value as lost. True values that look like them stay."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayes_sysid import Data, DataError, SysIdWarning, inspect_file, read, split_at_gaps

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("error::bayes_sysid.errors.SysIdWarning")]

COLUMNS = {"inputs": "u", "outputs": "y", "time": "t"}
KEEP = {**COLUMNS, "gaps": "keep"}
LOST = [30, 31, 120]
NOISE = np.random.default_rng(1).normal(size=200)
WAVE = np.sin(np.arange(200) / 10)


@pytest.fixture
def log():
    u, y = np.random.default_rng(0).normal(size=(2, 200))
    return pd.DataFrame({"t": np.arange(200) * 10.0, "u": u, "y": y})


def lost_rows(data):
    return np.flatnonzero(np.isnan(data.y)).tolist()


def entries(file, log, **options):
    """Every way in which a record comes in."""
    path = file(log.to_csv(index=False))
    return [
        lambda: read(path, **COLUMNS, **options),
        lambda: Data.from_frame(log.astype("f4"), **COLUMNS, **options),
        lambda: Data(log.y.to_numpy(), log.u.to_numpy(), **options),
    ]


@pytest.mark.parametrize("code", [-9999, -999.9, -32768, 65535, 9.9e37])
def test_codes_are_missing_wherever_a_record_comes_in(file, log, code):
    held = log.u.drop([50]).reindex(log.index).ffill()
    log.loc[LOST, "y"] = log.loc[50, "u"] = code
    before = log.copy()
    for build in entries(file, log, gaps="keep"):
        with pytest.warns(SysIdWarning) as notes:
            data = build()
        assert lost_rows(data) == LOST
        assert_array_equal(data.u[:, 0].astype("f4"), held.astype("f4"))
        assert sum("loggers write" in str(note.message) for note in notes) == 2
    for build in entries(file, log):
        with pytest.raises(DataError, match='3[02].*loggers write.*3 in all.*gaps="keep".*only-listed'):
            build()
    for build in entries(file, log, missing="only-listed"):
        assert build().y[30, 0] == pytest.approx(code)
    with pytest.warns(SysIdWarning, match="loggers write"):
        assert list(map(len, split_at_gaps(log.y, log.u))) == [30, 18, 69, 79]
    assert [column.missing for column in inspect_file(file(log.to_csv(index=False))).columns] == [0, 1, 3]
    assert log.equals(before)


@pytest.mark.parametrize("code", [-9999, -1.1, 9.9e37])
def test_listed_codes_need_no_note(file, log, code):
    log.loc[LOST, "y"] = code
    for build in entries(file, log, gaps="keep", missing=[code]):
        assert lost_rows(build()) == LOST
    assert inspect_file(file(log.to_csv(index=False)), missing=[code]).columns[2].missing == 3


@pytest.mark.parametrize(
    ("signal", "code", "rows"),
    [
        (25000 + 25000 * WAVE, -9999, LOST),
        (1500 + 1500 * WAVE, 32767, LOST),
        (np.repeat([0.0, 3000, 0, 1000], 50), -9999, LOST),
        (np.full(200, 50.0), -9999, LOST),
        (np.repeat([0.0, 65535], 100), -9999, LOST),
        (20 + NOISE, -127, LOST),
        (NOISE, -32768, list(range(20, 180))),
        (np.array([10.0, 20, 15, 30]), -9999, [2]),
    ],
)
def test_codes_are_found_beside_wide_flat_and_short_signals(signal, code, rows):
    signal = signal.copy()
    signal[rows] = code
    with pytest.warns(SysIdWarning, match="loggers write"):
        assert lost_rows(Data(signal, gaps="keep")) == rows


TRUE_SIGNALS = {
    "a count that ends at 9999": np.arange(9800.0, 10000),
    "a depth about -9999": np.round(-9999 + 3 * NOISE),
    "a depth that just reaches it": np.r_[np.full(199, -9998.0), -9999],
    "a converter that clips": np.clip(np.round(40000 * WAVE), -32768, 32767),
    "noise that clips": np.clip(np.round(15000 * NOISE), -32768, 32767),
    "on and off": np.tile([0.0, 65535], 100),
    "full ahead and astern": np.tile([-32768.0, 32767], 100),
    "ahead, astern and stop": np.repeat([0.0, 9999, -9999, 0], 50),
    "a byte for a motor": np.repeat([0.0, 127, 0, -127], 50),
    "half and full": np.repeat([0.0, 32768, 0, 65535], 50),
    "air pressure": np.r_[1013 + NOISE[1:], 999.9],
    "a diverging plant": 2.0 ** np.arange(200),
    "huge units": 1e40 * NOISE,
}


@pytest.mark.parametrize("signal", TRUE_SIGNALS.values(), ids=TRUE_SIGNALS)
def test_true_values_are_never_discarded(signal):
    frame = pd.DataFrame({"u": signal, "y": signal})
    for data in (Data(signal, signal), Data.from_frame(frame, inputs="u", outputs="y")):
        assert_array_equal(np.hstack([data.u, data.y]), frame)


def test_a_level_that_may_be_a_code_is_kept_and_pointed_out():
    levels = np.repeat([0.0, 16384, 0, 65535], 50)
    with pytest.warns(SysIdWarning, match=r"row 150.*read as data.*missing=\[65535\]"):
        assert_array_equal(Data(NOISE, levels).u[:, 0], levels)


def test_a_dead_sensor_has_no_values(log):
    with pytest.raises(DataError, match="'y' has no values.*-9999"):
        Data.from_frame(log.assign(y=-9999), **KEEP)


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("quality", 192, 0),
        ("OPC Quality", 192, 64),
        ("status", 192, 24),
        ("StatusCode", 0, 0x80320000),
        ("StatusCode", "0x00000000", "0x40900000"),
        ("quality", 1, 0),
        ("quality", 100, 0),
        ("Quality flag", 0, 1),
        ("quality", True, False),
        ("IsGood", "true", "false"),
        ("Questionable", False, True),
        ("quality", "Good", "Questionable"),
        ("Status", "Good", "UncertainLastUsableValue"),
        ("quality", "", "Bad: sensor failure"),
    ],
)
def test_quality_columns_in_wide_and_long_tables(file, log, name, good, bad):
    wide = log[["t", "y"]].assign(**{name: [bad if row in LOST else good for row in log.index]})
    long = wide.rename(columns={"y": "value"}).assign(tag="y")
    for table, options in ((wide, {}), (long, {"long": ("tag", "value")})):
        options |= {"outputs": "y", "time": "t"}
        path = file(table.to_csv(index=False))
        with pytest.warns(SysIdWarning) as notes:
            assert lost_rows(read(path, gaps="keep", **options)) == LOST
            assert lost_rows(Data.from_frame(table, gaps="keep", **options)) == LOST
            assert lost_rows(read(path, missing="only-listed", **options)) == []
        assert sum(f"by column {name!r} (3 in all)" in str(note.message) for note in notes) == 2
        with pytest.raises(DataError, match='marked as bad.*gaps="keep"'):
            read(path, **options)


@pytest.mark.parametrize(
    "header", ["t,u,u quality,y,y quality", "t,u,Quality,y,Quality", "t,a.Value,a.Status,b.Value,b.Status"]
)
def test_each_signal_may_have_its_own_quality(file, header):
    rows = [f"{t},{t},{'Bad' if t == 2 else 'Good'},{-t},{'Bad' if t == 4 else 'Good'}" for t in range(6)]
    with pytest.warns(SysIdWarning):
        data = read(file("\n".join([header, *rows])), inputs=1, outputs=3, time=0, gaps="keep")
    assert (data.u.ravel().tolist(), lost_rows(data)) == ([0, 1, 1, 3, 4, 5], [4])


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("status", np.arange(200) % 2),
        ("status", np.arange(200) % 2 == 0),
        ("quality", np.clip(WAVE, 0, 1)),
        ("quality", np.arange(200)),
        ("quality", np.arange(200) % 5),
        ("quality", np.zeros(200)),
        ("z quality", ["Bad", "Good"] * 100),
    ],
)
def test_other_columns_are_no_verdict_on_a_signal(log, name, cells):
    assert_array_equal(Data.from_frame(log.assign(**{name: cells}), **COLUMNS).y[:, 0], log.y)


def test_a_quality_column_may_be_a_signal_or_ambiguous(log):
    log["quality"] = (log.index % 3 == 0).astype(int)
    assert_array_equal(Data.from_frame(log, **COLUMNS | {"inputs": "quality"}).u[:, 0], log.quality)
    with pytest.raises(DataError, match="'quality' is 0 in 66%.*good or bad"):
        Data.from_frame(log, **KEEP)
