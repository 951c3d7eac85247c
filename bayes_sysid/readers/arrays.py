"""Formats whose cells already have types: MATLAB, NumPy, Excel, Parquet and DataFrames."""

import contextlib
import re
import warnings
from collections.abc import Iterator
from itertools import zip_longest
from typing import IO, Any

import numpy as np

from ..errors import DataError, require_extra
from .archives import require_size
from .cells import cells_of, texts_of
from .iddata import iddata_variables, with_labels
from .index import check_index
from .layout import HEAD_ROWS, Grid, build_table
from .table import TEXT, Column, Dialect, Table, labelled, warn

Variables = Iterator[tuple[str, np.ndarray]]

_MATLAB_NUMBERS = ("double", "single", "logical", "int", "uint")


def read_mat(source: str, stream: IO[bytes]) -> Table:
    from scipy.io import loadmat

    labels: dict[str, tuple[str, str]] = {}

    def walk(name: str, value: Any) -> Variables:
        if getattr(value, "classname", None) == "iddata":
            yield from iddata_variables(name, value, labels)
        if type(value) is not np.ndarray:  # other objects, sparse matrices and the file's own header
            return
        if value.dtype.names:
            for index, item in enumerate(value.flat, 1):
                for field in value.dtype.names:
                    yield from walk(f"{name}{f'({index})' if value.size > 1 else ''}.{field}", item[field])
        elif value.dtype.kind in "fiubc":
            yield name, value

    found = loadmat(stream)
    variables = (pair for name in found if not name.startswith("__") for pair in walk(name, found[name]))
    return with_labels(_from_variables(source, "mat", variables), labels)


def read_hdf5_mat(source: str, stream: IO[bytes]) -> Table:
    import h5py

    def walk(name: str, item: Any) -> Variables:
        kind = item.attrs.get("MATLAB_class", "")
        kind = kind.decode() if isinstance(kind, bytes) else kind
        if isinstance(item, h5py.Group):
            for field in item if kind == "struct" or not name else ():
                if not field.startswith("#") and isinstance(item.get(field, getlink=True), h5py.HardLink):
                    yield from walk(f"{name}.{field}".lstrip("."), item[field])
        elif item.external or item.is_virtual or "MATLAB_empty" in item.attrs:  # two would read other files
            return
        elif not kind and "." in name and h5py.check_ref_dtype(item.dtype):  # a field of several structs
            for index, target in enumerate(item[()].flat, 1):
                yield from walk(f"({index}).".join(name.rsplit(".", 1)), item.file[target])
        elif kind.startswith(_MATLAB_NUMBERS):
            value = np.asarray(item).T  # MATLAB stores by columns
            yield name, value["real"] + 1j * value["imag"] if value.dtype.names else value

    with h5py.File(stream, "r") as file:
        return _from_variables(source, "mat (v7.3)", walk("", file))


def read_numpy(source: str, stream: IO[bytes]) -> Table:
    loaded = np.load(stream, allow_pickle=False)

    def walk() -> Variables:
        for name in getattr(loaded, "files", ["array"]):
            try:
                value = loaded if isinstance(loaded, np.ndarray) else loaded[name]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                warn(f"{source}: {name!r} holds Python objects, which are never unpickled. It is left out.")
                continue
            if isinstance(value, np.ndarray):
                fields = {field: value[field] for field in value.dtype.names or ()}
                yield from (fields or {name: value}).items()

    return _from_variables(source, "npy" if isinstance(loaded, np.ndarray) else "npz", walk())


def _from_variables(source: str, format: str, variables: Variables) -> Table:
    """A column for each vector, and for each channel of a matrix, whose longer side is time."""
    columns = []
    steps = {}
    for name, value in sorted(variables, key=lambda variable: ")." in variable[0]):
        value = np.squeeze(value.astype(TEXT) if value.dtype.kind == "U" else value)
        short = name.rpartition(".")[2]
        if value.ndim == 0 and short.lower() in ("ts", "dt") and value.dtype.kind in "fiu" and value > 0:
            steps[name] = float(value)
        if value.dtype.kind not in "fiubcMmT" or not value.size:
            continue
        if value.ndim == 1:
            columns.append(Column(name, short, "", value))
        elif value.ndim == 2:
            channels = value.T if value.shape[0] >= value.shape[1] else value
            columns += [
                Column(f"{name}[{i}]", f"{short}[{i}]", "", cells, (name, short))
                for i, cells in enumerate(channels)
            ]
    if not columns:
        raise DataError(
            f"{source} holds no vector or matrix of numbers. Save plain arrays; for a MATLAB object such as "
            "a table, a timeseries or a recent iddata, take them out first, as in y = data.y; save('log.mat', 'y')."
        )
    longest = max(len(column.cells) for column in columns)
    signals = [column.label for column in columns if len(column.cells) == longest]
    # A sampling time counts at the top, or in a struct with the signals. Elsewhere it may be a controller's.
    # The structs of one array must agree on it.
    homes = {name: re.sub(r"\(\d+\)\.$", "(", name[:-2]) for name in steps}
    own = {dt for name, dt in steps.items() if any(label.startswith(homes[name]) for label in signals)}
    dt = own.pop() if len(own) == 1 and np.inf not in own else None
    stray = "" if dt else ", ".join(f"{name} = {dt:g}" for name, dt in list(steps.items())[:5])
    first, counted = (1, "row") if format.startswith("mat") else (0, "index")
    return Table(source, format, tuple(columns), np.arange(longest) + first, counted, dt=dt, stray_dt=stray)


def read_excel(source: str, stream: IO[bytes], dialect: Dialect) -> Table:
    decimal, skip_rows, sheet = dialect.decimal, dialect.skip_rows, dialect.sheet
    openpyxl = require_extra("openpyxl", "excel", "Reading an .xlsx file")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles, which are not read
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
    names = [page.title for page in book.worksheets]

    def table(name: str) -> Table:
        book[name].reset_dimensions()  # some writers state too small a size
        place, found = f"{source}, sheet {name!r}", {}
        for number, row in enumerate(book[name].iter_rows(values_only=True), 1):
            used = max((i + 1 for i, cell in enumerate(row) if cell is not None), default=0)
            if used and number > skip_rows:
                found[number] = row[:used]
        require_size(place, len(found) * max(map(len, found.values()), default=0), "cells")
        texts = zip(*(texts_of(column, decimal) for column in zip_longest(*found.values())), strict=True)
        rows = [(number, list(row[: len(found[number])])) for number, row in zip(found, texts, strict=True)]

        def body_from(first: int, width: int) -> Grid:
            numbers = np.arange(first, rows[-1][0] + 1)
            require_size(place, len(numbers) * width, "cells")
            cells = np.zeros((len(numbers), width), dtype=TEXT)
            for number, row in (pair for pair in rows if pair[0] >= first):
                cells[number - first, : len(row)] = row[:width]
            return Grid(numbers, cells, np.full(len(numbers), width))

        return build_table(place, "xlsx", rows[:HEAD_ROWS], body_from)

    if sheet is not None:
        if sheet not in names and str(sheet) not in map(str, range(len(names))):
            raise DataError(f"{source} has no sheet {sheet!r}. Its sheets are {names}.")
        return table(str(sheet) if sheet in names else names[int(sheet)])
    tables = {}
    for name in names:
        with contextlib.suppress(DataError):
            tables[name] = table(name)
    long = [name for name in tables if len(tables[name].rows) > 3] or list(tables)
    if len(long) > 1:
        raise DataError(f"{source} has tables in the sheets {long}. Choose one, as in sheet={long[0]!r}.")
    return tables[long[0]] if long else table(names[0])  # which says what is wrong


def read_parquet(source: str, stream: IO[bytes]) -> Table:
    parquet = require_extra("pyarrow.parquet", "parquet", "Reading a Parquet file")
    return frame_table(source, "parquet", parquet.ParquetFile(stream).read(use_threads=False).to_pandas())


def frame_table(source: str, format: str, frame: Any) -> Table:
    """The frame's columns, followed by its index if that has a name or holds times."""
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        fix = "Pass its `.to_dataframe()`." if hasattr(frame, "to_dataframe") else "Use bs.Data(y, u)."
        raise DataError(f"Expected a pandas DataFrame, but got {type(frame).__name__}. {fix}")
    if frame.empty:
        raise DataError(f"{source} is empty. Give one row for every sample.")

    columns = [labelled(str(name), cells_of(series)) for name, series in frame.items()]
    index = frame.index
    timed = index.dtype.kind in "Mm" or isinstance(index, pd.PeriodIndex)
    if timed or index.name is not None and index.name not in frame.columns:
        name = "index" if index.name is None or index.name in frame.columns else str(index.name)
        columns.append(labelled(name, cells_of(index)))
    found, time = check_index(index), len(columns) - 1 if timed else None
    table = Table(source, format, tuple(columns), np.arange(len(frame)), "index", time=time, labels=found)
    return table._replace(after_empty=found.breaks)
