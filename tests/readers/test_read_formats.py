import gzip
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.io import savemat

from bayes_sysid import DataError, SysIdWarning, inspect_file, read

pytestmark = [pytest.mark.quick, pytest.mark.filterwarnings("error::bayes_sysid.errors.SysIdWarning")]

COLUMNS = {"t": np.arange(40) / 4, "u": np.cos(np.arange(40)), "y": np.sin(np.arange(40))}


def save_mat_73(path, variables):
    """MATLAB's layout: HDF5 after a text block, with every array transposed."""

    def store(group, name, value):
        if isinstance(value, dict):
            item = group.create_group(name)
            for field in value:
                store(item, field, value[field])
        else:
            item = group.create_dataset(name, data=np.atleast_2d(np.transpose(value)))
        item.attrs["MATLAB_class"] = np.bytes_("struct" if isinstance(value, dict) else "double")

    with h5py.File(path, "w", userblock_size=512) as file:
        for name in variables:
            store(file, name, variables[name])
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


WRITERS = {
    "log.mat": savemat,
    "packed.mat": lambda path, columns: savemat(path, columns, do_compression=True, oned_as="column"),
    "hdf5.mat": save_mat_73,
    "log.npz": lambda path, columns: np.savez(path, **columns),
    "log.xlsx": lambda path, columns: pd.DataFrame(columns).to_excel(path, index=False),
    "log.parquet": lambda path, columns: pd.DataFrame(columns).to_parquet(path),
    "log.csv.gz": lambda path, columns: pd.DataFrame(columns).to_csv(path),
}
# Twelve digits, as a spreadsheet keeps fewer than a float has.
numbers = st.floats(-1e9, 1e9, allow_subnormal=False).map(lambda value: float(f"{value:.12g}"))
tables = st.lists(st.tuples(numbers, numbers), min_size=2, max_size=8).map(np.array)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    table=tables,
    marks=st.sampled_from([",.", ";.", ";,", "\t.", "\t,", " .", " ,", "|."]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    above=st.sampled_from([[], ["Rig 3, second run", ""], ["# rate: 2", "# by: lab"]]),
    flags=st.fixed_dictionaries(dict.fromkeys(["units", "note", "trailing", "blank", "gzip"], st.booleans())),
)
def test_text_reads_back_the_same(tmp_path_factory, table, marks, encoding, newline, above, flags):
    separator, decimal = marks
    rows = [["t", "u", "y"], ["s", "V", "°C"]] if flags["units"] else [["t (s)", "u [V]", "y (°C)"]]
    for index, (u, y) in enumerate(table.tolist()):
        rows.append([repr(value).replace(".", decimal) for value in (index / 2, u, y)])
    lines = [separator.join(row + ["note"] * flags["note"] + [""] * flags["trailing"]) for row in rows]
    lines[-1:-1] = [""] * flags["blank"]
    content = newline.join(above + lines).encode(encoding)
    path = tmp_path_factory.getbasetemp() / "table.txt"
    path.write_bytes(gzip.compress(content) if flags["gzip"] else content)

    data = read(path, inputs="u", outputs="y", time="t", missing="only-listed")  # -9999 may be drawn
    assert_array_equal(np.hstack([data.u, data.y]), table)
    assert (data.dt, data.time_unit, data.input_units, data.output_units) == (0.5, "s", ("V",), ("°C",))


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(table=tables)
def test_other_formats_read_back_the_same(tmp_path_factory, name, table):
    path = tmp_path_factory.getbasetemp() / name
    WRITERS[name](path, {"t": np.arange(len(table)) / 2, "u": table[:, 0], "y": table[:, 1]})
    data = read(path, inputs="u", outputs="y", time="t", missing="only-listed")  # -9999 may be drawn
    assert_array_equal(np.hstack([data.u, data.y]), table)
    assert data.dt == inspect_file(path).dt == 0.5


@pytest.mark.parametrize("name", WRITERS)
def test_truncated_files_are_refused(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path, COLUMNS)
    content = path.read_bytes()
    for size in (0, 30, len(content) // 2, len(content) - 9):
        path.write_bytes(content[:size])
        with pytest.raises(DataError, match=name):
            read(path, outputs="y", time="t")


def test_paths_that_are_no_file(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(DataError, match="Cannot open"):
            read(path, outputs=0)


@pytest.mark.parametrize("save", [savemat, save_mat_73])
def test_matlab_structs_matrices_and_sampling_time(tmp_path, save):
    matrix = np.arange(12.0).reshape(6, 2)
    save(tmp_path / "a.mat", {"log": {"Ts": 0.1, "u": matrix.T, "y": matrix + 1}, "short": np.ones(3)})
    data = read(tmp_path / "a.mat", inputs="log.u", outputs="y[1]")
    assert_array_equal(data.u, matrix)
    assert_array_equal(data.y[:, 0], matrix[:, 1] + 1)
    assert data.dt == 0.1
    assert read(tmp_path / "a.mat", inputs="u", outputs="y").output_names == ("y[0]", "y[1]")
    with pytest.raises(DataError, match="same length"):
        read(tmp_path / "a.mat", inputs="short", outputs=0)


def test_npz_is_never_unpickled_and_complex_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", y=np.array([1.0, 2.0], dtype=object), z=np.array([1j, 2]))
    with pytest.warns(SysIdWarning, match="never unpickled"), pytest.raises(DataError, match="no column 'y'"):
        read(tmp_path / "a.npz", outputs="y")
    savemat(tmp_path / "a.mat", {"z": np.array([1j, 2])})
    with pytest.raises(DataError, match="complex"):
        read(tmp_path / "a.mat", outputs="z")


def test_excel_sheets_and_dates(tmp_path):
    frame = pd.DataFrame({"when": pd.date_range("2024-01-31 23:00", periods=5, freq="h"), "y": 1.234})
    path = tmp_path / "a.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="about", index=False)
        frame.to_excel(book, sheet_name="first", index=False, startrow=2, startcol=1)
    data = read(path, outputs="y", time="when")
    assert (data.dt, data.y[0, 0]) == (3600, 1.234)
    with pd.ExcelWriter(path, mode="a") as book:
        frame.assign(y=2).to_excel(book, sheet_name="second", index=False)
    with pytest.raises(DataError, match="sheet='first'"):
        read(path, outputs="y")
    assert read(path, outputs="y", sheet="second").y[0, 0] == read(path, outputs="y", sheet=2).y[0, 0] == 2


def test_parquet_keeps_its_time_index(tmp_path):
    pd.DataFrame(COLUMNS, index=pd.date_range("2024", periods=40, freq="10ms")).to_parquet(tmp_path / "a")
    assert read(tmp_path / "a", outputs="y").dt == 0.01


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("log.xlsx", "openpyxl", "excel"), ("log.parquet", "pyarrow.parquet", "parquet")],
)
def test_a_missing_extra_is_named(tmp_path, monkeypatch, name, module, extra):
    WRITERS[name](tmp_path / name, COLUMNS)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=rf"\[{extra}\]"):
        read(tmp_path / name, outputs="y")
