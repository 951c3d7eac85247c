import json

import pytest

from bayes_sysid import DataError, SysIdWarning, inspect_file, read

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("error::bayes_sysid.errors.SysIdWarning")]


def timed(times):
    return "time;y\n" + "".join(f"{time};{index}\n" for index, time in enumerate(times))


@pytest.mark.parametrize(
    "text",
    [
        "t,u,y\n0,1.5,-2\n0.5,2.5,1200\n1,3.5,4",
        "# t u y\n0 1.5 -2\n0.5 2.5 1200\n1 3.5 4\n",
        "% rig 2\n% t,u,y\n0,1.5,-2\n# paused\n0.5,2.5,1200\n\n1,3.5,4\n",
        "t u y\n0 1,5 -2\n0,5 2,5 1200\n1 3,5 4\n",
        "t (s)  u (V)  y (m)\n-----  -----  -----\n0 1.5 -2\n0.5 2.5 1.2D+03\n1 3.5 4\n",
        "sep=;\nt;u;y;\n0;1,5;−2;\n0,5;2,5;1.200,0;\n1;3,5;4;\n;;;\n",
        't,u,y\n0,"1,5",-2\n"0,5","2,5",1\xa0200\n1,"3,5",4\n',
        't,u,y\n0,1.5,-2\n0.5,2.5,"1,200.0"\n1,3.5,4\nEnd of log\n',
        "Rig,7\nDate,2024-01-31\nRate,2\n\n T , U , Y \ns,V,m\n0, 1.5, -2\n0.5, 2.5, 1200\n1, 3.5, 4\n",
        "Clock,Input,Output\nt,u,y\n0,1.5,-2\n0.5,2.5,1200\n1,3.5,4\n",
        "t,u,y\n[s],,[furlong]\n0,1.5,-2\n0.5,2.5,1200\n1,3.5,4\n",
        "t,u,y\ns,1,m\n0,1.5,-2\n0.5,2.5,1200\n1,3.5,4\n",
        ",t,u,y\n0,0,1.5,-2\n1,0.5,2.5,1200\n2,1,3.5,4\n",
        'note,t,u,y\n"a,\nb",0,1.5,-2\n,0.5,2.5,1200\nrun 33333,1,3.5,4\n',
        "t,u,y,note\n0,1.5,-2\n0.5,2.5,1200,up, then down\n1,3.5,4\n",
        "t u y note\n0 1.5 -2 ok\n0.5 2.5 1200 valve was opened\n1 3.5 4 valve was shut\n",
        "t|u|y\r\r\n0|1.5|-2\r\r\n0.5|2.5|1200\r\r\n1|3.5|4\r\r\n",
    ],
)
def test_spellings_of_one_table(file, text):
    data = read(file(text), inputs="u", outputs="y", time="t")
    assert (data.dt, data.u.ravel().tolist(), data.y.ravel().tolist()) == (
        0.5,
        [1.5, 2.5, 3.5],
        [-2, 1200, 4],
    )


def test_names_units_and_positions(file):
    path = file("Time (s), Heater 1 (%),T (°C),T (°F),y(t),2\n0,1,2,3,4,5\n1,2,3,4,5,6\n".encode("cp1252"))
    for key in ("Heater 1 (%)", "Heater 1", " heater_1", 1, "1"):
        data = read(path, outputs=key, time=0)
        assert (data.output_names, data.output_units, data.y[0, 0]) == (("Heater 1",), ("%",), 1)
    data = read(path, inputs=["T (°C)", "3"], outputs=["y(t)", "2"], dt=1)
    assert (data.input_names, data.input_units) == (("T (°C)", "T (°F)"), ("°C", "°F"))
    assert data.y[0].tolist() == [4, 5]
    for key, message in [
        ("T", r"positions \[2, 3\]"),
        ("x", "1: 'Heater 1"),
        (6, "position"),
        (-1, "position"),
    ]:
        with pytest.raises(DataError, match=message):
            read(path, outputs=key)
    with pytest.raises(DataError, match="selected twice"):
        read(path, inputs=1, outputs="heater 1")


def test_aligned_names_may_hold_blanks(file):
    data = read(file("Heater one   Level\n1  2\n3  4\n"), inputs="heater one", outputs="level")
    assert data.y.ravel().tolist() == [2, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("u,y\n1,2\n3,\n5,6\n", "row 3.*'y' is missing"),
        ("u,y\nNaN,NaN\n3,4\n5,6\n", "row 2.*missing"),
        ("u,y\n1,2\n#N/A,4\n5,6\n", "row 3.*'u' is missing"),
        ("u,y\n1,2\n3,inf\n5,6\n", "row 3.*infinite"),
        ("u,y\nabout 1,2\n3,4\n5,6\n", "row 2: 'about 1'.*not a number"),
        ("u,y\nERR,2\n3,4\n5,6\n", "row 2: 'ERR'"),
        ("u,y\n1,2\n3,1_0\n5,6\n", "row 3: '1_0'"),
        ("u,y\n1,2\n3,4\nu,y\n5,6\n7,8\n", "row 4: 'y'"),
        ("u;y\n1;2,5\n3;4.5\n", "row 3.*decimal mark"),
        ("u,y,z\n1,2,3\n3,4,5\n5,6", "row 4.*fields"),
        ("u,y\n1,2\n3,4,5\n5,6\n7,8\n", "row 3.*fields"),
        ("1 2 3\n4 6\n7 8 9\n1 2 3\n", "row 2.*fields"),
        ("u,y\n1,5,2,5\n3,5,4,5\n", "row 1.*2 names.*4 fields"),
        ('u,y,note\n1,2,"a\n3,4,b\n5,6,c"\n7,8,d\n', "row 2.*quote"),
        pytest.param('u,y,note\n1,2,"a\n' + "3,4,b\n" * 30_000, "row 2.*quote", id="an endless quote"),
        ('"u","y"\n"1","2.5"\n"2","3.5"\n"3","1.5"\n"4","2', "row 5.*not a number"),
        ("u,y\n", "no rows of numbers"),
        (" \n", "empty"),
        (bytes(range(256)) * 4, "binary"),
        ("u,y\n1,2\n".encode("utf-16")[:-1], "cut short"),
    ],
)
def test_faults_are_named_with_their_row(file, text, message):
    with pytest.raises(DataError, match=message):
        read(file(text), inputs=0, outputs=1)


@pytest.mark.parametrize(
    ("text", "as_comma", "as_point"),
    [
        ("u;y\n1;1,234\n2;5\n", [1.234, 5], [1234, 5]),
        ("u;y\n0,5;1.234\n1,5;5\n", [1234, 5], [1.234, 5]),
    ],
)
def test_ambiguous_numbers_need_an_option(file, text, as_comma, as_point):
    path = file(text)
    with pytest.raises(DataError, match="row 2.*ambiguous.*decimal="):
        read(path, outputs="y")
    assert read(path, outputs="y", decimal=",").y.ravel().tolist() == as_comma
    assert read(path, outputs="y", decimal=".").y.ravel().tolist() == as_point


def test_one_name_over_commas_is_ambiguous(file):
    path = file("y\n1,5\n2,25\n")
    with pytest.raises(DataError, match="row 2.*ambiguous"):
        read(path, outputs=0)
    assert read(path, outputs=0, decimal=",").y.ravel().tolist() == [1.5, 2.25]
    assert read(path, outputs=0, separator=",").y.ravel().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("text", "message", "expected"),
    [
        ("u,y\n1,2\n,\n3,4\n", "row 4 follows an empty row", [2, 4]),
        ("y\n2\n\n4\n", "row 4 follows an empty row", [2, 4]),
        ("u,y\n1,2\n#2,3\n3,4\n", "row 4 follows .* commented out", [2, 4]),
        ("u,y\n1,2\n3,4\nTotal,6\n", "row 4.*summary", [2, 4]),
        ("time,y\n5,2\n5,4\n", "'time' does not advance.*`dt`", [2, 4]),
    ],
)
def test_doubtful_readings_warn(file, text, message, expected):
    with pytest.warns(SysIdWarning, match=message):
        assert read(file(text), outputs="y").y.ravel().tolist() == expected


def test_a_header_of_column_numbers_warns(file):
    path = file("0,1\n0.5,2.5\n1.5,3.5\n")
    with pytest.warns(SysIdWarning, match="skip_rows=1"):
        read(path, outputs=1)
    assert read(path, outputs=1, skip_rows=1).y.ravel().tolist() == [2.5, 3.5]
    with pytest.warns(SysIdWarning, match="skip_rows=1"):
        read(file("Gain,1.5\n0.5,2.5\n1.5,3.5\n"), outputs=1)


@pytest.mark.parametrize(
    ("times", "dt"),
    [
        (["0.1", "0.2", "0.3", "0.4"], 0.1),
        (["0", "1.04", "1.97", "3"], 1),
        (["1700000000.01", "1700000000.02", "1700000000.03"], 0.01),
        (["2024-01-31T23:59:59.5Z", "2024-02-01T00:00:00Z", "2024-02-01T00:00:00.5Z"], 0.5),
        (["2024-03-31 01:30+01:00", "2024-03-31 03:00+02:00", "2024-03-31 03:30+02:00"], 1800),
        (["31/01/2024 23:00", "01/02/2024", "01/02/2024 01:00"], 3600),
        (["1/31/24 11:00 PM", "2/1/24 12:00 AM", "2/1/24 1:00 AM"], 3600),
        (["01.02.2024", "02.02.2024", "03.02.2024"], 86400),
        (["01/02/2024 10:00:00,25", "01/02/2024 10:00:00,50"], 0.25),
        (["28-Feb-2024 12:00:00", "29-Feb-2024 12:00:00", "01-Mar-2024 12:00:00"], 86400),
        (["Jan 31, 2024", "Feb 1, 2024"], 86400),
        (["23:59:58", "23:59:59", "00:00:00"], 1),
        (["59:59.0", "59:59.5", "00:00.0"], 0.5),
    ],
)
def test_sampling_time(file, times, dt):
    assert read(file(timed(times)), outputs="y", time="time").dt == dt


def test_date_and_time_of_day_apart(file):
    rows = "2024-01-31 23:59:50 1.5\n2024-02-01 00:00:00 2.5\n2024-02-01 00:00:10 3.5\n"
    for header, time in [("date clock y\n", ["date", "clock"]), ("time y\n", "time")]:
        data = read(file(header + rows), outputs="y", time=time)
        assert (data.dt, data.y.ravel().tolist()) == (10, [1.5, 2.5, 3.5])


def test_ambiguous_times_need_an_option(file):
    path = file(timed(["01/03/2023", "01/04/2023", "01/05/2023"]))
    with pytest.raises(DataError, match="row 3.*day_first"):
        read(path, outputs="y", time=0)
    assert read(path, outputs="y", time=0, day_first=False).dt == 86400
    assert read(path, outputs="y", time=0, day_first=True).dt == 30.5 * 86400
    path = file(timed(["10:00", "10:05", "10:10"]))
    with pytest.raises(DataError, match="dt=300.*dt=5"):
        read(path, outputs="y", time=0)
    assert [read(path, outputs="y", time=0, dt=dt).dt for dt in (300, 5)] == [300, 5]
    with pytest.raises(DataError, match="dt=7, but"):
        read(path, outputs="y", time=0, dt=7)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([0, 1, 2, 4, 5, 6], "row 5: time has a gap"),
        ([0, 1, 2, 2, 3, 4], "row 5: time repeats"),
        ([0, 1, 2, 0, 1, 2], "row 5: time runs backwards"),
        ([0, 1, 2, 2.1, 3.1, 4.1], "row 5: time is irregular"),
    ],
)
def test_breaks_in_time_are_refused_or_cut(file, times, message):
    path = file(timed(times))
    with pytest.raises(DataError, match=message):
        read(path, outputs="y", time=0)
    parts = read(path, outputs="y", time=0, gaps="split", min_rows=3)
    assert [(part.dt, part.y.ravel().tolist()) for part in parts] == [(1, [0, 1, 2]), (1, [3, 4, 5])]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([3, 3, 3], "never advances"),
        (["2024-02-28", "2024-02-29", "2024-02-30"], "row 4.*not a date"),
        (["2024-02-28", "", "2024-03-01", "2024-03-02"], "row 3.*missing"),
    ],
)
def test_unusable_time(file, times, message):
    with pytest.raises(DataError, match=message):
        read(file(timed(times)), outputs="y", time=0)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([0, 1, 2.3, 3, 4, 5], "row 4: time advances by 1.3"),
        ([*range(0, 500, 10), *range(500, 1100, 12)], "sampling rate changes"),
        ([f"{45000 + i / 1440:.10f}" for i in range(9)], "in days.*dt=60"),
    ],
)
def test_doubtful_time_warns(file, times, message):
    with pytest.warns(SysIdWarning, match=message):
        read(file(timed(times)), outputs="y", time=0)


def test_split_cuts_at_missing_values_of_selected_columns_only(file):
    path = file("u,y,z\n1,1,\n2,2,0\n3,,0\n4,4,0\n5,5,0\n,,\n7,7,0\n")
    with pytest.warns(SysIdWarning, match="1 rows are left out"):
        parts = read(path, inputs="u", outputs="y", gaps="split", min_rows=2)
    assert [part.u.ravel().tolist() for part in parts] == [[1, 2], [4, 5]]


def test_a_long_file_keeps_its_rows_and_their_numbers(file):
    rows = [f"{i},{i % 7}" for i in range(45_000)]
    assert read(file("\n".join(rows)), outputs=1, time=0).y.ravel().tolist() == [i % 7 for i in range(45_000)]
    del rows[41_000]
    with pytest.raises(DataError, match="row 41001: time has a gap"):
        read(file("\n".join(rows)), outputs=1, time=0)


def test_inspect_file(file):
    summary = inspect_file(file("note,Time (s),y [m],ref\na,0,1.5,7\nb,2,,7\nc,4,-1,7\nd,8,0,7\ne,10,0,7\n"))
    found = json.loads(json.dumps(summary.to_dict(), allow_nan=False))
    assert [found[key] for key in ("format", "rows", "time", "dt", "time_unit")] == ["csv", 5, 1, 2, "s"]
    assert [column["kind"] for column in found["columns"]] == ["text", "number", "number", "number"]
    y = summary.columns[2]
    assert (y.position, y.name, y.unit, y.minimum, y.maximum, y.missing) == (2, "y", "m", -1, 1.5, 1)
    assert [column.constant for column in summary.columns] == [False, False, False, True]
    assert "row 5: time has a gap" in str(summary)
    assert inspect_file(file("1 5\n3 2\n2 4\n")).time is None
