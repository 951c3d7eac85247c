"""Logs with gaps, status words, tags and uneven steps. The expected grids are built with pandas or by hand."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayes_sysid import Data, DataError, SysIdWarning, inspect_file, read, split_at_gaps
from bayes_sysid.cli.console import with_flags
from bayes_sysid.cli.files import as_selected, read_records
from bayes_sysid.cli.parser import build_parser

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("error::bayes_sysid.errors.SysIdWarning")]

COLUMNS = {"inputs": "u", "outputs": "y", "time": "t"}
KEEP = {**COLUMNS, "gaps": "keep"}
LONG = {**KEEP, "long": ("tag", "value")}


@pytest.fixture
def log():
    u, y = np.random.default_rng(0).normal(size=(2, 200))
    return pd.DataFrame({"t": np.arange(200) * 10.0, "u": u, "y": y})


def noted(pattern, build, *arguments, **options):
    """The result, which must come with a note that matches."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = build(*arguments, **options)
    assert {note.category for note in caught} == {SysIdWarning}
    assert pd.Series([" ".join(str(note.message) for note in caught)]).str.contains(pattern).all(), caught[
        0
    ].message
    return found


def assert_holds(data, frame):
    assert_array_equal(np.hstack([data.u, data.y]), frame[["u", "y"]])


def melted(log):
    return log.melt("t", var_name="tag").dropna().sort_values("t", kind="stable")


def test_missing_outputs_stay_missing(file, log):
    log.loc[log.index % 7 > 0, "y"] = np.nan
    path = file(log.to_csv(index=False))
    assert_holds(read(path, **KEEP), log)
    for build in (
        lambda: read(path, **COLUMNS),
        lambda: Data(log.y),
        lambda: Data.from_frame(log, **COLUMNS),
    ):
        with pytest.raises(DataError, match='gaps="keep"(?!.*split)'):  # a cut would leave single rows
            build()


def test_skipped_rows_become_missing_outputs(file, log):
    lost = [5, 50, 51, 52, 198]
    expected = log.assign(u=log.u.drop(lost).reindex(log.index).ffill(), y=log.y.drop(lost))
    jittered = log.assign(t=log.t + np.random.default_rng(1).uniform(-0.5, 0.5, 200)).drop(lost)
    assert_holds(
        noted("row 7 follows a gap.*5 in all.*held", read, file(jittered.to_csv(index=False)), **KEEP),
        expected,
    )
    dated = log.drop(lost).set_index(pd.to_datetime(log.t.drop(lost), unit="s"))
    for frame in (log.drop(lost), dated, dated[::-1]):
        assert_holds(noted("follows a gap", Data, frame.y, frame.u, gaps="keep"), expected)
        options = {"inputs": "u", "outputs": "y", "dt": 10, "gaps": "keep"}
        assert_holds(noted("follows a gap", Data.from_frame, frame, **options), expected)


def test_an_exact_grid_is_found_although_most_rows_are_skipped(log):
    few = log.sample(frac=0.25, random_state=0).sort_index()
    data = noted("follows a gap", Data.from_frame, few, outputs="y", time="t", gaps="keep")
    assert_array_equal(data.y[:, 0], few.y.reindex(range(few.index[0], few.index[-1] + 1)))
    assert data.dt == 10


def test_rows_without_values_or_time(file):
    data = noted("follows a gap", read, file("u,y\n1,2\n,\n,\n3,4\n"), inputs="u", outputs="y", gaps="keep")
    assert_array_equal(np.hstack([data.u, data.y]), [[1, 2], [1, np.nan], [1, np.nan], [3, 4]])
    path = file("t,y\n0,1\n1,2\n1,2\n2,3\n,4\n4,5,5\n5,6\n6,7\n")
    data = noted("repeats the row before.*too many fields", read, path, outputs="y", time="t", gaps="keep")
    assert_array_equal(data.y[:, 0], [1, 2, 3, np.nan, np.nan, 6, 7])


def test_a_short_gap_in_an_input_is_held_and_a_long_one_cuts(log):
    log.loc[20:29, "u"] = np.nan
    for build, arguments in ((Data.from_frame, {"frame": log, **COLUMNS}), (Data, {"y": log.y, "u": log.u})):
        assert_holds(noted("10 of 200 samples.*held", build, **arguments, gaps="keep"), log.ffill())
    log.loc[100:110, "u"] = np.nan
    first, second = noted("11 samples after index 99.*cut into 2", Data.from_frame, log, **KEEP)
    assert_holds(first, log.ffill()[:100])
    assert_holds(second, log[111:])
    with pytest.raises(DataError, match="11 samples after row 99.*from_frame"):
        Data(log.y, log.u, gaps="keep")


def test_an_input_that_begins_late(log):
    log.loc[:1, "u"] = np.nan
    assert_holds(noted("Before its first value", Data, log.y, log.u, gaps="keep"), log.bfill())
    log.loc[:39, "u"] = np.nan
    assert_holds(noted("no value before index 40.*shortened", Data.from_frame, log, **KEEP), log[40:])


@pytest.mark.parametrize(
    "logged", [np.arange(0, 200, 25), [0, 3, 4, 9, 11, 14, 120]], ids=["slow", "on change"]
)
def test_an_input_that_is_seldom_logged_has_no_gap(log, logged):
    log["u"] = log.u[logged]
    assert_holds(noted("held", Data.from_frame, log, **KEEP), log.ffill())
    assert_holds(noted("step of 10 .*held", Data.from_frame, melted(log), **LONG), log.ffill())


def test_an_input_on_change_is_unknown_after_a_status_word_or_while_all_is_silent(log):
    log["u"] = log.u[[0, 7, 30, 120, 150]].astype(object)
    expected = log.astype(float).ffill()
    parts = noted("cut into 2", Data.from_frame, log.drop(range(60, 120)), **KEEP)
    log.loc[60, "u"] = "I/O Timeout"
    for first, second in (parts, noted("cut into 2", Data.from_frame, melted(log), **LONG)):
        assert_holds(first, expected[:60])
        assert_holds(second, expected[120:])


def test_data_keeps_infinite_masked_and_nullable_values_as_missing():
    expected = [[1], [np.nan], [3]]
    nullable = pd.DataFrame({"a": [1, None, 3], "b": [4.5, 5, 6]}).convert_dtypes()
    for y in ([1, np.inf, 3], np.ma.masked_equal([1, -9, 3], -9), nullable.a):
        data = Data(y, gaps="keep")
        assert_array_equal(data.y, expected)
        assert_array_equal(data.split(0.4)[1].y, expected[1:])
        assert not data.y.flags.writeable
    assert_array_equal(Data(nullable, gaps="keep").y[:, :1], expected)
    assert [part.y.tolist() for part in split_at_gaps(nullable, min_rows=1)] == [[[1, 4.5]], [[3, 6]]]
    with pytest.raises(DataError, match="'y1' has no value"):
        Data([[1, np.nan], [2, np.inf]], gaps="keep")


def test_a_memmap_with_gaps_stays_on_disk(tmp_path):
    y = np.memmap(tmp_path / "y", np.float64, "w+", shape=20)
    y[3] = np.nan
    assert np.shares_memory(Data(y, np.ones(20), gaps="keep").y, y)
    assert np.shares_memory(noted("held", Data, y, np.array(y), gaps="keep").y, y)


@pytest.mark.parametrize("word", ["Bad Input", "I/O Timeout", "unavailable", "Error 502", "#####"])
def test_status_words_are_missing_values(file, log, word):
    path = file(log.assign(y=log.y.astype(object).mask(log.index % 50 == 0, word)).to_csv(index=False))
    data = noted(f"row 2.*{word}.*4 in all", read, path, **KEEP)
    assert_holds(data, log.assign(y=log.y.mask(log.index % 50 == 0)))
    assert inspect_file(path).columns[2].missing == 4
    with pytest.raises(DataError, match=f'row 2.*{word}.*gaps="keep"'):
        read(path, **COLUMNS)


def test_status_words_in_the_first_rows_are_no_header(file):
    path = file("t,u,y\n0,0,Bad Input\n1,1,Bad Input\n2,0,1.5\n3,1,2.5\n")
    assert_array_equal(noted("Bad Input", read, path, **KEEP).y[:, 0], [np.nan, np.nan, 1.5, 2.5])


@pytest.mark.parametrize("slip", ["1O.5", "l.5", "O", "1.2.3", "12 bar", "about 3", "y"])
def test_a_mistyped_number_is_no_status_word(file, slip):
    path = file(f"t,u,y\n0,1,2.5\n1,1,{slip}\n2,1,3.5\n3,1,4.5\n")
    with pytest.raises(DataError, match="row 3.*not a number"):
        read(path, **KEEP)
    assert_array_equal(read(path, **KEEP, missing=slip).y[:, 0], [2.5, np.nan, 3.5, 4.5])


def test_a_newest_first_log_is_turned_round(file, log):
    dates = pd.date_range("2024-01-31 23:50", periods=200, freq="10s")
    for times in (log.t, dates.strftime("%d/%m/%Y %H:%M:%S"), dates.strftime("%H:%M:%S")):
        path = file(log.assign(t=times)[::-1].to_csv(index=False))
        for clock in ({"time": "t"}, {"dt": 10}):
            data = noted("turned round", read, path, inputs="u", outputs="y", **clock)
            assert_holds(data, log)
            assert data.dt == inspect_file(path).dt == 10
    with pytest.raises(DataError, match="row 196.*'y' is missing"):
        read(file(log.assign(y=log.y.drop(5))[::-1].to_csv(index=False)), **COLUMNS)
    countdown = log.assign(t=-log.t).rename(columns={"t": "time left"})
    assert_holds(Data.from_frame(countdown, inputs="u", outputs="y", dt=10), log)


@pytest.mark.parametrize("gaps", ["error", "keep"])
def test_a_stamp_that_repeats_at_a_step_keeps_both_rows(file, gaps):
    path = file("t,u,y\n0,0,1\n1,0,2\n2,0,3\n2,50,4\n3,50,5\n4,50,6\n")
    data = noted("row 5.*Both rows are kept", read, path, **COLUMNS, gaps=gaps)
    assert (data.dt, data.u.ravel().tolist(), len(data)) == (1, [0, 0, 0, 50, 50, 50], 6)
    data = noted("grid of 5 rows", read, path, **COLUMNS, gaps=gaps, resample=1)
    assert (data.u.ravel().tolist(), data.y.ravel().tolist()) == ([0, 0, 50, 50, 50], [1, 2, 4, 5, 6])


def test_several_rates_reach_one_grid(log):
    ticks = np.r_[0:120, 120:720:10, 720:2720:100]
    log["t"] = ticks / 10
    expected = log.set_index(ticks).reindex(range(ticks[-1] + 1))
    expected["u"] = expected.u.ffill()
    assert_holds(noted("held", Data.from_frame, log, **KEEP), expected)
    assert_holds(noted("step of 0.1", Data.from_frame, log, **KEEP, resample=0.1), expected)
    with pytest.raises(DataError, match=r"uneven.*resample=0\.1,"):
        Data.from_frame(log.assign(t=log.t + 0.001 * np.sin(ticks))[80:], **KEEP)
    with pytest.raises(DataError, match='no reading.*gaps="keep"'):
        Data.from_frame(log, **COLUMNS, resample=0.1)


def test_a_fast_input_is_averaged_and_a_fast_output_is_picked(log):
    data = noted("40 of its 200 readings.*averaged", Data.from_frame, log, **COLUMNS, resample=50)
    assert_allclose(data.u[:, 0], log.u.to_numpy().reshape(40, 5).mean(axis=1), atol=1e-14)
    assert_array_equal(data.y[:, 0], log.y[::5])


def test_an_input_never_acts_before_it_was_logged(log):
    changes = pd.DataFrame({"t": [0, 133.0, 411.0, 1207.5], "tag": "u", "value": [1.0, 2.0, 0.5, 3.0]})
    data = noted("on change", Data.from_frame, pd.concat([melted(log[["t", "y"]]), changes]), **LONG)
    assert_holds(data, log.assign(u=pd.merge_asof(log, changes, on="t").value))


def test_long_exports_in_any_order(file, log):
    log.loc[log.index % 3 > 0, "y"] = np.nan
    table = melted(log)
    table["t"] += np.random.default_rng(2).uniform(0, 1, len(table))  # each tag is polled on its own
    table["t"] = pd.to_datetime(table.t + 1.7e9, unit="s")
    for rows in (table, table[::-1], table.sort_values(["tag", "t"]), table.sample(frac=1, random_state=0)):
        path = file(rows.to_csv(index=False))
        data = noted("step of 10 s", read, path, **LONG, resample=10)
        assert_holds(data, log)
    assert (data.dt, data.time_unit, data.input_names) == (10, "s", ("u",))
    assert noted("step of 10 s", read, path, **LONG | {"time": None}).dt == 10
    assert "Tag 'y': 67 rows" in str(inspect_file(path, long=("tag", "value")))
    with pytest.raises(DataError, match="no tag 'flow'.*'u'"):
        read(path, **LONG | {"inputs": "flow"})


@pytest.mark.parametrize("tags", [(1, 0), ("Level", "Mean flow")])
def test_tags_may_look_like_positions_or_totals(file, log, tags):
    table = log.rename(columns=dict(zip("uy", tags, strict=True))).melt("t", var_name="tag")
    path = file(table[["tag", "t", "value"]].to_csv(index=False))
    assert_holds(noted("grid", read, path, **LONG | {"inputs": tags[0], "outputs": tags[1]}), log)


def test_a_long_exports_units_and_quality(log):
    table = melted(log).assign(unit=lambda own: own.tag.map({"u": "%", "y": "m"}), quality="Good")
    table.loc[205, "quality"] = "Bad"
    data = noted("marked as bad", Data.from_frame, table, **LONG)
    assert (data.input_units, data.output_units, np.flatnonzero(np.isnan(data.y)).tolist()) == (
        ("%",),
        ("m",),
        [5],
    )


def test_a_long_export_is_not_taken_for_one_signal(file, log):
    for table in (melted(log), log.melt("t", var_name="tag")):
        for gaps in ("error", "keep", "split"):
            with pytest.raises(DataError, match=r"long=\('tag', 'value'\)"):
                read(file(table.to_csv(index=False)), outputs="value", time="t", gaps=gaps)


def test_a_time_column_for_each_signal(file, log):
    dates = pd.Series(
        pd.date_range("2024-01-31 23:50", periods=200, freq="10s").strftime("%d/%m/%Y %H:%M:%S")
    )
    slow = pd.DataFrame({"Time": dates, "y": log.y})[80::4].reset_index(drop=True)
    path = file(pd.concat([dates.rename("Time"), log.u, slow], axis=1).to_csv(index=False))
    data = noted("'y' by the column at position 2", read, path, **KEEP | {"time": [0, 2]})
    assert_holds(data, log.assign(y=log.y[80::4]))
    noted("another time column", read, path, **KEEP | {"time": 0})


def test_corrupt_stamps_build_no_huge_grid(log):
    log.loc[199, "t"] = 1e12
    assert_holds(noted("left out", Data.from_frame, log, **KEEP), log[:199])
    for options in ({"inputs": ()}, {"inputs": (), "resample": 10}, {"resample": 1e-9}):
        with pytest.raises(DataError, match="corrupt time stamp|far too short"):
            Data.from_frame(log, **KEEP | options)
    log.loc[100, "t"] = 1e12
    with pytest.raises(DataError, match="index 101: time runs backwards.*day and month.*dt=10"):
        Data.from_frame(log, **KEEP)


def test_the_commands_flags_give_the_same_records(file, log):
    def records(table, *flags):
        words = [
            "fit",
            str(file(table.to_csv(index=False))),
            "--inputs",
            "u",
            "--outputs",
            "y",
            "--time",
            "t",
        ]
        return read_records(build_parser().parse_args([*words, *flags]))

    expected = log.assign(y=log.y.drop([3, 4]))
    log.loc[3:4, "y"] = -9999, -9.9e37
    codes = "--missing", "-9999", "-9.9E+37"
    (data,) = noted("missing in 2 of 200 rows", records, log, *codes)
    assert_holds(as_selected(data, data), expected)
    (data,) = noted("grid", records, melted(log), *codes, "--long", "tag", "value", "--resample", "10")
    assert_holds(data, expected)
    for message, flags in {
        "Pass resample=0.1, or missing=[-9999, 9.9e+37].": "Pass --resample 0.1, or --missing -9999 9.9e+37.",
        "If so, pass long=('a b', 2), and": "If so, pass --long 'a b' 2, and",
    }.items():
        assert with_flags(message) == flags
